"""A function's instructions, in an order in which paths meet as early as they can.

Every jump leads forward, except for one LOOP_BACK at the end of each loop. Every exit from a loop
leads past its LOOP_BACK.
"""

from __future__ import annotations

import enum
import itertools
import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from types import CodeType
from typing import Any, NamedTuple

from ge_core import forks


class Op(enum.Enum):
    """The instructions of a small stack machine. The comments give the argument."""

    CONST = enum.auto()  # the value
    LOAD = enum.auto()  # a local's index
    LOAD_ANY = enum.auto()  # likewise, but it may be unbound
    STORE = enum.auto()
    POP = enum.auto()
    COPY = enum.auto()  # how far down the stack
    SWAP = enum.auto()
    SPREAD = enum.auto()  # a tuple's items, the first on top
    APPLY = enum.auto()  # (function, operands on the stack, further arguments)
    CALL = enum.auto()  # (operands on the stack, names of the last ones)
    JUMP = enum.auto()  # the target
    BRANCH = enum.auto()  # (target, the truth on which to jump)
    ENTER_LOOP = enum.auto()  # the loop's first instruction
    LOOP_BACK = enum.auto()  # likewise
    RETURN = enum.auto()
    YIELD = enum.auto()
    END = enum.auto()  # is never reached: what comes before it raises

    __hash__ = object.__hash__


Instruction = tuple[Op, Any]


class Handler(NamedTuple):
    target: Any
    depth: int  # of the stack
    has_position: bool  # whether it expects one more item below the exception


class Block(NamedTuple):
    """The translation of one of Python's instructions. Targets are blocks' keys."""

    ops: list[Instruction]
    following: Hashable | None
    line: int
    handler: Handler | None
    is_tried: bool  # whether an `except` or a `with` may catch what it raises

    def targets(self) -> list[Hashable]:
        jumps = [arg[0] for op, arg in self.ops if op is Op.BRANCH]
        others = [self.following, *jumps, self.handler and self.handler.target]
        return [target for target in others if target is not None]


_numbers = itertools.count()


def _depth_first(
    blocks: Mapping[Hashable, Block],
) -> tuple[dict[Hashable, int], dict[Any, list[Any]]]:
    """Each reachable block's place in reverse postorder, and the blocks that jump back to each."""
    finished, latches, seen = [], defaultdict[Any, list[Any]](list), {0}
    open_blocks = {0: blocks[0].targets()}
    while open_blocks:
        key, targets = next(reversed(open_blocks.items()))
        if not targets:
            finished.append(open_blocks.popitem()[0])
        elif (target := targets.pop()) in open_blocks:
            latches[target].append(key)
        elif target not in seen:
            seen.add(target)  # type: ignore[arg-type]
            open_blocks[target] = blocks[target].targets()  # type: ignore[index]
    return {key: place for place, key in enumerate(reversed(finished))}, latches


def _loop_members(
    head: Hashable, latches: Iterable[Any], sources: Mapping[Any, list[Any]]
) -> set[Any]:
    members, pending = {head}, [*latches]
    for key in pending:
        if key not in members:
            members.add(key)
            pending += sources[key]
    return members


