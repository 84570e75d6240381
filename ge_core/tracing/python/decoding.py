"""Translates the bytecode of Python 3.11 to 3.14 into a Program's few instructions."""

from __future__ import annotations

import dis
import functools
import itertools
import operator
import sys
from collections.abc import Callable, Hashable
from types import CodeType
from typing import Any

from ge_core.tracing.python import iteration, matching, operators, unpacking, variables
from ge_core.tracing.python import statements as do
from ge_core.tracing.python.heap import ABSENT
from ge_core.tracing.python.program import Block, Handler, Instruction, Op, Program

NULL = do.NULL
_VERSION = sys.version_info[:2]
_POP, _END, _RETURN = (Op.POP, None), (Op.END, None), (Op.RETURN, None)
_SYMBOLS = {
    "+": "add", "-": "sub", "*": "mul", "@": "matmul", "/": "truediv", "//": "floordiv", "%": "mod",
    "**": "pow", "<<": "lshift", ">>": "rshift", "&": "and", "|": "or", "^": "xor",
}  # fmt: skip
_OPERATORS = {
    **{symbol: getattr(operator, f"__{name}__") for symbol, name in _SYMBOLS.items()},
    **{f"{symbol}=": getattr(operator, f"i{name}") for symbol, name in _SYMBOLS.items()},
    "[]": operator.getitem, "<": operator.lt, "<=": operator.le, "==": operator.eq,
    "!=": operator.ne, ">": operator.gt, ">=": operator.ge,
}  # fmt: skip
_CONVERSIONS = None, str, repr, ascii
_COMMON_CONSTANTS = AssertionError, NotImplementedError, tuple, all, any
_SPECIAL_METHODS = "__enter__", "__exit__", "__aenter__", "__aexit__"
_ALIASES = {
    "LOAD_FAST_CHECK": "LOAD_FAST", "LOAD_FAST_BORROW": "LOAD_FAST", "LOAD_SMALL_INT": "LOAD_CONST",
    "LOAD_FAST_BORROW_LOAD_FAST_BORROW": "LOAD_FAST_LOAD_FAST", "POP_ITER": "POP_TOP",
    "JUMP_BACKWARD_NO_INTERRUPT": "JUMP", "JUMP_BACKWARD": "JUMP", "JUMP_FORWARD": "JUMP",
    "INTRINSIC_UNARY_POSITIVE": "UNARY_POSITIVE", "INTRINSIC_LIST_TO_TUPLE": "LIST_TO_TUPLE",
    "GET_YIELD_FROM_ITER": "GET_ITER", "DICT_MERGE": "DICT_UPDATE",
}  # fmt: skip


def _apply(function: Callable[..., Any], count: int, *more: Any) -> Instruction:
    return Op.APPLY, (function, count, more)


def _into(function: Callable[..., Any], depth: int, count: int, *more: Any) -> list[Instruction]:
    """Calls the function on the top items, and on a container below them, which stays."""
    return [(Op.COPY, depth + count), _apply(function, count + 1, *more), _POP]


def _with_null(load: Instruction) -> list[Instruction]:
    """A callable, and the empty place beside it for a method's `self`."""
    return [load, (Op.CONST, NULL)] if _VERSION >= (3, 13) else [(Op.CONST, NULL), load]


def _load(index: int) -> Instruction:
    return Op.LOAD, index


