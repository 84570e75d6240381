"""Users' engines and operators."""

import itertools
import pickle
import subprocess
import sys

import numba
import numpy as np
import pytest

import ge_core as ge
from ge_core.ops import registry
from tests.onnx.models import one_node
from tests.support import assert_same, compile_function, reported

X = np.arange(6.0)
NAMES = (f"Custom{i}" for i in itertools.count())


class Engine(ge.OpsKernelBuilder):
    def __init__(self, tasks=(), **sizes):
        self.tasks, self.sizes, self.log = tasks, sizes, []

    def initialize(self, options):
        self.log.append(("initialize", options))

    def finalize(self):
        pass

    def calc_op_running_param(self, node):
        self.log.append(("size", node.type, node.inputs[0].shape, dict(node.attrs)))
        for name, size in self.sizes.items():
            setattr(node, name, size)

    def generate_task(self, node, context, mode):
        self.log.append(("generate", node.output_bytes, type(context), mode))
        return self.tasks


class Standalone(Engine):
    def gen_single_op_run_task(self, node):
        self.log.append("single")
        return self.tasks


def operator_of(engine, infer=lambda inputs, attrs: [inputs[0]], **options):
    name = next(NAMES)
    ge.register_engine(name, engine)
    ge.register_op(name, infer, engine=name, **options)
    return name


def executor_of(op, **attrs):
    return compile_function(lambda x: x.graph.op(op, x[::-1], **attrs), X)


def test_hooks_run_in_order_and_only_when_planning(probes):
    kernel = ge.NativeKernel(probes.reverse_through_workspace)
    engine = Engine([ge.TaskDef(kernel)], workspace_bytes=48)
    op = operator_of(engine)
    exe = executor_of(op, any_name=1)
    assert_same([exe(X), exe(X)], [X, X])
    assert engine.log == [
        ("initialize", {}),
        ("size", op, (6,), {"any_name": 1}),
        ("generate", [48], ge.RunContext, ge.Mode.NORMAL),
    ]
    assert exe.explain(X).tasks[0].engine == op


def test_python_tasks_and_several_outputs():
    op = operator_of(Standalone([ge.TaskDef(np.modf)]), lambda inputs, attrs: [inputs[0]] * 2)
    assert_same(ge.run_op(op, X / 4), np.modf(X / 4))
    assert_same(executor_of(op)(X / 4), np.modf(X[::-1] / 4))


def test_params_replace_user_data(probes):
    kernel = ge.NativeKernel(probes.show_user_data, user_data=b"own")
    op = operator_of(Standalone([ge.TaskDef(kernel, params=b"given")]))
    assert reported(lambda: ge.run_op(op, X)) == reported(lambda: executor_of(op)(X)) == "given"


@pytest.mark.parametrize("kind", [Engine, Standalone])
def test_constants_fold_if_the_engine_can_run_a_node_alone(kind):
    graph = ge.Graph()
    graph.output(graph.op(op := operator_of(kind([ge.TaskDef(np.negative)])), X))
    exe = graph.compile()
    assert_same(exe(), -X)
    assert (op in [task.engine for task in exe.explain().tasks]) == (kind is Engine)


def test_optional_hooks_by_default():
    engine = Engine()
    with pytest.raises(ge.GraphError, match="outside a graph"):
        ge.run_op(operator_of(engine), X)
    with pytest.raises(ge.GraphError, match="no copy task"):
        engine.gen_mem_copy_task(1)
    assert engine.update_task(None, tasks := [1]) is None and tasks == [1]


def test_an_engine_may_cut_a_node_into_concurrent_slices(probes):
    class Slicing(Engine):
        def generate_task(self, node, context, mode):
            count = context.threads if mode == ge.Mode.FFTS else 1
            kernel = ge.NativeKernel(probes.copy_slice)
            parts = [np.array([i, count]).tobytes() for i in range(count)]
            return [ge.TaskDef(kernel, params=part, concurrent=True) for part in parts]

    op = operator_of(Slicing())
    for threads in (1, 3):
        exe = compile_function(lambda x: x.graph.op(op, x[::-1]), X, threads=threads)
        assert exe.explain(X).tasks[0].kernels.count("copy_slice") == threads
        assert exe.explain(X).threads == threads
        assert_same(exe(X), X[::-1])


@pytest.mark.parametrize("raises", [False, True])
def test_an_engine_that_knows_only_the_normal_mode_is_asked_for_it(raises):
    class Plain(Engine):
        def generate_task(self, node, context, mode):
            self.log.append(mode)
            if mode != ge.Mode.NORMAL and raises:
                raise NotImplementedError
            return [ge.TaskDef(np.negative)] if mode == ge.Mode.NORMAL else []

    op = operator_of(engine := Plain())
    assert_same(compile_function(lambda x: x.graph.op(op, x), X, threads=2)(X), -X)
    assert engine.log[-2:] == [ge.Mode.FFTS, ge.Mode.NORMAL]


def test_update_task_may_replace_tasks_but_not_add_them():
    class Updating(Engine):
        def update_task(self, node, tasks):
            tasks[:] = [ge.TaskDef(np.square)] * node.attrs["count"]

    op = operator_of(Updating([ge.TaskDef(np.negative)]))
    assert_same(executor_of(op, count=1)(X), X[::-1] ** 2)
    with pytest.raises(ge.GraphError, match="changed its 1 tasks to 2"):
        executor_of(op, count=2)