class Program:
    def __init__(self, code: CodeType, blocks: Mapping[Hashable, Block]) -> None:
        self.code, self.number = code, next(_numbers)
        cells = (name for name in code.co_cellvars if name not in code.co_varnames)
        self.names = (*code.co_varnames, *cells, *code.co_freevars)
        self.ops: list[Instruction] = []
        self.lines: list[int] = []
        self.handlers: dict[int, Handler] = {}
        self.tried = set[int]()
        self.for_loops = set[int]()  # the first instruction of each
        self.yielding_loops = set[int]()
        self._lay_out(blocks)

    def _lay_out(self, blocks: Mapping[Hashable, Block]) -> None:
        places, latches = _depth_first(blocks)
        sources = defaultdict[Any, list[Any]](list)
        for key in places if latches else ():
            for target in blocks[key].targets():
                sources[target].append(key)
        heads = sorted(latches, key=places.__getitem__)
        loops = {head: _loop_members(head, latches[head], sources) for head in heads}

        def around(key: Hashable) -> list[float]:
            return [places[head] for head in heads if key in loops[head]]

        order: dict[Hashable, list[float]] = {key: [*around(key), places[key]] for key in places}
        for head in heads:
            order[Op.ENTER_LOOP, head] = [*around(head), -1]
            order[Op.LOOP_BACK, head] = [*around(head), math.inf]
        self._emit(blocks, sorted(order, key=order.__getitem__), loops)

    def _emit(
        self, blocks: Mapping[Any, Block], keys: list[Any], loops: Mapping[Any, set[Any]]
    ) -> None:
        """Lays out the blocks in the order of `keys`, and resolves their jumps and handlers."""

        def via(source: Any, target: Any) -> Any:
            if target not in loops:
                return target
            return Op.LOOP_BACK if source in loops[target] else Op.ENTER_LOOP, target

        starts: dict[Any, int] = {}
        for key, next_key in zip(keys, [*keys[1:], None], strict=True):
            starts[key] = len(self.ops)
            if key not in blocks:
                self.ops.append(key)
                self.lines.append(blocks[key[1]].line)
                continue
            block = blocks[key]
            ops = [(op, (via(key, x[0]), x[1]) if op is Op.BRANCH else x) for op, x in block.ops]
            if block.following is not None and (following := via(key, block.following)) != next_key:
                ops.append((Op.JUMP, following))
            span = range(len(self.ops), len(self.ops) + len(ops))
            self.ops += ops
            self.lines += [block.line] * len(ops)
            if handler := block.handler:
                self.handlers |= dict.fromkeys(
                    span, handler._replace(target=via(key, handler.target))
                )
                self.tried.update(span if block.is_tried else ())
        for pc, (op, arg) in enumerate(self.ops):
            if op is Op.BRANCH:
                self.ops[pc] = op, (starts[arg[0]], arg[1])
            elif op in (Op.JUMP, Op.ENTER_LOOP, Op.LOOP_BACK):
                self.ops[pc] = op, starts[arg]
        self.handlers = {pc: h._replace(target=starts[h.target]) for pc, h in self.handlers.items()}
        for head, members in loops.items():
            if any(type(key) is tuple and blocks[key].following == head for key in members):
                self.for_loops.add(starts[head])
            if any(op is Op.YIELD for key in members for op, _ in blocks[key].ops):
                self.yielding_loops.add(starts[head])

    def _successors(self, pc: int) -> list[int]:
        op, arg = self.ops[pc]
        if op in (Op.RETURN, Op.END):
            return []
        if op in (Op.JUMP, Op.LOOP_BACK):
            return [arg]
        found = [pc + 1, arg[0]] if op is Op.BRANCH else [pc + 1]
        return [*found, self.handlers[pc].target] if pc in self.handlers else found

    @forks.cached_property
    def live(self) -> list[int]:
        """For each instruction, a bit for each local that may yet be read."""
        code, always = self.code, 0
        for index, name in enumerate(self.names):
            always |= (name in code.co_cellvars or name in code.co_freevars) << index
        always |= "super" in code.co_names
        if not {"eval", "exec", "locals", "vars"}.isdisjoint(code.co_names):
            always = -1
        live, before = [always] * len(self.ops), None
        while live != before:
            before = [*live]
            for pc in reversed(range(len(self.ops))):
                (op, arg), after = self.ops[pc], 0
                for successor in self._successors(pc):
                    after |= live[successor]
                if op is Op.STORE:
                    after &= ~(1 << arg)
                live[pc] = after | always | (1 << arg if op in (Op.LOAD, Op.LOAD_ANY) else 0)
        return live

    @forks.cached_property
    def doomed(self) -> set[int]:
        """The instructions from which the function can only raise."""
        found = set[int]()
        for pc in reversed(range(len(self.ops))):
            is_way_on = self.ops[pc][0] in (Op.RETURN, Op.YIELD, Op.LOOP_BACK)
            if not is_way_on and found.issuperset(self._successors(pc)):
                found.add(pc)
        return found