_NOTHING = (
    "NOP", "RESUME", "PRECALL", "EXTENDED_ARG", "COPY_FREE_VARS", "KW_NAMES", "NOT_TAKEN", "JUMP",
    "INTRINSIC_STOPITERATION_ERROR",
)  # fmt: skip
_WITHOUT_ARGUMENT: dict[str, list[Instruction]] = {
    **{name: [] for name in _NOTHING},
    "POP_TOP": [_POP],
    "END_FOR": [_POP] * (2 if _VERSION == (3, 12) else 1),
    "END_SEND": [(Op.SWAP, 2), _POP],
    "PUSH_NULL": [(Op.CONST, NULL)],
    "RETURN_GENERATOR": [(Op.CONST, None)],
    "RETURN_VALUE": [_RETURN],
    "YIELD_VALUE": [(Op.YIELD, None)],
    "UNARY_POSITIVE": [_apply(operator.pos, 1)],
    "UNARY_NEGATIVE": [_apply(operator.neg, 1)],
    "UNARY_INVERT": [_apply(operator.invert, 1)],
    "UNARY_NOT": [_apply(operators.truth, 1), _apply(operators.negation, 1)],
    "TO_BOOL": [_apply(operators.truth, 1)],
    "BINARY_SUBSCR": [_apply(operator.getitem, 2)],
    "BINARY_SLICE": [_apply(slice, 2), _apply(operator.getitem, 2)],
    "STORE_SUBSCR": [_apply(do.store_item, 3), _POP],
    "STORE_SLICE": [_apply(slice, 2), _apply(do.store_item, 3), _POP],
    "DELETE_SUBSCR": [_apply(operator.delitem, 2), _POP],
    "GET_ITER": [_apply(iter, 1)],
    "GET_LEN": [(Op.COPY, 1), _apply(len, 1)],
    "LIST_TO_TUPLE": [_apply(tuple, 1)],
    "FORMAT_SIMPLE": [_apply(format, 1)],
    "FORMAT_WITH_SPEC": [_apply(format, 2)],
    "LOAD_ASSERTION_ERROR": [(Op.CONST, AssertionError)],
    "LOAD_BUILD_CLASS": [(Op.CONST, do.build_class)],
    "LOAD_LOCALS": [_apply(locals, 0)],
    "SETUP_ANNOTATIONS": [
        _apply(do.build_dict, 0), _apply(variables.store_name, 1, "__annotations__"), _POP,
    ],
    "PUSH_EXC_INFO": [(Op.COPY, 1), _apply(do.handle, 1), (Op.SWAP, 2)],
    "POP_EXCEPT": [_apply(do.handle, 1), _POP],
    "CHECK_EXC_MATCH": [(Op.COPY, 2), _apply(do.catches, 2)],
    "RERAISE": [_apply(do.throw_again, 1), _END],
    "CLEANUP_THROW": [_apply(do.throw_again, 1), _END],
    "BEFORE_WITH": [
        (Op.COPY, 1), _apply(do.special_method, 1, "__exit__"), (Op.SWAP, 2),
        _apply(do.special_method, 1, "__enter__"), (Op.CALL, (1, ())),
    ],
    "WITH_EXCEPT_START": [
        (Op.COPY, 5 if _VERSION >= (3, 14) else 4), (Op.COPY, 2), _apply(do.exit_with, 2),
    ],
    "CALL_KW": [],  # `_instructions` knows its names
    "MATCH_SEQUENCE": [(Op.COPY, 1), _apply(matching.is_sequence, 1)],
    "MATCH_MAPPING": [(Op.COPY, 1), _apply(matching.is_mapping, 1)],
    "MATCH_KEYS": [(Op.COPY, 2), (Op.COPY, 2), _apply(matching.match_keys, 2)],
}  # fmt: skip
# Each takes the instruction's number, and what `dis` makes of that.
_WITH_ARGUMENT: dict[str, Callable[[int, Any], list[Instruction]]] = {
    "LOAD_CONST": lambda n, value: [(Op.CONST, value)],
    "RETURN_CONST": lambda n, value: [(Op.CONST, value), _RETURN],
    "LOAD_COMMON_CONSTANT": lambda n, _: [(Op.CONST, _COMMON_CONSTANTS[n])],
    "COPY": lambda n, _: [(Op.COPY, n)],
    "SWAP": lambda n, _: [(Op.SWAP, n)],
    "LOAD_FAST": lambda n, _: [_load(n)],
    "LOAD_CLOSURE": lambda n, _: [_load(n)],
    "STORE_FAST": lambda n, _: [(Op.STORE, n)],
    "DELETE_FAST": lambda n, _: [(Op.CONST, ABSENT), (Op.STORE, n)],
    "LOAD_FAST_AND_CLEAR": lambda n, _: [(Op.LOAD_ANY, n), (Op.CONST, ABSENT), (Op.STORE, n)],
    "LOAD_FAST_LOAD_FAST": lambda n, _: [_load(n >> 4), _load(n & 15)],
    "STORE_FAST_LOAD_FAST": lambda n, _: [(Op.STORE, n >> 4), _load(n & 15)],
    "STORE_FAST_STORE_FAST": lambda n, _: [(Op.STORE, n >> 4), (Op.STORE, n & 15)],
    "MAKE_CELL": lambda n, _: [(Op.LOAD_ANY, n), _apply(variables.make_cell, 1), (Op.STORE, n)],
    "LOAD_DEREF": lambda n, name: [_load(n), _apply(variables.load_cell, 1, name)],
    "STORE_DEREF": lambda n, name: [_load(n), _apply(variables.store_cell, 2, name), _POP],
    "DELETE_DEREF": lambda n, name: [(Op.CONST, ABSENT), *_WITH_ARGUMENT["STORE_DEREF"](n, name)],
    "LOAD_CLASSDEREF": lambda n, name: [_load(n), _apply(variables.load_name_or_cell, 1, name)],
    "LOAD_FROM_DICT_OR_DEREF": lambda n, name: [_POP, *_WITH_ARGUMENT["LOAD_CLASSDEREF"](n, name)],
    "LOAD_GLOBAL": lambda n, name: (_with_null if n & 1 else lambda x: [x])(
        _apply(variables.load_global, 0, name)
    ),
    "STORE_GLOBAL": lambda n, name: [_apply(variables.store_global, 1, name), _POP],
    "DELETE_GLOBAL": lambda n, name: [_apply(variables.store_global, 0, ABSENT, name), _POP],
    "LOAD_NAME": lambda n, name: [_apply(variables.load_name, 0, name)],
    "STORE_NAME": lambda n, name: [_apply(variables.store_name, 1, name), _POP],
    "DELETE_NAME": lambda n, name: [_apply(variables.store_name, 0, ABSENT, name), _POP],
    "LOAD_METHOD": lambda n, name: [_apply(getattr, 1, name), (Op.CONST, NULL)],
    "LOAD_ATTR": lambda n, name: (
        [_apply(getattr, 1, name)] + [(Op.CONST, NULL)] * (_VERSION >= (3, 12) and n & 1)
    ),
    "LOAD_SPECIAL": lambda n, _: [
        _apply(do.special_method, 1, _SPECIAL_METHODS[n]),
        (Op.CONST, NULL),
    ],
    "LOAD_SUPER_ATTR": lambda n, name: (
        [(Op.CALL, (3, ())), _apply(getattr, 1, name)] + [(Op.CONST, NULL)] * (n & 1)
    ),
    "STORE_ATTR": lambda n, name: [_apply(do.store_attribute, 2, name), _POP],
    "DELETE_ATTR": lambda n, name: [_apply(delattr, 1, name), _POP],
    "IS_OP": lambda n, _: [_apply(operator.is_not if n else operator.is_, 2)],
    "CONTAINS_OP": lambda n, _: (
        [(Op.SWAP, 2), _apply(operator.contains, 2)] + [_apply(operators.negation, 1)] * n
    ),
    "COMPARE_OP": lambda n, symbol: (
        [_apply(_OPERATORS[symbol], 2)]
        + [_apply(operators.truth, 1)] * bool(_VERSION >= (3, 13) and n & 16)
    ),
    "BUILD_TUPLE": lambda n, _: [_apply(do.build_tuple, n)],
    "BUILD_LIST": lambda n, _: [_apply(do.build_list, n)],
    "BUILD_SET": lambda n, _: [_apply(do.build_tuple, n), _apply(set, 1)],
    "BUILD_MAP": lambda n, _: [_apply(do.build_dict, 2 * n)],
    "BUILD_CONST_KEY_MAP": lambda n, _: [_apply(do.build_named_dict, n + 1)],
    "BUILD_SLICE": lambda n, _: [_apply(slice, n)],
    "BUILD_STRING": lambda n, _: [_apply(do.build_string, n)],
    "LIST_APPEND": lambda n, _: _into(do.add_last, n, 1, list.append),
    "LIST_EXTEND": lambda n, _: _into(do.add_last, n, 1, list.extend),
    "SET_ADD": lambda n, _: _into(do.add_last, n, 1, set.add),
    "SET_UPDATE": lambda n, _: _into(do.add_last, n, 1, set.update),
    "DICT_UPDATE": lambda n, _: _into(do.add_last, n, 1, dict.update),
    "MAP_ADD": lambda n, _: _into(do.add_entry, n, 2),
    "UNPACK_SEQUENCE": lambda n, _: [_apply(unpacking.unpack, 1, n, None), (Op.SPREAD, None)],
    "UNPACK_EX": lambda n, _: [_apply(unpacking.unpack, 1, n & 255, n >> 8), (Op.SPREAD, None)],
    "CONVERT_VALUE": lambda n, _: [_apply(_CONVERSIONS[n], 1)],  # type: ignore[arg-type]
    "FORMAT_VALUE": lambda n, _: [_apply(do.format_value, 1 + (n >> 2), _CONVERSIONS[n & 3])],
    "MAKE_FUNCTION": lambda n, _: [_apply(do.make_function, 1 + (n or 0).bit_count(), n or 0)],
    "SET_FUNCTION_ATTRIBUTE": lambda n, _: [_apply(do.with_function_part, 2, n)],
    "CALL_FUNCTION_EX": lambda n, _: [
        _apply(do.call_unpacked, 4 if _VERSION >= (3, 14) else 3 + (n & 1))
    ],
    "RAISE_VARARGS": lambda n, _: [_apply(do.throw, n), _END],
    "IMPORT_NAME": lambda n, name: [_apply(do.import_module, 2, name)],
    "IMPORT_FROM": lambda n, name: [(Op.COPY, 1), _apply(do.import_from, 1, name)],
    "MATCH_CLASS": lambda n, _: [_apply(matching.match_class, 3, n)],
}


