"""`ge-core bench`: times a model, and compares it with onnxruntime if that is installed."""

from __future__ import annotations

import argparse
import json
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np

from ge_core import isa, tuning
from ge_core.cli.feeds import Feeds, described, open_session, sample_feeds
from ge_core.cli.latency import Latency, measure
from ge_core.cli.outputs import plain_arrays
from ge_core.runtime.profile import Profile
from ge_core.text import counted, duration, printable, table

_OURS, _PEER = "ge_core", "onnxruntime"
_TOLERANCE = 1e-4


def _peer(options: argparse.Namespace, feeds: Feeds) -> tuple[Callable[[], Any], Any] | None:
    """A call of onnxruntime at its best settings, and its outputs, or None if it can't run the
    model."""
    if find_spec(_PEER) is None:
        return None
    try:
        import onnxruntime

        settings = onnxruntime.SessionOptions()
        settings.intra_op_num_threads, settings.inter_op_num_threads = options.threads, 1
        settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
        settings.log_severity_level = 4  # its errors also come as exceptions
        session = onnxruntime.InferenceSession(options.model, settings, ["CPUExecutionProvider"])
        call = partial(session.run, None, feeds)
        return call, call()
    except Exception as error:
        warnings.warn(f"{_PEER} can't run this model: {error}", stacklevel=1)
        return None


def _agree(ours: Sequence[Any], theirs: Sequence[Any]) -> bool:
    first, second = ([x for _, x in plain_arrays("", [*side])] for side in (ours, theirs))
    return [x.shape for x in first] == [x.shape for x in second] and all(
        np.allclose(a, b, _TOLERANCE, _TOLERANCE, equal_nan=True)
        if a.dtype.kind in "fc"
        else np.array_equal(a, b)
        for a, b in zip(first, second, strict=True)
    )


def _in_plain_form(feeds: Feeds) -> Feeds:
    """The feeds in C order and native byte order, so that no call converts them. onnxruntime would
    also misread a foreign byte order."""
    arrays = {name: x for name, x in feeds.items() if isinstance(x, np.ndarray)}
    return feeds | {
        name: np.asarray(x, x.dtype.newbyteorder("="), order="C") for name, x in arrays.items()
    }


def _input_as_json(value: Any) -> dict[str, Any]:
    if isinstance(value, np.ndarray):
        return {"dtype": str(value.dtype), "shape": value.shape}
    return {"dtype": "object", "shape": None}


def _as_text(feeds: Feeds, threads: int, found: dict[str, Latency], agrees: bool | None) -> str:
    rows = [
        (name, duration(p50), duration(p99), f"{rate:,.{0 if rate > 100 else 2}f}", f"{calls:,}")
        for name, (calls, p50, p99, rate) in found.items()
    ]
    lines = [
        f"inputs {printable(described(feeds))}; {counted(threads, 'thread')}; {isa.CHOSEN} kernels",
        table([("", "p50", "p99", "calls/s", "calls"), *rows], range(1, 5)),
    ]
    if agrees is not None:
        verdict = f"agree within {_TOLERANCE}" if agrees else f"DIFFER by over {_TOLERANCE}"
        lines.append(f"{_speedup(found):.2f}x the speed of {_PEER} at p50; the outputs {verdict}")
    return "\n".join(lines)


def _speedup(found: dict[str, Latency]) -> float:
    return found[_PEER].p50_seconds / found[_OURS].p50_seconds


def _profile_as_json(profile: Profile) -> dict[str, Any]:
    return {
        "calls": profile.calls,
        "nodes": [
            {"name": node.name, "op": node.op, "calls": node.calls, "seconds": node.seconds}
            for node in profile.nodes
        ],
        "operators": [row._asdict() for row in profile.operators],
    }


def main(options: argparse.Namespace) -> None:
    """Times the model in each runtime, profiles it if asked, and prints the figures."""
    session = open_session(options)
    with sample_feeds(session, options) as given:
        feeds = _in_plain_form(given)
        outputs = session.run(None, feeds)
    calls: dict[str, Callable[[], Any]] = {_OURS: partial(session.run, None, feeds)}
    agrees = None
    if peer := _peer(options, feeds):
        calls[_PEER], agrees = peer[0], _agree(outputs, peer[1])
    profile = None
    if options.profile or options.trace:  # first, since machine code would hide the nodes
        with session._executor_for(feeds).profile() as profile:
            measure({_OURS: calls[_OURS]}, options.seconds / 4)
    found = measure(calls, options.seconds, tuning.BENCH_PAUSE_S * (options.threads > 1))
    if options.json:
        report = {
            "model": options.model,
            "inputs": {name: _input_as_json(value) for name, value in feeds.items()},
            "threads": options.threads,
            "isa": isa.CHOSEN,
            _OURS: found[_OURS]._asdict(),
            _PEER: peer and found[_PEER]._asdict(),
            "speedup": peer and _speedup(found),
            "outputs_agree": agrees,
            "profile": _profile_as_json(profile) if profile and options.profile else None,
        }
        print(json.dumps(report, indent=2))
    else:
        print(_as_text(feeds, options.threads, found, agrees))
        if options.profile:
            print(f"\n{profile}")
    if profile and options.trace:
        profile.export_chrome_trace(options.trace)
