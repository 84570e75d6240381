"""The transforms of numpy.fft along one axis, by NumPy's own loops. Its others build on these."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
from numpy.fft import _pocketfft_umath as loops  # type: ignore[attr-defined]

from ge_core.ops.gufunc import core_names, gufunc_operator
from ge_core.tracing.dispatch import Gives, traces
from ge_core.tracing.functions.operands import as_size, cast, emit, example, run_time, sizes, tensor
from ge_core.tracing.nesting import static


def _transform(name: str, a: Any, n: Any = None, axis: Any = -1, norm: Any = None) -> Any:
    """The rule for np.fft's function of this name."""
    a, axis = tensor(a), static(axis)
    result = getattr(np.fft, name)(example(a), 2, axis, norm).dtype
    real, a = np.finfo(result).dtype, np.moveaxis(a, axis, -1)
    length = sizes(a)[-1]
    n = (2 * (length - 1) if name == "irfft" else length) if n is None else as_size(n)
    if n < 1:
        raise ValueError(f"Invalid number of FFT data points ({n}) specified.")
    divisor = cast(run_time(n), real)
    is_scaled = norm == "ortho" or (norm == "forward") != name.startswith("i")
    factor = (
        np.reciprocal(np.sqrt(divisor) if norm == "ortho" else divisor)
        if is_scaled
        else real.type(1)
    )
    ufunc = getattr(loops, name if name != "rfft" else "rfft_n_odd" if n % 2 else "rfft_n_even")
    real = np.result_type(real, np.float32)  # there is no loop for float16
    given = cast(a, real if name == "rfft" else np.result_type(real, 1j))
    count = {core_names(ufunc)[-1][0]: n // 2 + 1 if name == "rfft" else n}
    made = emit(gufunc_operator(ufunc), [given, cast(factor, real)], **count)
    return np.moveaxis(cast(made, result), -1, axis)


for _name in "fft", "ifft", "rfft", "irfft":
    traces(getattr(np.fft, _name), gives=Gives.ARRAYS, of_sizes=False)(partial(_transform, _name))
