"""ge.jit and ge.call."""

from __future__ import annotations

import functools
import inspect
import sys
import types
import weakref
from collections.abc import Callable, Iterable, MutableMapping, Sequence
from typing import Any, overload

import numpy as np

from ge_core import forks
from ge_core.compiler import footprint
from ge_core.compiler.opening import CallSizes, Replanning
from ge_core.compiler.options import Options
from ge_core.compiler.planner import Planner
from ge_core.core._cache import PlanCache
from ge_core.core._call import Dispatcher
from ge_core.core._jit import JitDispatcher, Part, Trace, part_of
from ge_core.core._plan import Plan
from ge_core.engines.base import RunContext
from ge_core.errors import ArgumentsError, GraphError
from ge_core.graph.conversion import from_container
from ge_core.graph.ir import Dag, Traced
from ge_core.graph.source import Source, current_source, located
from ge_core.graph.symbols import Symbols
from ge_core.graph.types import OBJECT, Array, Sizes, TensorInfo, has_own_arithmetic
from ge_core.runtime import arguments
from ge_core.runtime.executor import Executor
from ge_core.runtime.folding import fold
from ge_core.runtime.watching import SharedGraphs, cached
from ge_core.tracing.graph import Graph
from ge_core.tracing.nesting import leaves, static, undisguised
from ge_core.tracing.open_sizes import OpenSizes
from ge_core.tracing.trace import HIDDEN, Result, graph_for, run_traced, traced_argument
from ge_core.version import Stamp

_making_method = forks.new_lock()
_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


def _signature(function: Callable[..., Any]) -> inspect.Signature:
    try:
        return inspect.signature(function)
    except ValueError:  # a builtin that doesn't say
        return inspect.signature(lambda *args, **kwargs: None)


def _found_by_name(function: Any) -> object:
    found: object = sys.modules.get(getattr(function, "__module__", ""))
    for name in getattr(function, "__qualname__", "").split("."):
        found = getattr(found, name, None)
    return found


def _unpickled(
    stamp: None, function: Any, options: Options, static_names: frozenset[str], is_method: bool
) -> JitFunction:
    executor = JitFunction(function, options, static_names)
    executor._is_method = is_method
    return executor


def _visible(outputs: Sequence[TensorInfo]) -> list[TensorInfo]:
    return [info for info in outputs if info.name != HIDDEN]


class _Call:
    """The sizes of a call that is being traced. Those that have been seen to change are open."""

    def __init__(
        self, sizes: Sequence[int], leaders: Sequence[int | None], strides: Sequence[Sizes | None]
    ) -> None:
        self._sizes, self._leaders, self._given_strides = sizes, leaders, iter(strides)
        self._open = CallSizes(sizes, leaders)
        self.symbols = self._open.symbols
        self.strides: list[Sizes | None] = []  # of the inputs so far

    def shape_of(self, name: str, array: Array) -> Sizes:
        """Of the next input."""
        shape = self._open.shape(name, array.ndim)
        self.strides.append(self._open.strides(name, next(self._given_strides), array.itemsize))
        return shape

    def pinned(self, reader: object) -> Symbols:
        """New symbols, all pinned. `explain` names the reader as the cause."""
        symbols = Symbols(self._sizes, self._leaders)
        symbols.reader, symbols.names = reader, self.symbols.names if self.symbols else {}
        static(symbols.sizes)
        symbols.reader = None
        return symbols


