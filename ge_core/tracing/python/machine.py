"""Runs a Program's instructions."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from types import TracebackType
from typing import Any

from ge_core import forks, tuning
from ge_core.errors import GraphError, NestingError, Refusal
from ge_core.graph.source import RUNNING, is_library, located
from ge_core.tracing.python import calls, shadows, stops
from ge_core.tracing.python.heap import ABSENT
from ge_core.tracing.python.iteration import Done, Resumed
from ge_core.tracing.python.lessons import Restart, Site
from ge_core.tracing.python.program import Block, Op, Program
from ge_core.tracing.python.state import (
    NO_KEYWORDS,
    Choice,
    Dead,
    Fork,
    Frame,
    Paths,
    Thrown,
    Tracer,
    Trips,
)
from ge_core.tracing.python.statements import NULL, call_unpacked
from ge_core.tracing.substitutes.table import NotNative
from ge_core.tracing.value import Value

# A run's outermost frame makes the call, and ends with the result on its stack.
_OUTERMOST = Program(
    (lambda: None).__code__,
    {0: Block([(Op.APPLY, (call_unpacked, 3, ())), (Op.RETURN, None)], None, 0, None, False)},
)


@functools.cache
def _later(name: str) -> Any:
    """Imports a module of this package when it is first needed. Most functions never need it."""
    return forks.imported(f"{__package__}.{name}")


def _with_traceback(error: BaseException, places: Sequence[tuple[Any, ...]]) -> BaseException:
    """Gives the error the traceback that it would have had if Python had run the code."""
    traceback = None
    for code, line, module in places:
        stub = compile("\n" * (line - 1) + "1 / 0", code.co_filename, "exec")
        try:
            exec(stub.replace(co_name=code.co_name), {"__name__": module})
        except ZeroDivisionError as raised:
            entry: Any = raised.__traceback__ and raised.__traceback__.tb_next
            traceback = TracebackType(traceback, entry.tb_frame, -1, line)
    return error.with_traceback(traceback)


class Machine(Tracer):
    _run_depth = 0  # the tracer's, when the innermost run began

    def run(
        self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], is_live: bool = False
    ) -> Any:
        """Traces a call to its end, and returns its result. Runs may nest, as for a body of
        ge.scan."""
        outer = self.frames, self.facts, self.answers, self.run_start, self._run_depth
        frame = Frame(_OUTERMOST, globals(), [])
        frame.prefix = (*self.site, _OUTERMOST.number) if self.frames else ()
        frame.is_live = self.is_live if self.frames else is_live
        source, self.outer_source = self.outer_source, self.source()
        self.run_start, self._run_depth = self.heap.begin(), self.depth
        frame.stack = [function, tuple(args), self.heap.made(dict(kwargs))]
        self.frames, self.answers, token = [frame], (), RUNNING.set(self)
        try:
            if not self.advance((*frame.prefix, 1)).paths:
                raise Dead
            return self.frames[0].stack[0]
        except GraphError as error:
            is_final = not outer[0] and self.graph._open_sizes is None
            if is_final and (learn := self.outside.way_round(error)):
                learn()
                raise Restart from None
            located(error, self.source())
            raise
        finally:
            RUNNING.reset(token)
            self.heap.keep()
            if outer[0]:
                self.frames, self.facts, self.answers, self.run_start, self._run_depth = outer
                self.outer_source = source

    def advance(self, limit: Site, may_leave_forks: bool = False) -> Paths:
        while True:
            try:
                pending = self._run_until(limit)
            except Dead:
                return Paths(())
            if pending is None:
                return Paths([self.path()])
            pending = _later("branches").resolve(self, pending, limit, may_leave_forks)
            if len(pending.paths) != 1:
                return pending  # type: ignore[no-any-return]
            self.enter(pending.paths[0])

    def _split(self, fork: Fork) -> Paths:
        path = self.path()
        paths = [
            path._replace(facts={**self.facts, fork.key: i}, answers=(*self.answers, i))
            for i in range(fork.count)
        ]
        return Paths(paths, fork.selector)

    def _branch(self, frame: Frame, target: int, when: bool) -> Paths | None:
        """Takes a conditional jump. Returns the paths that it forks into, or None if the test is
        known."""
        flag = frame.stack.pop()
        if type(flag) is not Choice and not isinstance(flag, Value):
            frame.pc = target if bool(flag) is when else frame.pc + 1
            return None
        selector: Any
        selector, flags = (
            (flag.selector, flag.options) if type(flag) is Choice else (flag, (True, False))
        )
        places = [target if option is when else frame.pc + 1 for option in flags]
        if (answer := self.facts.get(selector._edge)) is not None:
            frame.pc = places[answer]
            return None
        paths = [
            self.path()._replace(facts={**self.facts, selector._edge: i}) for i in range(len(flags))
        ]
        for path, place in zip(paths, places, strict=True):
            path.frames[-1].pc = place
        return Paths(paths, selector)

    def _start(self, caller: Frame, frame: Frame) -> None:
        frame.prefix = (*caller.prefix, caller.pc, frame.program.number)
        frame.is_tried = self.is_in_try()
        frame.library_call = caller.library_call or frame.library_call
        if len(self.frames) > tuning.MOST_TRACED_FRAMES:
            raise NestingError(f"calls are nested deeper than {tuning.MOST_TRACED_FRAMES}")
        may_recur = self.depth > self._run_depth and not is_library(frame.globals.get("__name__"))
        if may_recur and any(other.program is frame.program for other in self.frames):
            stops.only_if_reached(self, frame.prefix)  # only data may end this recursion
        self.frames.append(frame)

    def _call(
        self, frame: Frame, count: int, function: Any, args: Sequence[Any], kwargs: Any
    ) -> None:
        """Makes a call. Its `count` operands leave the stack only once it can no longer fork."""
        if len(self.answers) > tuning.MOST_EAGER_FORKS:
            stops.only_if_reached(self, (frame.label, self.answers))
        result = calls.call(self, function, args, kwargs)
        self.answers = ()
        if count:
            del frame.stack[-count:]
        if type(result) is Frame:
            self._start(frame, result)
        elif type(result) is Resumed:
            self._start(frame, result.frame)
            if result.exception is not None:
                result.frame.pc -= bool(result.frame.pc)
                raise Thrown(result.exception)
        else:
            frame.stack.append(result)
            frame.pc += 1

    def _return(self, value: Any) -> None:
        self.frames.pop()
        self.frames[-1].stack.append(value)
        self.frames[-1].pc += 1

    def _yield(self, frame: Frame) -> None:
        if frame.sink is not None:
            return self._call(frame, 1, frame.sink, frame.stack[-1:], NO_KEYWORDS)
        generator, value = self.force(frame.generator), frame.stack.pop()
        frame.pc, frame.generator = frame.pc + 1, None
        self.heap.touch(generator).frame = frame
        return self._return(value)

    def _throw(self, exception: Any) -> None:
        """Jumps to the exception's handler. With none, the call fails: now, or whenever it takes
        this path."""
        self.answers, frames = (), self.frames
        if type(exception) is NotNative:
            self.give_up_library_call()
            raise GraphError("this call has no native form; run it with ge.call")
        places = self.memo.setdefault((Thrown, id(exception)), (exception, []))[1]
        for count in range(len(frames), 0, -1):
            frame = frames[count - 1]
            code, module = frame.program.code, frame.globals.get("__name__")
            if not is_library(module):
                places.append((code, frame.program.lines[frame.pc], module))
            if handler := frame.program.handlers.get(frame.pc):
                del frames[count:], frame.stack[handler.depth :]
                frame.stack += [None] * handler.has_position + [exception]
                frame.pc = handler.target
                return
        is_after_others = self.has_stops or self.has_effects or self.has_surprises or self.has_tries
        is_outermost = not frames[0].prefix
        if (
            self.depth > self._run_depth
            or isinstance(exception, Value)
            or (is_outermost and is_after_others)
        ):
            stops.stop_by_raising(self, exception)
        try:
            real = stops.realised_exception(self, exception)
        except Refusal:
            stops.stop_by_raising(self, exception)
        raise _Escaping(_with_traceback(real, places))

    def _run_until(self, limit: Site) -> Paths | None:
        """Runs the path, handling its exceptions. Returns None if it has reached the limit, and
        else the paths that it has become."""
        while True:
            try:
                try:
                    return self._run_instructions(limit)
                except Thrown as thrown:
                    exception = thrown.exception
                except (MemoryError, RecursionError):
                    raise
                except GraphError:
                    # Otherwise, first trace again with fixed sizes.
                    if self.graph._open_sizes is None:
                        self.give_up_library_call()
                    raise
                except Exception as error:
                    if self.frames[-1].pc not in self.frames[-1].program.tried:
                        self.give_up_library_call()  # it may be a Value that the code can't take
                    exception = self.heap.made(error)
                self._throw(exception)
            except Fork as fork:
                return self._split(fork)
            except _Escaping as escaping:
                raise escaping.args[0] from escaping.args[0].__cause__

    def _run_instructions(self, limit: Site) -> Paths | None:
        """The interpreter's loop. It returns as `_run_until` does."""
        while True:
            frame = self.frames[-1]
            pc, stack = frame.pc, frame.stack
            if (*frame.prefix, pc) >= limit and not (self.depth and pc in frame.program.doomed):
                return None
            op, arg = frame.program.ops[pc]
            self.steps += 1
            if op is Op.APPLY:
                function, count, more = arg
                self._call(
                    frame, count, function, (*stack[len(stack) - count :], *more), NO_KEYWORDS
                )
                continue
            if op is Op.LOAD:
                value = frame.locals[arg]
                if value is ABSENT or (
                    type(value) is Choice and (value := shadows.present(self, value)) is ABSENT
                ):
                    name = frame.program.names[arg]
                    raise UnboundLocalError(
                        f"cannot access local variable {name!r} "
                        "where it is not associated with a value"
                    )
                stack.append(value)
                self.answers = ()
            elif op is Op.CONST:
                stack.append(arg)
            elif op is Op.STORE:
                frame.locals[arg] = stack.pop()
            elif op is Op.CALL:
                count, names = arg
                function, *args = [x for x in stack[-count:] if x is not NULL]
                split = len(args) - len(names)
                self._call(
                    frame,
                    count,
                    function,
                    args[:split],
                    dict(zip(names, args[split:], strict=True)),
                )
                continue
            elif op is Op.POP:
                stack.pop()
            elif op is Op.COPY:
                stack.append(stack[-arg])
            elif op is Op.SWAP:
                stack[-1], stack[-arg] = stack[-arg], stack[-1]
            elif op is Op.LOAD_ANY:
                stack.append(frame.locals[arg])
            elif op is Op.SPREAD:
                stack += reversed(stack.pop())
            elif op is Op.ENTER_LOOP:
                frame.loops = {
                    **frame.loops,
                    arg: Trips(0, self.graph._dag, self.node_count, self.steps),
                }
            else:
                if (paths := self._jump(frame, op, arg)) is not None:
                    return paths
                continue
            frame.pc = pc + 1

    def _jump(self, frame: Frame, op: Op, arg: Any) -> Paths | None:
        if op is Op.BRANCH:
            return self._branch(frame, *arg)
        if op is Op.LOOP_BACK:
            return _later("loops").loop_back(self, arg)  # type: ignore[no-any-return]
        if op is Op.JUMP:
            frame.pc = arg
        elif op is Op.YIELD:
            self._yield(frame)
        else:
            value = frame.stack.pop()
            self._return(value if frame.generator is None else Done(value))
        return None


class _Escaping(BaseException):
    """Carries an exception of the traced code out of the tracer, past the tracer's own handlers."""
