"""A run's time: what the solver is charged, and when each kind of work must end."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from cvxmetric.proof.deadline import FLOPS_A_SECOND, until
from cvxmetric.solvers.solver import Request

# We promise to end within a fifth of the limit plus a second, and keep part of that in reserve.
GRACE_SHARE, GRACE_SECONDS = 0.15, 0.8


class Clock:
    """After the limit comes a grace: a third to finish an iteration, and the rest to judge it."""

    def __init__(self, request: Request, max_time: float, judging_flops: float) -> None:
        self.request, self.began = request, time.perf_counter()
        self.grace = GRACE_SHARE * max_time + GRACE_SECONDS
        self.end = self.began + max_time + self.grace
        # An iterate that cannot be judged is lost, so a costly certificate stops the solver early.
        early = min(max(judging_flops / FLOPS_A_SECOND - 2 * self.grace / 3, 0.0), max_time / 2)
        self.limit = request.deadline = self.began + max_time - early
        self.judging_seconds = self.uncharged = 0.0
        self._stopped_at: float | None = None

    @property
    def seconds(self) -> float:
        """What the solver has been charged so far."""
        now = time.perf_counter() if self._stopped_at is None else self._stopped_at
        return now - self.began - self.uncharged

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
        """A user's solver is not charged for it, as far as the grace allows."""
        began = time.perf_counter()
        self._stopped_at = None if charged else began
        try:
            with until(self.end):
                yield
        finally:
            spent, self._stopped_at = time.perf_counter() - began, None
            self.judging_seconds += spent
            self.uncharged += 0.0 if charged else spent
            self.request.deadline = self.limit + min(self.uncharged, self.grace / 3)
