"""A fork at an awkward moment leaves the child able to work."""

import textwrap

import pytest
from onnx import helper

from tests.support import onnx_model, run_script

HELPERS = """
import gc, signal, sys, warnings
warnings.simplefilter("ignore", DeprecationWarning)  # for a fork among threads
sys.unraisablehook = lambda *_: os._exit(3)
inside, forked = threading.Event(), threading.Event()

def hold():
    if not inside.is_set():
        inside.set()
        forked.wait(0.5)  # the fork may rightly wait for us

def fork_during(action, check=None):
    thread = threading.Thread(target=action)
    thread.start()
    assert inside.wait(60)
    if not os.fork():
        signal.alarm(60)
        (check or action)()
        os._exit(0)
    forked.set()
    thread.join()
    assert os.wait()[1] == 0

def hold_import(module):
    assert module not in sys.modules
    # By the time that any code is executed, the module is half made.
    sys.addaudithook(lambda event, _: event == "exec" and module in sys.modules and hold())

exe = ge.jit(lambda x: x + 1)
"""


def run(body):
    run_script(HELPERS + textwrap.dedent(body))


@pytest.mark.parametrize("has_logging", [False, True])
def test_during_the_first_submit(has_logging):
    run(f"""
        if {has_logging}:
            import logging
        hold_import("concurrent.futures")
        fork_during(lambda: exe.submit(1).result())
    """)


@pytest.mark.parametrize(
    ("module", "action"),
    [
        ("google.protobuf", "ge.load_onnx(model)"),
        ("onnx", "ge.load_onnx(model) and ge.onnx.messages.helper.make_node"),
        ("ge_core.onnx.importer", "ge.load_onnx(model)"),
        ("numpy.ma", "ge.run_op('Neg', np.ones(1).view(np.recarray))"),
        ("ge_core.onnx.backend", "ge.onnx.backend"),
        ("ge_core.files", "exe.profile().export_chrome_trace(f'{__file__}.{os.getpid()}')"),
        (
            "ge_core.runtime.single_op",
            "ge.KernelRunContextBuilder().inputs([1.0]).outputs([None])"
            ".build(ge.OpDesc('n', 'Neg')).run()",
        ),
    ],
)
def test_during_another_import_that_was_put_off(module, action):
    model = onnx_model([helper.make_node("Neg", ["x"], ["y"])], {"x": [1]}, {"y": [1]})
    run(f"""
        model = {model.SerializeToString()!r}
        hold_import({module!r})
        fork_during(lambda: {action})
    """)


def test_while_another_thread_plans():
    run("""
        def rule(descs, attrs):
            if not gc.isenabled():
                hold()
            return descs

        ge.register_op("Slow", rule, engine="numpy")
        g = ge.Graph()
        g.op("Slow", g.input("x", np.float32, ["n"]))

        def check():
            assert gc.isenabled() and exe(1) == 2 and gc.isenabled()

        fork_during(g.compile, check)
        gc.disable()
        exe(1.0)
        if not os.fork():
            os._exit(gc.isenabled())
        assert os.wait()[1] == 0
    """)


def test_while_a_planner_fills_its_cache():
    run("""
        from ge_core.compiler import footprint
        constants = footprint.constants_of

        def slow_constants(dag):
            if sys._getframe(1).f_code.co_name == "_constants":
                hold()
            return constants(dag)

        footprint.constants_of = slow_constants
        fork_during(lambda: ge.jit(lambda x: x * np.arange(2.0))(np.ones(2)))
    """)


def test_while_another_thread_holds_one_of_our_locks():
    run("""
        class Engine(ge.OpsKernelBuilder):
            finalize = calc_op_running_param = generate_task = lambda *_: None

            def initialize(self, options):
                hold()

        fork_during(lambda: ge.register_engine("slow", Engine()))
        inside.clear(), forked.clear()

        class Subscriber:
            def __call__(self, *_):
                pass

            def __eq__(self, other):
                hold()
                return True

        exe.subscribe(Subscriber())
        fork_during(lambda: exe.unsubscribe(print), lambda: exe.subscribe(print))
    """)


def test_while_numba_compiles_a_kernel():
    run("""
        import numba
        from numba.extending import overload

        def one():
            pass

        overload(one)(lambda: (hold(), lambda: 1)[1])

        @numba.njit
        def fill(x, y):
            y[0] = one()

        kernel = ge.NativeKernel(fill, [(np.int64, (1,))])
        fork_during(lambda: ge.call(kernel, np.ones(1)))
    """)


def test_a_child_does_not_wait_for_a_plan_that_its_parent_was_making():
    run("""
        from ge_core import tuning
        from ge_core.compiler.planner import Planner
        tuning.PLANNING_WAIT_S, plan = 1000, Planner.plan
        Planner.plan = lambda *args: (hold(), plan(*args))[1]
        fork_during(lambda: exe(np.ones(2)))
    """)
