"""The methods and attributes of arrays, scalars and numbers."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np

from ge_core.tracing.dispatch import Gives, check_target, traces
from ge_core.tracing.functions.creation import astype
from ge_core.tracing.functions.numbers import as_number
from ge_core.tracing.functions.operands import assign, sizes, tensor
from ge_core.tracing.value import ArrayValue, NumberValue, ScalarValue, method

# These mean what NumPy's function of the same name does.
_AS_FUNCTIONS = (
    "all", "any", "argmax", "argmin", "argsort", "clip", "cumprod", "cumsum", "diagonal", "dot",
    "imag", "max", "mean", "min", "nonzero", "prod", "ravel", "real", "repeat", "round",
    "searchsorted", "squeeze", "std", "sum", "swapaxes", "take", "trace", "var",
)  # fmt: skip


def _as_function(name: str, self: Any, /, *args: Any, **kwargs: Any) -> Any:
    return self._graph._apply(getattr(np, name), (self, *args), kwargs)


def _one_argument(arguments: tuple[Any, ...]) -> Any:
    return arguments[0] if len(arguments) == 1 else arguments


def _conjugate(self: Any) -> Any:
    if tensor(self).dtype.kind != "c":
        return self
    return np.conjugate(self).item() if type(self) is NumberValue else np.conjugate(self)


def _item(self: Any, *index: Any) -> Any:
    if index:
        return as_number((self if len(index) > 1 else self.ravel())[index])
    if math.prod(sizes(self)) != 1:
        raise ValueError("can only convert an array of size 1 to a Python scalar")
    return as_number(self.reshape(()) if self.ndim else self)


def _tolist(self: Any) -> Any:
    return [*map(_tolist, self)] if self.ndim else as_number(self)


def _fill(self: Any, value: Any) -> None:
    if tensor(value).shape != ():
        raise ValueError("fill takes a scalar")
    assign(self, value)


def _sort(self: Any, axis: int = -1, kind: Any = None, *, stable: Any = None) -> None:
    check_target(self)
    assign(self, np.sort(self, int(axis), kind, stable=stable))


def _flat(self: Any) -> Any:
    """`.flat`, as a vector in place of NumPy's iterator. It can be written only if it is a view."""
    flat: Any = np.ravel(self)
    if type(self) is ArrayValue and flat._buffer is not self._buffer and not flat._buffer.owner:
        flat._buffer.owner = "the .flat of an array that isn't contiguous"
    return flat


_METHODS: dict[str, Any] = {
    **{name: partial(_as_function, name) for name in _AS_FUNCTIONS},
    "T": np.transpose,
    "mT": np.matrix_transpose,
    "astype": astype,
    "conj": _conjugate,
    "conjugate": _conjugate,
    "copy": lambda self, order="C": self if type(self) is ScalarValue else np.copy(self, order),
    "fill": _fill,
    "flat": _flat,
    "flatten": lambda self, order="C": np.copy(np.ravel(self, order)),
    "item": _item,
    "itemsize": lambda self: self.dtype.itemsize,
    "nbytes": lambda self: self._graph._shown(self.dtype.itemsize * math.prod(sizes(self))),
    "reshape": lambda self, *shape, order="C": np.reshape(self, _one_argument(shape), order=order),
    "sort": _sort,
    "tolist": _tolist,
    "transpose": lambda self, *axes: np.transpose(self, *[_one_argument(axes)] * bool(axes)),
}
for _name, _rule in _METHODS.items():
    traces(method(_name), gives=Gives.AS_IS, of_sizes=_name == "reshape")(_rule)
