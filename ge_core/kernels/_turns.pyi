from collections.abc import Callable
from typing import Any

FIRE_IN_TURN: int

def call_in_turn(function: Callable[..., Any], /, *args: Any) -> Any: ...
