"""Applies a function to Values: by NumPy itself if their data is known, or else as nodes."""

from __future__ import annotations

import enum
import inspect
import itertools
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cache, partial
from typing import Any, NamedTuple, TypeVar
from weakref import WeakValueDictionary

import numpy as np

from ge_core.errors import GraphError, GraphIndexError, GraphValueError, Refusal
from ge_core.graph.sizes import Size
from ge_core.graph.source import current_source
from ge_core.graph.types import Array, is_tensor_dtype, read_only
from ge_core.graph.view import View
from ge_core.tracing.buffer import Buffer
from ge_core.tracing.nesting import Disguise, is_traced, leaves, mapped, static, undisguised
from ge_core.tracing.open_sizes import SizeValue, is_in_try, opened
from ge_core.tracing.recorder import Recorder
from ge_core.tracing.value import ArrayValue, ScalarValue, TensorValue, Value, array_of

F = TypeVar("F", bound=Callable[..., Any])


class Gives(enum.Enum):
    """What NumPy's function returns."""

    SCALARS = enum.auto()  # new memory; a scalar where it has no axes
    ARRAYS = enum.auto()  # new memory
    AS_IS = enum.auto()  # a view, or anything else: the rule's result is returned unchanged


class Rule(NamedTuple):
    """How a function is traced. `trace` takes the function's arguments, and adds the nodes."""

    trace: Callable[..., Any]
    gives: Gives = Gives.SCALARS
    # True: NumPy's result is always in C order. False: it may not be. None: it is if operands are.
    in_c_order: bool | None = None
    # Whether it is also called when all that varies is an open size. Otherwise that is pinned.
    of_sizes: bool = False


RULES: dict[Any, Rule] = {}
# By name: the rules for ufuncs' methods, which get the ufunc first.
UFUNC_RULES: dict[str, Rule] = {}
# By the ids of a graph and of an array that owns its memory. The buffer keeps both alive.
_KNOWN_BUFFERS: WeakValueDictionary[tuple[int, int], Buffer] = WeakValueDictionary()
# Functions that also take `out` by position.
_WITH_OUT = {
    np.sum, np.prod, np.mean, np.var, np.std, np.max, np.min, np.any, np.all, np.argmax, np.argmin,
    np.cumsum, np.cumprod, np.clip, np.take, np.round, np.outer,
}  # fmt: skip


def traces(
    *functions: Any,
    gives: Gives = Gives.SCALARS,
    in_c_order: bool | None = None,
    of_sizes: bool = False,
) -> Callable[[F], F]:
    def register(trace: F) -> F:
        RULES.update(dict.fromkeys(functions, Rule(trace, gives, in_c_order, of_sizes)))
        return trace

    return register


def name_of(function: Any) -> str:
    name, owner = getattr(function, "__name__", repr(function)), getattr(function, "__self__", None)
    if type(owner) is np.ufunc:
        return f"{owner.__name__}.{name}"
    home = getattr(function, "__module__", None) or ""
    if getattr(np, name, None) is function and not home:  # a ufunc, before NumPy 2.2
        home = "numpy"
    if (
        home == "numpy.ndarray"
        or home in ("", "builtins", "_operator")
        or home.startswith("ge_core")
    ):
        return name
    parts = itertools.takewhile(lambda part: not part.startswith("_"), home.split("."))
    label = getattr(owner, "name", None) if home.startswith("scipy.stats") else None
    return ".".join([*parts, *([label] if isinstance(label, str) else []), name]).replace(
        "numpy.", "np."
    )


@cache
def _ufunc_rule(ufunc: np.ufunc, method: str) -> Rule | None:
    rule = UFUNC_RULES.get(method)
    return rule and rule._replace(trace=partial(rule.trace, ufunc))


def rule_for(function: Any) -> Rule | None:
    if isinstance(function, Hashable) and (rule := RULES.get(function)) is not None:
        return rule
    if type(function) is np.ufunc:
        return _ufunc_rule(function, "__call__")
    owner = getattr(function, "__self__", None)
    return _ufunc_rule(owner, function.__name__) if type(owner) is np.ufunc else None


