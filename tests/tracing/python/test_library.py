"""NumPy's and SciPy's functions: natively where they can be, and else as Python kernels."""

import numpy as np
import pytest

import ge_core as ge
from tests.tracing.python.twins import Twins

IMPORTS = "from scipy import fft, fftpack, linalg, ndimage, optimize, signal, special, stats\n"
IMPORTS += "from scipy.spatial.transform import Rotation\nla = np.linalg\n"
IMPORTS += "SOS, (B, A) = signal.butter(4, 0.2, output='sos'), signal.butter(3, 0.3)\n"
IMPORTS += "FROZEN = stats.gamma(2, scale=3)\n"
NATIVE = [
    "np.fft.fft(v), np.fft.ifft(m, 6, 0), np.fft.rfft(m, 5, norm='ortho'), "
    "np.fft.irfft(v, norm='forward')",
    "np.fft.fft2(m), np.fft.irfftn(np.fft.rfftn(m)), np.fft.fftshift(m), np.fft.hfft(v), "
    "np.fft.ihfft(v)",
    "fft.fft(v), fft.rfft2(m), fft.dct(m, norm='ortho'), fftpack.dct(m, 3, axis=0), fft.idst(v)",
    "la.eigh(s), la.eigvalsh(m, 'U'), la.svd(m[:3]), la.svd(m[:3], False), la.svdvals(m)",
    "la.qr(m[:, :3]), la.qr(m[:, :2], 'complete'), la.qr(m[:2], 'r')",
    "la.eig(m), la.eigvals(s)",
    "np.median(v), np.median(m[:3], 0), np.median((m * 9).astype(int)), np.median(np.sqrt(m), -1)",
    "la.lstsq(m[:, :2], v), la.lstsq(m, s)",
    "la.pinv(m[:3]), la.matrix_rank(m), la.norm(m, 2), la.norm(m, 'nuc')",
    "la.outer(v, v), la.trace(m), la.vector_norm(m), la.matrix_norm(m), la.matmul(m, v), "
    "la.tensorinv(s, 1)",
    "np.gradient(v), np.cov(m), np.corrcoef(m), np.unwrap(v * 9), np.polyder(v), np.vander(v)",
    "np.hstack((v, (v[0],))), np.vstack([v[:2], [v[1], 2]]), np.dstack([[v[0]], v[:1]])",
    "v[0][v[1] > 0], v[v[1] > 0], m[True], m[v[0] > 9].sum()",
    "np.array_equal(v, v), np.isposinf(v), np.polyadd(v, v[1:])",
    "linalg.solve(m, v), linalg.solve(s, m, assume_a='pos'), linalg.inv(m), linalg.det(m)",
    "linalg.cholesky(s), linalg.cho_solve(linalg.cho_factor(s, True), v), "
    "linalg.lu_solve(linalg.lu_factor(m), v)",
    "linalg.solve_triangular(s, v), linalg.solve_triangular(s, m, 'T', True, True), "
    "linalg.lu_factor(m)",
    "linalg.pinv(m[:2]), linalg.norm(v), linalg.block_diag(m, v), linalg.svdvals(m)",
    "special.logsumexp(m), special.logsumexp(m, 1, abs(m), True), special.softmax(m, 0), "
    "special.log_softmax(v)",
    "special.gammaln(v), special.erfinv(v / 9), special.i0e(v), special.expit(v)",
    "signal.sosfilt(SOS, m, 0), signal.sosfilt(SOS, v, zi=m[:2, :2]), signal.lfilter(B, A, m)",
    "signal.lfilter(v, [2.0, 0.5], v, zi=v[1:]), signal.lfilter(v[:2], 1, m, 0)",
    "stats.norm.logpdf(v, m, abs(v)), stats.norm.pdf(v[0], scale=v[1]), stats.norm.cdf(v), "
    "stats.norm.ppf(v)",
    "stats.expon.logpdf(v), stats.uniform.pdf(v, -1, 2), stats.laplace.logpdf(v), "
    "stats.cauchy.sf(v)",
    "stats.gamma.logpdf(v, s[0, 0]), stats.beta.logpdf(v, 2, 3), stats.t.logpdf(v, 4), "
    "stats.lognorm.logpdf(v, 1.0)",
    "stats.poisson.logpmf(np.round(v * 3), 2.0), stats.binom.pmf(3, 9, abs(v) / 3), "
    "stats.bernoulli.logpmf(1, abs(v))",
    "FROZEN.logpdf(v), stats.norm(v[0], 2).logpdf(m)",
    "stats.multivariate_normal.logpdf(m, v, s), stats.multivariate_normal(v, s).pdf(v * 2)",
    "stats.multivariate_normal.logpdf(v, v, np.diag(abs(v) * [1, 1, 1, 0]), allow_singular=True)",
]
KERNELS = {
    "np.unique": "np.unique(np.round(m)) * 2",
    "np.lexsort": "np.lexsort([v, np.round(v * 2)])",
    "np.histogram": "np.histogram(m, 3)",
    "scipy.linalg.expm": "linalg.expm(m) @ v",
    "scipy.ndimage.median_filter": "ndimage.median_filter(v, 3)",
    "scipy.optimize.brentq": "optimize.brentq(lambda t: t**3 - v[0], -9, 9)",
    "from_rotvec": "Rotation.from_rotvec(v[:3]).as_matrix()",
    "np.put": "np.put(m := m.copy(), [1], v[0]), m",
}