def test_declared_inputs_and_attributes(probes):
    op = operator_of(
        Standalone([ge.TaskDef(ge.NativeKernel(probes.show_ports))]),
        inputs=["x", "bias?", "rest*"],
        attributes={"needed": ..., "spare": 100},
    )
    assert reported(lambda: ge.run_op(op, X, needed=1)) == "0|0|0|0"
    assert reported(lambda: ge.run_op(op, X, None, X, X[:2], needed=1)) == "0|2|2|0"
    exe = compile_function(lambda x: x.graph.op(op, x, x[:3], x, needed=1), X)
    assert reported(lambda: exe(X)) == "1|1|0|3"
    with pytest.raises(ge.GraphError, match="'needed' is missing"):
        ge.run_op(op, X)
    with pytest.raises(ge.GraphError, match="no attribute 'other'"):
        ge.run_op(op, X, needed=1, other=2)


@pytest.mark.parametrize(
    ("engine", "cause"),
    [
        (Engine(output_bytes=[-1]), "not -1"),
        (Engine(output_bytes=[47]), "47 bytes to an output of 48"),
        (Engine(output_bytes=[48, 48]), "must list 1"),
        (Engine([ge.TaskDef(abs)], workspace_bytes=-8), "not -8"),
        (Engine(None), "list of TaskDefs"),
        (Engine([]), "no task"),
        (Engine([abs]), "expected TaskDef"),
        (Engine([ge.TaskDef(1234)]), "a task is a NativeKernel"),
    ],
)
def test_what_an_engine_gives_is_checked(engine, cause):
    with pytest.raises(ge.GraphError, match=f"node 'Custom.*{cause}"):
        executor_of(operator_of(engine))


def test_a_name_registers_once_and_the_first_stays():
    op = operator_of(Engine([ge.TaskDef(np.negative)]))
    with pytest.raises(ge.GraphError, match="already registered"):
        ge.register_engine(op, second := Engine([ge.TaskDef(np.positive)]))
    for taken in (op, "Add"):
        with pytest.raises(ge.GraphError, match="already registered"):
            ge.register_op(taken, lambda inputs, attrs: inputs, engine=op)
    assert_same(executor_of(op)(X), -X[::-1])
    assert second.log == []


def test_an_engine_that_fails_to_initialize_is_not_registered():
    name, engine = next(NAMES), Engine()
    engine.initialize = lambda options: 1 / options["divisor"]
    with pytest.raises(ZeroDivisionError):
        ge.register_engine(name, engine, {"divisor": 0})
    ge.register_op(name, lambda inputs, attrs: inputs, engine=name)
    with pytest.raises(ge.GraphError, match=f"engine, '{name}', is not registered"):
        executor_of(name)


def test_engines_finalize_at_exit_in_name_order_despite_a_failure():
    program = """
import ge_core as ge
class Loud(ge.OpsKernelBuilder):
    calc_op_running_param = generate_task = None
    def initialize(self, options): self.n = options["n"]
    def finalize(self): print(6 // self.n)
for name, n in [("c", 3), ("a", 1), ("b", 0)]:
    ge.register_engine(name, Loud(), {"n": n})
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (result.returncode, result.stdout.split()) == (0, ["6", "2"])
    assert "engine 'b' failed to finalize: ZeroDivisionError" in result.stderr


def test_run_op_on_built_in_operators():
    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    assert_same(ge.run_op("Add", x.T, 1), x.T + 1)
    assert_same(ge.run_op("Split", x, num_outputs=2), np.split(x, 2))
    assert_same(ge.run_op("Shape", x), np.array([2, 3]))
    result = ge.run_op("Identity", x)
    assert result.flags.writeable and not np.shares_memory(result, x)
    with pytest.raises(IndexError):
        ge.run_op("Gather", x, [5])


def clip_into(x, low, high, out):
    out[:] = x if low is None else np.maximum(x, low)
    out[:] = out if high is None else np.minimum(out, high)


@pytest.mark.parametrize("kernel", [np.clip, ge.NativeKernel(numba.njit(clip_into))])
def test_an_absent_input_is_none_to_a_function(kernel):
    op = operator_of(Standalone([ge.TaskDef(kernel)]), inputs=["x", "low?", "high?"])
    assert_same(ge.run_op(op, X, None, [2.0]), np.minimum(X, 2))
    assert_same(compile_function(lambda x: x.graph.op(op, x, [2.0]), X)(X), np.maximum(X, 2))


@pytest.mark.parametrize("name", ["STFT", "QuantizeLinear", "RandomUniformLike", "Col2Im"])
def test_a_users_operator_takes_a_name_that_was_free_in_the_first_release(name, monkeypatch):
    monkeypatch.setattr(registry, "USERS_OPERATORS", {})
    ge.register_engine(engine := next(NAMES), Standalone([ge.TaskDef(np.negative)]))
    ge.register_op(name, lambda inputs, attrs: inputs, engine=engine)
    half = X.astype(np.float16)
    model, feeds = one_node(name, half)
    assert_same(ge.run_op(name, X), -X)
    assert_same(pickle.loads(pickle.dumps(executor_of(name)))(X), -X[::-1])
    assert_same(ge.load_onnx(model)(**feeds), -half)


def test_a_users_operator_leaves_the_built_in_one_to_those_made_of_it(monkeypatch):
    model, feeds = one_node("QuantizeLinear", X.astype(np.float32), np.float32(0.5), np.uint8(0))
    model.graph.node[0].domain = model.opset_import.add(domain="com.microsoft", version=1).domain
    monkeypatch.setattr(registry, "USERS_OPERATORS", {})
    ge.register_engine(engine := next(NAMES), Engine([ge.TaskDef(np.negative)]))
    ge.register_op("QuantizeLinear", lambda inputs, attrs: inputs, engine=engine)
    assert_same(pickle.loads(pickle.dumps(ge.load_onnx(model)))(**feeds), (2 * X).astype(np.uint8))
