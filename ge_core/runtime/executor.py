"""The Executor: a compiled graph. Warm calls never leave its native base class."""

from __future__ import annotations

import operator
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import zip_longest
from typing import TYPE_CHECKING, Any, cast

from ge_core import forks, tuning
from ge_core.compiler.footprint import Blocks
from ge_core.compiler.opening import CallSizes
from ge_core.compiler.options import Options
from ge_core.compiler.planner import Planner
from ge_core.compiler.segments import sizes_depend_on_data
from ge_core.core._cache import PlanCache
from ge_core.core._call import Dispatcher
from ge_core.core._plan import Plan
from ge_core.errors import GraphError, InputError
from ge_core.graph.edge import OptionalInput
from ge_core.graph.groups import number_groups
from ge_core.graph.ir import Dag, Traced
from ge_core.graph.types import Array, Shape, Sizes, TensorInfo, describe, is_static
from ge_core.runtime import arguments
from ge_core.runtime.folding import fold
from ge_core.runtime.subscribers import Observer, Subscriber
from ge_core.version import Stamp

# A plain call needs none of these, so each is imported when it is first used.
if TYPE_CHECKING:
    from concurrent.futures import Future

    from ge_core.compiler.explanation import Explanation
    from ge_core.runtime.profile import Profile
    from ge_core.runtime.watching import SharedGraphs

_subscribing = forks.new_lock()
_END = object()


def _better_known(inferred: Shape | None, declared: Shape | None) -> Shape | None:
    if inferred is None or declared is None or len(inferred) != len(declared):
        return declared if inferred is None else inferred
    return tuple(b if a is None else a for a, b in zip(inferred, declared, strict=True))


def _blank(stamp: None) -> Executor:
    return Executor.__new__(Executor)


