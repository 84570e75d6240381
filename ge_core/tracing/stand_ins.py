"""Makes the copy of a user's function that tracing runs, and the stand-ins that the copy sees.

NumPy's protocols don't report np.array([a, b]), TABLE[i] or math.sin(v) to a Value. So tracing
runs a copy of the function in which each global and closure variable is replaced by a *stand-in*:
a proxy of a module or object, a wrapper of a library's function (libraries.py), a read-only Value
of an array, or a copy of a function, class or container.

Nothing real is patched. What the copy stores in a global, a cell or a container is written back to
the real one when tracing ends. Storing a traced Value or replacing an array is refused.
"""

from __future__ import annotations

import abc
import builtins
import copy
import dis
import enum
import functools
import inspect
import itertools
import numbers
import typing
from collections import deque
from collections.abc import Callable
from types import CellType, CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from ge_core.core._jit import JitDispatcher
from ge_core.errors import GraphError
from ge_core.graph.source import is_library
from ge_core.tracing import libraries
from ge_core.tracing.buffer import CLOSED_OVER
from ge_core.tracing.dispatch import known
from ge_core.tracing.nesting import (
    Disguise,
    is_named_tuple,
    is_traced,
    mapped,
    sequence_like,
    static,
    undisguised,
)
from ge_core.tracing.recorder import Recorder
from ge_core.tracing.value import ArrayValue, Value

_ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes})
_HEAP_TYPE = 1 << 9  # the flag of a class that was created at run time
_NOT_FORWARDED = frozenset(
    {"__init__", "__new__", "__del__", "__getattr__", "__getattribute__", "__setattr__"}
)
# The members that must be there when a class is created, and can't be set later.
_CREATION_MEMBERS = ("__module__", "__slots__", "__orig_bases__")
_LRU_CACHE_WRAPPER = type(functools.cache(print))
_MISSING: Any = object()


def _has_python_layout(kind: type) -> bool:
    """Whether this is a user's class with no built-in base, so that a proxy can act as `self`."""
    is_users = not is_library(kind.__module__) and not issubclass(kind, enum.Enum)
    return is_users and all(base.__flags__ & _HEAP_TYPE for base in kind.__mro__[:-1])


def _is_plain_class(kind: type) -> bool:
    """Whether the class can be copied with no side effect, such as a metaclass might have."""
    bases_are_plain = all(
        base in (object, abc.ABC, typing.Generic) or _is_plain_class(base)
        for base in kind.__bases__
    )
    return type(kind) in (type, abc.ABCMeta) and _has_python_layout(kind) and bases_are_plain


def _fakes_its_class(item: object) -> bool:
    """Whether `item.__class__` may be the class of what it stands for, and not its own type."""
    return isinstance(item, (Value, Disguise))


def _hasattr(item: object, name: str, /) -> bool:
    return hasattr(item.__class__ if isinstance(item, Value) else item, name)


def _len(item: Any, /) -> Any:
    return item._graph._shown(item._length()) if type(item) is ArrayValue else len(item)


@functools.lru_cache(maxsize=1024)
def _compares_types_by_identity(code: CodeType) -> bool:
    """Whether the code has a test like `x.dtype.type is np.float32`, which a stand-in fails."""
    if "type" in code.co_names:
        instructions = [*dis.get_instructions(code)]
        if any(x.opname == "LOAD_ATTR" and x.argval == "type" for x in instructions) and any(
            b.opname == "IS_OP" and a.opname != "LOAD_CONST"
            for a, b in itertools.pairwise(instructions)
        ):
            return True
    return any(_compares_types_by_identity(c) for c in code.co_consts if isinstance(c, CodeType))


def _real_type(item: Any) -> Any:
    is_type = type(item) is libraries.Function and isinstance(undisguised(item), type)
    return undisguised(item) if is_type else item


def _builtins(stand_ins: StandIns, convert: Callable[[Any], Any]) -> dict[str, Any]:
    class TypeOf(type):
        def __call__(cls, *args: Any, **kwargs: Any) -> Any:
            if len(args) != 1:
                return type(*args, **kwargs)
            return convert(args[0].__class__ if _fakes_its_class(args[0]) else type(args[0]))

        def __instancecheck__(cls, instance: object) -> bool:
            return isinstance(instance, type)

    def is_instance(item: object, kinds: Any, /) -> bool:
        return isinstance(item, (kinds, stand_ins.real(kinds)))

    def import_(*args: Any, **kwargs: Any) -> Any:
        return convert(builtins.__import__(*args, **kwargs))

    ours = {"type": TypeOf("type", (), {}), "isinstance": is_instance, "hasattr": _hasattr}
    if stand_ins._graph._open_sizes is not None:
        ours["len"] = _len
    return {**vars(builtins), **ours, "__import__": import_}


