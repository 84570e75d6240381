"""`ge-core inspect`: shows a model's inputs, outputs and plan."""

from __future__ import annotations

import argparse
import warnings
from collections import Counter

from ge_core.cli.feeds import described, open_session, sample_feeds
from ge_core.errors import Error
from ge_core.files import replacing
from ge_core.graph.types import format_shape
from ge_core.onnx.records import NodeArg
from ge_core.onnx.session import InferenceSession
from ge_core.text import printable, table


def _shape(arg: NodeArg) -> str:
    return printable(format_shape((*arg.shape,))) if arg.type.startswith("tensor") else ""


def _summary(session: InferenceSession) -> str:
    about = session.get_modelmeta()
    facts = {"graph": about.graph_name, "producer": about.producer_name} | about.custom_metadata_map
    sides = {
        "input": session.get_inputs(),
        "optional input": session.get_overridable_initializers(),
        "output": session.get_outputs(),
    }
    rows = [
        (side, printable(arg.name), arg.type, _shape(arg))
        for side, args in sides.items()
        for arg in args
    ]
    lines = [printable(f"{key}: {value}") for key, value in facts.items() if value]
    return "\n".join([*lines, table(rows)])


def main(options: argparse.Namespace) -> None:
    session = open_session(options)
    print(_summary(session))
    try:
        with sample_feeds(session, options) as feeds:
            plan = session._executor_for(feeds).explain(**feeds)
    except Error as error:
        if options.inputs or options.shape or options.dot:
            raise
        # Only our own guess at the inputs was wrong.
        warnings.warn("\n".join([f"no plan: {error}", *getattr(error, "__notes__", ())]), None, 1)
        return
    counts = Counter(task.engine for task in plan.tasks).most_common()
    print(f"\nplan for {printable(described(feeds))}")
    print("engines:", ", ".join(f"{engine} {count}" for engine, count in counts) or "none")
    print(plan)
    if options.dot:
        with replacing(options.dot) as file:
            file.write(plan.to_dot().encode())
