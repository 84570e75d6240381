"""Runs a program in new processes: on onnxruntime, and after `install_as_onnxruntime()`."""

import pickle
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

import numpy as np

INSTALL = "import ge_core.onnx; ge_core.onnx.install_as_onnxruntime()\n"
# Shows which runtime the program really had, by whether onnxruntime's library is loaded.
FINISH = """
import pickle, sys
files = [getattr(x, "__dict__", {}).get("__file__") or "" for x in [*sys.modules.values()]]
is_real = any("onnxruntime_pybind11_state" in x and not x.endswith(".py") for x in files)
with open("answer.pickle", "wb") as file:
    pickle.dump((is_real, answer), file)
"""


def _answer(script, arguments):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "script.py").write_text(script + FINISH, "utf-8")
        command = [sys.executable, "script.py", *map(str, arguments)]
        subprocess.run(command, cwd=folder, check=True)
        return pickle.loads(Path(folder, "answer.pickle").read_bytes())


def assert_close(ours, theirs, tolerance):
    """Floats within the tolerance, and all else equal, through lists, tuples and dicts."""
    assert type(ours) is type(theirs)
    if isinstance(theirs, dict):
        assert_close([*ours.items()], [*theirs.items()], tolerance)
    elif isinstance(theirs, list | tuple):
        for pair in zip(ours, theirs, strict=True):
            assert_close(*pair, tolerance)
    elif np.asarray(theirs).dtype.kind == "f":
        np.testing.assert_allclose(ours, theirs, tolerance, tolerance, strict=True)
    else:
        np.testing.assert_array_equal(ours, theirs, strict=True)


def same_answer(program, *arguments, tolerance=1e-4):
    """What the program leaves in `answer`, which must be the same on both runtimes."""
    script = "import sys\nimport numpy as np\n" + textwrap.dedent(program)
    (is_real, ours), (was_real, theirs) = (_answer(x + script, arguments) for x in (INSTALL, ""))
    assert was_real and not is_real
    assert_close(ours, theirs, tolerance)
    return ours
