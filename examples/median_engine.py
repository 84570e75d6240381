"""An engine from outside ge_core. It adds MovingMedian, which sorts each window in a workspace."""

from collections.abc import Mapping
from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

import ge_core as ge


def moving_median(x: NDArray[Any], y: NDArray[Any], workspace: NDArray[Any], window: int) -> None:
    ordered = workspace.view(x.dtype)
    for start in range(len(y)):
        for count in range(window):
            value, place = x[start + count], count
            while place and ordered[place - 1] > value:
                ordered[place] = ordered[place - 1]
                place -= 1
            ordered[place] = value
        y[start] = ordered[window // 2]


def infer(inputs: list[Any], attrs: Mapping[str, Any]) -> list[tuple[Any, tuple[int]]]:
    (signal,), window = inputs, attrs["window"]
    if len(signal.shape) != 1 or window < 1 or window % 2 == 0:
        raise ValueError("MovingMedian takes a vector and an odd window")
    return [(signal.dtype, (max(signal.shape[0] - window + 1, 0),))]


class MedianEngine(ge.OpsKernelBuilder):
    def initialize(self, options: Mapping[str, Any]) -> None:
        self.kernel = ge.NativeKernel(numba.njit(moving_median, **options))

    def finalize(self) -> None:
        del self.kernel

    def calc_op_running_param(self, node: Any) -> None:
        (result,) = node.outputs
        node.output_bytes = [result.shape[0] * result.dtype.itemsize]
        node.workspace_bytes = node.attrs["window"] * result.dtype.itemsize

    def generate_task(self, node: Any, context: ge.RunContext, mode: ge.Mode) -> list[ge.TaskDef]:
        return [ge.TaskDef(self.kernel)]

    def gen_single_op_run_task(self, node: Any) -> list[ge.TaskDef]:
        """With this, ge.run_op works, and so does folding on constants."""
        return [ge.TaskDef(self.kernel)]


ge.register_engine("median", MedianEngine(), {"boundscheck": True})
ge.register_op("MovingMedian", infer, engine="median", inputs=["x"], attributes={"window": 3})

if __name__ == "__main__":
    spiky = np.array([1, 2, 90, 4, 5, -70, 7], np.float32)
    print("alone:     ", ge.run_op("MovingMedian", spiky))

    g = ge.Graph()
    g.output(g.op("MovingMedian", 2 * g.input("x", np.float32, ["n"]), window=5))
    exe = g.compile()
    print("in a graph:", exe(spiky))
    print(exe.explain(spiky))
