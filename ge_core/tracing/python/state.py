"""The state of the path that is being traced, and the table of functions that tracing models."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

from ge_core import tuning
from ge_core.errors import GraphError
from ge_core.graph.edge import Edge
from ge_core.graph.ir import Dag
from ge_core.graph.source import Source, TriedSource, is_library, source_at
from ge_core.tracing.buffer import Buffer
from ge_core.tracing.python.heap import Changes, Heap, Overlay
from ge_core.tracing.python.lessons import Lessons, Restart, Site
from ge_core.tracing.python.outside import Outside, Unread
from ge_core.tracing.recorder import Recorder

if TYPE_CHECKING:
    from ge_core.tracing.python.program import Program

NO_KEYWORDS: Mapping[str, Any] = {}
Facts = dict[Hashable, int]  # for each decision that a path has taken, its answer


class Choice:
    """One of several values that no single Value could stand for, such as None or an array.

    The selector is a run-time int, or a bool that is true for the first of two. An instruction that
    needs the value forks.
    """

    __slots__ = ("options", "selector")

    def __init__(self, selector: Any, options: Sequence[Any]) -> None:
        self.selector, self.options = selector, options


LAZY = frozenset({Choice, Unread})


class Fork(BaseException):
    """The present instruction is to be run again, once for each answer. It has changed nothing."""

    def __init__(self, key: Hashable, selector: Any, count: int) -> None:
        self.key, self.selector, self.count = key, selector, count


class Dead(BaseException):
    """The path has ended in a node that raises."""


class Thrown(BaseException):
    """Traced code raises this exception, which may be a Value."""

    def __init__(self, exception: Any) -> None:
        self.exception = exception


class CannotRoll(BaseException):
    """A loop's body does something that needs each trip to be traced by itself."""


class Call(NamedTuple):
    """What a primitive returns to have this call traced in its place."""

    function: Any
    args: Sequence[Any]
    kwargs: Mapping[str, Any] = NO_KEYWORDS


class Trips(NamedTuple):
    """How far a loop has come."""

    count_so_far: int
    dag: Dag  # in which it was entered
    nodes: int  # the tracer's counts when the last trip began
    steps: int


class Frame:
    __slots__ = (
        "generator", "globals", "is_live", "is_tried", "library_call", "locals", "loops",
        "namespace", "pc", "prefix", "program", "sink", "stack",
    )  # fmt: skip

    def __init__(self, program: Program, names: dict[str, Any], values: list[Any]) -> None:
        self.program, self.globals, self.locals = program, names, values
        self.stack: list[Any] = []
        self.pc = 0  # while it waits for a call, still that call's
        self.prefix: Site = ()  # the caller's label, and the program's number
        self.is_live = False
        self.is_tried = False  # whether a caller would catch what it raises
        self.library_call: Site | None = None  # of the NumPy or SciPy function that it is part of
        self.loops: Mapping[int, Trips] = {}  # replaced, and never changed
        self.namespace: Any = None  # of a class's body, or of eval
        self.generator: Any = None
        self.sink: Any = None  # a function to call in place of yielding

    @property
    def label(self) -> Site:
        """Labels order paths: one can only come to a later label, or start a loop's next trip."""
        return (*self.prefix, self.pc)

    def copy(self) -> Frame:
        other = Frame(self.program, self.globals, [*self.locals])
        other.stack, other.pc, other.prefix = [*self.stack], self.pc, self.prefix
        other.is_live, other.is_tried, other.loops = self.is_live, self.is_tried, self.loops
        other.namespace, other.generator, other.sink = self.namespace, self.generator, self.sink
        other.library_call = self.library_call
        return other


class Path(NamedTuple):
    """A path that waits for its turn."""

    frames: list[Frame]
    changes: Changes
    facts: Facts
    answers: tuple[int, ...] = ()  # if it is in the middle of an instruction: the forks so far

    @property
    def label(self) -> Site:
        return self.frames[-1].label


