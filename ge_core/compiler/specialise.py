"""Copies a graph for given input shapes, folding what those shapes and the constants decide."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

from ge_core import tuning
from ge_core.compiler.batching import batched
from ge_core.compiler.shape_arithmetic import fold_sizes
from ge_core.errors import GraphError, GraphValueError, NestingError, without_frames
from ge_core.graph.edge import Edge, constant_of_sizes
from ge_core.graph.ir import Dag, Node, output_shapes, rejection
from ge_core.graph.operator import Kind
from ge_core.graph.sizes import holds_open_size
from ge_core.graph.symbols import Symbols
from ge_core.graph.types import INT64, Array, format_shape, is_static, shapes_agree, widest
from ge_core.graph.verifier import Level, verify
from ge_core.ops.composite import expansion
from ge_core.ops.control import Loop, Repasses, Switch
from ge_core.ops.elementwise import CAST
from ge_core.ops.layout import IDENTITY
from ge_core.ops.quantised import DEQUANTISE

# Runs a node whose inputs are all constant, unless that would take over so many nanoseconds. Gives
# its outputs and its estimated time, or None to leave it for run time.
Evaluator = Callable[[Node, float], tuple[Sequence[Array], float] | None]


class Folder:
    """Folds nodes until it has spent its budgets, which a small model could otherwise exceed."""

    def __init__(self, evaluate: Evaluator, symbols: Symbols | None = None) -> None:
        self._evaluate, self.symbols = evaluate, symbols
        self._bytes_left, self._ns_left = tuning.FOLD_TOTAL_BYTES, float(tuning.FOLD_TOTAL_NS)
        self._table_bytes = 0
        self.repasses = Repasses()

    def __call__(self, node: Node, given_bytes: int) -> Sequence[Array] | None:
        made = sum(edge.nbytes for edge in node.outputs)
        # Shape arithmetic always folds.
        room = max(self._bytes_left, tuning.SMALL_CONSTANT_BYTES)
        given_bytes *= 4 if node.op in (CAST, DEQUANTISE) else 1  # weights that are stored narrow
        if made > min(given_bytes + tuning.FOLD_GROWTH_BYTES, room):
            return None
        outcome = self._evaluate(node, max(self._ns_left, tuning.SLICE_NS))
        if outcome is None:
            return None
        self._bytes_left, self._ns_left = self._bytes_left - made, self._ns_left - outcome[1]
        return outcome[0]

    def charge(self, node: Node, definition: Dag) -> None:
        """Counts the constants in a composite node's definition against the budget. They can't be
        left for run time, so too many are an error."""
        read = {edge for inner in definition.nodes for edge in inner.inputs}.difference(node.inputs)
        self._table_bytes += sum(edge.nbytes for edge in read if edge and edge.data is not None)
        if self._table_bytes > tuning.FOLD_TOTAL_BYTES:
            raise rejection(node, f"tables need over the limit of {tuning.FOLD_TOTAL_BYTES} bytes")


def simplified(source: Dag, folder: Folder) -> Dag:
    """Specialises for the declared shapes, once for all plans. The result is never lowered, so it
    shares with `source` every node that stays as it is."""
    dag, copies = source.copy(), dict[Any, Any]()
    dag.nodes, dag.bound = [], {}
    _copy_nodes(source, dag, copies, folder, shares=not source.bound)
    _copy_results(source, dag, copies)
    verify(dag, Level.BUILT, "simplified")
    return dag


def specialise(source: Dag, given: Sequence[Edge], folder: Folder) -> Dag:
    """`given` has each input's shape, which may be open. An input whose edge in `given` is a
    constant becomes that, and leaves the inputs.

    The result shares with `source` what no plan changes: constants, the edges of objects, and
    nodes that touch nothing else.
    """
    dag = Dag()
    copies: dict[Any, Any] = {}
    for (name, edge), like in zip(source.inputs.items(), given, strict=True):
        if not edge.dtype.hasobject:
            copies[edge] = like if like.is_constant else Edge(edge.dtype, like.shape)
        if not like.is_constant:
            dag.inputs[name] = copies.get(edge, edge)
    _copy_nodes(source, dag, copies, folder)
    if folder.symbols is not None:
        folder.symbols.reader = None
    _copy_results(source, dag, copies)
    verify(dag, Level.SPECIALISED, "specialise")
    return dag


def _copy_results(source: Dag, dag: Dag, copies: dict[Any, Any]) -> None:
    dag.outputs = [(name, copies.get(edge, edge)) for name, edge in source.outputs]
    dag.kept = {key: copies.get(edge, edge) for key, edge in source.kept.items()}


def _needs_no_work(node: Node, inputs: Sequence[Edge | None]) -> bool:
    """Whether the node, on these inputs in place of its own, has the same outputs as before, and
    can be neither folded nor replaced."""
    op, reads_variable = node.op, False
    if op.from_user or op.expand is not None or op.from_type is not None or node.bodies:
        return False
    for new, old in zip(inputs, node.inputs):  # noqa: B905 (they are as long, and `strict` is slow)
        if new is not None and old is not None:
            if new is not old and (new.shape != old.shape or new.data is not old.data):
                return False
            if new.items is not None:
                return False
            reads_variable = reads_variable or new.data is None
    return reads_variable


def _copy_nodes(
    source: Dag,
    dag: Dag,
    copies: dict[Any, Any],
    folder: Folder,
    owner: Node | None = None,
    shares: bool = False,
) -> None:
    """`copies` maps the source's edges to those that replace them, and grows as nodes are copied.

    `owner` is the branching or composite node in whose place `source` is being put. `shares` says
    that a node which stays as it is need not be copied.
    """
    unchanged, copy_of = copies.keys().isdisjoint, copies.get
    kept, bound, symbols = {*source.kept.values()}, source.bound, folder.symbols
    for original in source.nodes:
        gives_object = original.op.object_result is not None and owner is None
        if (gives_object or (shares and _needs_no_work(original, original.inputs))) and (
            not copies or (unchanged(original.inputs) and unchanged(original.after))
        ):
            dag.nodes.append(original)
            continue
        if symbols is not None:
            symbols.reader = original
        inputs = [*map(copy_of, original.inputs, original.inputs)]
        after = [*map(copy_of, original.after, original.after)] if original.after else ()
        node = original.rewired(inputs, after, original.name)
        if owner is not None:
            node.work_for(owner)
        if gives_object:
            node.outputs = original.outputs
            dag.nodes.append(node)
            continue
        is_bound = bool(bound) and not bound.keys().isdisjoint(original.outputs)
        # In a segment, a node that was only to make a Box gets its real shape.
        if _needs_no_work(original, inputs) and (symbols is None or original.has_fixed_operands):
            node.outputs = outputs = []
            for edge in original.outputs:
                outputs.append(copy := Edge(edge.dtype, edge.shape))
                copies[edge] = copy
            dag.nodes.append(node)
        else:
            must_stay = is_bound or not kept.isdisjoint(original.outputs)
            results = _inlined(dag, node, folder, must_stay)
            if results is None:
                results = _add(dag, node, original, folder, is_bound)
                if type(node) is Loop and node.wants_batching and (body := batched(node)):
                    results = _put_in_place_of(dag.nodes.pop(), dag, body, {}, folder, must_stay)
            copies.update(zip(original.outputs, results, strict=True))
        if is_bound:
            dag.bound |= {copies[edge]: bound[edge] for edge in original.outputs if edge in bound}


def _inlined(dag: Dag, node: Node, folder: Folder, must_stay: bool) -> Sequence[Edge] | None:
    """Adds the branch that a constant selects, or the node's definition, and gives its results.

    `must_stay` says that the node's outputs are watched or bound, and so need bytes of their own.
    """
    inside: dict[Any, Any] = {}
    if type(node) is Switch and (body := _chosen(node)) and not must_stay:
        inside.update(zip(body.inputs.values(), node.inputs[1:], strict=True))
    elif node.op.expand is not None and (body := _expanded(node)):
        folder.charge(node, body)
    else:
        return None
    return _put_in_place_of(node, dag, body, inside, folder, must_stay)


def _put_in_place_of(
    node: Node, dag: Dag, body: Dag, inside: dict[Any, Any], folder: Folder, must_stay: bool
) -> Sequence[Edge]:
    """`inside` has the edges that replace the body's inputs, if those aren't the node's own."""
    _copy_nodes(body, dag, inside, folder, node)
    results = [inside.get(edge, edge) for _, edge in body.outputs]
    return [_own_copy(dag, node, edge) for edge in results] if must_stay else results


