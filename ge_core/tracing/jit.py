"""The Executor of a traced function, which ge.jit and ge.compile make."""

from __future__ import annotations

import functools
import inspect
import itertools
import sys
import types
import weakref
from collections.abc import Callable, Generator, Iterator, MutableMapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np

from ge_core import forks
from ge_core.compiler.options import Options
from ge_core.core._cache import PlanCache
from ge_core.core._call import Dispatcher
from ge_core.core._jit import NeedsWholeCall
from ge_core.core._parts import Part, part_of
from ge_core.core._plan import Plan
from ge_core.engines.base import RunContext
from ge_core.errors import ArgumentsError, GraphError
from ge_core.graph.conversion import from_container
from ge_core.graph.ir import Traced
from ge_core.graph.source import current_source, located
from ge_core.graph.types import OBJECT, Array, Sizes, TensorInfo, has_own_arithmetic
from ge_core.runtime import arguments
from ge_core.runtime.executor import Executor
from ge_core.tracing import live_calls
from ge_core.tracing.nesting import sequence_like, static
from ge_core.tracing.python import heap, kinds
from ge_core.tracing.retracing import Retracing
from ge_core.tracing.trace import graph_for, run_traced
from ge_core.tracing.traced_call import HIDDEN, Signature
from ge_core.version import Stamp

if TYPE_CHECKING:
    from concurrent.futures import Future

    from ge_core.runtime.watching import SharedGraphs
    from ge_core.tracing.rows import Axes

_making_method = forks.new_lock()
_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


class Settings(NamedTuple):
    options: Options
    static_names: frozenset[str] = frozenset()
    fallback: bool = True
    is_live: bool = False  # whether it is ge.compile's
    axes: Axes | None = None  # if it is ge.vmap's


def _parameters_of(function: Callable[..., Any]) -> inspect.Signature:
    try:
        return inspect.signature(function)
    except ValueError:  # a builtin that doesn't say
        return inspect.signature(lambda *args, **kwargs: None)


def _found_by_name(function: Any) -> object:
    found: object = sys.modules.get(getattr(function, "__module__", ""))
    for name in getattr(function, "__qualname__", "").split("."):
        found = getattr(found, name, None)
    return found


def _unpickled(stamp: None, function: Any, settings: Settings, is_method: bool) -> JitFunction:
    executor = JitFunction(function, settings)
    executor._is_method = is_method
    return executor


def _visible(outputs: Sequence[TensorInfo]) -> list[TensorInfo]:
    return [info for info in outputs if info.name != HIDDEN]


def _types_within(item: Any, depth: int = 0) -> object:
    """What `==` overlooks in a static argument: that 2 isn't 2.0, nor 0.0 the same as -0.0."""
    if isinstance(item, float | complex | np.number):
        return type(item), np.asarray(item).tobytes()
    if isinstance(item, frozenset):
        return frozenset((x, _types_within(x)) for x in item)
    parts: Any = ()
    if isinstance(item, tuple | slice):
        parts = item if isinstance(item, tuple) else (item.start, item.stop, item.step)
    elif kinds.is_instance(item) and not kinds.equals_only_itself(item) and depth < 8:
        fields = {} if heap.base_of(type(item)) else heap.contents(item)
        parts = (*fields.values(), *(heap.attributes_of(item) or {}).values())
    return type(item), *(_types_within(x, depth + 1) for x in parts)


def _copied(item: Any) -> Any:
    """An argument, with copies of its arrays. A list stays itself, for the function to change."""
    if isinstance(item, tuple) and part_of(item) == Part.SEQUENCE:
        return sequence_like(item, map(_copied, item))
    return item.copy("K") if type(item) is np.ndarray else item


