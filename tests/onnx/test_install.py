"""`install_as_onnxruntime()`. Each test has a process of its own, since nothing undoes it."""

import json

import pytest

from tests import assets
from tests.onnx.swapping import same_answer
from tests.support import run_script

# As if it weren't installed.
HIDE_THE_REAL_ONE = """
        import importlib.machinery, importlib.metadata, importlib.util, sys
        class Hiding(importlib.machinery.PathFinder):
            @classmethod
            def find_spec(cls, name, path=None, target=None):
                return None if name == "onnxruntime" else super().find_spec(name, path, target)
            @classmethod
            def find_distributions(cls, context):
                return (x for x in super().find_distributions(context) if x.name != "onnxruntime")
        sys.meta_path[sys.meta_path.index(importlib.machinery.PathFinder)] = Hiding
        assert importlib.util.find_spec("onnxruntime") is None
        assert not [*importlib.metadata.distributions(name="onnxruntime")]
"""


@pytest.mark.parametrize("before", ["", HIDE_THE_REAL_ONE], ids=["installed", "absent"])
def test_every_way_of_asking_finds_ours(before):
    checks = """
        import importlib.metadata, importlib.util, sys
        import ge_core.onnx as ours
        assert "onnxruntime" not in sys.modules
        ours.install_as_onnxruntime()
        finders = [*sys.meta_path]
        ours.install_as_onnxruntime()
        assert sys.meta_path == finders

        import onnxruntime
        import onnxruntime.backend
        import onnxruntime.capi._pybind_state as short
        from onnxruntime.capi import onnxruntime_pybind11_state as state
        from onnxruntime.capi.onnxruntime_inference_collection import InferenceSession, OrtValue
        from onnxruntime.capi.onnxruntime_pybind11_state import Fail, NoSuchFile
        assert onnxruntime is ours and onnxruntime.backend.__name__ == "ge_core.onnx.backend"
        assert (InferenceSession, OrtValue) == (ours.InferenceSession, ours.OrtValue)
        assert Fail is short.Fail is state.Fail is ours.capi.onnxruntime_pybind11_state.Fail
        assert ours.__name__ == ours.__spec__.name == "ge_core.onnx"

        assert importlib.util.find_spec("onnxruntime") is not None
        assert importlib.util.find_spec("onnxruntime.training") is None
        assert importlib.metadata.version("onnxruntime") == onnxruntime.__version__
        assert "ge_core" in importlib.metadata.metadata("onnxruntime")["Summary"]
        assert importlib.metadata.version("numpy") == np.__version__
        del sys.modules["onnxruntime"]
        assert importlib.import_module("onnxruntime") is ours
    """
    run_script(before + checks)


def test_it_says_so_if_the_real_one_is_already_imported():
    run_script("""
        import sys, onnxruntime, pytest
        with pytest.raises(ge.StateError, match="onnxruntime is already imported"):
            ge.onnx.install_as_onnxruntime()
        assert sys.modules["onnxruntime"] is onnxruntime is not ge.onnx
    """)


def test_magika():
    program = """
        sys.path.insert(0, sys.argv[1])
        from magika import Magika
        results = Magika().identify_paths(sys.argv[2:])
        answer = [(str(result.output.label), result.score) for result in results]
    """
    package = assets.packaged_file("magika==1.0.3", "")
    files = json.__file__, package / "magika/config/content_types_kb.min.json", assets.speech_file()
    labels = [label for label, _ in same_answer(program, package, *files)]
    assert labels == ["python", "json", "wav"]
