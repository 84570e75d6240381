"""Reads the command line, and turns every failure into one line and an exit status."""

from __future__ import annotations

import argparse
import importlib
import io
import math
import os
import signal
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NoReturn

from ge_core.errors import Error
from ge_core.text import printable
from ge_core.version import VERSION

_FAILED, _MISUSED, _INTERRUPTED, _PIPE_CLOSED = 1, 2, 130, 141


def say(kind: str, message: object) -> None:
    line = "; ".join(filter(None, map(str.strip, str(message).split("\n"))))
    print(f"ge-core: {kind}: {printable(line)}", file=sys.stderr)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        say("error", f"{message}; see {self.prog} --help")
        sys.exit(_MISUSED)


def _threads(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"expected a whole number above 0, got {text!r}")
    return int(text)


def _seconds(text: str) -> float:
    try:
        if 0 < float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"expected a number above 0, got {text!r}")


def _output_path(text: str) -> str:
    folder, name = os.path.split(text)
    if not name or os.path.isdir(text) or not os.path.isdir(folder or "."):
        raise argparse.ArgumentTypeError(f"{text!r} is not a file in a folder that exists")
    return text


def _named_shape(text: str) -> tuple[str, tuple[int, ...]]:
    name, _, sizes = text.rpartition("=")
    parts = sizes.replace("x", " ").replace(",", " ").strip("[]()").split()
    if not name or not all(map(str.isdecimal, parts)):
        raise argparse.ArgumentTypeError(f"expected a name and sizes, as in x=1,16, got {text!r}")
    return name, tuple(map(int, parts))


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="ge-core", description="Runs, shows and times small ONNX models.")
    parser.add_argument("--version", action="version", version=f"ge-core {VERSION}")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("demo", help="check a built-in graph against NumPy, and time both")
    run = commands.add_parser("run", help="run a model once")
    inspect = commands.add_parser("inspect", help="show a model's inputs, outputs and plan")
    bench = commands.add_parser("bench", help="time a model, beside onnxruntime if installed")
    for command in (run, inspect, bench):
        command.add_argument("model", metavar="MODEL", help="an ONNX file")
        command.add_argument(
            "inputs",
            nargs="*",
            default=[],
            metavar="INPUT",
            help="FILE.npz by name, FILE.npy or FILE.pb in the inputs' order, NAME=FILE, "
            "or a folder of ONNX test data",
        )
        command.add_argument("--threads", type=_threads, default=1, metavar="N", help="default: 1")
        command.add_argument(
            "--no-fallback", action="store_true", help="refuse operators that have no native kernel"
        )
    run.add_argument(
        "-o",
        "--output",
        type=_output_path,
        metavar="FILE",
        help="a .npz, or a .npy for one output; default: print",
    )
    run.add_argument("--only", action="append", metavar="NAME", help="keep this output; repeatable")
    for command in (inspect, bench):
        command.add_argument(
            "--shape",
            type=_named_shape,
            action="append",
            default=[],
            metavar="NAME=1,16",
            help="of an input that has no file; open sizes are otherwise 1",
        )
    inspect.add_argument(
        "--dot", type=_output_path, metavar="FILE", help="also write the plan for Graphviz"
    )
    bench.add_argument("--seconds", type=_seconds, default=2.0, help="for each runtime; default: 2")
    bench.add_argument("--json", action="store_true", help="print the figures as JSON")
    bench.add_argument("--profile", action="store_true", help="also time each node")
    bench.add_argument(
        "--trace", type=_output_path, metavar="FILE", help="also write a Chrome trace"
    )
    return parser


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = _parser()
    options, rest = parser.parse_known_args(argv)
    # argparse leaves over the files that follow an option.
    end = rest.index("--") if "--" in rest else len(rest)
    if rest and (options.command == "demo" or any(word.startswith("-") for word in rest[:end])):
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    if rest:
        options.inputs = [*options.inputs, *rest[:end], *rest[end + 1 :]]
    return options


def _cause(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename is not None:
        text = f"{error.filename!r}: {error.strerror}"
    elif isinstance(error, MemoryError):
        text = f"out of memory\n{error}"
    else:
        is_clear = isinstance(error, Error | ImportError | OSError)
        text = f"{error}" if is_clear else f"{type(error).__name__}: {error}"
    return "\n".join([text, *getattr(error, "__notes__", ())])


@contextmanager
def _unwinding_when_killed() -> Iterator[None]:
    """Turns SIGTERM and SIGHUP into an exit that unwinds, so that no half-written file stays
    behind. A signal that is ignored, as under nohup, stays ignored."""
    ending = [x for x in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(x) == signal.SIG_DFL]
    for number in ending:
        signal.signal(number, lambda number, frame: sys.exit(128 + number))
    try:
        yield
    finally:
        for number in ending:
            signal.signal(number, signal.SIG_DFL)


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the subcommand, and returns the exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    options = _parse(argv)
    try:
        with warnings.catch_warnings(), _unwinding_when_killed():
            warnings.showwarning = lambda message, *_, **__: say("warning", message)
            importlib.import_module(f"ge_core.cli.{options.command}").main(options)
        print(end="", flush=True)
    except KeyboardInterrupt:
        say("error", "interrupted")
        return _INTERRUPTED
    except BrokenPipeError:
        # Or the interpreter would flush it again, and complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _PIPE_CLOSED
    except Exception as error:
        say("error", _cause(error))
        return _FAILED
    return 0