def _add(dag: Dag, node: Node, original: Node, folder: Folder, is_bound: bool) -> Sequence[Edge]:
    """Works out the node's outputs. Then it folds the node, or adds it to the graph."""
    dtypes = [edge.dtype for edge in original.outputs]
    if type(node) is Switch:
        _specialise_branches(node, folder)
    elif type(node) is Loop:
        _specialise_loop(node, folder)
    elif node.op.from_user and node.op.kind is not Kind.CALL and folder.symbols is not None:
        node.inputs = [edge and _pinned(edge) for edge in node.inputs]
    shapes = [()] if node.op.object_result is not None else output_shapes(node, dtypes)
    node.outputs = [*map(Edge, dtypes, shapes)]
    if node.op.from_user:
        _check_foreseen(node, original)
    folded = None if is_bound and node.op.from_type is None else _fold(node, folder)
    if folded is not None and (node.after or is_bound):
        # Keep an Identity here, so that successors still wait for this node's after= nodes, and so
        # that a bound value keeps its place.
        node.op, node.inputs, folded = IDENTITY, folded[:1], None
    if folded is not None:
        return folded
    dag.nodes.append(node)
    return node.outputs


def _pinned(edge: Edge) -> Edge:
    """The input as a user's engine sees it, with plain ints."""
    if edge.items is not None:
        return constant_of_sizes([*map(int, edge.values())], edge.sizes, edge.dtype)
    if edge.shape is not None:
        edge.shape = tuple(int(dim) if isinstance(dim, int) else dim for dim in edge.shape)
    return edge


