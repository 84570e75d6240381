"""scipy.fft and scipy.fftpack."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import fft, fftpack

from ge_core import tuning
from ge_core.tracing.substitutes.table import NotNative, substitutes

_ALONG_ONE = "fft", "ifft", "rfft", "irfft", "hfft", "ihfft"
_ALONG_SEVERAL = "fft2", "ifft2", "rfft2", "irfft2", "fftn", "ifftn", "rfftn", "irfftn"


def _floats(x: Any) -> Any:
    x = np.asarray(x)
    return x.astype(np.float32) if x.dtype == np.float16 else x


def _along_one(transform: Callable[..., Any]) -> Callable[..., Any]:
    def substitute(
        x: Any,
        n: Any = None,
        axis: int = -1,
        norm: Any = None,
        overwrite_x: Any = None,
        workers: Any = None,
    ) -> Any:
        return transform(_floats(x), n, axis, norm)

    return substitute


def _along_several(transform: Callable[..., Any], usual: Any) -> Callable[..., Any]:
    def substitute(
        x: Any,
        s: Any = None,
        axes: Any = usual,
        norm: Any = None,
        overwrite_x: Any = None,
        workers: Any = None,
    ) -> Any:
        if s is not None and axes is None:
            axes = tuple(range(-len(s), 0))
        return transform(_floats(x), s, axes, norm)

    return substitute


def _by_matrix(transform: Callable[..., Any]) -> Callable[..., Any]:
    """A substitute for a short cosine or sine transform: a product with the transform of the
    identity matrix."""

    def substitute(
        x: Any,
        type: int = 2,
        n: Any = None,
        axis: int = -1,
        norm: Any = None,
        overwrite_x: Any = None,
    ) -> Any:
        x = np.moveaxis(_floats(x), axis, -1)
        if x.shape[-1] > tuning.LONGEST_MATRIX_TRANSFORM:
            raise NotNative
        dtype = np.finfo(x.dtype if x.dtype.kind in "fc" else float).dtype
        matrix = transform(np.eye(x.shape[-1]), type, n, -1, norm).astype(dtype)
        return np.moveaxis(x @ matrix, -1, axis)

    return substitute


for _name in _ALONG_ONE:
    substitutes(getattr(fft, _name))(_along_one(getattr(np.fft, _name)))
for _name in _ALONG_SEVERAL:
    _usual = (-2, -1) if _name.endswith("2") else None
    substitutes(getattr(fft, _name))(_along_several(getattr(np.fft, _name), _usual))
for _name in "fftshift", "ifftshift":
    substitutes(getattr(fft, _name))(
        lambda x, axes=None, name=_name: getattr(np.fft, name)(x, axes)
    )
for _name in "fft", "ifft":
    substitutes(getattr(fftpack, _name))(
        lambda x, n=None, axis=-1, *, name=_name: getattr(np.fft, name)(_floats(x), n, axis)
    )
for _transform in (
    getattr(x, name) for x in (fft, fftpack) for name in ("dct", "idct", "dst", "idst")
):
    substitutes(_transform)(_by_matrix(_transform))
