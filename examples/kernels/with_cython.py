"""A kernel in Cython, handed over in a capsule."""

import importlib
import sys
import tempfile
from pathlib import Path

import numpy as np
from Cython.Build import cythonize
from setuptools import Extension, setup

import ge_core as ge

source = str(Path(__file__).with_name("scaling.pyx"))
extension = Extension("scaling", [source], include_dirs=[ge.get_include()])
with tempfile.TemporaryDirectory() as folder:
    # An editable install of ge_core isn't on the path that Cython searches by default.
    root = str(Path(ge.__file__).parents[1])
    setup(
        ext_modules=cythonize([extension], build_dir=folder, include_path=[root], quiet=True),
        script_args=["--quiet", "build_ext", "--build-lib", folder, "--build-temp", folder],
    )
    sys.path.insert(0, folder)
    scaling = importlib.import_module("scaling")

scale = ge.NativeKernel(scaling.SCALE, outputs=lambda inputs: [inputs[0]])

g = ge.Graph()
g.output(g.call(scale, g.input("x", np.float32, ["n"]), attrs={"factor": 3}))
print(g.compile()([1, 2, 3]))
