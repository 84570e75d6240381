"""The mutable objects of a trace, which each path may change in its own way.

They are real Python objects, changed in place. Before a path first changes one, its contents are
saved, so that they can be put back for the next path.
"""

from __future__ import annotations

import functools
from collections import OrderedDict, defaultdict, deque
from collections.abc import Iterable
from types import BuiltinFunctionType, CellType, FunctionType, MemberDescriptorType, SimpleNamespace
from typing import Any

from ge_core.core._parts import Gap
from ge_core.tracing.recorder import Recorder

ABSENT, DELETED = Gap.ABSENT, Gap.DELETED
# A list for a sequence, a dict for a mapping or for an object's fields, and a set for a set.
Contents = Any
Changes = dict[int, tuple[Any, Contents]]  # by the object's id

# The packages of ours whose classes traced code has instances of.
TRACED_PARTS = "ge_core.tracing.python", "ge_core.tracing.substitutes"
_CONTAINERS = (OrderedDict, dict, list, deque, set)
_PLAIN_BASES = (object, SimpleNamespace, defaultdict, *_CONTAINERS)
_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8


class Overlay(dict[Any, Any]):
    """A dict whose order doesn't matter."""


def is_python_class(kind: type) -> bool:
    return kind.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) == _HEAP_TYPE


def base_of(kind: type) -> Any:
    """The built-in container that the class is or derives from, or None."""
    if kind is list or kind is dict:
        return kind
    return next((base for base in _CONTAINERS if issubclass(kind, base)), None)


def has_plain_layout(kind: type) -> bool:
    """Whether all its instances' state lies in their attributes and their items."""
    if issubclass(kind, BaseException):
        return True
    return kind is not object and all(
        base in _PLAIN_BASES or _adds_no_state(base) or base.__module__ == "typing"
        for base in kind.__mro__
    )


def _adds_no_state(kind: Any) -> bool:
    """An extension's class may look like one of Python's, but then its instances are larger."""
    if not is_python_class(kind):
        return False
    slots = sum(type(member) is MemberDescriptorType for member in vars(kind).values())
    slots += sum(name in vars(kind) for name in ("__dict__", "__weakref__"))
    is_native = type(vars(kind).get("__new__")) is BuiltinFunctionType
    return not is_native and kind.__basicsize__ <= kind.__base__.__basicsize__ + 8 * slots


def fields_of(kind: type) -> dict[str, Any]:
    """The descriptors of what an instance holds outside its `__dict__`."""
    if kind is CellType:
        return {"cell_contents": vars(CellType)["cell_contents"]}
    if kind is FunctionType:
        return {name: vars(kind)[name] for name in ("__defaults__", "__kwdefaults__")}
    found = {
        name: member
        for base in kind.__mro__
        if is_python_class(base) or issubclass(base, BaseException)
        for name, member in vars(base).items()
        if type(member) is MemberDescriptorType and name not in ("characters_written", "obj")
    }
    if issubclass(kind, BaseException):
        found |= {name: vars(BaseException)[name] for name in ("args", "__cause__")}
    return found


def attributes_of(item: Any) -> dict[str, Any] | None:
    """The item's `__dict__`, fetched without running any of its own code."""
    if not type(item).__dictoffset__:
        return None
    found: dict[str, Any] = object.__getattribute__(item, "__dict__")
    return found


def field(descriptor: Any, item: Any) -> Any:
    try:
        return descriptor.__get__(item)
    except (AttributeError, ValueError):  # the second is an empty cell's
        return ABSENT


def contents(item: Any) -> Contents:
    base = base_of(type(item))
    if base is None:
        return {name: field(member, item) for name, member in fields_of(type(item)).items()}
    if issubclass(base, dict):
        return dict(base.items(item))
    return (set if base is set else list)(base.__iter__(item))


