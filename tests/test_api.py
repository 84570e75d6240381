"""api.txt records the public API. After adding to it: python -m tests.test_api > tests/api.txt"""

import enum
import inspect
import re
from pathlib import Path

import numpy as np

import ge_core as ge
import ge_core.dask
import ge_core.onnx

RECORD = Path(__file__).with_name("api.txt")
PROTOCOLS = {"__call__", "__enter__", "__getitem__", "__len__"}


def parameters(function):
    try:
        signature = inspect.signature(function)
    except ValueError:  # a slot of a native class
        return "(...)"
    bare = [p.replace(annotation=p.empty) for p in signature.parameters.values()]
    return str(inspect.Signature(bare))


def members(name, kind):
    if issubclass(kind, enum.Enum):
        yield from (f"{name}.{member.name} = {member.value}" for member in kind)
        return
    if issubclass(kind, Exception):
        yield from (f"{name} is a {base.__name__}" for base in kind.__mro__[1:-3])
        return
    if hasattr(kind, "_fields"):
        yield from (f"{name}[{position}] is {x}" for position, x in enumerate(kind._fields))
    ours = [base for base in kind.__mro__ if base.__module__.startswith("ge_core")]
    for key in {key for base in ours for key in vars(base)}:
        if key in PROTOCOLS:
            yield f"{name}.{key}"
        elif not key.startswith("_"):
            member = getattr(kind, key)
            yield f"{name}.{key}{parameters(member) if callable(member) else ''}"


def instances():
    """Of classes whose attributes are set when they are made, or that have no public name."""
    graph = ge.Graph()
    graph.output(y := np.sin(graph.input("x", float, ())))
    exe = graph.compile()
    with exe.profile() as profile:
        exe(1.0)
    plan, run = exe.explain(1.0), ge.SubgraphContext(exe)
    run.init()
    return {
        "graph": graph,
        "executor": exe,
        "executor.inputs[0]": exe.inputs[0],
        "explanation": plan,
        "explanation.tasks[0]": plan.tasks[0],
        "explanation.tensors[0]": plan.tensors[0],
        "profile.nodes[0]": profile.nodes[0],
        "profile.nodes[0].source": profile.nodes[0].source,
        "profile.operators[0]": profile.operators[0],
        "subgraph_context": run,
        "subgraph_context.execution_context": run.execution_context,
        "subgraph_context.get_node_state()": run.get_node_state(y),
        "op_desc": ge.OpDesc("name", "Add"),
        "tbuf_config": ge.MemUtils.create_tbuf_config(ge.Position.VEC_IN),
        "tque_config": ge.MemUtils.create_tque_config(ge.Position.VEC_IN),
        **{f"value.{part}": getattr(y, part) for part in ("mem", "que", "buf", "opt")},
        "run_context": ge.RunContext(),
    }


def flags():
    from ge_core.cli.main import _parser

    for name, command in _parser()._actions[-1].choices.items():
        for action in command._actions:
            yield from (f"ge-core {name} {x}" for x in action.option_strings or [action.metavar])


def header():
    text = Path(ge.get_include(), "ge_kernel.h").read_text("utf-8")
    for declaration in re.findall(r"static inline ([^{]*)\{", text):
        yield f"ge_kernel.h: {' '.join(declaration.split())}"
    for body in re.findall(r"enum[^{;]*\{([^}]*)\}", re.sub(r"(?s)/\*.*?\*/", "", text)):
        for position, constant in enumerate(filter(None, map(str.strip, body.split(",")))):
            yield f"ge_kernel.h: {constant if '=' in constant else f'{constant} at {position}'}"


def api():
    state = ge_core.onnx.capi.onnxruntime_pybind11_state
    yield from (f"{state.__name__}.{key}" for key in state.__all__)
    for module in (ge, ge_core.onnx, ge_core.dask, ge_core.onnx.backend):
        for key in module.__all__:
            name, thing = f"{module.__name__}.{key}", getattr(module, key)
            is_made_by_users = inspect.isclass(thing) and key not in MADE_BY_US
            has_own_init = is_made_by_users and not issubclass(thing, enum.Enum | Exception)
            yield name + (parameters(thing) if inspect.isfunction(thing) or has_own_init else "")
            yield from members(name, thing) if inspect.isclass(thing) else ()
    for name, thing in instances().items():
        keys = getattr(thing, "_fields", None) or vars(thing)
        yield from (f"{name}.{key}" for key in keys if not key.startswith("_"))
    yield from flags()
    yield from header()


MADE_BY_US = {
    "BufferPool", "Chain", "Executor", "Explanation", "KernelContext", "KernelContextHolder",
    "OrtValue", "Profile", "TBufConfig", "TQueConfig", "Value",
}  # fmt: skip


def test_nothing_that_was_public_has_gone_or_changed():
    assert not {*RECORD.read_text("utf-8").splitlines()} - {*api()}


def test_all_that_is_public_is_recorded():
    assert not {*api()} - {*RECORD.read_text("utf-8").splitlines()}, __doc__


if __name__ == "__main__":
    print(*sorted({*api()}), sep="\n")
