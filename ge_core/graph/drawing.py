"""Writes a graph in Graphviz's language, and has Graphviz draw it for Jupyter."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator

from ge_core import forks, tuning
from ge_core.graph.edge import Edge
from ge_core.graph.ir import Dag, Node
from ge_core.graph.sizes import text_of
from ge_core.graph.types import describe
from ge_core.text import cell

# Gives the lines in a node's box.
Caption = Callable[[Node], Iterable[str]]

_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
_END = "shape=ellipse fillcolor=white"
_HEAD = [
    "digraph {",
    "compound=true fontname=Helvetica fontsize=10",
    'node [shape=box style=filled fillcolor="#e8f0fe" fontname=Helvetica fontsize=10]',
    "edge [fontname=Helvetica fontsize=9]",
]


def _label(lines: Iterable[str]) -> str:
    return 'label="' + "\\n".join(cell(line).translate(_ESCAPES) for line in lines) + '"'


def _type(edge: Edge) -> str:
    return describe(edge.dtype, edge.shape and tuple(map(text_of, edge.shape)))


def name_and_operator(node: Node) -> list[str]:
    return [node.name] if node.name.startswith(f"{node.op.name}#") else [node.name, node.op.name]


def _statements(dag: Dag, caption: Caption, ids: Iterator[str]) -> Iterator[str]:
    """Yields Graphviz statements for the graph's inputs, nodes and outputs, with a cluster for each
    body."""
    makers: dict[Edge, str] = {}
    for name, edge in dag.inputs.items():
        makers[edge] = next(ids)
        yield f"{makers[edge]} [{_END} {_label([name])}]"
    for node in dag.nodes:
        box, inputs = next(ids), [edge for edge in node.inputs if edge is not None]
        fixed = [f"constant {_type(edge)}" for edge in inputs if edge not in makers]
        yield f"{box} [{_label(_abridged([*caption(node), *fixed]))}]"
        for edge in filter(makers.__contains__, inputs):
            yield f"{makers[edge]} -> {box} [{_label([' ' + _type(edge)])}]"
        for edge in filter(makers.__contains__, node.after):
            yield f"{makers[edge]} -> {box} [style=dashed]"
        makers.update(dict.fromkeys(node.outputs, box))
        for position, body in enumerate(node.bodies):
            anchor = next(ids)
            yield f"subgraph cluster_{anchor} {{"
            yield _label([node.title_of_body(position)])
            yield f"{anchor} [shape=point style=invis]"
            yield from _statements(body, caption, ids)
            yield "}"
            yield f"{box} -> {anchor} [lhead=cluster_{anchor} style=dotted]"
    for position, (name, edge) in enumerate(dag.outputs):
        end, fixed = next(ids), [] if edge in makers else [f"constant {_type(edge)}"]
        yield f"{end} [{_END} {_label([name or f'result {position}', *fixed])}]"
        if edge in makers:
            yield f"{makers[edge]} -> {end} [{_label([' ' + _type(edge)])}]"


def _abridged(lines: list[str]) -> list[str]:
    hidden = len(lines) - tuning.MOST_CAPTION_LINES
    return lines if hidden <= 1 else [*lines[:-hidden], f"and {hidden} more"]


def to_dot(dag: Dag, caption: Caption) -> str:
    ids = map("n{}".format, itertools.count())
    return "\n".join([*_HEAD, *_statements(dag, caption, ids), "}\n"])


def _size(dag: Dag) -> int:
    own = len(dag.inputs) + len(dag.nodes) + len(dag.outputs)
    return own + sum(_size(body) for node in dag.nodes for body in node.bodies)


def notebook_forms(dag: Dag, write: Callable[[], str], text: str) -> dict[str, str]:
    """What Jupyter shows, by media type: the picture, or text that says why there is none."""
    with forks.delayed:
        import subprocess  # it is slow to import

    if _size(dag) > tuning.MOST_DRAWN_NODES:
        return {"text/plain": f"{text}\nIt is too large to draw here; to_dot() has it all."}
    try:
        drawn = subprocess.run(
            ["dot", "-Tsvg"],
            input=write(),
            capture_output=True,
            encoding="utf-8",
            timeout=tuning.DRAWING_S,
            check=True,
        )
    except (OSError, subprocess.SubprocessError) as error:
        return {"text/plain": f"{text}\nDrawing it needs Graphviz's dot: {error}"}
    return {"text/plain": text, "image/svg+xml": drawn.stdout}
