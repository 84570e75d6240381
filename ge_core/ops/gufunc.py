"""Generalised ufuncs whose core dimensions are plain names, such as `(m,m),(m,n)->(m,n)`."""

from __future__ import annotations

import re
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from ge_core.errors import GraphError, Unsupported
from ge_core.graph.operator import Attrs, Inputs, Kind, Operation, Operator
from ge_core.graph.types import Dim, Shape
from ge_core.ops import rules
from ge_core.ops.batching import Batch
from ge_core.ops.elementwise import ufunc_operator


@cache
def core_names(ufunc: np.ufunc) -> list[list[str]]:
    """For each input, then each output."""
    return [
        re.findall(r"[^,\s]+", part) for part in re.findall(r"\((.*?)\)", ufunc.signature or "")
    ]


@cache
def gufunc_operator(ufunc: np.ufunc) -> Operator:
    """A size that only outputs have is the attribute of that name."""
    names = core_names(ufunc)
    unsupported = f"{ufunc.__name__}, of signature {ufunc.signature}, isn't supported"
    if not all(name.isidentifier() for core in names for name in core):
        raise GraphError(unsupported)

    def shapes(inputs: Inputs, attrs: Attrs) -> list[Shape]:
        sizes: dict[str, Dim] = {**attrs}
        outers = []
        for edge, core in zip(inputs, names, strict=False):
            outer_rank = len(edge.dims) - len(core)
            if outer_rank < 0:
                raise GraphError(f"the operands don't have the axes of {ufunc.signature}")
            outers.append(edge.dims[:outer_rank])
            for name, dim in zip(core, edge.dims[outer_rank:], strict=True):
                what = f"the sizes of {name} in {ufunc.signature}"
                sizes[name] = rules.equal_dims(sizes.get(name, dim), dim, what)
        if not all(name in sizes for core in names for name in core):
            raise Unsupported(unsupported)
        outer = rules.broadcast(outers)
        return [(*outer, *(sizes[name] for name in core)) for core in names[ufunc.nin :]]

    def batch(b: Batch, node: Operation) -> Any:
        outer_rank = len(node.outputs[0].dims) - len(names[ufunc.nin])
        ranks = (outer_rank + len(core) for core in names)
        return b.again(node, *map(b.aligned, node.operands, ranks))

    return replace(
        ufunc_operator(ufunc),
        shapes=shapes,
        batch=batch,
        engines=("numpy",),
        kind=Kind.GUFUNC,
        made_by=(gufunc_operator, (ufunc,)),
    )
