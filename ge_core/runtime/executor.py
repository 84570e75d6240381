"""The Executor: a compiled graph. Warm calls never leave its native base class."""

from __future__ import annotations

import threading
from collections.abc import Mapping, Sequence
from itertools import zip_longest
from typing import Any

from ge_core import tuning
from ge_core._call import Dispatcher
from ge_core._plan import Plan
from ge_core.compiler.planner import Options, Planner
from ge_core.compiler.report import Explanation
from ge_core.errors import GraphError, InputError
from ge_core.graph.ir import Dag, Traced
from ge_core.graph.types import Array, Shape, Sizes, TensorInfo, check_limits, describe, is_static
from ge_core.runtime import arguments
from ge_core.runtime.single_op import fold
from ge_core.runtime.subscribers import Observer, Subscriber

_subscribing = threading.Lock()


def _better_known(inferred: Shape | None, declared: Shape | None) -> Shape | None:
    if inferred is None or declared is None or len(inferred) != len(declared):
        return declared if inferred is None else inferred
    return tuple(b if a is None else a for a, b in zip(inferred, declared, strict=True))


class Executor(Dispatcher):
    """Runs a graph. Call it with its inputs, by position or by name, from any thread.

    No output gives None, and several a tuple. `out=` takes an array to write into, or a tuple of
    them. Made by `Graph.compile` and `load_onnx`.
    """

    def __init__(
        self, dag: Dag, options: Options, declared_shapes: Sequence[Shape | None] = ()
    ) -> None:
        dtypes = tuple(edge.dtype for edge in dag.inputs.values())
        super().__init__(tuple(dag.inputs), dtypes, Traced, tuning.PLAN_CACHE_BYTES)
        self._source, self._options = dag.copy(), options
        self._planner = Planner(dag, options, fold)
        dag = self._planner.dag
        self.inputs = tuple(TensorInfo(name, e.dtype, e.shape) for name, e in dag.inputs.items())
        self.outputs = tuple(
            TensorInfo(name, edge.dtype, _better_known(edge.shape, declared))
            for (name, edge), declared in zip_longest(dag.outputs, declared_shapes)
        )
        if all(is_static(info.shape) for info in self.inputs):
            edges = dag.inputs.values()
            self._add_plan(tuple(None if edge.dtype.hasobject else edge.sizes for edge in edges))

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
        plan = self._plan_of_call(args, kwargs)
        report, blueprint = plan.report, plan.blueprint
        return Explanation(
            report.tasks(),
            blueprint.schedule.name.lower(),
            report.isa,
            blueprint.arena_bytes,
            blueprint.block_bytes,
        )

    def __repr__(self) -> str:
        inputs, outputs = (
            ", ".join(f"{info.name}: {describe(info.dtype, info.shape)}" for info in side)
            for side in (self.inputs, self.outputs)
        )
        return f"<Executor ({inputs}) -> ({outputs})>"

    def _plan_of_call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Plan:
        return self._plan_for(self._inputs(args, kwargs))

    def _stage_inputs(self) -> Sequence[TensorInfo]:
        """Those that a SubgraphContext sets."""
        return self.inputs

    def _stage_graph(self, given: Mapping[int, Any]) -> tuple[Dag, Mapping[int, Any]]:
        """The graph as it was built, and its inputs, for those that are set."""
        return self._source, given

    # The base class calls the rest, off the warm path.

    def _make_plan(self, shapes: tuple[Sizes | None, ...]) -> Plan:
        for info, shape in zip(self.inputs, shapes, strict=True):
            if shape is None:
                continue
            arguments.check_shape(info, shape)
            try:
                check_limits(info.dtype, shape)
            except GraphError as error:
                raise InputError(f"input {info.name!r}: {error}") from None
        return self._planner.plan(shapes)

    def _observer(self, plan: Plan) -> Observer:
        return Observer(self._subscribers, plan.report)

    def _convert(self, position: int, value: Any) -> Array:
        return arguments.as_input(self.inputs[position], value)

    def _out_arrays(self, plan: Plan, out: Any) -> tuple[Array, ...]:
        pairs = zip(self.outputs, plan.output_types, strict=True)
        return arguments.as_out_arrays(out, [(info.name, *type_) for info, type_ in pairs])

    def _arguments_error(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> InputError:
        return arguments.arguments_error([info.name for info in self.inputs], len(args), kwargs)

    def _traced_error(self) -> InputError:
        return InputError("a Value has no data: only a plain call of an Executor accepts one")

    def _inline(self, given: tuple[Any, ...], out: Any) -> Any:
        if out is not None:
            raise GraphError("out= can't be used on a call with Values")
        traced: Any = next(value for value in given if isinstance(value, Traced))
        return traced.graph._inline(self._planner.dag, self.inputs, given)