def _expanded(node: Node) -> Dag | None:
    try:
        body = expansion(node)
    except GraphError as error:
        raise rejection(node, error, GraphValueError) from error.__cause__
    if body is not None and node.after:
        _make_wait(body, node)
    for inner in body.nodes if body else ():
        inner.priority, inner.source = node.priority, node.source
    return body


def _make_wait(body: Dag, node: Node) -> None:
    """Gives the node's after= to the definition's first and last nodes. Nodes that read only
    constants don't get it, so that they still fold."""
    body.outputs = [("", _own_copy(body, node, edge)) for _, edge in body.outputs]
    given = {edge for edge in node.inputs if edge is not None and not edge.is_constant}
    for inner in body.nodes:
        if not (given.isdisjoint(inner.inputs) and {*body.results()}.isdisjoint(inner.outputs)):
            inner.after = node.after


def _own_copy(dag: Dag, owner: Node, edge: Edge) -> Edge:
    """Adds an Identity of the edge. A definition's result may be a constant or its own input, and
    then has no node to carry after=, a watcher or a binding."""
    dag.nodes.append(owner.helper(IDENTITY, [edge], [Edge(edge.dtype, edge.shape)]))
    return dag.nodes[-1].outputs[0]


def _chosen(node: Switch) -> Dag | None:
    """The branch that a constant selects."""
    selector, bodies = node.input(0).data, node.bodies
    if selector is None or selector.size != 1 or "catches" in node.attrs:
        return None
    index = selector.item() if selector.dtype == INT64 else not selector.item()
    body: Dag = bodies[index if 0 <= index < len(bodies) else -1]
    if body.failure is not None:
        raise body.failure
    return body


def _specialised_body(body: Dag, given: Sequence[Edge], folder: Folder) -> Dag:
    """A body that doesn't fit these shapes keeps the error, and raises it only if it runs."""
    failed = Dag()
    failed.outputs, failed.failure = body.outputs, body.failure
    if body.failure is None:
        try:
            return specialise(body, given, folder)
        except NestingError:
            raise
        except GraphError as error:
            failed.failure = without_frames(error)
    return failed


def _specialise_branches(node: Switch, folder: Folder) -> None:
    (selector, *operands), chosen = node.operands, _chosen(node)
    bodies = node.bodies if chosen is None else [chosen]
    node.bodies = [_specialised_body(body, operands, folder) for body in bodies]
    node.inputs = [selector, *(edge for edge in operands if not edge.is_constant)]


def _specialise_loop(node: Loop, folder: Folder) -> None:
    """Opens the sizes of the state until the body gives a state that fits them."""
    (source,), captured = node.bodies, node.captured
    state = [Edge(edge.dtype, edge.shape) for edge in node.state]
    rows = [Edge(edge.dtype, edge.shape and edge.shape[1:]) for edge in node.sequences]
    for attempt in itertools.count():
        with folder.repasses.during(attempt > 0):
            body = _specialised_body(source, [Edge(INT64, ()), *state, *rows, *captured], folder)
        node.bodies = [body]
        shapes = [widest(a.shape, b.shape) for a, b in zip(state, node.body_results, strict=False)]
        if body.failure is not None or shapes == [edge.shape for edge in state]:
            break
        state = [Edge(edge.dtype, shape) for edge, shape in zip(state, shapes, strict=True)]
    node.drop_constant_condition()
    own = node.inputs[: len(node.inputs) - len(captured)]
    node.inputs = [*own, *(edge for edge in captured if not edge.is_constant)]


def _check_foreseen(node: Node, original: Node) -> None:
    """Checks a user's shape rule against what it said for trial shapes while the graph was built,
    since other nodes may have been folded on that answer."""
    for edge, foreseen in zip(node.outputs, original.outputs, strict=True):
        if None not in (edge.shape, foreseen.shape) and not shapes_agree(edge.dims, foreseen.dims):
            raise rejection(
                node,
                f"its shape rule gave {format_shape(edge.dims)}, but {format_shape(foreseen.dims)} "
                "while the graph was built; declare its inputs' sizes",
            )


def _fold(node: Node, folder: Folder) -> Sequence[Edge] | None:
    if node.op.from_type is not None:
        constant = node.op.from_type(node.input(0), node.attrs)
        return None if constant is None else [constant]
    if node.op.has_effects or node.after or node.op.kind is Kind.CONTROL:
        return None
    given, has_open_size = 0, False
    for edge in node.inputs:
        if edge is not None:
            if not edge.is_constant:
                return None
            given, has_open_size = given + edge.nbytes, has_open_size or edge.data is None
    if not all(is_static(edge.shape) for edge in node.outputs):
        return None
    if has_open_size:
        return fold_sizes(node)
    if folder.symbols is not None and holds_open_size([*node.attrs.values()]):
        return None
    results = folder(node, given)
    return None if results is None else [Edge(x.dtype, x.shape, x) for x in results]