def arguments(seed, dtype=float):
    rng = np.random.default_rng(seed)
    m = rng.normal(size=(4, 4))
    return [x.astype(dtype) for x in (rng.normal(size=4), m, m @ m.T + np.eye(4))]


@pytest.mark.parametrize("expression", NATIVE)
def test_native(expression):
    twins = Twins(f"{IMPORTS}def f(v, m, s): return {expression}", ge.jit, 1e-9, fallback=False)
    for seed in range(4):
        assert not isinstance(twins(*arguments(seed)), Exception)


@pytest.mark.parametrize("expression", NATIVE)
def test_native_in_float32(expression):
    twins = Twins(f"{IMPORTS}def f(v, m, s): return {expression}", ge.compile, 2e-3, fallback=False)
    assert not isinstance(twins(*arguments(0, np.float32)), Exception)


@pytest.mark.filterwarnings("ignore:.*Python kernel")
def test_what_only_some_versions_of_the_libraries_leave_native():
    source = "def f(v, m, s): return la.cond(s), linalg.lstsq(m[:, :2], v)"
    assert not isinstance(Twins(IMPORTS + source, ge.jit, 1e-9)(*arguments(0)), Exception)


@pytest.mark.parametrize("decorator", [ge.compile, ge.jit])
@pytest.mark.parametrize(("name", "expression"), KERNELS.items(), ids=KERNELS)
def test_any_other_function_is_a_kernel_with_one_warning(name, expression, decorator):
    source = f"{IMPORTS}def f(v, m, s): return {expression}"
    twins = Twins(source, decorator, 1e-12)
    with pytest.warns(RuntimeWarning, match="Python kernel") as caught:
        for seed in range(8):
            twins(*arguments(seed))
    assert sum(name in str(warning.message) for warning in caught) == 1
    with pytest.raises(ge.GraphError, match=rf"(?s){name}.*at <twin>"):
        Twins(source, decorator, fallback=False).exe(*arguments(0))


def test_a_kernel_inside_a_scan_serves_every_size():
    source = (
        "def f(x): return ge.scan(lambda c, row: (c + ndimage.median_filter(row, 3), c), x[0], x)"
    )
    twins = Twins(IMPORTS + source, ge.jit)
    with pytest.warns(RuntimeWarning, match="median_filter"):
        for n in range(3, 20):
            got = twins.exe(x := np.arange(n * n).reshape(n, n) % 7.0)
    assert twins.plan_count <= 2
    np.testing.assert_array_equal(
        got[0], x[0] + twins.spaces[0]["ndimage"].median_filter(x, (1, 3)).sum(0)
    )


def test_state_that_reaches_untraceable_code_is_guarded_and_never_refused():
    source = "cutoff = 0.1\ndef f(v): return signal.lfilter(*signal.butter(2, cutoff), v)"
    twins = Twins(IMPORTS + source, ge.compile, 1e-12, fallback=False)
    for _ in range(14):
        twins(np.arange(5.0))
        twins.do("cutoff += 0.05")


@pytest.mark.parametrize(
    "draw",
    [
        "np.random.normal(v)",
        "random.gauss(v[0], 1)",
        "stats.norm.rvs(size=2)",
        "np.random.shuffle(v)",
    ],
)
def test_draws_from_the_global_generators(draw):
    twins, results = Twins(f"{IMPORTS}import random\ndef f(v): return {draw}, v"), []
    for function in twins.plain, twins.exe:
        twins.do("np.random.seed(1); random.seed(1)")
        twins.exe.explain(np.arange(4.0))
        results.append([function(np.arange(4.0)) for _ in range(4)])
    np.testing.assert_equal(*results)
