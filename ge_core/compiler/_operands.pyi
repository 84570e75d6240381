from collections.abc import Callable, Iterable, Mapping
from typing import Any

from ge_core.engines.base import TaskDef
from ge_core.graph.view import Storage

def number_operands(
    tasks: Iterable[TaskDef],
    chains: dict[Any, int],
    descs: dict[tuple[Any, ...], int],
    owned_desc: Callable[[Any], int],
) -> tuple[list[int], list[int], list[int]]: ...
def note_steps(
    tasks_by_step: Mapping[int, Iterable[TaskDef]], steps_by_storage: dict[Storage, list[int]]
) -> None: ...
