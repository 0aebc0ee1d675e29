"""One run along a central path: when it ends, and what it leaves."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator

import numpy as np

from cvxmetric.formulations.checks import Array
from cvxmetric.formulations.conic.form import ConicForm
from cvxmetric.solvers.conic.central_path import Iterate, follow

PATIENCE = 6  # iterations with no smaller error, no larger kappa and no much smaller tau
EARLY = 1e-3  # until the embedding's own mu has fallen this far, the error may well rise
MOST_ITERATIONS = 200
# Kappa grows along a ray, but also for a while on the way to a very large solution.
LEAST_RAY, CERTAIN_RAY = 1e5, 1e30
LEAST_SLOPE = 1e-5  # of a ray: a bounded problem with no dual has rays of slope near zero
MIDWAY, GROWTH = 1e-3, 10  # from this error on, an x that converges does not grow so many times
LEAST_TAU = 1e-18  # 1 / tau is how far the iterates have outgrown the start


class Progress:
    def __init__(self, form: ConicForm, unit: Callable[[float], float] | None = None) -> None:
        """`unit` gives what an error is relative to, from the objective. By default, the start."""
        self.form, self.unit = form, unit
        self.iterates: list[Iterate] = []  # the best one since kappa's peak, if there is one
        self.first = self.peak = 0.0  # of kappa
        self.midway_size = math.inf  # of x

    def until(self, tol: float) -> Iterator[float]:
        """Iterate, and yield the relative error of the best iterate so far."""
        waited, tau = 0, 1.0
        for count, here in enumerate(follow(self.form)):
            self.first = self.first or here.kappa
            if here.kappa > self.peak:
                self.peak, self.iterates, waited = here.kappa, [here], 0
            else:
                waited = 0 if here.error < 0.9 * self.best.error else waited + 1
                if here.error < self.best.error:
                    self.iterates = [here]
            if LEAST_TAU < here.tau < tau / 2:  # the error stands still on the way to a large x
                waited, tau = 0, here.tau
            if here.mu * here.tau**2 > EARLY * self.first:
                waited = 0
            error = self.best.error / (self.unit(self.best.objective) if self.unit else self.first)
            if error <= MIDWAY and self.midway_size == math.inf:
                self.midway_size = self._size
            yield error
            is_over = waited >= PATIENCE or count >= MOST_ITERATIONS
            if error <= tol or is_over or here.kappa > CERTAIN_RAY * self.first:
                return

    @property
    def best(self) -> Iterate:
        return self.iterates[-1]

    @property
    def _size(self) -> float:
        return float(np.abs(self.best.x / self.form.units[1]).max(initial=0.0))

    @property
    def diverges(self) -> bool:
        """Whether x grows as the error falls, which is a sign that the duals have no interior."""
        return self._size > GROWTH * self.midway_size

    @property
    def is_ray(self) -> bool:
        """Whether the problem or its dual seems to be infeasible."""
        least = max(LEAST_RAY * self.first, 1e-3 * self.peak)
        return bool(self.iterates and self.best.kappa > least)

    @property
    def falls(self) -> bool:
        """Whether the objective falls at a steady rate along a ray."""
        if not self.is_ray:
            return False
        c, x, units = self.form.c, self.best.x, self.form.units[1]
        steepest = np.abs(c * units).max() * np.abs(x / units).max()
        return bool(-c @ x > max(0.01 * self.best.kappa, LEAST_SLOPE * steepest))

    def floors(self, dual: bool) -> Array:
        """Multipliers or slacks that vanish in the limit fall like mu, and so below its root."""
        (rows, columns), here = self.form.units, self.best
        data, v = (
            (self.form.c * columns, here.y / rows) if dual else (self.form.b * rows, here.s * rows)
        )
        scale = np.abs(data).max(initial=0) or np.abs(v).max(initial=0)
        return scale * rows ** (1 if dual else -1) * math.sqrt(here.mu / self.first)
