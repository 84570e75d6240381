"""Generalised ufuncs whose core dimensions are plain names, such as `(m,m),(m,n)->(m,n)`."""

from __future__ import annotations

import re
from dataclasses import replace
from functools import cache

import numpy as np

from ge_core.errors import GraphError
from ge_core.graph.operator import Attrs, Inputs, Kind, Operator
from ge_core.graph.types import Dim, Shape
from ge_core.ops import rules
from ge_core.ops.elementwise import ufunc_operator


@cache
def core_names(ufunc: np.ufunc) -> list[list[str]]:
    """For each input, then each output."""
    return [
        re.findall(r"[^,\s]+", part) for part in re.findall(r"\((.*?)\)", ufunc.signature or "")
    ]


@cache
def gufunc_operator(ufunc: np.ufunc) -> Operator:
    names = core_names(ufunc)
    given = {name for core in names[: ufunc.nin] for name in core}
    if not all(name.isidentifier() and name in given for core in names for name in core):
        raise GraphError(f"{ufunc.__name__}, of signature {ufunc.signature}, isn't supported")

    def shapes(inputs: Inputs, attrs: Attrs) -> list[Shape]:
        sizes: dict[str, Dim] = {}
        outers = []
        for edge, core in zip(inputs, names, strict=False):
            outer_rank = len(edge.dims) - len(core)
            if outer_rank < 0:
                raise GraphError(f"the operands don't have the axes of {ufunc.signature}")
            outers.append(edge.dims[:outer_rank])
            for name, dim in zip(core, edge.dims[outer_rank:], strict=True):
                what = f"the sizes of {name} in {ufunc.signature}"
                sizes[name] = rules.equal_dims(sizes.get(name, dim), dim, what)
        outer = rules.broadcast(outers)
        return [(*outer, *(sizes[name] for name in core)) for core in names[ufunc.nin :]]

    return replace(
        ufunc_operator(ufunc),
        shapes=shapes,
        engines=("numpy",),
        kind=Kind.GUFUNC,
        made_by=(gufunc_operator, (ufunc,)),
    )
