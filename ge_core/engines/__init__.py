"""Engines turn nodes into tasks. The built-in ones register like any other."""

from ge_core import ops as ops  # whole, before any of its modules: see ge_core.__getattr__
from ge_core.engines.control import ControlEngine
from ge_core.engines.dynamic import DynamicEngine
from ge_core.engines.labels import LabelsEngine
from ge_core.engines.native import NativeEngine
from ge_core.engines.numpy import NumpyEngine
from ge_core.engines.python import PythonEngine
from ge_core.engines.registry import register_engine
from ge_core.engines.vector import VectorEngine

register_engine("control", ControlEngine())
register_engine("dynamic", DynamicEngine())
register_engine("segment", PythonEngine())
register_engine("labels", LabelsEngine())
register_engine("native", NativeEngine())
register_engine("numpy", NumpyEngine())
register_engine("python", PythonEngine())
register_engine("vector", VectorEngine())
