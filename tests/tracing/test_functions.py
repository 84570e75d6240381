"""Each supported function against NumPy, over dtypes."""

import inspect

import numpy as np
import pytest
from numpy import linalg
from scipy import special

import ge_core as ge
from tests.support import assert_same, sample
from tests.tracing.compare import check

DTYPES = ["?", "i1", "u2", "i8", "f2", "f4", "f8", "c16"]
REAL = DTYPES[:-1]
ROWS, MASK = np.array([2, -1, 0, 2]), np.array([True, False, True])


def cases(*functions):
    return pytest.mark.parametrize(
        "f", functions, ids=lambda f: f"line {f.__code__.co_firstlineno}"
    )


def operands(dtype):
    """A 3x4 matrix, a vector of 4, and a 2x3x4 tensor."""
    return sample((3, 4), dtype), sample(4, dtype), sample((2, 3, 4), dtype)


def check_on(f, dtypes, ulps=0):
    compared = [check(f, *operands(dtype), ulps=ulps) for dtype in dtypes]
    assert any(compared), inspect.getsource(f)


@cases(
    lambda a, v, t: (a.T, t.mT, t.transpose(1, 0, 2), t.swapaxes(0, 2), np.moveaxis(t, 0, -1)),
    lambda a, v, t: (a.reshape(2, -1), a.T.reshape(-1), a.ravel("F"), a.reshape(4, 3, order="F")),
    lambda a, v, t: (a.flatten(), a[:1].squeeze(), np.expand_dims(v, (0, 2)), v[0].reshape(1)),
    lambda a, v, t: (np.flip(t, (0, 2)), np.fliplr(a), np.flipud(a), np.rot90(a), np.flip(v[0])),
    lambda a, v, t: (np.broadcast_to(v, (2, 4)), np.broadcast_arrays(a, v), np.unstack(a, axis=1)),
    lambda a, v, t: (np.atleast_1d(v[0]), np.atleast_2d(v, v[0]), np.atleast_3d(v, a, v[1])),
    lambda a, v, t: (np.split(a, 2, 1), np.array_split(v, 3), np.hsplit(a, [1]), np.vsplit(a, 3)),
    lambda a, v, t: (np.lib.stride_tricks.sliding_window_view(v, 2), np.diagonal(t, 1, 1, 2)),
    lambda a, v, t: (np.diag(a, -1), np.diag(v, 2), np.diag(v, -1), np.tril(t), np.triu(a, 1)),
    lambda a, v, t: (np.concatenate([a, v[None], [[1] * 4]]), np.concatenate((a, 1.5), None)),
    lambda a, v, t: (np.stack([v, v], -1), np.stack(a), np.hstack([v, v[0]]), np.vstack([a, v])),
    lambda a, v, t: (np.dstack([a, a]), np.column_stack([v, a.T]), np.append(v, v[0])),
    lambda a, v, t: (np.block([[a, a], [v, v]]), np.block([v[0], 2]), np.delete(a, [0, 2], 1)),
    lambda a, v, t: (np.roll(a, 5), np.roll(t, (1, -2), (0, 2)), np.roll(v, v.argmax())),
    lambda a, v, t: (np.repeat(a, [1, 0, 2], 0), v.repeat(2), np.tile(a, 2), np.tile(v, (2, 1))),
    lambda a, v, t: (np.pad(a, 1), np.pad(a, [(1, 0), (2, 3)], constant_values=[(1, 2), (3, 4)])),
    lambda a, v, t: [np.pad(a, (2, 7), mode) for mode in ("edge", "reflect", "symmetric", "wrap")],
    lambda a, v, t: (np.diff(a), np.diff(t, 2, 1), np.diff(v, prepend=0, append=v[:2])),
    lambda a, v, t: (np.zeros_like(a), np.ones_like(v[0]), np.full_like(a, v[1], "f4", shape=2)),
    lambda a, v, t: (np.full((2, 4), v), np.empty_like(a).shape, np.eye(2, like=a)),
    lambda a, v, t: (a.astype("f4"), v[0].astype(bool), a.copy(), np.copy(v[0]), v[0].copy()),
    lambda a, v, t: (np.array([[v[0], 1], [2, v[1]]]), np.array(v, ndmin=2), np.asarray([v, v])),
    lambda a, v, t: (np.array(v[0]), np.ascontiguousarray(a.T), np.complex64(v[0]), np.bool_(v)),
    lambda a, v, t: (a.real, a.imag, v[0].imag, a.conj(), v[1].item(), a.item(1, 2), a.tolist()),
    lambda a, v, t: (np.shape(a), np.ndim(v[0]), np.size(t, 1), a.nbytes, np.iscomplexobj(a)),
    lambda a, v, t: (a[1], a[1, 2], a[1, 2, ...], t[..., None, ::-2], v[0][()], v[0][None], *a),
    lambda a, v, t: (a[ROWS], a[:, ROWS], a[ROWS, ROWS], a[ROWS[:, None], [0, 3]], a[[]], a[MASK]),
    lambda a, v, t: (t[0, :, ROWS], t[:, ROWS, ROWS], t[[0], :, [1]], t[:, [0], ..., [1]]),
    lambda a, v, t: (t[None, :, MASK, 1], t[np.eye(2, 3) > 0], t[1, ROWS, None], a[np.array(1)]),
    lambda a, v, t: (t[:, 1, v.argmax()], v[a.argmax(1)], a[v.argmin() % 3, [v.argmax(), 0]]),
    lambda a, v, t: (np.take(a, ROWS), a.take(ROWS * 3, 1, mode="wrap"), v.take(9, mode="clip")),
    lambda a, v, t: (np.take_along_axis(a, a.argsort(0), 0), np.sort(t, 1), np.sort(a, None)),
    lambda a, v, t: (np.argsort(a, kind="stable"), t.argsort(), t.argmax(1), a.argmin(keepdims=1)),
    lambda a, v, t: (
        np.where(a, v, 1),
        np.where(v[0], 1.5, 2),
        np.select([a == v, a != v], [v, 2]),
    ),
    lambda a, v, t: (a.max(), t.min((0, 2), keepdims=True), a.max(initial=1), v[0].max(0)),
    lambda a, v, t: (
        a.any(),
        np.all(t, 1),
        np.count_nonzero(a, 0),
        np.count_nonzero(t),
        a[:0].all(),
    ),
    lambda a, v, t: (np.maximum.accumulate(t, 1), np.fmin.reduce(t, (0, 1)), np.nanmax(a)),
    lambda a, v, t: (
        np.add.outer(a, v),
        np.logical_xor.reduce(a),
        np.isclose(a, v),
        np.allclose(a, a),
    ),
)
def test_exact_on_every_dtype(f):
    check_on(f, DTYPES)


