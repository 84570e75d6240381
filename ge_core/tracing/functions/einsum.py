"""np.einsum, as one matrix product for each operand after the first."""

from __future__ import annotations

import math
from collections.abc import Container
from typing import Any, NamedTuple

import numpy as np

from ge_core.errors import GraphError
from ge_core.tracing.dispatch import Gives, new_tensor, traces
from ge_core.tracing.functions.operands import cast, graph_of, sizes, tensor
from ge_core.tracing.functions.views import unsure_view
from ge_core.tracing.value import ArrayValue

Label = str | int  # the axes of "..." count back from -1


class _Term(NamedTuple):
    array: Any
    labels: list[Label]

    def arranged(self, labels: list[Label]) -> Any:
        return np.transpose(self.array, [self.labels.index(label) for label in labels])

    def keeping(self, needed: Container[Label]) -> _Term:
        axes = tuple(axis for axis, label in enumerate(self.labels) if label not in needed)
        array = np.add.reduce(self.array, axes, self.array.dtype) if axes else self.array
        return _Term(array, [label for label in self.labels if label in needed])


def _labels(subscript: str, rank: int) -> list[Label]:
    before, dots, after = subscript.partition("...")
    return [*before, *range(len(before + after) - rank if dots else 0, 0), *after]


def _term(array: Any, labels: list[Label], lengths: dict[Label, int]) -> _Term:
    """With each label once, and without unit axes, which broadcast."""
    while len(set(labels)) < len(labels):
        label = next(label for label in labels if labels.count(label) > 1)
        first, second, *_ = (axis for axis, other in enumerate(labels) if other == label)
        if array.shape[first] != array.shape[second]:
            raise ValueError(f"the axes of subscript {label!r} differ in size")
        array = np.diagonal(array, 0, first, second)
        labels = [x for axis, x in enumerate(labels) if axis not in (first, second)] + [label]
    kept = [label for label, size in zip(labels, sizes(array), strict=True) if size != 1]
    array = np.squeeze(array)
    for label, size in zip(kept, array.shape, strict=True):
        if lengths.setdefault(label, size) != size:
            raise ValueError(f"subscript {label!r} has sizes {lengths[label]} and {size}")
    return _Term(array, kept)


def _contract(a: _Term, b: _Term, needed: set[Label], lengths: dict[Label, int]) -> _Term:
    a, b = a.keeping(needed | {*b.labels}), b.keeping(needed | {*a.labels})
    batch = [label for label in a.labels if label in b.labels and label in needed]
    summed = [label for label in a.labels if label not in needed]
    rows = [label for label in a.labels if label not in b.labels]
    columns = [label for label in b.labels if label not in a.labels]

    def matrices(term: _Term, first: list[Label], second: list[Label]) -> Any:
        shape = [math.prod(map(lengths.__getitem__, group)) for group in (batch, first, second)]
        return term.arranged(batch + first + second).reshape(shape)

    multiply = np.matmul if summed else np.multiply
    product = multiply(matrices(a, rows, summed), matrices(b, summed, columns))
    labels = batch + rows + columns
    return _Term(product.reshape([lengths[label] for label in labels]), labels)


@traces(np.einsum, gives=Gives.AS_IS)
def _einsum(subscripts: Any, *operands: Any, dtype: Any = None, optimize: Any = False) -> Any:
    if type(subscripts) is not str:
        raise GraphError("np.einsum on Values takes its subscripts as one string")
    arrays = [*map(tensor, operands)]
    # Not unit axes, for which optimize= takes another route and gives another type.
    examples = [np.ones((2,) * array.ndim, array.dtype) for array in arrays]
    model = np.einsum(subscripts, *examples, dtype=dtype, optimize=optimize)
    given, arrow, wanted = subscripts.replace(" ", "").partition("->")
    if not arrow:
        wanted = "..." + "".join(sorted(c for c in given if c.isalpha() and given.count(c) == 1))
    output, lengths = _labels(wanted, model.ndim), dict[Label, int]()
    result, *others = (
        _term(cast(array, model.dtype), _labels(subscript, array.ndim), lengths)
        for subscript, array in zip(given.split(","), arrays, strict=True)
    )
    while others:
        term = others.pop(0)
        result = _contract(result, term, set(output).union(*(t.labels for t in others)), lengths)
    array = result.keeping(output).arranged([label for label in output if label in lengths])
    array = array.reshape([lengths.get(label, 1) for label in output])
    fresh = new_tensor(graph_of(operands), array, isinstance(model, np.generic), False)
    is_view = len(arrays) == 1 and type(fresh) is ArrayValue and {*given} <= {*wanted}
    return unsure_view(arrays[0], fresh) if is_view else fresh
