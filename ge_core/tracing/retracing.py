"""Finds or makes the trace for a call that has none yet, and learns from those that didn't fit."""

from __future__ import annotations

import contextlib
import functools
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from ge_core import forks, tuning
from ge_core.compiler import footprint
from ge_core.compiler.opening import Replanning
from ge_core.compiler.options import AS_WRITTEN, Options
from ge_core.compiler.planner import Planner
from ge_core.core._jit import JitDispatcher
from ge_core.core._plan import Plan
from ge_core.core._reads import Check, Reads
from ge_core.core._trace import Trace
from ge_core.core._undo import UndoLog
from ge_core.engines.base import RunContext
from ge_core.errors import GraphError, KernelIndexError
from ge_core.graph.source import FAILED_SITE, Source, current_depth
from ge_core.graph.symbols import Symbols
from ge_core.graph.types import Sizes
from ge_core.runtime.folding import fold
from ge_core.tracing.python._journal import Journal
from ge_core.tracing.python.lessons import Lessons, NeverRan, Surprise
from ge_core.tracing.python.routes import Guards
from ge_core.tracing.traced_call import OpenCall, Signature, TracedCall, trace_call

_adding_variant = forks.new_lock()
_DATA = (int, float, complex, np.generic, np.ndarray, tuple)
_MOST_HOPS = 2  # from one set of guards to another, before sizes are left fixed
Planned = tuple[Plan, Trace, footprint.Blocks]


class _Elsewhere(Exception):
    """The call's plan is under other guards than those for which one was asked."""


