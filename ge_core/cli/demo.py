"""ge-core demo: checks one small graph against NumPy, and times both."""

from __future__ import annotations

import argparse
from functools import partial
from typing import Any

import numpy as np

from ge_core.cli.latency import measure
from ge_core.text import duration
from ge_core.tracing.graph import Graph

SENSORS, STATES = 16, 32
SECONDS = 0.4

rng = np.random.default_rng(0)
W_INPUT, W_STATE, BIAS, W_SCORE = (
    rng.normal(0, 0.2, shape).astype(np.float32)
    for shape in [(SENSORS, 3 * STATES), (STATES, 3 * STATES), (3 * STATES,), (STATES, 4)]
)


def step(reading: Any, state: Any) -> tuple[Any, Any]:
    """One step of a gated recurrent filter. It works on arrays and on ge.Values alike."""
    given, carried = reading @ W_INPUT + BIAS, state @ W_STATE
    gates = 1 / (1 + np.exp(-(given[: 2 * STATES] + carried[: 2 * STATES])))
    reset, keep = gates[:STATES], gates[STATES:]
    candidate = np.tanh(given[2 * STATES :] + reset * carried[2 * STATES :])
    state = keep * state + (1 - keep) * candidate
    return state @ W_SCORE, state


def main(options: argparse.Namespace) -> None:
    """Builds the graph, checks a thousand steps against NumPy, and prints both speeds."""
    graph = Graph()
    scores, next_state = step(
        graph.input("reading", np.float32, (SENSORS,)), graph.input("state", np.float32, (STATES,))
    )
    graph.output(scores, "scores")
    graph.output(next_state, "state")
    compiled = graph.compile()

    readings = rng.normal(size=(1_000, SENSORS)).astype(np.float32)
    ours = theirs = np.zeros(STATES, np.float32)
    print(compiled.explain(readings[0], ours), end="\n\n")
    for reading in readings:
        our_scores, ours = compiled(reading, ours)
        their_scores, theirs = step(reading, theirs)
        np.testing.assert_allclose(our_scores, their_scores, atol=1e-5)
    print(f"{len(readings)} steps agree with NumPy within 1e-5")

    arguments = readings[0], ours
    calls = {"NumPy": partial(step, *arguments), "ge_core": partial(compiled, *arguments)}
    found = measure(calls, SECONDS)
    numpy_time, our_time = (latency.p50_seconds for latency in found.values())
    print(f"NumPy    {duration(numpy_time)} a step")
    print(f"ge_core  {duration(our_time)} a step, {numpy_time / our_time:.1f}x faster")