class JitFunction(JitDispatcher, Executor):
    """An Executor that traces its function for each kind of call. See open_sizes.py for sizes."""

    def __init__(
        self,
        function: Callable[..., Any],
        options: Options,
        static_names: frozenset[str],
        cache: PlanCache | None = None,
    ) -> None:
        Dispatcher.__init__(self, (), (), Traced, cache or PlanCache())
        options.check()
        functools.update_wrapper(self, function, updated=())
        self._function, self._options, self._static_names = function, options, static_names
        self._parameters = _signature(function)
        parameters = self._parameters.parameters.values()
        self._positional = [p.name for p in parameters if p.kind in _POSITIONAL]
        unknown = static_names - self._parameters.parameters.keys()
        if unknown and not any(p.kind is p.VAR_KEYWORD for p in parameters):
            raise ValueError(
                f"static_argnames has {min(unknown)!r}, which the function doesn't take"
            )
        positions = [i for i, name in enumerate(self._positional) if name in static_names]
        self._static_keys = static_names.union(positions)
        self._has_out_parameter = "out" in self._parameters.parameters
        self._context = RunContext(options.thread_count())
        self._replanning = Replanning()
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
        return f"<Executor of {self._function!r}>"

    def __reduce__(self) -> tuple[Any, ...]:
        is_decorator = _found_by_name(self._function) is self
        function = self._twin if is_decorator else self._function
        return _unpickled, (Stamp(), function, self._options, self._static_names, self._is_method)

    @forks.cached_property
    def _twin(self) -> Callable[..., Any]:
        """The function, under a name by which pickle finds it. Its own now leads to this."""
        function: Any = self._function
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

    # The base class calls the rest, off the warm path.

    def _make_method(self) -> JitFunction:
        method = JitFunction(self._function, self._options, self._static_names, self._cache)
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
            return slice, item.start, item.stop, item.step
        try:
            hash(item)
        except TypeError:
            raise self._refusal(
                key, f"is static, but a {type(item).__name__} has no hash"
            ) from None
        return item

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

    def _traced_graph(
        self, args: Sequence[Any], kwargs: dict[str, Any], call: _Call | None = None
    ) -> tuple[Dag, Result]:
        """With no `call`, every size is fixed."""
        try:
            self._parameters.bind(*args, **kwargs)
        except TypeError as error:
            raise ArgumentsError(f"{getattr(self, '__name__', 'the function')}: {error}") from None
        graph = Graph()
        graph._is_jit = True
        open_sizes = None
        if call is not None and call.symbols is not None:
            graph._open_sizes = open_sizes = OpenSizes(graph, call.symbols)
        shape_of = call.shape_of if call else lambda name, array: array.shape

        def given(key: int | str, item: Any) -> Any:
            if key in self._static_keys or (key == 0 and self._is_method):
                return item
            as_array = functools.partial(self._as_array, key)
            return traced_argument(graph, self._name(key), item, as_array, shape_of)

        traced_args = [given(position, item) for position, item in enumerate(args)]
        traced_kwargs = {name: given(name, item) for name, item in kwargs.items()}
        try:
            results = run_traced(graph, self._function, traced_args, traced_kwargs, True)
            if open_sizes is not None:
                del traced_args, traced_kwargs
                open_sizes.check_escapes()
            return graph._dag, results
        finally:
            graph._is_finished = True

    def _stage_inputs(self) -> Sequence[TensorInfo]:
        return [TensorInfo(name, OBJECT, ()) for name in self._positional]

    def _stage_graphs(self, args: tuple[Any, ...]) -> SharedGraphs:
        """A function has no nodes until its arguments are known."""
        plan = self._plan_of_call(args, {})
        by_sizes = self._staged.setdefault(plan.report, {})
        return cached(by_sizes, plan.sizes, lambda: SharedGraphs(self._traced_graph(args, {})[0]))

    def _trace(
        self,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        strides: Sequence[Sizes | None],
        statics: list[object] | None,
        sizes: Sequence[int],
        leaders: Sequence[int | None],
    ) -> tuple[Plan, Trace, footprint.Blocks]:
        """`statics` are the arguments that the cache will keep, to compare later calls with."""
        call = _Call(sizes, leaders, strides)
        if call.symbols is None:
            return self._planned(*self._traced_graph(args, kwargs), strides, statics)
        try:
            dag, results = self._traced_graph(args, kwargs, call)
            return self._planned(dag, results, call.strides, statics, call.symbols)
        except Warning:
            raise
        except Exception as error:
            # Plain ints can do more than open sizes. If this is a real error, it comes again.
            symbols = call.pinned(Source.of_exception(error) or error)
        return self._planned(*self._traced_graph(args, kwargs), strides, statics, symbols)

    def _planned(
        self,
        dag: Dag,
        results: Result,
        strides: Sequence[Sizes | None],
        statics: list[object] | None,
        symbols: Symbols | None = None,
    ) -> tuple[Plan, Trace, footprint.Blocks]:
        options, context = self._options, self._context
        planner = Planner(
            dag, options, fold, self._cache, context, True, 0, self._replanning, symbols
        )
        plan = planner.plan([edge.sizes for edge in dag.inputs.values()], strides, symbols)
        flat = tuple((Part.ARRAY, position) for position in range(len(dag.outputs)))
        trace = Trace(
            None if results == (Part.SEQUENCE, (tuple, None, flat)) else results,
            tuple(TensorInfo(name, edge.dtype, edge.shape) for name, edge in dag.inputs.items()),
            tuple(TensorInfo(name, edge.dtype, edge.shape) for name, edge in dag.outputs),
            symbols,
            any(name == HIDDEN for name, _ in dag.outputs),
        )
        return plan, trace, planner.blocks_of(plan) | footprint.of_trace(dag, statics or ())

    def _out_arrays(self, plan: Plan, out: Any) -> tuple[Array, ...]:
        return arguments.as_out_arrays(out, plan.trace.outputs, plan)

    def _with_hidden(self, plan: Plan, out: Any) -> tuple[Any, ...]:
        """The caller's out=, and an array for each hidden output."""
        infos, given = plan.trace.outputs, [*out] if isinstance(out, tuple) else [out]
        if len(given) != len(visible := _visible(infos)):
            return arguments.as_out_arrays(out, visible, plan)  # which raises
        return tuple(np.empty((), x.dtype) if x.name == HIDDEN else given.pop(0) for x in infos)

    def _inline_call(self, args: tuple[Any, ...], kwargs: dict[str, Any], out: Any) -> Any:
        graph = graph_for((args, kwargs))
        if out is not None:
            kwargs = {**kwargs, "out": out}
        if graph is None:
            return self(*static(args), **static(kwargs))
        return run_traced(graph, self._function, args, kwargs)


