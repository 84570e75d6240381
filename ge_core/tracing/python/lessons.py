"""What earlier calls and traces of a function have shown, for its later traces to build on."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable
from typing import Any

from ge_core import tuning
from ge_core.core._reads import are_alike
from ge_core.errors import GraphError
from ge_core.tracing.python.routes import Route

Site = tuple[int, ...]  # an instruction and the calls that led to it; see Frame.label


class Restart(BaseException):
    """Tracing has learned something that it should have known from its start."""


class Surprise(GraphError):
    """A run has met a case that its trace doesn't cover. After `learn`, a new trace would."""

    def __init__(self, learn: Callable[[], object]) -> None:
        super().__init__("this call takes a path that only a plain call of the function can trace")
        self.learn = learn


class NeverRan(GraphError):
    """A loop took no trip, so it had no chance to show what its trace lacks."""


class Lessons:
    def __init__(self) -> None:
        # By a route's family: how often what lies there has changed, and whether code writes it.
        self.changes = Counter[Route]()
        self.written = set[Route]()
        self.kept_fixed = set[Route]()  # since code that can't be traced needs its data
        self.opened = set[Route]()  # containers that code both writes and looks through
        # By a container's route. See restless.py.
        self.forms = defaultdict[Route, set[int]](set)
        self.restless, self.shadowed = set[Route](), set[Route]()
        self.avoids_stand_ins = False  # for instances from outside, after a refusal
        # By site: the instruction, with the calls that led to it.
        self.cases: dict[Hashable, list[Any]] = defaultdict(list)  # values that code had to know
        self.crowded = set[Hashable]()  # which have had too many cases
        self.failures: dict[Site, tuple[type[Exception], ...]] = {}  # inside a `try`
        self.outcomes: dict[Hashable, dict[Hashable, Any]] = defaultdict(dict)  # of kernels
        self.reached = set[Hashable]()  # paths that are traced only once a call has taken them
        self.fixed_ranges = set[Site]()  # whose loops can't be loops in the graph
        self.untraceable = set[Site]()  # calls of library functions that are to be kernels
        self.writing_bodies = set[Site]()  # calls of ge.cond and its kin that write state
        self.has_refusals = False  # whether a path has been refused, with fixed sizes
        self.is_retrying = False  # whether the present call has already met a surprise
        self.warned = set[str]()

    def varies(self, route: Route, is_integer: bool = False) -> bool:
        """Whether a number or array is to be an input. Integers are often sizes or modes."""
        family = route.family
        if family in self.kept_fixed:
            return False
        return (
            family in self.written or self.changes[family] > is_integer * tuning.FIXED_INT_CHANGES
        )

    def add_case(self, site: Hashable, value: Any) -> None:
        cases = [case for case in self.cases[site] if not are_alike(case, value)]
        if len(cases) >= tuning.MOST_CASES:
            self.crowded.add(site)
            del cases[: not self.is_retrying]  # one call may need them all
        self.cases[site] = [*cases, value]