class Executor(Dispatcher):
    """Runs a graph. Call it with its inputs, by position or by name, from any thread.

    No output gives None, and several a tuple. `out=` takes an array to write into, or a tuple of
    them. Made by `Graph.compile` and `load_onnx`.
    """

    _owns_plans = False  # whether its plans must leave a shared cache when it dies
    _is_traced = False  # whether its graphs come from tracing a function

    def __init__(
        self, dag: Dag, options: Options, declared_shapes: Sequence[Shape | None] = ()
    ) -> None:
        self._source, self._options, self._declared_shapes = dag.copy(), options, declared_shapes
        self._pipelines: dict[int, Executor] = {}
        cache = PlanCache()
        self._start(Planner(dag, options, fold, cache), cache, declared_shapes)
        if not all(is_static(info.shape) for info in self.inputs):
            # Each plan has segments of its own, so one for the first call alone would cost much.
            self._opens_at_once = sizes_depend_on_data(self._planner.dag)
        else:
            edges = dag.inputs.values()
            self._plan_ahead([None if edge.dtype.hasobject else edge.sizes for edge in edges])

    def _start(
        self, planner: Planner, cache: PlanCache, declared_shapes: Sequence[Shape | None] = ()
    ) -> None:
        dag = planner.dag
        dtypes = tuple(edge.dtype for edge in dag.inputs.values())
        Dispatcher.__init__(self, tuple(dag.inputs), dtypes, Traced, cache)
        self._planner, self._context = planner, planner.context
        self.inputs = tuple(TensorInfo(name, e.dtype, e.shape) for name, e in dag.inputs.items())
        self._optional = {name for name, e in dag.inputs.items() if type(e) is OptionalInput}
        self.outputs = tuple(
            TensorInfo(name, edge.dtype, _better_known(edge.shape, declared))
            for (name, edge), declared in zip_longest(dag.outputs, declared_shapes)
        )

    def subscribe(self, subscriber: Subscriber) -> Subscriber:
        """From the next run on, calls `subscriber(event, node name, error)`. Returns it."""
        if not callable(subscriber):
            raise TypeError(f"a subscriber is callable, not {type(subscriber).__name__}")
        with _subscribing:
            self._subscribers += (subscriber,)
        return subscriber

    def unsubscribe(self, subscriber: Subscriber) -> None:
        with _subscribing:
            if subscriber not in self._subscribers:
                raise ValueError(f"{subscriber!r} is not subscribed")
            position = self._subscribers.index(subscriber)
            self._subscribers = self._subscribers[:position] + self._subscribers[position + 1 :]

    def explain(self, /, *args: Any, **kwargs: Any) -> Explanation:
        """The plan for these inputs, without running it."""
        explanation = forks.imported("ge_core.compiler.explanation")
        return cast("Explanation", explanation.Explanation(self._plan_of_call(args, kwargs)))

    def profile(self) -> Profile:
        """For a `with` block, in which each node of each call is timed."""
        return cast("Profile", forks.imported("ge_core.runtime.profile").Profile(self))

    def submit(self, /, *args: Any, out: Any = None, **kwargs: Any) -> Future[Any]:
        """Copies the arrays, and has the pool make the call. Any error is the future's."""
        submissions = forks.imported("ge_core.runtime.submissions")
        try:
            call = partial(self._run, *self._take(args, kwargs), out)
        except Exception as error:
            return cast("Future[Any]", submissions.failed(error))
        return cast("Future[Any]", submissions.submit(self, self._context.threads, call))

    def map(self, items: Iterable[Any], buffersize: int = 2) -> Generator[Any, None, None]:
        """The result for each item, which is the one input or a tuple of several, in order.

        With more than one thread, up to `buffersize` items are in flight, and groups overlap.
        """
        if operator.index(buffersize) < 1:
            raise ValueError(f"buffersize must be at least 1, not {buffersize}")
        return self._map_results(iter(items), buffersize)

    def __reduce__(self) -> tuple[Any, ...]:
        # As state, since a kernel may refer back to this Executor.
        return _blank, (Stamp(),), (self._source, self._options, self._declared_shapes)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        Executor.__init__(self, *state)

    def __repr__(self) -> str:
        inputs, outputs = (
            ", ".join(f"{info.name}: {describe(info.dtype, info.shape)}" for info in side)
            for side in (self.inputs, self.outputs)
        )
        return f"<Executor ({inputs}) -> ({outputs})>"

    def _map_results(self, items: Iterator[Any], buffersize: int) -> Generator[Any, None, None]:
        """Feeds a Pipeline from the items, and yields what comes out, in order."""
        threads = self._context.threads
        if threads == 1:
            buffersize = 1  # nothing could work on an item that was read ahead
        staged, stage_count = self._pipelined(buffersize)
        pipeline = forks.imported("ge_core.core._pipeline").Pipeline(stage_count, threads)

        def feed() -> bool:
            """False at the iterable's end. A StopIteration from anything else is an error."""
            if (item := next(items, _END)) is _END:
                return False
            plan, inputs = staged._take(self._as_arguments(item), {})
            observer = self._observer(plan) if self._subscribers else None
            timed = self._stand_in
            pipeline.feed(timed(plan) if timed else plan, inputs, observer)
            return True

        has_more = True
        errors: list[Exception] = []  # the items before it come first
        try:
            while True:
                try:
                    while has_more and not errors and len(pipeline) < buffersize:
                        has_more = feed()
                except Exception as error:
                    errors.append(error)
                if not pipeline:
                    break
                yield staged._results(*pipeline.collect())
            if errors:
                raise errors.pop()
        finally:
            pipeline.close()

    def _as_arguments(self, item: Any) -> tuple[Any, ...]:
        if len(self.inputs) == 1:
            return (item,)
        if not isinstance(item, tuple | list):
            count, got = len(self.inputs), type(item).__name__
            raise InputError(f"each item must be a tuple of the {count} inputs, got a {got}")
        return tuple(item)

    def _pipelined(self, buffersize: int) -> tuple[Executor, int]:
        """The Executor whose plans `map` runs, and their number of stages."""
        if buffersize == 1 or len(self._stages) < 2:
            return self, 1
        blocks = min(buffersize, tuning.MOST_QUEUE_BLOCKS)
        if blocks not in self._pipelines:
            other = self._variant(self._planner.pipelined(self._stages, blocks))
            self._pipelines.setdefault(blocks, other)  # another thread may have been first
        return self._pipelines[blocks], len(self._stages)

    @forks.cached_property
    def _stages(self) -> Mapping[int, int]:
        return number_groups(self._source.nodes)

    def _plan_of_call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Plan:
        return self._plan_for(self._inputs(args, kwargs))

    def _stage_inputs(self) -> Sequence[TensorInfo]:
        """Those that a SubgraphContext sets."""
        return self.inputs

    def _stage_graphs(self, args: tuple[Any, ...]) -> SharedGraphs:
        """The graph that a SubgraphContext runs. Only a jitted function's depends on `args`."""
        return self._shared_graphs

    @forks.cached_property
    def _shared_graphs(self) -> SharedGraphs:
        watching = forks.imported("ge_core.runtime.watching")
        return cast("SharedGraphs", watching.SharedGraphs(self._source))

    def _watching(self, dag: Dag, latch_count: int) -> Executor:
        """What plans a copy of the graph that keeps values, with this one's options and weights."""
        options, context = self._options, self._context
        planner = Planner(dag, options, fold, self._cache, context, self._is_traced, latch_count)
        variant = self._variant(planner)
        variant._owns_plans = True
        return variant

    def _variant(self, planner: Planner) -> Executor:
        """Finds another planner's plans, and keeps them in this Executor's cache."""
        other = Executor.__new__(Executor)
        other._start(planner, self._cache)
        return other

    # The base class calls the rest, off the warm path.

    def _make_plan(
        self,
        shapes: Sequence[Sizes | None],
        strides: Sequence[Sizes | None],
        sizes: Sequence[int],
        leaders: Sequence[int | None],
    ) -> tuple[Plan, Blocks]:
        call = CallSizes(sizes, self._without_fixed_axes(shapes, strides, leaders))
        open_shapes, open_strides = [*shapes], [*strides]
        for position, (info, shape) in enumerate(zip(self.inputs, shapes, strict=True)):
            if shape is not None:
                open_shapes[position] = shape = call.shape(info.name, len(shape))
                open_strides[position] = call.strides(
                    info.name, strides[position], info.dtype.itemsize
                )
                arguments.check_shape(info, shape)
        plan = self._planner.plan(open_shapes, open_strides, call.symbols)
        return plan, self._planner.blocks_of(plan)

    def _without_fixed_axes(
        self,
        shapes: Sequence[Sizes | None],
        strides: Sequence[Sizes | None],
        leaders: Sequence[int | None],
    ) -> list[int | None]:
        """No symbol is for an axis whose size is declared."""
        is_fixed: list[bool] = []
        for info, shape, own in zip(self.inputs, shapes, strides, strict=True):
            declared = info.shape if len(info.shape or ()) == len(shape or ()) else None
            is_fixed += (type(dim) is int for dim in declared or [None] * len(shape or ()))
            is_fixed += [False] * len(own or ())
        return [None if fixed else leader for fixed, leader in zip(is_fixed, leaders, strict=True)]

    def _observer(self, plan: Plan) -> Observer:
        return Observer(self._subscribers, plan.report)

    def _convert(self, position: int, value: Any) -> Array:
        return arguments.as_input(self.inputs[position], value, keeps_layout=True)

    def _out_arrays(self, plan: Plan, out: Any) -> tuple[Array, ...]:
        return arguments.as_out_arrays(out, self.outputs, plan)

    def _arrange_incomplete(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        return arguments.arranged([info.name for info in self.inputs], self._optional, args, kwargs)

    def _traced_error(self) -> InputError:
        return InputError("a Value has no data: only a plain call of an Executor accepts one")

    def _inline(self, given: tuple[Any, ...], out: Any) -> Any:
        if out is not None:
            raise GraphError("out= can't be used on a call with Values")
        traced: Any = next(value for value in given if isinstance(value, Traced))
        return traced.graph._inline(self._planner.dag, self.inputs, given)