def apply(self: Recorder, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """`function(*args, **kwargs)`, where the arguments may hold Values. It is `Graph._apply`."""
    given = leaves(*args, *kwargs.values()) if kwargs else leaves(*args)
    depends_on_input = has_disguise = False
    for leaf in given:
        if isinstance(leaf, Value):
            depends_on_input = depends_on_input or leaf._data() is None
        elif isinstance(leaf, Disguise):
            has_disguise = True
    outer_source = self._source
    try:
        if self._open_sizes is not None and not depends_on_input:
            depends_on_input = _takes_sizes(self, function, given)
        if not depends_on_input:
            return _apply_to_data(self, function, tuple(args), dict(kwargs), given)
        if (rule := rule_for(function)) is None:
            advice = "write it with supported functions, or run it at each call with ge.call"
            raise GraphError(f"{name_of(function)} isn't supported on a Value; {advice}")
        if has_disguise:
            args, kwargs = mapped(partial(_for_rule, self), (tuple(args), dict(kwargs)))
        if len(args) > 2 and function in _WITH_OUT:
            # Rules have no place for `out`, so what follows the axis goes by name.
            names = [*inspect.signature(function).parameters][2:]
            args, kwargs = args[:2], {**kwargs, **dict(zip(names, args[2:], strict=False))}
        self._source = outer_source or current_source(skipped=1)
        try:
            if rule.gives is Gives.AS_IS:
                result = rule.trace(*args, **kwargs)
            else:
                kwargs = dict(kwargs)
                out = kwargs.pop("out", None)
                result = rule.trace(*args, **kwargs)
                result = (
                    _detached(self, result, rule, given) if out is None else _store(result, out)
                )
            if self._open_sizes is not None and outer_source is None:  # not a rule's own call
                self._open_sizes.check_numbers(function, given, result)
            return result
        except GraphError:
            raise
        except (TypeError, ValueError, IndexError, OverflowError) as error:
            raise _rejection(function, rule, args, kwargs, error) from None
    except GraphError as error:
        self._refusal(error)
        raise
    finally:
        self._source = outer_source


def _takes_sizes(graph: Recorder, function: Any, given: list[Any]) -> bool:
    """Whether these arguments have an open size, and the function's rule can keep it open."""
    has_size = any(type(opened(graph, x)) is Size for x in given if type(x) in (Size, SizeValue))
    rule = rule_for(function) if has_size else None
    return rule is not None and rule.of_sizes and not is_in_try()


def _for_rule(graph: Recorder, item: Any) -> Any:
    return undisguised(opened(graph, item))


def _rejection(
    function: Any, rule: Rule, args: Sequence[Any], kwargs: Mapping[str, Any], error: Exception
) -> GraphError:
    signature = inspect.signature(rule.trace)
    try:
        signature.bind(*args, **kwargs)
    except TypeError as mismatch:
        advice = "leave that out, or run the call with ge.call"
        return GraphError(f"{name_of(function)} on a Value {mismatch}; {advice}")
    kinds = {IndexError: GraphIndexError, ValueError: GraphValueError}
    kind = next((ours for theirs, ours in kinds.items() if isinstance(error, theirs)), GraphError)
    return kind(f"{name_of(function)}: {error}")


def _store(result: Any, out: Any) -> Any:
    (target,) = out if type(out) is tuple else (out,)
    check_target(target)
    if (target.dtype, target.shape) != (result.dtype, result.shape):
        raise GraphError(
            f"out= must be like the result, {result!r}; assign with out[...] = instead"
        )
    target[...] = result
    return target


def check_target(target: Any) -> None:
    if type(target) is np.ndarray and not is_tensor_dtype(target.dtype):
        raise Refusal(f"traced code can't write to an array of {target.dtype}; use one of numbers")
    if type(target) is not ArrayValue:
        raise Refusal(
            f"traced code can't write to this {target.__class__.__name__}, which it didn't make; "
            "write to a .copy(), or make the array with like="
        )
    target._check_writable()


def keeps_c_order(item: Any) -> bool:
    """Whether this operand lets a result be in C order. NumPy lays results out like operands."""
    if type(item) is ArrayValue:
        if not item._buffer.in_c_order:
            return item.shape is not None and item.ndim <= 1
        item = item._window
    if type(item) not in (np.ndarray, View) or len(item.shape) <= 1:
        return True
    steps = [abs(step) for size, step in zip(item.shape, item.strides, strict=True) if size > 1]
    steps = [step for step in steps if step]
    return steps == sorted(steps, reverse=True)


def _detached(graph: Recorder, result: Any, rule: Rule, given: list[Any]) -> Any:
    """Gives each tensor in a rule's result a buffer of its own, so that none aliases an operand."""
    in_c_order = all(map(keeps_c_order, given)) if rule.in_c_order is None else rule.in_c_order

    def detach(item: Any) -> Any:
        if not isinstance(item, (TensorValue, np.ndarray, np.generic)):
            return item
        return new_tensor(graph, item, rule.gives is Gives.SCALARS, in_c_order)

    return mapped(detach, result)


def new_tensor(graph: Recorder, item: Any, may_be_scalar: bool, in_c_order: bool) -> Any:
    """The contents of `item`, in memory of their own."""
    if not is_traced(item):
        data = np.array(static(item))
        if data.ndim < 2 or in_c_order:
            return data[()] if may_be_scalar and not data.ndim else known(graph, data.copy())
    edge = item._edge_in(graph) if isinstance(item, Value) else graph._constant(static(item))
    if may_be_scalar and edge.shape == ():
        return ScalarValue(graph, edge)
    return array_of(graph, edge, in_c_order)


def _root(array: Array) -> Array:
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


def known(graph: Recorder, array: Array, owner: str = "") -> Any:
    """A Value of a real array, if it is a tensor. With an `owner`, its buffer is read-only."""
    if not (is_tensor_dtype(array.dtype) and array.dtype.isnative):
        return array
    root = _root(array)
    buffer = _KNOWN_BUFFERS.get(key := (id(graph), id(root)))
    if buffer is None:
        owner = owner or ("" if root.flags.owndata else "memory that it didn't allocate")
        buffer = _KNOWN_BUFFERS[key] = Buffer(graph, root, owner=owner)
    if buffer.owner and array.flags.writeable:
        array = read_only(array)
    # In a body, every view of an array from outside it is read-only until the array is borrowed.
    is_locked = not array.flags.writeable and (bool(buffer.owner) or buffer.is_local())
    return ArrayValue(buffer, array.dtype, array, is_locked)


def _apply_to_data(graph: Recorder, function: Any, args: Any, kwargs: Any, given: list[Any]) -> Any:
    """Runs the function on the real arguments, whose leaves are `given`, and wraps its arrays."""
    values = {id(item._data()): item for item in given if isinstance(item, Value)}
    foreign = {id(_root(item)) for item in given if type(item) is np.ndarray}
    name = getattr(function, "__name__", "")
    if name == ".flat":
        return RULES[function].trace(*args)
    if name == "at" and isinstance(args[0], Value):
        check_target(args[0])  # ufunc.at overlooks the read-only flag
        if not args[0]._buffer.is_local():
            args[0]._prepare_write()
            return graph._apply(function, args, kwargs)
    try:
        result = function(*static(args), **static(kwargs))
    except ValueError as error:
        if "read-only" not in str(error):
            raise
        arrays = [x for x in values.values() if not np.asarray(x._data()).flags.writeable]
        if borrowed := [x for x in arrays if not x._owner()]:
            for value in borrowed:
                value._prepare_write()
            return graph._apply(function, args, kwargs)
        for value in arrays:
            value._check_writable()
        raise

    def wrap(item: Any) -> Any:
        if type(item) is not np.ndarray:
            return item
        if id(item) in values:
            return values[id(item)]
        root = _root(item)
        owner = (
            "a field of a structured array" if root.dtype.names else "an array that it didn't make"
        )
        return known(graph, item, owner * (id(root) in foreign))

    return mapped(wrap, result)
