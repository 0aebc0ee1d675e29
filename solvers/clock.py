"""A run's time: what the solver is charged, and when each kind of work must end.

`solve` promises to return in time, so its `Clock` counts judging towards the limit. Cross-checks
and sweeps compare solvers, so their `RaceClock` stands still while an iterate is judged.
"""

from __future__ import annotations

import math
import os
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass

from cvxmetric.formulations.problem import Problem
from cvxmetric.proof.deadline import FLOPS_A_SECOND, until
from cvxmetric.solvers.solution import Solution
from cvxmetric.solvers.solver import Request

# We promise to end within a fifth of the limit plus a second, and keep part of that in reserve.
GRACE_SHARE, GRACE_SECONDS = 0.15, 0.8
BUSIEST = 10  # wall seconds that a second of CPU time may take on a busy machine


@dataclass(frozen=True)
class Race:
    """The terms of a run that is compared with others."""

    referee: Callable[[], Solution | None] | None = None  # our own run, for the best bounds
    to_best_bound: bool = False  # stop as soon as a point passes against the referee's bounds
    judged: Problem | None = None  # a copy for the judge, whose caches must not help the solver
    counts_cpu: bool = False
    # Told the wall seconds that the solver has left when its turn begins, and None when it ends.
    on_turn: Callable[[float | None], None] = lambda seconds: None


class Clock:
    """After the limit comes a grace: a third to finish an iteration, and the rest to judge it."""

    def __init__(self, request: Request, max_time: float, judging_flops: float = 0.0) -> None:
        self.request = request
        self.max_time = max_time
        self.grace = GRACE_SHARE * max_time + GRACE_SECONDS
        self.began = request.timer()
        # An iterate that cannot be judged is lost, so a costly certificate stops the solver early.
        early = min(max(judging_flops / FLOPS_A_SECOND - 2 * self.grace / 3, 0.0), max_time / 2)
        self.limit = request.deadline = time.perf_counter() + max_time - early
        self.judging_seconds = 0.0
        self.uncharged = 0.0
        self._stopped_at: float | None = None

    @property
    def seconds(self) -> float:
        """What the solver has been charged so far."""
        now = self.request.timer() if self._stopped_at is None else self._stopped_at
        return now - self.began - self.uncharged

    @property
    def is_up(self) -> bool:
        return self.request.seconds_left <= 0

    @property
    def judging_budget(self) -> float:
        """The seconds that a search for a better bound may take: most of what is left."""
        return max(0.6 * (self.limit + self.grace / 3 - time.perf_counter()), 0.0)

    def solving(self) -> AbstractContextManager[None]:
        return until(self.limit + self.grace / 3)

    def preparing(self) -> AbstractContextManager[None]:
        """For work that the run can do without, which gets a quarter of the time."""
        return until(0.75 * self.began + 0.25 * self.limit)

    @contextmanager
    def judging(self, charged: bool) -> Iterator[None]:
        """Judging that is not charged moves the solver's limit, as far as the grace allows."""
        try:
            with self._timing_the_judge(charged), until(self.began + self.max_time + self.grace):
                yield
        finally:
            self.request.deadline = self.limit + min(self.uncharged, self.grace / 3)

    @contextmanager
    def _timing_the_judge(self, charged: bool) -> Iterator[None]:
        began = self.request.timer()
        self._stopped_at = None if charged else began
        try:
            yield
        finally:
            spent = self.request.timer() - began
            self._stopped_at = None
            self.judging_seconds += spent
            self.uncharged += 0.0 if charged else spent


class RaceClock(Clock):
    """Every solver gets `max_time` for itself, in wall or CPU time, however long judging takes."""

    def __init__(self, request: Request, max_time: float, race: Race) -> None:
        if race.counts_cpu:
            request.timer = cpu_seconds
        super().__init__(request, max_time)
        self.on_turn = race.on_turn
        self.stretch = BUSIEST if race.counts_cpu else 1

    @property
    def left(self) -> float:
        return max(self.max_time - self.seconds, 0.0)

    @property
    def is_up(self) -> bool:
        return not self.left

    @property
    def judging_budget(self) -> float:
        return self.max_time

    def solving(self) -> AbstractContextManager[None]:
        now = time.perf_counter()
        left = self.left
        self.request.deadline = now + left
        return until(now + self.stretch * (left + self.grace / 3))

    def preparing(self) -> AbstractContextManager[None]:
        return until(time.perf_counter() + self.stretch * self.max_time / 4)

    @contextmanager
    def judging(self, charged: bool) -> Iterator[None]:
        with self._timing_the_judge(charged=False), until(math.inf):
            self.on_turn(None)
            yield
            self.on_turn(self.stretch * self.left)


def cpu_seconds() -> float:
    """Of all threads of this process, and of the programs that it has started and waited for."""
    used = os.times()
    return time.process_time() + used.children_user + used.children_system
