"""When machine code is made and freed, and what must go on working around it."""

import gc
import pickle
import signal
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ge_core as ge
from ge_core import tuning
from ge_core.engines.llvm import machine
from tests.engines.llvm.compare import assert_same_bits, has_code
from tests.support import AWKWARD_NAMES, PATIENCE, peak_bytes, run_script, sample

SHORT, LONG = sample(100, float), sample(1_000_000, float)
SCRIPT_START = """
import sys
def averaged(xs):
    return ge.scan(lambda level, x: (level := level + 0.1 * (x - level), level), 0.0, xs)[1]
xs = np.random.default_rng(0).normal(size=5_000_000)
expected = ge.jit(averaged, codegen="never")(xs)
def stays_plain(reason):
    function = ge.jit(averaged)
    assert all(np.array_equal(function(xs), expected) for _ in range(2))
    assert "llvm" not in str(function.explain(xs))
    try:
        ge.jit(averaged, codegen="always")(xs)
    except ge.GraphError as error:
        assert reason in str(error), error
    else:
        raise AssertionError("it made code")
"""


def averaged(xs):
    return ge.scan(lambda level, x: (level := level + 0.1 * (x - level), level), 0.0, xs)[1]


def endless(n):
    return ge.while_loop(lambda n: n >= 0, lambda n: n * 1, n)


def endless_inside(n):
    return ge.scan(lambda n, _: (ge.cond(n > 5, lambda: n, lambda: endless(n)), None), n, None, 3)[
        0
    ]


def endless_copying(n):
    def settle(pair):
        return pair[0] * 1, ge.while_loop(lambda u: u[0] < 0, lambda u: u + 1, pair[1])

    return ge.while_loop(lambda pair: pair[0] >= 0, settle, (n, LONG * 0))[0]


@pytest.fixture
def made(monkeypatch):
    """The source of each piece of code that is made, and a weak reference to that code."""
    found, initialise = [], machine.MachineCode.__init__

    def noting(self, source, needs_passes):
        found.append((source, weakref.ref(self)))
        initialise(self, source, needs_passes)

    monkeypatch.setattr(machine.MachineCode, "__init__", noting)
    return found


def test_a_few_short_calls_make_no_code(made):
    function = ge.jit(averaged)
    for _ in range(20):
        function(SHORT)
    assert not made and not has_code(function, SHORT)


def test_many_short_calls_make_code_once(made):
    function = ge.jit(lambda x: np.sqrt(x * x + 1) - x[::-1])
    expected = function(SHORT)
    for _ in range(200_000):
        got = function(SHORT)
    assert len(made) == 1 and has_code(function, SHORT)
    assert_same_bits(got, expected)


def with_slow_nodes(x):
    return np.sort(x * x + 2 * x) * 3 - x[::-1] * x


def test_a_plan_that_polls_between_its_nodes_gets_code():
    function, x = ge.jit(with_slow_nodes), LONG[:4000]
    for _ in range(30_000):
        got = function(x)
    assert has_code(function, x)
    assert_same_bits(got, with_slow_nodes(x))


def test_a_plan_that_polls_between_its_nodes_uses_its_code():
    function, x = ge.jit(with_slow_nodes, codegen="always"), LONG[:4000]
    function(x)
    with function.profile() as profile:
        assert_same_bits(function(x), with_slow_nodes(x))
    assert {node.calls for node in profile.nodes if node.op == "region"} == {1}


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("review_trips", [0, 1])
def test_one_long_call_changes_to_code_on_its_way(made, monkeypatch, reverse, review_trips):
    monkeypatch.setattr(tuning, "RUN_NS", tuning.RUN_NS + review_trips)  # so either buffer is last

    def program(xs):
        def step(state, x):
            a, b, line, place = state
            line = line.copy()
            line[place] = a
            return (b, 0.5 * a + x + 0.1 * line[place - 9], line, (place + 1) % 99), a

        return ge.scan(step, (xs[0], xs[1], xs[:99], 0), xs, reverse=reverse)

    got = ge.jit(program)(LONG)
    assert made
    assert_same_bits(got, ge.jit(program, codegen="never")(LONG))


def test_threads_share_a_plan_while_it_turns_hot(made):
    function, xs = ge.jit(averaged), LONG[:20_000]
    expected = ge.jit(averaged, codegen="never")(xs)
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(lambda _: np.array_equal(function(xs), expected), range(400)))
    assert len(made) == 1


def test_an_interrupted_compilation_is_tried_again(monkeypatch):
    def interrupt(self, source, needs_passes):
        raise KeyboardInterrupt

    function = ge.jit(averaged)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(machine.MachineCode, "__init__", interrupt)
        function(LONG)
    assert_same_bits(function(LONG), ge.jit(averaged, codegen="never")(LONG))
    assert has_code(function, LONG)


