"""Cuts a fused group's iteration space into tiles.

Along each axis there are whole tiles, of a fixed extent, and then a last one that takes the rest.
So an open size changes only their number and the last one's extent, and never the list of tasks.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ge_core import tuning
from ge_core.graph.sizes import Size, between, example, greatest, is_surely, lowest
from ge_core.graph.types import Sizes

_VECTOR_ITEMS = 16


class Run(NamedTuple):
    """Equal tiles, one after another along an axis."""

    first: int  # counted in whole tiles
    tiles: int
    extent: int


def tile_count(size: int, extent: int) -> int:
    """The number of tiles along an axis. The last has from a half to one and a half times the
    extent, or else the whole axis.

    So no tile is a lone leftover element, on which NumPy runs another loop, whose last bit may
    differ.
    """
    return greatest((size + (extent - 1) // 2) // extent, 1)


def runs(size: int, extent: int) -> list[Run]:
    if extent == 1:
        return [Run(0, size, 1)]
    whole = tile_count(size, extent) - 1
    last = between(size - whole * extent, min(lowest(size), 2), extent + extent // 2)
    if is_surely(whole, 0) or is_surely(last, extent):
        return [Run(0, whole + 1, last)]
    return [Run(0, whole, extent), Run(whole, 1, last)]


def tile_shape(shape: Sizes, reduced: Sequence[int], room: int, is_exact: bool) -> list[int]:
    """The extents of a whole tile, of about `room` elements. If the choice `is_exact`, the reduced
    axes get the same extents whichever sizes are open."""
    tile: list[int] = []
    folded = 1
    for axis, size in reversed([*enumerate(shape)]):
        extent = max(room, tuning.TILE_REDUCTION // folded) if axis in reduced else room
        if not tile:
            extent = max(extent - extent % _VECTOR_ITEMS, _VECTOR_ITEMS)
        tile.append(extent)
        if is_exact and any(other < axis for other in reduced):
            taken = extent if size >= extent else min(1 << (size - 1).bit_length(), extent)
        elif type(size) is Size:  # it may grow, and the tile with it
            taken = min(max(example(size), extent // tuning.TILE_GROWTH, 1), extent)
        else:
            taken = min(size, extent)
        room, folded = max(room // taken, 1), folded * taken if axis in reduced else folded
    return tile[::-1]