def _conditional_jump(name: str, target: Hashable) -> list[Instruction]:
    when = "FALSE" not in name and "NOT_NONE" not in name
    test = _apply(operator.is_, 1, None) if "NONE" in name else _apply(operators.truth, 1)
    if name.endswith("OR_POP"):
        return [(Op.COPY, 1), test, (Op.BRANCH, (target, when)), _POP]
    return [test, (Op.BRANCH, (target, when))]


def _next_item(exit_key: Hashable, is_send: bool) -> list[Instruction]:
    """Leaves the iterator, and an item or the mark of its end."""
    step = [(Op.COPY, 2), (Op.SWAP, 2), _apply(iteration.step, 2)] if is_send else [
        (Op.COPY, 1), _apply(iteration.step_of_for, 1)
    ]  # fmt: skip
    return [*step, (Op.COPY, 1), _apply(iteration.is_done, 1), (Op.BRANCH, (exit_key, True))]


def _instructions(name: str, this: dis.Instruction, names: tuple[str, ...]) -> list[Instruction]:
    """Translates one of Python's instructions. `names` are those of a call's keyword arguments."""
    if name == "CALL":
        return [(Op.CALL, (this.argval + 2, names))]
    if name == "CALL_KW":
        return [_POP, (Op.CALL, (this.argval + 2, names))]
    if name == "BINARY_OP":
        return [_apply(_OPERATORS[this.argrepr], 2)]
    if name in _WITHOUT_ARGUMENT:
        return _WITHOUT_ARGUMENT[name]
    if name in _WITH_ARGUMENT:
        return _WITH_ARGUMENT[name](this.arg or 0, this.argval)
    return [_apply(do.refuse_instruction, 0, name), _END]