def restore(item: Any, saved: Contents) -> Any:
    base = base_of(type(item))
    if base is None:
        for name, member in fields_of(type(item)).items():
            if (value := saved.get(name, ABSENT)) is not field(member, item):
                member.__delete__(item) if value is ABSENT else member.__set__(item, value)
        return item
    base.clear(item)
    if issubclass(base, dict):
        for key, value in saved.items():
            base.__setitem__(item, key, value)
    else:
        (base.update if base is set else base.extend)(item, saved)
    return item


def blank(kind: Any, setting: Any = None) -> Any:
    """An empty object, made with none of a user's code. See `setting_of`."""
    if kind is CellType:
        return CellType()
    builtin: Any = next(base for base in kind.__mro__ if not is_python_class(base))
    item = (object if builtin.__module__ == "typing" else builtin).__new__(kind)
    if isinstance(item, deque):
        deque.__init__(item, (), setting)
    elif isinstance(item, defaultdict):
        item.default_factory = setting
    return item


def setting_of(item: Any) -> Any:
    """A deque's `maxlen` or a defaultdict's factory, and else None."""
    if issubclass(type(item), deque):
        return item.maxlen
    return item.default_factory if issubclass(type(item), defaultdict) else None


def is_thing(item: Any) -> bool:
    """Whether the item is a mutable object on which `contents`, `restore` and `blank` work."""
    kind: Any = type(item)
    return kind is CellType or _is_thing_class(kind)


@functools.lru_cache(maxsize=256)
def _is_thing_class(kind: type) -> bool:
    is_ours = kind.__module__.startswith("ge_core.") and not kind.__module__.startswith(
        TRACED_PARTS
    )
    return has_plain_layout(kind) and (issubclass(kind, BaseException) or not is_ours)


class Level:
    """The changes of one path, or of one whole run."""

    def __init__(self, start: int) -> None:
        self.start = start  # by the graph's clock
        self.saved: Changes = {}


class Heap:
    def __init__(self, graph: Recorder) -> None:
        self._graph = graph
        self._births: dict[int, tuple[Any, int]] = {}  # of the objects that the trace has made
        self.levels: list[Level] = []
        self.attribute_dicts = set[int]()  # whose order doesn't matter either

    def made(self, item: Any) -> Any:
        self._births[id(item)] = item, self._graph._clock
        if type(attributes := attributes_of(item)) is dict:
            self._births[id(attributes)] = attributes, self._graph._clock
            self.attribute_dicts.add(id(attributes))
        return item

    def birth(self, item: Any) -> int:
        """When the trace made the object, by the graph's clock, or 0 for an object from outside."""
        return self._births.get(id(item), (None, 0))[1]

    def touch(self, item: Any) -> Any:
        """Saves the item's contents so that they can be put back. Call it before each change."""
        level = self.levels[-1]
        if id(item) not in level.saved and self.birth(item) < level.start:
            level.saved[id(item)] = item, contents(item)
        return item

    def apply(self, changes: Changes) -> None:
        for item, saved in changes.values():
            restore(self.touch(item), saved)

    def begin(self) -> int:
        self._graph._clock += 1
        self.levels.append(Level(self._graph._clock))
        return self._graph._clock

    def undo(self) -> Changes:
        """Ends the level, and gives the changes that it has taken back."""
        saved = self.levels.pop().saved
        changes = {key: (item, contents(item)) for key, (item, _) in saved.items()}
        for item, old in saved.values():
            restore(item, old)
        return changes

    def keep(self) -> Changes:
        """Ends the level, and leaves its changes to the one around it."""
        saved = self.levels.pop().saved
        for key, entry in saved.items() if self.levels else ():
            if self.birth(entry[0]) < self.levels[-1].start:
                self.levels[-1].saved.setdefault(key, entry)
        return saved

    def touched_since(self, start: int) -> Iterable[Any]:
        """The objects from before that time that have been changed after it."""
        levels = (level for level in self.levels if level.start >= start)
        items = (item for level in levels for item, _ in level.saved.values())
        return [item for item in items if self.birth(item) < start]
