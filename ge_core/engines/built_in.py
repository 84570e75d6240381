"""Registers the built-in engines, like any other."""

from ge_core.engines.control import ControlEngine
from ge_core.engines.labels import LabelsEngine
from ge_core.engines.llvm.engine import LlvmEngine
from ge_core.engines.native.engine import NativeEngine
from ge_core.engines.numpy.engine import NumpyEngine
from ge_core.engines.python import PythonEngine
from ge_core.engines.registry import register_engine
from ge_core.engines.segment import SegmentEngine
from ge_core.engines.vector.engine import VectorEngine

register_engine("control", ControlEngine())
register_engine("segment", SegmentEngine())
register_engine("labels", LabelsEngine())
register_engine("llvm", LlvmEngine())
register_engine("native", NativeEngine())
register_engine("numpy", NumpyEngine())
register_engine("python", PythonEngine())
register_engine("vector", VectorEngine())
