"""Each limit is refused by name, and running out of memory leaves an Executor usable."""

import sys
from functools import reduce

import numpy as np
import pytest
from onnx.helper import make_node

import ge_core as ge
from ge_core.graph import ir
from ge_core.tracing import graph, inline
from tests.support import compile_function, onnx_graph, onnx_model, run_script


def test_rank():
    exe = ge.jit(lambda x: x + 1)
    assert exe(np.zeros((1,) * 32)).ndim == 32
    for attempt in (
        lambda: exe(np.zeros((1,) * 33)),
        lambda: ge.jit(lambda x: x[None] + 1)(np.zeros((1,) * 32)),
        lambda: ge.Graph().input("x", float, (1,) * 33),
    ):
        with pytest.raises(ge.Error, match="limit of 32"):
            attempt()


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x[:, None] * x,
        lambda x: np.tile(x, 1 << 20),
        lambda x: np.broadcast_to(x, (2**40, len(x))) + 1,
    ],
)
def test_tensor_size(function):
    with pytest.raises(ge.GraphError, match=f"limit of {2**40} bytes"):
        ge.jit(function)(np.zeros(1 << 20))


def branches(depth, x, innermost=np.negative):
    if not depth:
        return innermost(x)
    return ge.cond(x > 0, lambda: branches(depth - 1, x, innermost), lambda: x)


def loops(depth, x, innermost=np.negative):
    if not depth:
        return innermost(x)
    return ge.scan(lambda y, _: (loops(depth - 1, y, innermost), None), x, length=1)[0]


@pytest.mark.parametrize("nest", [branches, loops])
def test_nesting(nest):
    x = np.array(1.0)
    exe = compile_function(lambda x: nest(64, x), x)
    with exe.profile() as profile:
        assert exe(x) == -1
    assert len(profile.nodes) > 64 and "negative" in exe.explain(x).to_dot()
    for function in (lambda x: nest(65, x), lambda x: nest(-1, x), lambda x: nest(1, x, exe)):
        with pytest.raises(ge.GraphError, match="limit of 64"):
            ge.jit(function)(x)


def widening(depth, x):
    if not depth:
        return x
    return ge.scan(lambda total, _: (total + widening(depth - 1, x), None), 0, length=1)[0]


def growing_model(depth):
    nodes = []
    for level in range(depth):
        inner = f"y{level - 1}" if level else "x"
        nodes.append(make_node("Concat", [f"s{level}", inner], [f"t{level}"], axis=0))
        ends = f"i{level}:INT64:0 c{level}:BOOL:0 s{level}", f"c{level}:BOOL:0 t{level}"
        nodes = [make_node("Loop", ["n", "", "x"], [f"y{level}"], body=onnx_graph(nodes, *ends))]
    return onnx_model(nodes, {"x": [1]}, {f"y{depth - 1}": None}, {"n": np.array(1)})


def test_nested_loops_whose_state_changes_type():
    x = np.ones(1, np.float32)
    assert (
        ge.jit(lambda x: widening(8, x))(x[0]) == 1 and len(ge.load_onnx(growing_model(8))(x)) == 9
    )
    for attempt in (
        lambda: ge.jit(lambda x: widening(60, x))(x[0]),
        lambda: ge.load_onnx(growing_model(25)),
    ):
        with pytest.raises(ge.GraphError, match="limit of 8"):
            attempt()


def test_nested_arguments():
    exe = ge.jit(lambda x: x)
    deepest = reduce(lambda inner, _: [inner], range(64), 1)
    assert exe(deepest) == deepest
    with pytest.raises(ge.GraphError, match="nested more than 64"):
        exe([deepest])


def endless(step, x):
    while True:
        x = step(x)