class JitFunction(Retracing, Executor):
    """An Executor that traces its function for each kind of call. See open_sizes.py for sizes."""

    _is_traced = True

    def __init__(
        self, function: Callable[..., Any], settings: Settings, cache: PlanCache | None = None
    ) -> None:
        Dispatcher.__init__(self, (), (), Traced, cache or PlanCache())
        (options, static_names, _, self._is_live, axes), self._settings = settings, settings
        options.check()
        functools.update_wrapper(self, function, updated=())
        self._original, self._options = function, options
        self._parameters = _parameters_of(function)
        parameters = self._parameters.parameters.values()
        self._positional = [p.name for p in parameters if p.kind in _POSITIONAL]
        self._function = function  # what is traced
        if axes is not None:
            if isinstance(function, Executor) and not isinstance(function, JitFunction):
                self._positional = [info.name for info in function.inputs]
            rows = forks.imported("ge_core.tracing.rows")
            self._function = rows.over_rows(function, axes, self._positional, static_names)
        unknown = static_names - self._parameters.parameters.keys()
        if unknown and not any(p.kind is p.VAR_KEYWORD for p in parameters):
            raise ValueError(
                f"static_argnames has {min(unknown)!r}, which the function doesn't take"
            )
        positions = [i for i, name in enumerate(self._positional) if name in static_names]
        self._static_keys = static_names.union(positions)
        self._has_out_parameter = "out" in self._parameters.parameters
        self._context = RunContext(options.thread_count())
        self._start_learning()
        # What SubgraphContexts share goes with the plan of a plain call: by its report, then sizes.
        self._staged: MutableMapping[object, dict[Sizes, SharedGraphs]] = (
            weakref.WeakKeyDictionary()
        )

    @property
    def inputs(self) -> tuple[TensorInfo, ...]:  # type: ignore[override]
        """Those of the latest call."""
        return self._latest_infos()[0]

    @property
    def outputs(self) -> tuple[TensorInfo, ...]:  # type: ignore[override]
        return self._latest_infos()[1]

    def _latest_infos(self) -> list[tuple[TensorInfo, ...]]:
        """The inputs and the outputs, with plain ints for their sizes."""
        trace, registers = self._latest()
        if trace is None or trace.symbols is None:
            return [(), ()] if trace is None else [trace.inputs, trace.outputs]
        value_of = trace.symbols.evaluator(np.frombuffer(registers, np.int64).tolist())
        return [
            tuple(
                info._replace(shape=info.shape and (*map(value_of, info.shape),)) for info in side
            )
            for side in (trace.inputs, _visible(trace.outputs))
        ]

    def __repr__(self) -> str:
        return f"<Executor of {self._original!r}>"

    def __reduce__(self) -> tuple[Any, ...]:
        is_decorator = _found_by_name(self._original) is self
        function = self._twin if is_decorator else self._original
        return _unpickled, (Stamp(), function, self._settings, self._is_method)

    @forks.cached_property
    def _twin(self) -> Callable[..., Any]:
        """The function, under a name by which pickle finds it. Its own now leads to this."""
        function: Any = self._original
        twin = types.FunctionType(
            function.__code__,
            function.__globals__,
            None,
            function.__defaults__,
            function.__closure__,
        )
        functools.update_wrapper(twin, function)
        del twin.__wrapped__  # type: ignore[attr-defined]
        twin.__kwdefaults__ = function.__kwdefaults__
        twin.__qualname__ = f"{function.__qualname__}._twin"
        return twin

    def _as_arguments(self, item: Any) -> tuple[Any, ...]:
        parameters = self._parameters.parameters.values()
        takes_one = len(self._positional) == 1 and all(
            p.kind is not p.VAR_POSITIONAL for p in parameters
        )
        return item if type(item) is tuple and not takes_one else (item,)

    def _pipelined(self, buffersize: int) -> tuple[Executor, int]:
        return self, 1

    def _call_later(self, args: tuple[Any, ...], kwargs: dict[str, Any], out: Any = None) -> Any:
        """A call for `submit` or `map`, whose caller may no longer have the arrays."""
        if self._is_live and self._take_in_place(args, kwargs)[0].trace.writes_arguments:
            raise GraphError("submit and map can't run a function that writes to an array argument")
        return self(*args, **kwargs) if out is None else self(*args, out=out, **kwargs)

    def submit(self, /, *args: Any, out: Any = None, **kwargs: Any) -> Future[Any]:
        """Copies the arrays, and has the pool make the call. Any error is the future's."""
        submissions, threads = forks.imported("ge_core.runtime.submissions"), self._context.threads
        try:
            try:
                if self._is_live:
                    raise NeedsWholeCall
                call = functools.partial(self._run, *self._take(args, kwargs), out)
            except NeedsWholeCall:
                copy = (lambda _, x: _copied(x)) if self._is_live else self._copy_argument
                copies = tuple(itertools.starmap(copy, enumerate(args)))
                named = {name: copy(name, item) for name, item in kwargs.items()}
                call, threads = functools.partial(self._call_later, copies, named, out), 1
        except Exception as error:
            return cast("Future[Any]", submissions.failed(error))
        return cast("Future[Any]", submissions.submit(self, threads, call))

    def _map_results(self, items: Iterator[Any], buffersize: int) -> Generator[Any, None, None]:
        """From the first item whose trace has guards, each is a whole call."""
        first = []
        if not self._is_live:
            try:
                return (yield from super()._map_results(items, buffersize))
            except NeedsWholeCall as need:
                first = [need.args[0]]
        for args in itertools.chain(first, map(self._as_arguments, items)):
            yield self._call_later(_copied(args), {})
        return None

    def _plan_of_call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Plan:
        """A trace that has yet to see what a kernel gives is run first, unless it has effects."""
        for retries in itertools.count():
            plan, inputs = self._take_in_place(args, kwargs)
            if not (plan.trace.is_unfinished and plan.trace.may_retry) or plan.trace.has_effects:
                break
            try:
                self._run_unseen(plan, inputs)
            except Exception as error:
                if not self._learn(plan, error, None, retries):
                    break
        return plan

    # The base classes call the rest, off the warm path.

    @property
    def _allows_fallback(self) -> bool:
        return self._settings.fallback

    def _make_method(self) -> JitFunction:
        method = JitFunction(self._original, self._settings, self._cache)
        method._is_method = True
        with _making_method:  # threads that come together must share its plans
            self._as_method = method = self._as_method or method
        return method

    def _name(self, key: int | str) -> str:
        if isinstance(key, str):
            return key
        return self._positional[key] if key < len(self._positional) else f"args[{key}]"

    def _refusal(self, key: int | str, reason: str) -> GraphError:
        advice = "" if key in self._static_keys else "; name it in static_argnames"
        error = GraphError(f"argument {self._name(key)!r} {reason}{advice}")
        return located(error, current_source())

    def _static_key(self, key: int | str, item: Any) -> object:
        if part_of(item) in (Part.ARRAY, Part.SCALAR, Part.NUMBER):
            array = np.asarray(item)
            return type(item), array.dtype, array.shape, array.tobytes()
        if type(item) is slice:
            return item.start, item.stop, item.step, _types_within(item)
        try:
            hash(item)
        except TypeError:
            raise self._refusal(
                key, f"is static, but a {type(item).__name__} has no hash"
            ) from None
        return item if kinds.equals_only_itself(item) else (item, _types_within(item))

    def _as_array(self, key: int | str, item: Any) -> Array:
        """Memory that a NumPy function could only use as a plain array."""
        array = None
        if not (has_own_arithmetic(item) or hasattr(item, "__pandas_priority__")):
            array = from_container(item)
        if array is None or part_of(array) != Part.ARRAY:
            what = (
                f"an array of {item.dtype}"
                if type(item) is np.ndarray
                else f"a {type(item).__name__}"
            )
            raise self._refusal(key, f"has {what}, which isn't a tensor or a number")
        return array

    def _signature(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Signature:
        try:
            self._parameters.bind(*args, **kwargs)
        except TypeError as error:
            raise ArgumentsError(f"{getattr(self, '__name__', 'the function')}: {error}") from None
        fixed = self._static_keys | {0} if self._is_method else self._static_keys
        return Signature(
            self._function, self._is_live, self._allows_fallback, self._name, fixed.__contains__,
            self._as_array,
        )  # fmt: skip

    def _stage_inputs(self) -> Sequence[TensorInfo]:
        return [TensorInfo(name, OBJECT, ()) for name in self._positional]

    def _stage_graphs(self, args: tuple[Any, ...]) -> SharedGraphs:
        """A function has no nodes until its arguments are known."""
        plan = self._plan_of_call(args, {})
        if plan.trace.writes:
            raise GraphError("a SubgraphContext can't run a function that writes; call it plainly")
        by_sizes = self._staged.setdefault(plan.report, {})
        watching = forks.imported("ge_core.runtime.watching")
        graphs: SharedGraphs = watching.cached(
            by_sizes, plan.sizes, lambda: watching.SharedGraphs(self._traced(args, {}).dag)
        )
        return graphs

    def _out_arrays(self, plan: Plan, out: Any) -> tuple[Array, ...]:
        return arguments.as_out_arrays(out, plan.trace.outputs, plan)

    def _with_hidden(self, plan: Plan, out: Any) -> tuple[Any, ...]:
        """The caller's out=, and an array for each hidden output."""
        infos, given = plan.trace.outputs, [*out] if isinstance(out, tuple) else [out]
        if len(given) != len(visible := _visible(infos)):
            return arguments.as_out_arrays(out, visible, plan)  # which raises
        shapes = (shape for _, shape in plan.output_types)
        return tuple(
            np.empty(shape or (), info.dtype) if info.name == HIDDEN else given.pop(0)
            for info, shape in zip(infos, shapes, strict=True)
        )

    def _inline_call(self, args: tuple[Any, ...], kwargs: dict[str, Any], out: Any) -> Any:
        graph = graph_for((args, kwargs))
        if out is not None:
            kwargs = {**kwargs, "out": out}
        if graph is None:
            return self(*static(args), **static(kwargs))
        return run_traced(graph, self, args, kwargs)

    def _call_in_graph(self, graph: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return live_calls.add_to_graph(graph, self, args, kwargs)
