"""Makes kernels of a numba function over arrays, one for each signature of dtypes and ranks."""

from __future__ import annotations

import inspect
import itertools
import numbers
from collections.abc import Sequence
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.errors import NumbaError
from numba.extending import intrinsic
from numba.np.arrayobj import populate_array

from ge_core import forks
from ge_core._chain import word_offsets
from ge_core.engines.base import Kernel
from ge_core.engines.native.turns import native_in_turn
from ge_core.errors import GraphError
from ge_core.graph.operator import Attrs, Inputs

_OFFSETS = word_offsets()
_WORD = ir.IntType(64)
_WORKSPACE = types.Array(types.uint8, 1, "C")


class _Operand:
    """An argument that comes from the context. A position of None is an empty workspace."""

    def __init__(self, position: int | None, type: Any) -> None:
        self.position = position
        self.type = type

    def load(self, target: Any, builder: Any, context: Any) -> Any:
        """Generates the code that builds a numba array from the context's operand."""

        def word(address: Any, index: int) -> Any:
            words = builder.inttoptr(address, _WORD.as_pointer())
            return builder.load(builder.gep(words, [_WORD(index)]))

        data, shape = _WORD(0), [_WORD(0)]
        if self.position is not None:
            start = _OFFSETS["operands"] + self.position * _OFFSETS["operand"]
            data = word(word(context, start), 0)
            sizes = word(word(context, start + _OFFSETS["desc"]), _OFFSETS["shape"])
            shape = [word(sizes, axis) for axis in range(self.type.ndim)]
        item = target.get_data_type(self.type.dtype)
        strides = [_WORD(target.get_abi_sizeof(item))]
        for size in reversed(shape):
            strides.insert(0, builder.mul(strides[0], size))
        array = target.make_array(self.type)(target, builder)
        populate_array(
            array,
            data=builder.inttoptr(data, item.as_pointer()),
            shape=cgutils.pack_array(builder, shape, _WORD),
            strides=cgutils.pack_array(builder, strides[1:], _WORD),
            itemsize=strides[-1],
            meminfo=None,
        )
        return array._getvalue()


def _compile(function: Any, arguments: Sequence[Any]) -> Any:
    """A cfunc that calls `function` with operands and constants. An exception is left pending."""
    kinds = [x.type if isinstance(x, _Operand) else numba.typeof(x) for x in arguments]
    compiled = function.get_compile_result(types.none(*kinds))
    if compiled.signature.return_type != types.none:
        raise GraphError("a numba kernel fills its output arrays, and returns nothing")

    def generate(target: Any, builder: Any, signature: Any, given: Any) -> Any:
        context = builder.ptrtoint(given[0], _WORD)
        values = [
            x.load(target, builder, context)
            if isinstance(x, _Operand)
            else target.get_constant_generic(builder, kind, x)
            for x, kind in zip(arguments, kinds, strict=True)
        ]
        target.add_linking_libs([compiled.library])
        status, _ = target.call_internal_no_propagate(
            builder, compiled.fndesc, compiled.signature, values
        )
        with builder.if_then(status.is_error, likely=False):
            python = target.get_python_api(builder)
            state = python.gil_ensure()
            target.call_conv.raise_error(builder, python, status)
            python.gil_release(state)
        return builder.zext(status.is_error, ir.IntType(32))

    launch = intrinsic(lambda typing, context: (types.intc(types.voidptr), generate))
    return numba.cfunc(types.intc(types.voidptr))(lambda context: launch(context))


class ArrayFunction:
    """A numba function, which gets the inputs, the outputs, and by name `workspace` and the node's
    attributes."""

    def __init__(self, function: Any) -> None:
        self._name = function.__name__
        self._signature = inspect.signature(function.py_func)
        # A copy, since a function with declared signatures refuses read-only arrays.
        self._function = numba.jit(locals=function.locals, **function.targetoptions)(
            function.py_func
        )
        self._kernels: dict[Any, Kernel] = {}

    def kernel(self, inputs: Inputs, outputs: Inputs, has_workspace: bool, attrs: Attrs) -> Kernel:
        operands = [None if x is None else (x.dtype, len(x.shape)) for x in (*inputs, *outputs)]
        constants = {name: _constant(name, value) for name, value in attrs.items()}
        key = (*operands, len(inputs), has_workspace, repr(constants))
        if key not in self._kernels:
            try:
                arguments = self._arguments(operands, len(inputs), has_workspace, constants)
                with forks.delayed:  # numba compiles under a lock
                    compiled = _compile(self._function, arguments)
            except (NumbaError, NotImplementedError) as error:
                raise GraphError(f"numba can't compile {self._name}: {error}") from error
            entry = native_in_turn(compiled)
            self._kernels[key] = Kernel(self._name, entry.address, True, (compiled, entry))
        return self._kernels[key]

    def _arguments(
        self, operands: list[Any], input_count: int, has_workspace: bool, named: dict[str, Any]
    ) -> list[Any]:
        """Binds the operands and attributes to the function's parameters, and lists them in
        order."""
        positions = itertools.count()  # an absent input takes none

        def array(dtype: Any, rank: int, is_input: bool) -> _Operand:
            kind = types.Array(numba.from_dtype(dtype), rank, "C", readonly=is_input)
            return _Operand(next(positions), kind)

        arrays = [x and array(x[0], x[1], i < input_count) for i, x in enumerate(operands)]
        if "workspace" in self._signature.parameters:
            named["workspace"] = _Operand(next(positions) if has_workspace else None, _WORKSPACE)
        try:
            bound = self._signature.bind(*arrays, **named)
        except TypeError as error:
            raise GraphError(
                f"{self._name}{self._signature} can't take {input_count} inputs, "
                f"{len(arrays) - input_count} outputs and {[*named] or 'nothing else'}: {error}"
            ) from None
        bound.apply_defaults()
        if len(bound.args) != len(bound.arguments):
            raise GraphError(f"{self._name} must name each of its parameters, with no *")
        return list(bound.args)


def _constant(name: str, value: Any) -> Any:
    if isinstance(value, list | tuple):
        return tuple(_constant(name, item) for item in value)
    if value is None or isinstance(value, str | numbers.Number | np.bool_):
        return value
    raise GraphError(f"attribute {name!r} of a numba kernel can't be a {type(value).__name__}")