@cases(
    lambda a, v, t: (a.clip(-1, 1), np.clip(a, v, None), np.clip(v[0], min=0.5), a.clip(max=999)),
    lambda a, v, t: (np.searchsorted(np.sort(v), a), np.sort(v).searchsorted(v[0], "right")),
    lambda a, v, t: (np.searchsorted([0, 0.5, 1], a), np.searchsorted(v, 1, sorter=v.argsort())),
    lambda a, v, t: (np.cumsum(t), t.cumsum(1), a.cumprod(0), np.subtract.accumulate(t, 2)),
    lambda a, v, t: (np.subtract.reduce(a, 0), np.ptp(a, 0), np.nan_to_num(a / 0), np.round(a, 1)),
    lambda a, v, t: (
        np.bitwise_and.reduce(a),
        np.gcd.reduce(a[:1]),
        np.left_shift(a, 2, dtype="i8"),
    ),
    lambda a, v, t: (np.cross(a[:, :3], v[1:]), np.cross(a, a[::-1], axis=0), np.outer(a, v)),
    lambda a, v, t: (np.polyval(v, a), np.polyval([1, 0.5], v[0]), np.kron(a, v), np.angle(a)),
    lambda a, v, t: (np.median(a), np.median(t, 1, keepdims=True), round(v[0], 1)),
)
def test_exact_on_real_dtypes(f):
    check_on(f, REAL)


@cases(
    lambda a, v, t: (a.sum(), t.sum((0, 2)), np.sum(a, 0, "c16", keepdims=True), a[:0].sum(0)),
    lambda a, v, t: (a.prod(1), np.sum(a, where=v != 0, initial=1), np.nansum(a), np.nanprod(v)),
    lambda a, v, t: (a.mean(), t.mean(1, keepdims=True), a.mean(where=a != 0), np.nanmean(a, 0)),
    lambda a, v, t: (a.var(), t.var((0, 1), ddof=1), np.std(a, 1, keepdims=True), v[0].std()),
    lambda a, v, t: (np.average(a), np.average(a, 1, [1, 2, 3, 4]), np.trace(a), t.trace(1, 1, 2)),
    lambda a, v, t: (
        a @ v,
        v @ v,
        t @ a.T,
        a.dot(v),
        np.dot(v[0], a),
        np.dot(a, t.mT),
        np.dot(2, v),
    ),
    lambda a, v, t: (np.vdot(a, a), np.inner(t, a), np.tensordot(t, a), np.vecdot(t, v)),
    lambda a, v, t: (np.tensordot(t, a, ([1], [0])), np.tensordot(v, v, 0), a[:, :0] @ a[:0]),
    lambda a, v, t: [
        np.convolve(a[0, :n], v, m) for m in ("full", "same", "valid") for n in (2, 3, 4)
    ],
    lambda a, v, t: [np.convolve([1, 2, 3, 4, 5], v, "same"), np.convolve(v, [1, 2], "same")],
    lambda a, v, t: (np.einsum("ij,j", a, v), np.einsum("bij,kj->kbi", t, a), np.einsum("ji", a)),
    lambda a, v, t: (
        np.einsum("ii", a[:, 1:]),
        np.einsum("bii->ib", t[..., 1:]),
        np.einsum("i->", v),
    ),
    lambda a, v, t: (np.einsum("...j,...j", t, v), np.einsum("i,ji,bjk->bk", v, a, t)),
    lambda a, v, t: (
        np.einsum("ij,ij->ij", a, a[:1]),
        np.einsum(",i", v[0], v),
        np.einsum("i,j", v, v),
    ),
    lambda a, v, t: [linalg.norm(v, p) for p in (None, 0, 1, 2, 3, np.inf, -np.inf)],
    lambda a, v, t: [linalg.norm(t, p, (2, 1), True) for p in ("fro", 1, -1, np.inf, -np.inf)],
    lambda a, v, t: (linalg.norm(t), linalg.norm(a, axis=0), linalg.multi_dot([a, a.T, a, v])),
    lambda a, v, t: (np.logaddexp.reduce(a * 1.0), np.hypot.reduce(a[:1] * 1.0), special.expit(a)),
    lambda a, v, t: (np.interp(a, [-1, 0, 2], v[1:]), np.interp(v[0], np.sort(v), v, 5, v[1])),
    lambda a, v, t: (np.linspace(v[0], 3, 5), np.linspace(0, v[1], 4, endpoint=False)),
)
def test_within_rounding(f):
    check_on(f, DTYPES, ulps=8)


