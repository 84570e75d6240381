"""Groups: the stages of a graph, each a contiguous run of nodes."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby
from operator import attrgetter

from ge_core.errors import GraphError
from ge_core.graph.ir import Node


def number_groups(nodes: Sequence[Node]) -> dict[int, int]:
    """Maps the labels that the user gave to numbers from 0, in order."""
    numbers: dict[int, int] = {}
    for label, members in groupby(nodes, attrgetter("group")):
        if label in numbers:
            raise GraphError(f"group {label} reappears at {next(members)}, after another began")
        numbers[label] = len(numbers)
    return numbers
