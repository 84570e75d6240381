"""A kernel in numba: a plain function of the inputs, the outputs, and attributes by name."""

import numba
import numpy as np
from numpy.typing import NDArray

import ge_core as ge


def multiply(x: NDArray[np.float32], y: NDArray[np.float32], factor: float = 1.0) -> None:
    for i in range(len(x)):
        y[i] = factor * x[i]


scale = ge.NativeKernel(numba.njit(multiply), outputs=lambda inputs: [inputs[0]])

g = ge.Graph()
g.output(g.call(scale, g.input("x", np.float32, ["n"]), attrs={"factor": 3}))
print(g.compile()([1, 2, 3]))