class Paths(NamedTuple):
    """Several paths, and the selector that says which one a run takes. It is None for a single
    path."""

    paths: Sequence[Path]
    selector: Any = None


class Side:
    """A body of a branch or loop, and the paths that come out of it."""

    def __init__(self, dag: Dag) -> None:
        self.dag = dag
        self.outcome = Paths(())
        self.contents: dict[Buffer, Edge] = {}  # at its end, where they may differ from before
        self.written: list[Buffer] = []  # of the buffers from outside it


class Tracer:
    """One trace. `can_retrace` is false in a Graph, whose runs can't lead to another."""

    def __init__(
        self, graph: Recorder, lessons: Lessons, can_retrace: bool, fallback: bool
    ) -> None:
        self.graph, self.lessons = graph, lessons
        self.can_retrace, self.allows_fallback = can_retrace, fallback
        self.heap, self.outside = Heap(graph), Outside(graph, lessons, can_retrace and fallback)
        # The present path.
        self.frames: list[Frame] = []
        self.facts: Facts = {}
        self.answers: tuple[int, ...] = ()
        self.ambient = Overlay(handled=None, errstate=None)
        self.outer_source: Source | None = None  # of the code that began the innermost run
        self.run_start = 0  # by the graph's clock, of the innermost run
        self.depth = 0  # of the branches and loops around it
        self.trials: list[bool] = []  # for each loop around it, whether unrolling would be better
        self.steps = self._closed_nodes = 0
        # What the trace has come to hold.
        self.has_effects = self.has_stops = self.has_surprises = self.has_tries = False
        self.user_calls: list[Any] = []  # the nodes of ge.call
        self.given_to_kernels: list[Any] = []  # objects from outside
        self.fallbacks: list[str] = []
        self.programs: dict[int, Program] = {}  # by the id of their code
        self.views: dict[
            int, tuple[Any, Any, Any]
        ] = {}  # by id: a dict's view, its method, the dict
        self.memo: dict[Hashable, Any] = {}  # what modules note for the length of the trace

    def advance(self, limit: Site, may_leave_forks: bool = False) -> Paths:
        """Follows the present path, and those that fork from it, until all have reached `limit`."""
        raise NotImplementedError

    def run(
        self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], is_live: bool = False
    ) -> Any:
        """Traces a call to its end, for code that isn't itself traced."""
        raise NotImplementedError

    def forget(self) -> None:
        """Lets go of the user's objects, which would otherwise wait for the garbage collector."""
        vars(self.outside).clear()
        source = self.outer_source
        vars(self).clear()
        self.outer_source = source

    @property
    def is_live(self) -> bool:
        return self.frames[-1].is_live

    @property
    def site(self) -> Site:
        return self.frames[-1].label

    @property
    def node_count(self) -> int:
        return self._closed_nodes + sum(len(dag.nodes) for dag in self.graph._scopes)

    def is_in_try(self) -> bool:
        frame = self.frames[-1]
        return frame.is_tried or frame.pc in frame.program.tried

    def source(self) -> Source | None:
        for frame in reversed(self.frames):
            if not is_library(frame.globals.get("__name__")):
                source = source_at(frame.program.code.co_filename, frame.program.lines[frame.pc])
                if not (self.can_retrace and self.is_in_try()):
                    return source
                self.has_tries = True
                return TriedSource.at(source, self.site)
        return self.outer_source

    def decide(self, key: Hashable, selector: Callable[[], Any], count: int) -> int:
        """Which of `count` answers this path has for the key. It forks, unless the path already
        knows."""
        if (answer := self.facts.get(key)) is None:
            raise Fork(key, selector(), count)
        return answer

    def force(self, item: Any) -> Any:
        """The value itself, in place of a Choice or an Unread."""
        if type(item) is Choice:
            selector = item.selector
            item = item.options[self.decide(selector._edge, lambda: selector, len(item.options))]
        return item.read() if type(item) is Unread else item

    def force_within(self, key: Any) -> Any:
        """Forces an index, and also what its tuple and its slices hold."""
        if type(key := self.force(key)) is tuple:
            return tuple(map(self.force_within, key))
        if type(key) is slice:
            return slice(*map(self.force, (key.start, key.stop, key.step)))
        return key

    def path(self) -> Path:
        return Path([frame.copy() for frame in self.frames], {}, self.facts)

    def enter(self, path: Path) -> None:
        self.heap.apply(path.changes)
        self.frames = [frame.copy() for frame in path.frames]
        self.facts, self.answers = path.facts, path.answers

    def needs_unrolling(self) -> None:
        """Abandons an attempt to roll the enclosing loop, if that loop could be unrolled
        instead."""
        if self.trials and self.trials[-1]:
            raise CannotRoll

    def give_up_library_call(self) -> None:
        """Restarts the trace with the present library call as one Python kernel, since its own code
        can't be traced natively. Outside such a call it does nothing."""
        if (site := self.frames[-1].library_call) is not None and self.can_retrace:
            self.lessons.untraceable.add(site)
            raise Restart

    def check_can_retrace(self, what: str) -> None:
        self.give_up_library_call()
        if not self.can_retrace:
            raise GraphError(f"{what}, which only ge.jit and ge.compile can follow")

    @contextmanager
    def side(self) -> Iterator[Side]:
        """Traces into a new body. Afterwards the heap and all arrays are as they were before."""
        graph, side = self.graph, Side(Dag())
        loans = graph._loans[side.dag] = {}
        self.heap.begin()
        self.depth += 1
        try:
            with graph._scope(side.dag):
                yield side
                side.contents = graph._current_followers()
                for buffer, loan in loans.items():
                    if not buffer.is_follower:
                        side.contents[buffer] = buffer.read_all()
                        side.written += [buffer] * (side.contents[buffer] is not loan.contents)
        finally:
            self.depth -= 1
            for buffer, loan in graph._loans.pop(side.dag).items():
                buffer.give_back(loan)
            changes = self.heap.undo()
        self._closed_nodes += len(side.dag.nodes)
        paths = [path._replace(changes=changes | path.changes) for path in side.outcome.paths]
        side.outcome = Paths(paths, side.outcome.selector)

    @property
    def is_deep(self) -> bool:
        return len(self.graph._scopes) > tuning.NESTED_BRANCHES