@overload
def jit(
    function: Callable[..., Any],
    /,
    *,
    static_argnames: str | Iterable[str] = (),
    threads: int | None = 1,
    scheduler: str = "auto",
    optimize: bool = True,
    codegen: str = "auto",
) -> JitFunction: ...
@overload
def jit(
    function: None = None,
    /,
    *,
    static_argnames: str | Iterable[str] = (),
    threads: int | None = 1,
    scheduler: str = "auto",
    optimize: bool = True,
    codegen: str = "auto",
) -> Callable[[Callable[..., Any]], JitFunction]: ...
def jit(
    function: Callable[..., Any] | None = None,
    /,
    *,
    static_argnames: str | Iterable[str] = (),
    threads: int | None = 1,
    scheduler: str = "auto",
    optimize: bool = True,
    codegen: str = "auto",
) -> Any:
    """An Executor of a NumPy function. Also a decorator, with or without options.

    Arrays and numbers are run-time inputs. The function is traced again for new dtypes or ranks,
    and for new values of the arguments in `static_argnames`. Once an axis is seen to change its
    size, one more trace serves all its sizes, unless the function needs the size as a plain int.
    """
    names = frozenset([static_argnames] if isinstance(static_argnames, str) else static_argnames)
    options = Options(threads, scheduler, optimize, codegen)

    def decorate(function: Callable[..., Any]) -> JitFunction:
        if not callable(function):
            raise TypeError(f"ge.jit takes a function, not {type(function).__name__}")
        return JitFunction(function, options, names)

    return decorate if function is None else decorate(function)


def call(kernel: Any, /, *args: Any, **options: Any) -> Any:
    """`Graph.call`, in traced code. Outside it, the kernel runs at once."""
    graph = graph_for((args, options))
    if graph is not None:
        stand_ins = graph._stand_ins
        real = undisguised if stand_ins is None else stand_ins.for_run_time
        try:
            if graph._open_sizes and any(map(graph._open_sizes.is_of_sizes, leaves(args))):
                raise GraphError("a kernel must get the real number that is made of open sizes")
            return graph.call(real(kernel), *map(real, args), **options)
        except GraphError as error:
            raise graph._refusal(error) from None
    graph = Graph()
    results = graph.call(kernel, *args, **{**options, "after": ()})
    for result in results if type(results) is tuple else [results]:
        graph.output(result)
    outputs = graph.compile()()
    return (outputs,) if type(results) is tuple and len(results) == 1 else outputs