class _Globals(dict[str, Any]):
    """A copy's globals. It holds what the copy assigns, and gives stand-ins for the rest."""

    def __init__(self, real: dict[str, Any], stand_ins: StandIns, with_real_types: bool) -> None:
        super().__init__({name: real.get(name) for name in ("__name__", "__package__", "__spec__")})
        self.real = real
        self._convert = functools.partial(stand_ins.of, with_real_types=with_real_types)
        self["__builtins__"] = _builtins(stand_ins, self._convert)

    def __missing__(self, name: str) -> Any:
        return self._convert(self.real[name])


class StandIns:
    """The stand-ins of one trace."""

    def __init__(self, graph: Recorder) -> None:
        self._graph = graph
        self._made: dict[Any, tuple[Any, Any]] = {}  # a real object's id -> it and its stand-in
        self._reals: dict[int, Any] = {}  # by the stand-in's id
        self._write_backs = [libraries.watch_draws(*libraries.global_generators())]

    def of(self, item: Any, with_real_types: bool = False) -> Any:
        """An object's stand-in, maybe itself. `with_real_types` leaves NumPy's types alone."""
        if issubclass(type(item), ModuleType):
            return self._module(item, with_real_types)
        if type(item) in _ATOMS or _fakes_its_class(item) or id(item) in self._reals:
            return item
        if with_real_types and isinstance(item, type) and is_library(item.__module__):
            return item
        if id(item) not in self._made:
            self._remember(item, self._make(item))
        return self._made[id(item)][1]

    def real(self, item: Any) -> Any:
        """The reverse of `of`: the item with real objects in place of stand-ins."""
        if id(item) in self._reals:
            return self._reals[id(item)]
        return mapped(lambda leaf: self._reals.get(id(leaf), static(leaf)), item)

    def for_run_time(self, item: Any) -> Any:
        """A Python kernel or its argument, free of stand-ins, since it runs after tracing ends."""
        if isinstance(item, Value):
            return item
        if id(item) in self._reals:
            return self._reals[id(item)]
        if type(item) is functools.partial:
            keywords = {key: self.real(value) for key, value in item.keywords.items()}
            inner = self.for_run_time(item.func)
            return functools.partial(inner, *self.real(item.args), **keywords)
        owner = getattr(item, "__self__", None)
        if id(owner) in self._reals:
            return getattr(self._reals[id(owner)], item.__name__)
        if type(item) is not FunctionType or type(item.__globals__) is not _Globals:
            return item if is_traced(item) else undisguised(item)
        # The function was defined in traced code, so it has a copy's globals and cells.
        closure = []
        for name, cell in zip(item.__code__.co_freevars, item.__closure__ or (), strict=True):
            if id(cell) not in self._reals and is_traced(cell.cell_contents):
                raise GraphError(
                    f"the kernel closes over the Value {name!r}; pass it as an argument"
                )
            closure.append(
                self._reals.get(id(cell)) or CellType(self._kernel_part(cell.cell_contents, item))
            )
        defaults = self.real(item.__defaults__)
        names = item.__globals__.real
        function = FunctionType(item.__code__, names, item.__name__, defaults, (*closure,))
        function.__kwdefaults__ = self.real(item.__kwdefaults__)
        return function

    def _kernel_part(self, part: Any, kernel: Any) -> Any:
        return self.for_run_time(part) if callable(part) and part is not kernel else self.real(part)

    def write_back(self) -> None:
        for write_back in self._write_backs:
            write_back()

    def forget(self) -> None:
        """Lets go of the user's objects, which would otherwise wait for the garbage collector."""
        self._made, self._reals, self._write_backs = {}, {}, []

    def _remember(self, real: Any, stand_in: Any) -> Any:
        self._made[id(real)] = real, stand_in
        if stand_in is not real:
            self._reals[id(stand_in)] = real
        return stand_in

    def _stored(self, name: str, old: Any, new: Any) -> Any:
        """The real object to store where traced code replaced `old` by `new`. Refuses state."""
        if is_traced(new) or isinstance(old, np.ndarray):
            raise self._graph._refusal(
                GraphError(
                    f"traced code can't keep state in {name}, which it closes over; "
                    "pass the state in and return it"
                )
            )
        return self.real(new)

    def _make(self, item: Any) -> Any:
        kind = type(item)
        if kind in (np.ndarray, np.memmap):
            is_swapped = not item.dtype.isnative and item.dtype.kind in "iufc"
            array = np.asarray(item, item.dtype.newbyteorder("=") if is_swapped else None)
            return known(self._graph, array, CLOSED_OVER)
        if isinstance(item, JitDispatcher):
            return self.of(item.__wrapped__)  # type: ignore[attr-defined]
        if callable(item) and (function := libraries.function_stand_in(self._graph, item)):
            return function
        if kind is FunctionType:
            return self._function(item)
        if isinstance(item, type):
            return self._class(item) if _is_plain_class(item) else item
        if kind in (staticmethod, classmethod):
            return kind(self.of(item.__func__))
        if kind is property:
            return property(*map(self.of, (item.fget, item.fset, item.fdel)))
        if kind is _LRU_CACHE_WRAPPER:
            return lambda *args, **kwargs: self.of(item(*self.real(args), **self.real(kwargs)))
        if any(item is trick for trick in (np.r_, np.c_, np.mgrid, np.ogrid)):
            return libraries.IndexTrick(self._graph, item)
        if generators := libraries.own_generators(item):
            self._write_backs.append(libraries.watch_draws(*generators))
        if kind in (set, frozenset):
            members = kind(map(self.of, item))
            return item if {*map(id, members)} == {*map(id, item)} else members
        if kind is MethodType:
            return MethodType(self.of(item.__func__), self.of(item.__self__))
        if inspect.isbuiltin(item) and type(item.__self__) is np.ndarray:
            return getattr(self.of(item.__self__), item.__name__)
        if kind is functools.partial:
            inner = self.of(item.func)
            return functools.partial(inner, *self.of(item.args), **self.of(item.keywords))
        if kind is tuple or is_named_tuple(item):
            return sequence_like(item, map(self.of, item))
        if kind in (list, deque) or (isinstance(item, dict) and is_library(kind.__module__)):
            return self._container(item)
        if id(kind) in self._reals:
            return item  # traced code made it
        if kind is SimpleNamespace or _has_python_layout(kind) or libraries.is_generator(item):
            return self._proxy(item)
        return item

    def _function(self, real: FunctionType) -> Any:
        """A copy of a user's function: the same code, with stand-ins as its globals and cells."""
        home = real.__globals__
        is_wrapper = hasattr(real, "__wrapped__") and not is_library(real.__module__)
        if type(home) is _Globals or (is_library(home.get("__name__")) and not is_wrapper):
            return real
        with_real_types = _compares_types_by_identity(real.__code__)
        key = id(home), with_real_types
        if key not in self._made:
            names = _Globals(home, self, with_real_types)
            self._made[key] = home, names
            self._write_backs.append(functools.partial(self._write_globals, names))
        cells = real.__closure__ or ()
        unfilled = [cell for cell in cells if id(cell) not in self._made]
        for cell in unfilled:
            self._remember(cell, CellType())
        closure = tuple(self._made[id(cell)][1] for cell in cells)
        function = FunctionType(real.__code__, self._made[key][1], real.__name__, None, closure)
        self._remember(real, function)  # first, since a recursive function refers to itself
        function.__dict__ = real.__dict__
        function.__defaults__ = self.of(real.__defaults__)
        function.__kwdefaults__ = self.of(real.__kwdefaults__)
        for name, cell in zip(real.__code__.co_freevars, cells, strict=True):
            if any(cell is other for other in unfilled):
                self._fill_cell(name, cell, with_real_types)
        if not with_real_types:
            return function
        function.__defaults__ = mapped(_real_type, function.__defaults__)
        function.__kwdefaults__ = mapped(_real_type, function.__kwdefaults__)
        return lambda *args, **kwargs: function(
            *map(_real_type, args), **{k: _real_type(x) for k, x in kwargs.items()}
        )

    def _class(self, real: type) -> type:
        """A copy of a class, so that static methods, super() and new instances use stand-ins."""
        members = vars(real)
        first = {name: members[name] for name in _CREATION_MEMBERS if name in members}
        copied = self._remember(real, type(real)(real.__name__, self.of(real.__bases__), first))
        for name, member in members.items():
            if name == "__init_subclass__":
                # Its subclasses' copies must not register themselves anywhere.
                setattr(copied, name, classmethod(lambda cls: None))
            elif name not in vars(copied) or name == "__doc__":
                setattr(copied, name, self.of(member))
        given = {**vars(copied)}

        def write_back() -> None:
            for name, member in vars(copied).items():
                if member is not given.get(name, _MISSING):
                    setattr(real, name, self._stored(f".{name}", members.get(name), member))

        self._write_backs.append(write_back)
        return copied  # type: ignore[no-any-return]

    def _write_globals(self, names: _Globals) -> None:
        for name, value in names.items():
            if not name.startswith("__"):
                names.real[name] = self._stored(repr(name), names.real.get(name), value)

    def _fill_cell(self, name: str, real: CellType, with_real_types: bool) -> None:
        cell = self._made[id(real)][1]
        try:
            old = real.cell_contents
        except ValueError:  # not yet assigned
            return
        given = cell.cell_contents = self.of(old, with_real_types)

        def write_back() -> None:
            if cell.cell_contents is not given:
                real.cell_contents = self._stored(repr(name), old, cell.cell_contents)

        self._write_backs.append(write_back)

    def _container(self, real: Any) -> Any:
        def entries(container: Any) -> dict[Any, Any]:
            return dict(container.items() if isinstance(real, dict) else enumerate(container))

        def refill(container: Any, items: dict[Any, Any]) -> None:
            container.clear()
            container.update(items) if isinstance(real, dict) else container.extend(items.values())

        container = self._remember(real, copy.copy(real))
        given = {self.of(key): self.of(item) for key, item in entries(real).items()}
        refill(container, given)

        def write_back() -> None:
            now, name = entries(container), f"a {type(real).__name__}"
            if now.keys() == given.keys() and all(now[key] is given[key] for key in now):
                return
            stored = {
                key: self.real(item)
                if item is given.get(key, _MISSING)
                else self._stored(name, given.get(key), item)
                for key, item in now.items()
            }
            refill(real, {self.real(key): item for key, item in stored.items()})

        self._write_backs.append(write_back)
        return container

    def _module(self, module: ModuleType, with_real_types: bool) -> Any:
        key = id(module), "module", with_real_types
        if key not in self._made:
            name = module.__name__
            is_proxied = not is_library(name) or libraries.has_stand_ins(name)
            self._made[key] = module, self._proxy(module, with_real_types) if is_proxied else module
        return self._made[key][1]

    def _proxy(self, real: Any, with_real_types: bool = False) -> Any:
        """A proxy of a module or object. Attributes are stand-ins, and methods get it as `self`."""
        kind = type(real)

        # These don't close over `real`, since only the collector can free a class.
        def get(proxy: Any, name: str) -> Any:
            if name == "__class__":
                return self.of(kind) if _is_plain_class(kind) else kind
            declared = getattr(kind, name, None)
            if isinstance(declared, property):
                return self.of(declared.fget)(proxy)
            return self.of(getattr(undisguised(proxy), name), with_real_types)

        def store(proxy: Any, name: str, value: Any) -> None:
            real = undisguised(proxy)
            old = getattr(real, name, None)
            # Changing a numeric attribute is keeping state: it would change only while tracing.
            is_state = (
                isinstance(old, numbers.Number) and not isinstance(value, Value) and old != value
            )
            replaced = np.asarray(old) if is_state else old
            setattr(real, name, self._stored(f".{name}", replaced, value))

        def forwarded(function: Any) -> Any:
            return lambda *args, **kwargs: self.of(function)(*args, **kwargs)

        members = {
            name: forwarded(member)
            for name in dir(kind)
            if name.startswith("__") and name not in _NOT_FORWARDED
            if inspect.isfunction(member := inspect.getattr_static(kind, name, None))
        }
        members |= {"__getattribute__": get, "__setattr__": store, "__slots__": ("_real",)}
        if hasattr(kind, "__dataclass_fields__"):
            members["__dataclass_fields__"] = kind.__dataclass_fields__
        proxy = type(kind.__name__, (Disguise,), members)()
        object.__setattr__(proxy, "_real", real)
        return proxy