class Model(NamedTuple):
    """How a function is traced. `function` takes the tracer first, and gets forced arguments unless
    it `is_lazy`."""

    function: Callable[..., Any]
    is_lazy: bool


MODELS: dict[int, Model] = {}  # by the id of the function that traced code calls
INTERPRETED: set[int] = set()  # the ids of this package's functions that are themselves traced
_MODELLED: list[Any] = []  # so that no id is used again

Function = Callable[..., Any]


def models(*reals: Any, is_lazy: bool = False) -> Callable[[Function], Function]:
    """A decorator that makes a function a primitive, and has it run in place of each of `reals`."""

    def register(function: Function) -> Function:
        _MODELLED.extend(reals)
        for real in (function, *reals):
            MODELS[id(real)] = Model(function, is_lazy)
        return function

    return register


primitive, lazy_primitive = models(), models(is_lazy=True)


def interpreted(function: Function) -> Function:
    """Marks a function to be traced as a user's is, so that it may branch and call."""
    INTERPRETED.add(id(function))
    return function


def replaces(*reals: Any) -> Callable[[Function], Function]:
    """As `interpreted`, for a function that is traced in place of these others."""

    def register(function: Function) -> Function:
        _MODELLED.extend(reals)
        model = Model(lambda t, /, *args, **kwargs: Call(function, args, kwargs), True)
        MODELS.update(dict.fromkeys(map(id, reals), model))
        return interpreted(function)

    return register