def test_code_is_freed_with_its_plan(made):
    function = ge.jit(averaged, codegen="always")
    function(SHORT)
    assert made and all(code() is not None for _, code in made)
    del function
    gc.collect()
    assert all(code() is None for _, code in made)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_freed_code_gives_back_its_pages():
    run_script("""
        import gc
        def executable_bytes():
            rows = [line.replace("-", " ", 1).split() for line in open("/proc/self/maps")]
            return sum(int(row[1], 16) - int(row[0], 16) for row in rows if "x" in row[2])
        marks = []
        for i in range(40):
            ge.jit(lambda x: x * i + 1, codegen="always")(np.ones(3))
            gc.collect()
            marks.append(executable_bytes())
        assert marks[-1] == marks[5], marks
    """)


def test_a_call_with_code_allocates_only_its_results():
    function, out = ge.jit(averaged, codegen="always"), np.empty_like(SHORT)
    assert peak_bytes(lambda: function(SHORT, out=out)) < SHORT.nbytes / 4


@pytest.mark.parametrize("program", [endless, endless_inside, endless_copying])
def test_ctrl_c_stops_code(program):
    function = ge.jit(program, codegen="always")
    assert function(-1) == -1 and has_code(function, -1)
    threading.Timer(0.05, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        function(1)
    assert function(-2) == -2


@pytest.mark.parametrize("program", [endless, endless_inside])
def test_cancelling_stops_code(made, program):
    run = ge.SubgraphContext(ge.jit(program, codegen="always"))
    run.init()
    run.set_input(0, 1)
    threading.Timer(0.2, run.on_error, [KeyError()]).start()
    with pytest.raises(ge.Cancelled):
        run.run()
    assert made


def test_a_pickle_makes_its_own_code():
    graph = ge.Graph()
    graph.output(averaged(graph.input("xs", np.float64, [None])))
    exe = graph.compile(codegen="always")
    expected, copy = exe(SHORT), pickle.loads(pickle.dumps(exe))
    assert_same_bits(copy(SHORT), expected)
    assert has_code(copy, SHORT)


def test_a_child_of_a_fork_runs_and_makes_code():
    run_script(f"""{SCRIPT_START}
old, is_done = ge.jit(averaged, codegen="always"), threading.Event()
old(xs)
def compile_on():
    while not is_done.is_set():
        ge.jit(lambda x: x * x + 1, codegen="always")(xs[:3])
threading.Thread(target=compile_on).start()
try:
    for _ in range(5):
        if not (child := os.fork()):
            import signal
            signal.alarm({PATIENCE})
            new = ge.jit(lambda xs: averaged(xs), codegen="always")
            os._exit(not (np.array_equal(old(xs), expected) and new(xs[:9])[8] == expected[8]))
        assert os.waitpid(child, 0)[1] == 0
finally:
    is_done.set()
""")


def test_llvmlite_is_imported_only_to_make_code():
    run_script(f"""{SCRIPT_START}
ge.jit(averaged)(xs[:1000])
assert "llvmlite" not in sys.modules
ge.jit(averaged)(xs)
assert "llvmlite" in sys.modules
""")


def test_without_llvmlite():
    run_script(f"{SCRIPT_START}\nsys.modules['llvmlite'] = None\nstays_plain('ge-executor[llvm]')")


def test_without_executable_memory():
    run_script(f"""{SCRIPT_START}
import ctypes, mmap
SET_MDWE, REFUSE_EXEC_GAIN = 65, 1
if sys.platform != "linux" or ctypes.CDLL(None).prctl(SET_MDWE, REFUSE_EXEC_GAIN, 0, 0, 0):
    def refuse(*arguments):  # as a newer Linux would have
        raise PermissionError
    mmap.mmap = refuse
stays_plain("executable memory")
""")


def test_no_name_reaches_the_source(made):
    graph = ge.Graph()
    value = graph.input("secret input", np.float64, ["secret size"])
    for name in AWKWARD_NAMES:
        value = graph.op("Mul", value, 2.0, name=f"secret {name}")
    graph.output(averaged(value), "secret output")
    graph.compile(codegen="always")(SHORT)
    assert made and not any("secret" in source or ".py" in source for source, _ in made)


def test_a_profile_shows_regions():
    function = ge.jit(lambda xs: averaged(np.abs(xs) * 2 + 1), codegen="always")
    expected = function(SHORT)
    with function.profile() as profile:
        assert_same_bits(function(SHORT), expected)
    assert str(profile).count("region") >= 2


def test_explain_shows_each_node_once():
    function = ge.jit(lambda i: (i >> 3) + i % 7, codegen="always")
    tasks = function.explain(np.arange(1000)).tasks
    names = [[tensor.name.split("#")[0] for tensor in task.tensors] for task in tasks]
    assert names == [["right_shift", "remainder"], ["add"]] and tasks[1].engine == "llvm"


def test_long_code_waits_until_it_is_paid_for(made):
    def sweep(u, _):
        for axis in 0, 1, 0, 1:
            u = 0.5 * (np.roll(u, 1, axis) + np.roll(u, -1, axis))
        return u, None

    ge.jit(lambda u: ge.scan(sweep, u, None, 30_000)[0])(sample((8, 8), float))
    assert not made


def test_a_wrong_choice():
    with pytest.raises(ValueError, match="auto, always, never"):
        ge.jit(averaged, codegen="llvm")(SHORT)
