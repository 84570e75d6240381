"""Cuts a task into slices that may run at once, each with its part of every operand."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ge_core.engines.base import TaskDef
from ge_core.engines.costs import share_of
from ge_core.graph.sizes import example

# Elements by which an innermost axis is cut, so that slices share no cache line and each element
# has the place in its vector that it would have had.
VECTOR_GRAIN = 64


def spans(size: int, count: int, grain: int = 1) -> Iterator[tuple[int, int]]:
    """The start and length of up to `count` parts. Only the last isn't a multiple of `grain`."""
    count = min(count, max(example(size) // grain, 1))
    if count == 1 or (grains := size // grain) < count:  # which guards that no part is empty
        return iter([(0, size)])
    starts = [grains * i // count * grain for i in range(count)]
    return ((start, end - start) for start, end in zip(starts, [*starts[1:], size], strict=True))


def best_axis(units: dict[int, int], count: int) -> int:
    """The outermost axis that divides about evenly into `count` parts. `units` has the most parts
    that each axis could give."""
    even = (axis for axis, n in units.items() if n >= 4 * count or (n and n % count == 0))
    return next(even, max(units, key=units.__getitem__))


def cut(task: TaskDef, axes: Sequence[int], count: int) -> list[TaskDef]:
    """Cuts the task into up to `count` slices along one of `axes`. All its operands must have those
    axes, and no result may depend on another position along them."""
    if count < 2 or not axes:
        return [task]
    shape = task.outputs[0].shape
    grains = {axis: VECTOR_GRAIN if axis == len(shape) - 1 else 1 for axis in axes}
    axis = best_axis({axis: example(shape[axis]) // grains[axis] for axis in axes}, count)
    return [
        task._replace(
            inputs=[view.sliced(axis, start, length) for view in task.inputs],
            outputs=[view.sliced(axis, start, length) for view in task.outputs],
            cost=share_of(task.cost, length, shape[axis]),
        )
        for start, length in spans(shape[axis], count, grains[axis])
    ]