def test_node_count(monkeypatch):
    exe = compile_function(lambda x: np.sin(np.cos(x)), np.zeros(1))
    for module in (ir, graph, inline):
        monkeypatch.setattr(module, "MAX_NODES", 101)
    objects = ge.Graph()
    for attempt in (
        lambda: ge.jit(lambda x: endless(np.sin, x))(np.zeros(1)),
        lambda: ge.jit(lambda x: endless(exe, x))(np.zeros(1)),
        lambda: endless(lambda x: objects.call(abs, x), objects.input("x")),
    ):
        with pytest.raises(ge.GraphError, match="limit of 101 nodes"):
            attempt()


def test_an_executor_that_calls_itself_without_end():
    run_script("""
        for options in ({}, {"threads": 2, "scheduler": "parallel"}):
            g = ge.Graph()
            g.output(g.call(lambda n: n and exe(n - 1), g.input("n")))
            exe = g.compile(**options)
            try:
                exe(-1)
            except RecursionError:
                assert exe(50) == 0
            else:
                raise SystemExit(1)
    """)


@pytest.mark.unsanitized
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces RLIMIT_AS")
def test_running_out_of_memory():
    run_script("""
        import resource
        import onnx.parser

        model = onnx.parser.parse_model('''
            <ir_version: 10, opset_import: ["" : 21]>
            pairs (float[n] x) => (int64[n, m] y) <int64[1] last = {1}> {
                found = NonZero(x)
                whole = Cast<to = 7>(x)
                column = Unsqueeze(whole, last)
                y = Add(found, column)
            }''')
        def kernel(x):
            return np.ones((len(x), len(x)), x.dtype)[0]
        stream = ge.Stream(lambda total, x: (total + np.sort(x[:, None] * x)[0, 0], None), 0.0)
        output = ge.jit(lambda x: x[:, None] * x, threads=2)
        cases = {
            "an output": output,
            "the arena": ge.jit(lambda x: np.sort(x[:, None] * x)[0]),
            "a run-time shape": ge.jit(lambda x: (y := x[x > 0])[:, None] * y),
            "a growing state": ge.jit(lambda x: ge.scan(
                lambda y, _: (np.concatenate([y] * 20), None), x, length=len(x) // 2)[0]),
            "a Python kernel": ge.jit(lambda x: ge.call(kernel, x, like=x)),
            "a model": ge.load_onnx(model),
            "submit": lambda x: output.submit(x).result(),
            "map": lambda x: [*output.map([x[:2], x])][1],
            "a Stream": stream,
        }
        small, large = np.ones(3, "f"), np.ones(50_000, "f")
        expected = {name: call(small) for name, call in cases.items()}
        with open("/proc/self/statm") as file:
            used = int(file.read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + (1 << 29), resource.RLIM_INFINITY))
        for name, call in [*cases.items()] * 2:
            try:
                call(large)
            except MemoryError:
                assert np.array_equal(call(small), expected[name]), name
            else:
                raise SystemExit(name)
        assert stream.state == 3
    """)


@pytest.mark.skipif(
    sys.version_info >= (3, 12), reason="Python itself frees code twice if it can't make a function"
)
def test_any_one_allocation_of_a_warm_call_may_fail():
    pytest.importorskip("_testcapi")
    run_script("""
        import _testcapi

        def checked(x):
            if len(x) > 5:
                raise KeyError
            return x

        def function(pair):
            kept = pair[0][pair[0] > 1]
            grown = ge.scan(lambda y, _: (np.concatenate([y, kept]), None), kept, length=2)[0]
            return {"total": np.sort(ge.call(checked, grown, like=grown)).sum() * pair[1]}

        exe, good, bad, refused = ge.jit(function), np.array([1.0, 2]), np.array([2.0, 3]), 0
        for position in range(150):
            for x in (good, bad):
                assert exe([good, 2]) == {"total": 12}
                _testcapi.set_nomemory(position, position + 1)
                try:
                    exe([x, 2])
                except MemoryError:
                    refused += 1
                except (KeyError, SystemError):  # Python may lose the error that it is handling
                    pass
                finally:
                    _testcapi.remove_mem_hooks()
        assert refused > 20
    """)
