import json
import os
import pty
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.helper import make_node

import ge_core as ge
from ge_core.cli import bench
from ge_core.cli.main import main
from tests import assets
from tests.onnx.models import parsed
from tests.support import PATIENCE, assert_same, onnx_model, sample

A, B = sample((3, 4)), sample((3, 4), seed=1)
COMMAND = [sys.executable, "-m", "ge_core"]
QUICK = "--seconds", "0.02"


def save_model(path, outputs=("difference", "product"), second="Mul"):
    nodes = [
        make_node(op, ["a", "b"], [x]) for op, x in zip(["Sub", second], outputs, strict=False)
    ]
    shape = ["n", 4]
    onnx.save(onnx_model(nodes, dict.fromkeys("ab", shape), dict.fromkeys(outputs, shape)), path)


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Runs a command line among some files. Gives its status, output and messages."""
    monkeypatch.chdir(tmp_path)
    save_model("m.onnx")
    np.save("a.npy", A)
    np.save("b.npy", B)
    np.savez("both.npz", b=B, a=A)

    def run(*words):
        try:
            status = main([*map(str, words)])
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return run


def loaded(path):
    with np.load(path) as archive:
        return dict(archive)


def save_pb(path, message):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_bytes(message.SerializeToString())


@pytest.mark.parametrize(
    "inputs",
    [
        "set/input_0.pb set/input_1.pb",
        "set",
        "named_b.pb named_a.pb",
        "b=set/input_1.pb a.npy",
        "a=doubles.npy b.npy",
        "swapped.npy b.npy",
    ],
)
def test_onnx_test_data_and_float64_files(cli, inputs):
    for position, (name, array) in enumerate({"a": A, "b": B}.items()):
        save_pb(f"set/input_{position}.pb", onnx.numpy_helper.from_array(array))
        save_pb(f"named_{name}.pb", onnx.numpy_helper.from_array(array, name))
    save_pb("set/output_0.pb", onnx.numpy_helper.from_array(A - B))
    np.save("doubles.npy", A.astype("<f8"))
    np.save("swapped.npy", A.astype(">f8"))
    assert cli("run", "m.onnx", *inputs.split(), "-o", "out.npz") == (0, "", "")
    assert_same(loaded("out.npz")["difference"], A - B)


@pytest.mark.filterwarnings("ignore:these operators run slowly")
def test_a_pb_file_may_hold_a_sequence(cli):
    text = "g (seq(float[n, 4]) s) => (float[m, 4] y) { y = ConcatFromSequence<axis = 0>(s) }"
    onnx.save(parsed(text), "joining.onnx")
    save_pb("s.pb", onnx.numpy_helper.from_list([A, B], "s"))
    assert cli("run", "joining.onnx", "s.pb", "-o", "y.npy")[0] == 0
    assert_same(np.load("y.npy"), np.concatenate([A, B]))
    assert "s: list" in cli("inspect", "joining.onnx", "s.pb")[1]
    report = json.loads(cli("bench", "joining.onnx", "s.pb", "--json", *QUICK)[1])
    assert report["outputs_agree"] and report["inputs"] == {"s": {"dtype": "object", "shape": None}}


def test_demo_by_both_names():
    for command in (COMMAND, [Path(sys.executable).with_name("ge-core")]):
        version = subprocess.check_output([*command, "--version"], text=True)
        assert version == f"ge-core {ge.__version__}\n"
    assert "agree with NumPy" in subprocess.check_output([*COMMAND, "demo"], text=True)


@pytest.mark.parametrize(
    "inputs",
    [
        "a.npy b.npy",
        "both.npz",
        "b=b.npy a=a.npy",
        "b.npy a=a.npy",
        "a.npy --threads 2 b.npy",
        "unnamed.npz",
        "odd=form b.npy",
    ],
)
def test_run_takes_inputs_in_any_usual_form(cli, inputs):
    np.savez_compressed("unnamed.npz", A, B)
    with open("odd=form", "wb") as file:
        np.save(file, np.asfortranarray(A, ">f4"))
    assert cli("run", "m.onnx", *inputs.split(), "-o", "out.npz") == (0, "", "")
    assert [*loaded("out.npz")] == ["difference", "product"]
    assert_same([*loaded("out.npz").values()], [A - B, A * B])


def test_run_prints_or_keeps_one_output_even_over_its_input(cli):
    assert f"product: float32[3, 4]\n{A * B}" in cli("run", "m.onnx", "both.npz")[1]
    assert cli("run", "m.onnx", "a.npy", "b.npy", "--only", "product", "-o", "a.npy")[0] == 0
    assert_same(np.load("a.npy"), A * B)


@pytest.mark.parametrize("names", [("file", "allow_pickle"), ("a/b:0", "名前\n\x1b[31m")])
def test_names_stay_text(cli, names):
    save_model("m.onnx", names)
    assert cli("run", "m.onnx", "both.npz", "-o", "out.npz")[0] == 0
    assert (*loaded("out.npz"),) == names
    for words in (["run"], ["inspect"], ["bench", "--profile", *QUICK]):
        status, output, _ = cli(*words, "m.onnx", "both.npz")
        assert status == 0 and output.replace("\n", "").isprintable()


def test_a_classifiers_strings_and_dicts_need_no_pickle(cli):
    from skl2onnx import to_onnx
    from sklearn.linear_model import LogisticRegression

    classifier = LogisticRegression().fit(A, ["cat", "dog", "émeu"])
    onnx.save(to_onnx(classifier, A), "pets.onnx")
    assert cli("run", "pets.onnx", "b.npy", "-o", "out.npz")[0] == 0
    labels, probabilities, classes = loaded("out.npz").values()
    assert [*labels] == [*classifier.predict(B)] and [*classes] == [*classifier.classes_]
    np.testing.assert_allclose(probabilities, classifier.predict_proba(B), atol=1e-5)
    assert json.loads(cli("bench", "pets.onnx", "--json", *QUICK)[1])["outputs_agree"] is True


MISTAKES = {
    "": "required",
    "walk": "invalid choice",
    "demo extra": "unrecognized",
    "run": "MODEL",
    "run m.onnx --fast": "unrecognized",
    "run absent.onnx": "'absent.onnx': No such file",
    "run .": "Is a directory",
    "run a.npy": "not an ONNX model",
    "run m.onnx a.npy": "'b'",
    "run m.onnx a.npy b.npy a.npy": "too many",
    "run m.onnx both.npz a=a.npy": "given twice",
    "run m.onnx c=a.npy": "unknown input 'c'",
    "run m.onnx a=both.npz": "has 2 arrays",
    "run m.onnx absent.npy": "'absent.npy': No such file",
    "run m.onnx m.onnx": "not a whole .npy",
    "run m.onnx cut.npy": "not a whole .npy",
    "run m.onnx cut.npz": "not a whole .npy",
    "run m.onnx empty.npy": "not a whole .npy",
    "run m.onnx objects.npy": "not a whole .npy",
    "run m.onnx integers.npy b.npy -o old.npz": "int64",
    "run m.onnx huge.npy b.npy -o old.npz": "too large for float32",
    "run m.onnx cut.pb b.npy": "not a whole .pb",
    "run m.onnx empty.pb b.npy": "not a whole .pb",
    "run m.onnx ..": "has no input_0.pb",
    "run m.onnx both.npz -o old.npy": "holds one array",
    "run m.onnx both.npz -o out.csv": "must be a .npy or .npz",
    "run m.onnx both.npz -o absent/out.npz": "'absent/out.npz' is not a file in a folder",
    "inspect m.onnx --dot new/": "is not a file",
    "bench m.onnx --trace=": "is not a file",
    "inspect latin1.onnx": "UTF-8",
    "run m.onnx both.npz --only sum": "unknown output 'sum'",
    "run nul.onnx both.npz -o old.npz": "can't hold",
    "run m.onnx both.npz --threads 0": "above 0",
    "inspect m.onnx --shape a": "name and sizes",
    "inspect m.onnx --shape c=1": "'c'",
    "inspect m.onnx --shape a=2,4 --shape b=3,4": "made-up inputs",
    "bench m.onnx --shape a=9999999999999,4": "above the limit",
    "bench m.onnx --seconds nan": "above 0",
}


@pytest.mark.parametrize("line", MISTAKES)
def test_a_mistake_gets_one_line_and_changes_no_file(cli, tmp_path, line):
    save_model("nul.onnx", ["fine", "not\0"])
    Path("latin1.onnx").write_bytes(Path("m.onnx").read_bytes().replace(b"product", b"pr\xf6duct"))
    np.save("integers.npy", A.astype(np.int64))
    np.save("huge.npy", np.full((3, 4), 1e300))
    Path("cut.pb").write_bytes(onnx.numpy_helper.from_array(A).SerializeToString()[:-9])
    Path("empty.pb").touch()
    np.save("objects.npy", np.array([None]))
    cuts = {"cut.npy": "a.npy", "cut.npz": "both.npz", "old.npy": "a.npy", "old.npz": "both.npz"}
    for name, whole in cuts.items():
        Path(name).write_bytes(Path(whole).read_bytes()[:-30])
    Path("empty.npy").touch()
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    status, _, message = cli(*line.split())
    assert status in (1, 2) and message.startswith("ge-core: error: ")
    assert MISTAKES[line] in message and message.count("\n") == 1
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.filterwarnings("default")
def test_the_fallback_warns_in_one_line_or_is_refused(cli):
    onnx.save(onnx_model([make_node("Det", ["x"], ["y"])], {"x": [2, 2]}, {"y": []}), "det.onnx")
    status, output, message = cli("inspect", "det.onnx")
    assert status == 0 and "python" in output
    assert message.startswith("ge-core: warning: ") and message.count("\n") == 1
    assert cli("inspect", "det.onnx", "--no-fallback")[0] == 1


@pytest.mark.filterwarnings("default")
def test_inspect_a_real_model(cli):
    status, output, message = cli("inspect", assets.silero())
    assert status == 0 and "[2, batch, 128]" in output and "--shape" in message
    status, output, _ = cli("inspect", assets.silero(), "--shape", "input=1x576", "--dot", "p.dot")
    assert status == 0 and "/model/stft/Conv" in output and "arena of" in output
    assert "/model/stft/Conv" in Path("p.dot").read_text()


def test_bench_as_json(cli):
    words = "bench", "m.onnx", "a.npy", "--json", "--profile", "--trace", "t.json", *QUICK
    status, output, message = cli(*words)
    report = json.loads(output)
    assert (status, message, report["outputs_agree"]) == (0, "", True)
    assert [x["shape"] for x in report["inputs"].values()] == [[3, 4], [1, 4]]
    ours, peer = report["ge_core"], report["onnxruntime"]
    for side in (ours, peer):
        assert 0 < side["p50_seconds"] <= side["p99_seconds"] and side["calls_per_second"] > 0
    assert report["speedup"] == peer["p50_seconds"] / ours["p50_seconds"]
    operators = {row["op"]: row["calls"] for row in report["profile"]["operators"]}
    assert operators == dict.fromkeys(["Sub", "Mul"], report["profile"]["calls"])
    assert "traceEvents" in json.loads(Path("t.json").read_text())


@pytest.mark.filterwarnings("default")
def test_bench_when_the_peer_differs_fails_or_is_absent(cli, monkeypatch):
    import onnxruntime

    monkeypatch.setattr(onnxruntime.InferenceSession, "run", lambda *_: [A - B, A * B + 0.01])
    assert "DIFFER" in cli("bench", "m.onnx", "both.npz", *QUICK)[1]
    monkeypatch.setattr(onnxruntime.InferenceSession, "run", lambda *_: 1 / 0)
    status, output, message = cli("bench", "m.onnx", *QUICK)
    assert status == 0 and "onnxruntime" not in output and "can't run this model" in message
    monkeypatch.setattr(bench, "find_spec", lambda name: None)
    assert json.loads(cli("bench", "m.onnx", "--json", *QUICK)[1])["onnxruntime"] is None


def test_progress_on_a_terminal_and_ctrl_c(cli):
    screen, terminal = pty.openpty()
    with subprocess.Popen(
        [*COMMAND, "bench", "m.onnx", "--seconds", "999"], stderr=terminal
    ) as run:
        os.close(terminal)
        shown = b""
        while b"%" not in shown:
            shown += os.read(screen, 999)
        run.send_signal(signal.SIGINT)
        while not shown.endswith(b"\n"):
            shown += os.read(screen, 999)
        assert run.wait(PATIENCE) == 130
    os.close(screen)
    assert b"] 0%" in shown and shown.endswith(b" \rge-core: error: interrupted\r\n")


def test_a_closed_pipe_is_no_error_to_report(cli):
    reader, writer = os.pipe()
    os.close(reader)
    result = subprocess.run([*COMMAND, "inspect", "m.onnx"], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (result.returncode, result.stderr) == (141, b"")


def test_pipes_and_redirections(cli):
    command = " ".join(COMMAND)
    script = f"""set -e
        cat a.npy | {command} run m.onnx -o out.npz -- /dev/stdin b.npy >&-
        echo first > log; {command} inspect m.onnx --dot /dev/stdout >> log"""
    subprocess.run(script, shell=True, check=True)
    assert_same(loaded("out.npz")["difference"], A - B)
    log = Path("log").read_text()
    assert log.index("first") < log.index("plan for") < log.index("digraph")


def test_being_killed_leaves_no_draft(cli, tmp_path, monkeypatch):
    before = {*tmp_path.iterdir()}
    monkeypatch.setattr(os, "fsync", lambda descriptor: signal.raise_signal(signal.SIGTERM))
    assert cli("run", "m.onnx", "both.npz", "-o", "out.npz")[0] == 128 + signal.SIGTERM
    assert {*tmp_path.iterdir()} == before


@pytest.mark.parametrize("command", [["-m", "ge_core"], ["ge-core"]])
def test_a_wrong_instruction_set_gets_one_line(command, tmp_path):
    (tmp_path / "ge-core").write_text("from ge_core.cli.main import main\nexit(main())")
    options = {"env": {**os.environ, "GE_CORE_ISA": "mmx"}, "cwd": tmp_path, "text": True}
    done = subprocess.run([sys.executable, *command, "demo"], capture_output=True, **options)
    assert done.returncode == 1 and done.stderr.count("\n") == 1
    assert done.stderr.startswith("ge-core: error: GE_CORE_ISA is 'mmx'")
