"""A kernel in C, built and loaded by cffi."""

import importlib
import sys
import tempfile
from pathlib import Path

import cffi
import numpy as np

import ge_core as ge

builder = cffi.FFI()
builder.cdef("typedef ... ge_context; int scale(ge_context*);")
source = Path(__file__).with_name("scale.c").read_text("utf-8")
builder.set_source("_scale", source, include_dirs=[ge.get_include()])
with tempfile.TemporaryDirectory() as folder:
    builder.compile(folder)
    sys.path.insert(0, folder)
    module = importlib.import_module("_scale")

pointer = module.ffi.addressof(module.lib, "scale")
scale = ge.NativeKernel(pointer, outputs=lambda inputs: [inputs[0]])

g = ge.Graph()
g.output(g.call(scale, g.input("x", np.float32, ["n"]), attrs={"factor": 3}))
print(g.compile()([1, 2, 3]))