class Retracing(JitDispatcher):
    """The part of a jitted or compiled function that core/_jit.pyx calls, off the warm path."""

    _options: Options
    _context: RunContext

    def _start_learning(self) -> None:
        self._lessons, self._replanning, self._misses = Lessons(), Replanning(), 0

    def _signature(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Signature:
        """Raises unless the function takes these arguments."""
        raise NotImplementedError

    def _warn_once(self, topic: str, text: str) -> None:
        if topic not in self._lessons.warned:
            self._lessons.warned.add(topic)
            warnings.warn(text, RuntimeWarning, current_depth())

    def _trace_call(self, args: tuple[Any, ...], kwargs: dict[str, Any], attempts: int) -> None:
        """Adds a plan, which the caller then looks for."""
        variants, failures = self._variants, []
        for reads in variants:
            if not (failed := reads.failures(args, kwargs)):
                break
            failures.append((reads.guards, failed))
        else:
            reads = None
            self._note_changes(failures, attempts)
        make = functools.partial(self._make, args, kwargs, reads, None, 0)
        with contextlib.suppress(_Elsewhere):
            self._add_plan(reads, args, kwargs, functools.partial(self._unless_new, variants, make))

    def _unless_new(self, variants: tuple[Reads, ...], make: Any, *details: Any) -> Any:
        if not {*self._variants} <= {*variants}:  # another thread may have traced it meanwhile
            raise _Elsewhere
        return make(*details)

    def _note_changes(self, failures: Sequence[tuple[Guards, list[Any]]], attempts: int) -> None:
        """Goes by the guards that come nearest to passing."""
        if not failures:
            return
        guards, failed = min(failures, key=lambda pair: len(pair[1]))
        name, lessons = guards.name_of(guards.routes[failed[0][0]]), self._lessons
        if attempts > tuning.MOST_UNSETTLED_TRACES:
            raise GraphError(f"{name} is another object each time that it is read; use ge.call")
        for family in {
            guards.routes[step].family
            for step, found in failed
            if guards.steps[step][3] in (Check.EQUAL, Check.FROZEN)
            and all(isinstance(x, _DATA) for x in (found, guards.steps[step][4]))
        }:
            lessons.changes[family] += 1
            if self._allows_fallback and lessons.changes[family] > tuning.MOST_FIXED_CHANGES:
                lessons.kept_fixed.discard(family)
        self._misses += 1
        if self._misses >= tuning.TRACES_BEFORE_WARNING:
            self._warn_once(
                "", f"this function is traced again and again, since {name} keeps changing"
            )

    @property
    def _allows_fallback(self) -> bool:
        raise NotImplementedError

    def _reads_for(self, guards: Guards | None) -> Reads | None:
        if guards is None:
            return None
        with _adding_variant:
            variants = self._variants  # kept, so that the assignment below frees nothing
            found = next((x for x in variants if x.guards.equals(guards)), None)
            reads = found or guards.compiled()
            others = (x for x in variants if x is not reads)
            self._variants = (reads, *others)[: tuning.MOST_VARIANTS]
        return reads

    def _traced(self, args: Any, kwargs: Any, call: OpenCall | None = None) -> TracedCall:
        traced = trace_call(self._signature(args, kwargs), self._lessons, args, kwargs, call)
        for name in traced.fallbacks:
            self._warn_once(name, f"{name} has no native form here, so it runs as a Python kernel")
        return traced

    def _make(
        self,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        reads: Reads | None,
        ready: TracedCall | None,
        hops: int,
        inputs: Sequence[Any],
        strides: Sequence[Sizes | None],
        statics: list[object] | None,
        sizes: Sequence[int],
        leaders: Sequence[int | None],
    ) -> Planned:
        """`ready` is a trace with fixed sizes, if there is one. `statics` are the arguments that
        the cache will keep, to compare later calls with."""
        call, symbols = OpenCall(reads, inputs, strides, sizes, leaders), None

        def check_guards(traced: TracedCall, ready: TracedCall | None) -> None:
            if (target := self._reads_for(traced.guards)) is not reads:
                make = functools.partial(self._make, args, kwargs, target, ready, hops + 1)
                self._add_plan(target, args, kwargs, make)
                raise _Elsewhere

        if call.symbols is not None and hops < _MOST_HOPS:
            try:
                check_guards(traced := self._traced(args, kwargs, call), None)
                return self._planned(traced, call.strides, statics, call.symbols)
            except (Warning, _Elsewhere):
                raise
            except Exception as error:
                # Plain ints can do more than open sizes. If this is a real error, it comes again.
                symbols = call.pinned(Source.of_exception(error) or error)
        ready = ready or self._traced(args, kwargs)
        check_guards(ready, ready)
        return self._planned(ready, strides, statics, symbols)

    def _planned(
        self,
        traced: TracedCall,
        strides: Sequence[Sizes | None],
        statics: list[object] | None,
        symbols: Symbols | None,
    ) -> Planned:
        dag, options, context = traced.dag, self._options, self._context
        if traced.keeps_order:
            options = options._replace(scheduler=AS_WRITTEN)
        planner = Planner(
            dag, options, fold, self._cache, context, True, 0, self._replanning, symbols
        )
        shapes = [None if edge.dtype.hasobject else edge.sizes for edge in dag.inputs.values()]
        logs = {output: UndoLog(position) for output, position in traced.large_writes.items()}
        plan = planner.plan(shapes, strides, symbols, logs)
        blocks = planner.blocks_of(plan) | footprint.of_trace(dag, statics or ())
        trace = traced.make_trace(symbols)
        trace.logs = tuple(logs.values())
        return plan, trace, blocks

    def _learn(self, plan: Plan, error: Exception, journal: Journal | None, retries: int) -> bool:
        """From a failed run. Whether another trace would get further."""
        lessons, site = self._lessons, vars(error).pop(FAILED_SITE, None)
        if isinstance(error, NeverRan):  # a later call with trips will teach what it lacks
            self._cache.forget(plan)
            return False
        if isinstance(error, Surprise):
            if retries > tuning.MOST_RETRIES:
                raise GraphError(
                    "this call needs too many of its own values while tracing"
                ) from error
            lessons.is_retrying = retries > 0
            error.learn()
        else:
            kind = IndexError if type(error) is KernelIndexError else type(error)
            is_known = kind in lessons.failures.get(site, ()) and retries > 0
            if site is None or is_known or isinstance(error, GraphError | MemoryError):
                return False
            lessons.failures[site] = tuple(dict.fromkeys([*lessons.failures.get(site, ()), kind]))
        self._cache.forget(plan)
        if journal is not None:
            journal.rewind()
        return True

    def _open_journal(self) -> Journal:
        return Journal()

    def _warn_of_change(self, reads: Reads, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if "stale" not in self._lessons.warned and (failed := reads.failures(args, kwargs)):
            name = reads.guards.name_of(reads.guards.routes[failed[0][0]])
            self._warn_once(
                "stale",
                f"{name} has changed since ge.jit captured it, and calls still use the old value; "
                "use ge.compile for code with state",
            )