def linear_algebra(a, b):
    positive = a @ a.conj().mT + np.eye(a.shape[-1], dtype=a.dtype)
    return (
        (linalg.inv(a), linalg.solve(a, b), linalg.solve(a.mT, b[:, 0]), linalg.det(a)),
        (linalg.slogdet(a), linalg.cholesky(positive), linalg.cholesky(positive, upper=True)),
    )


@pytest.mark.parametrize("dtype", ["f4", "f8", "c8", "c16", "i8"])
@pytest.mark.parametrize("order", [0, 1, 2, 3, 4, 8, 9])
@pytest.mark.parametrize("batch", [(), (2, 1), (0,)])
def test_linear_algebra(dtype, order, batch):
    # Well conditioned, with the large entries off the diagonal so that rows must be swapped.
    a = sample((*batch, order, order), dtype) + 60 * np.eye(order, dtype=dtype)[::-1]
    assert check(linear_algebra, a, sample((order, 2), dtype), ulps=256)


@pytest.mark.parametrize(
    "matrix",
    [
        np.zeros((2, 2)),
        [[1, 2], [2, 4]],
        np.arange(9).reshape(3, 3),
        np.arange(1, 10).reshape(3, 3) / 10,
        np.ones((12, 12)),
        [[1, np.nan], [0, 1]],
        [[np.inf, 0], [0, 1]],
        [[1e-200, 0], [0, 1e-200]],
        [[1e200, 1], [1, 1e200]],
        [[-1, 0], [0, 1]],
    ],
)
@pytest.mark.parametrize("function", [linalg.inv, linalg.det, linalg.slogdet, linalg.cholesky])
def test_numpy_decides_what_is_singular(function, matrix):
    check(lambda a: function(a), np.array(matrix, float), ulps=512)


def test_errors_are_raised_at_run_time_even_for_unused_results():
    exe = ge.jit(lambda a, i: [linalg.inv(a), a[i], a[i, [0]], 1][-1])
    assert exe(np.eye(2), 1) == 1
    with pytest.raises(linalg.LinAlgError, match="Singular"):
        exe(np.ones((2, 2)), 1)
    with pytest.raises(IndexError, match=r"(?s)index 2 is out of bounds.*test_functions\.py"):
        exe(np.eye(2), 2)
    assert exe(np.eye(2), -2) == 1


@pytest.mark.parametrize("choices", [(1.0,), (1.0, None), (None, 1.0), (None, None)])
def test_where_without_two_tensors_is_not_taken_for_nonzero(choices):
    with pytest.raises(ge.GraphError, match=r"both or neither|dtype object"):
        ge.jit(lambda mask: np.where(mask, *choices), fallback=False)(MASK)


def test_interp_and_searchsorted_at_the_corners():
    x = np.array([np.nan, -np.inf, np.inf, -1, 0, 0.5, 1, 1.5, 2, 3])
    for xp, fp in [([0, 1, 1, 2], [1, np.inf, 2, 3]), ([1], [4]), ([0, 2], [np.inf, np.inf])]:
        assert check(np.interp, x, np.array(xp, float), np.array(fp, float))
    for side in ("left", "right"):
        assert check(np.searchsorted, np.sort(x), x, side)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_tiny_products_have_the_bits_of_large_ones(isa, dtype):
    for depth, columns in np.ndindex(8, 8):
        exe = ge.jit(lambda a, b, c: (a @ b + c, a @ b.T.copy().T))
        a, b = sample((9, depth + 1), dtype), sample((depth + 1, columns + 1), dtype)
        assert_same(exe(a[:3], b, b[0]), [result[:3] for result in exe(a, b, b[0])])
    assert exe.explain(a[:3], b, b[0]).tasks[0].kernels == ("tiny_product",)