def _handlers(bytecode: Any, listed: list[dis.Instruction]) -> dict[int, tuple[Handler, bool]]:
    """Maps each offset to its exception handler, and whether that may catch. np.errstate catches
    nothing, so handlers don't count if every `with` is an np.errstate."""
    entries = {i: e for e in bytecode.exception_entries for i in range(e.start, e.end, 2)}
    catching = {x.offset for x in listed if x.opname == "PUSH_EXC_INFO"}
    if entries and len(catching) <= sum(x.argval == "errstate" for x in listed):
        catching = set()

    def may_catch(entry: Any) -> bool:
        seen = set()
        while entry is not None and entry.target not in catching and entry not in seen:
            seen.add(entry)
            entry = entries.get(entry.target)
        return entry is not None and entry.target in catching

    return {i: (Handler(e.target, e.depth, e.lasti), may_catch(e)) for i, e in entries.items()}


def _blocks(code: CodeType) -> dict[Hashable, Block]:
    """Translates the code into a block for each instruction, keyed by offset.

    A `for` asks for its next item at the end of each trip, in a block of its own, so that the
    loop's test comes last.
    """
    listed = [*(bytecode := dis.Bytecode(code))]
    handlers, blocks = _handlers(bytecode, listed), dict[Hashable, Block]()
    again: dict[int, Hashable] = {}  # for the offsets of each FOR_ITER so far
    line, names, start = code.co_firstlineno, (), 0
    for this, after in itertools.zip_longest(listed, listed[1:]):
        name = this.argrepr if this.opname == "CALL_INTRINSIC_1" else this.opname
        name, line = _ALIASES.get(name, name), this.positions.lineno or line
        rest: Any = line, *handlers.get(this.offset, (None, False))
        following = (
            again.get(this.argval, this.argval) if name == "JUMP" else after and after.offset
        )
        if name in ("FOR_ITER", "SEND"):
            is_send, done = name == "SEND", f"after {this.offset}"
            ops = _next_item(done, is_send)
            tidy = [_apply(iteration.result_of, 1)] * is_send
            if _VERSION == (3, 11):
                tidy += [(Op.SWAP, 2), _POP] if is_send else [_POP, _POP]
            blocks[done] = Block(tidy, this.argval, *rest)
            if not is_send:
                test = [(Op.COPY, 1), _apply(iteration.is_gap, 1)]
                test.append((Op.BRANCH, (f"gap {this.offset}", True)))
                blocks[f"gap {this.offset}"] = Block([_POP], ("again", this.offset), *rest)
                blocks[head := f"trip {this.offset}"] = Block(test, following, *rest)
                blocks["again", this.offset] = Block(ops, following := head, *rest)
                again |= dict.fromkeys([start, this.offset], ("again", this.offset))
        elif "JUMP" in name and "_IF_" in name:
            ops = _conditional_jump(name, again.get(this.argval, this.argval))
        else:
            ops = _instructions(name, this, names)
        blocks[this.offset] = Block(
            ops, None if ops and ops[-1] in (_END, _RETURN) else following, *rest
        )
        if name == "KW_NAMES":
            names = code.co_consts[this.arg]
        elif name == "LOAD_CONST" and _VERSION >= (3, 13):
            names = this.argval if after and after.opname in ("CALL_KW", "EXTENDED_ARG") else ()
        elif name not in ("PRECALL", "EXTENDED_ARG"):
            names = ()
        if name != "EXTENDED_ARG" and after is not None:
            start = after.offset
    return blocks


@functools.lru_cache(maxsize=2048)
def _program(code: CodeType, file: str) -> Program:
    return Program(code, _blocks(code))


def program_of(code: CodeType) -> Program:
    return _program(code, code.co_filename)  # code from different files may be equal
