"""A kernel in C, loaded with ctypes."""

import ctypes
import subprocess
import tempfile
from pathlib import Path

import numpy as np

import ge_core as ge

with tempfile.TemporaryDirectory() as folder:
    source, built = Path(__file__).with_name("scale.c"), Path(folder, "scale.so")
    compiler = ["cc", "-O2", "-shared", "-fPIC", "-I", ge.get_include()]
    subprocess.run([*compiler, source, "-o", built], check=True)
    library = ctypes.CDLL(str(built))

scale = ge.NativeKernel(library.scale, outputs=lambda inputs: [inputs[0]])

g = ge.Graph()
g.output(g.call(scale, g.input("x", np.float32, ["n"]), attrs={"factor": 3}))
print(g.compile()([1, 2, 3]))
