"""Einsum, as matrix products of two operands at a time, in a cheap order."""

from __future__ import annotations

import math
import re
from collections.abc import Container
from typing import Any, NamedTuple

import numpy as np

from ge_core.errors import GraphError
from ge_core.graph.edge import Edge
from ge_core.graph.operator import REQUIRED
from ge_core.graph.view import contiguous_strides
from ge_core.ops import rules
from ge_core.ops.composite import Builder, composite, sizes
from ge_core.ops.contraction import einsum_order
from ge_core.ops.elementwise import ufunc_operator
from ge_core.ops.memory import WINDOW, Place
from ge_core.ops.reduce import numpy_reduction

Label = str | int  # the axes of "..." count back from -1

_SUBSCRIPT = r"[A-Za-z]*(\.\.\.[A-Za-z]*)?"
_EQUATION = re.compile(rf"{_SUBSCRIPT}(,{_SUBSCRIPT})*(->{_SUBSCRIPT})?")


class _Term(NamedTuple):
    edge: Edge
    labels: list[Label]

    def arranged(self, b: Builder, labels: list[Label]) -> Any:
        return b.Transpose(self.edge, perm=[*map(self.labels.index, labels)])

    def keeping(self, b: Builder, needed: Container[Label]) -> _Term:
        axes = [axis for axis, label in enumerate(self.labels) if label not in needed]
        if not axes:
            return self
        flags = {"keepdims": False, "noop_with_empty_axes": True}
        total = b.emit(numpy_reduction(np.add), self.edge, b.constant(axes), **flags)
        return _Term(total, [label for label in self.labels if label in needed])


def _equation(value: Any) -> str:
    text: str = (value.decode() if isinstance(value, bytes) else value).replace(" ", "")
    if not _EQUATION.fullmatch(text):
        raise ValueError("it isn't a list of subscripts")
    return text


def equation_sides(equation: str) -> tuple[str, str]:
    """The operands' subscripts, and the output's, written or implied. It has no spaces."""
    given, arrow, wanted = equation.partition("->")
    if not arrow:
        wanted = "..." + "".join(sorted(c for c in given if c.isalpha() and given.count(c) == 1))
    return given, wanted


def _labels(subscript: str, rank: int) -> list[Label]:
    before, dots, after = subscript.partition("...")
    labels: list[Label] = [*before, *range(len(before + after) - rank if dots else 0, 0), *after]
    if len(labels) != rank:
        raise GraphError(f"subscript {subscript!r} doesn't fit an operand of rank {rank}")
    return labels


def _term(b: Builder, edge: Edge, labels: list[Label], lengths: dict[Label, int]) -> _Term:
    """The operand with one axis for each label. Axes of size 1 broadcast, and so are dropped."""
    shape, steps = sizes(edge), dict[Label, int]()
    for label, size, step in zip(labels, shape, contiguous_strides(shape, 1), strict=True):
        known = shape[labels.index(label)] if size == 1 else lengths.setdefault(label, size)
        if size != known or size != shape[labels.index(label)]:
            raise GraphError(f"the axes of subscript {label!r} differ in size")
        if size != 1:
            steps[label] = steps.get(label, 0) + step
    kept = tuple(map(lengths.__getitem__, steps))
    if len({*labels}) == len(labels):
        return _Term(b.reshape(edge, *kept), [*steps])
    return _Term(b.emit(WINDOW, edge, place=Place(0, kept, (*steps.values(),))), [*steps])


def _contract(
    b: Builder, x: _Term, y: _Term, needed: set[Label], lengths: dict[Label, int]
) -> _Term:
    x, y = x.keeping(b, needed | {*y.labels}), y.keeping(b, needed | {*x.labels})
    batch = [label for label in x.labels if label in y.labels and label in needed]
    summed = [label for label in x.labels if label not in needed]
    rows = [label for label in x.labels if label not in y.labels]
    columns = [label for label in y.labels if label not in x.labels]

    if len(columns) > len(rows):  # only columns must merge into one axis, which may take a copy
        x, y, rows, columns = y, x, columns, rows

    def shaped(term: _Term, *groups: list[Label]) -> Any:
        """With one axis for each group of labels."""
        shape = [math.prod(map(lengths.__getitem__, group)) for group in groups]
        return b.reshape(term.arranged(b, [label for group in groups for label in group]), *shape)

    outer, each_row = ([[label] for label in labels] for labels in (batch, rows))
    labels, multiply = batch + rows + columns, ufunc_operator(np.multiply)
    if len(summed) > 1 and not rows and x.edge.dtype != np.float16:
        # Fused, this follows the operands' layout, which merging the summed axes might not.
        every = batch + summed
        terms = b.emit(multiply, x.arranged(b, every), y.arranged(b, every))
        return _Term(terms, every).keeping(b, needed)
    spare: list[list[Label]] = [[]] * (len(rows) - 1)
    factors = (
        shaped(x, *outer, *(each_row or [[]]), summed),
        shaped(y, *outer, *spare, summed, columns),
    )
    product = b.MatMul(*factors) if summed else b.emit(multiply, *factors)
    return _Term(b.reshape(product, *map(lengths.__getitem__, labels)), labels)


def _einsum(b: Builder, *operands: Edge, equation: str) -> Any:
    given, wanted = equation_sides(equation)
    if len(subscripts := given.split(",")) != len(operands):
        raise GraphError(f"its equation has {len(subscripts)} operands")
    labels = [
        _labels(text, len(edge.dims)) for text, edge in zip(subscripts, operands, strict=True)
    ]
    present = {label for own in labels for label in own}
    spread = sum(type(label) is int for label in present) if "..." in wanted else 0
    output = _labels(wanted, len(wanted.replace(".", "")) + spread)
    if len({*output}) < len(output) or not present.issuperset(output):
        raise GraphError("its output repeats a subscript, or has one that no operand has")
    lengths: dict[Label, int] = {}
    terms = [_term(b, *pair, lengths) for pair in zip(operands, labels, strict=True)]
    for i, j in einsum_order([{*term.labels} for term in terms], {*output}, lengths):
        second, first = terms.pop(j), terms.pop(i)
        needed = set(output).union(*(term.labels for term in terms))
        terms.insert(i, _contract(b, first, second, needed, lengths))
    (result,) = terms
    edge = result.keeping(b, output).arranged(b, [label for label in output if label in lengths])
    return b.reshape(edge, *(lengths.get(label, 1) for label in output))


EINSUM = composite(
    "Einsum", "Inputs+", _einsum, rules.all_alike(rules.ANY), {"equation": (_equation, REQUIRED)}
)
OPERATORS = [EINSUM]
