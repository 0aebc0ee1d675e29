"""One run along a central path: when it ends, and what it leaves."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.sparse.linalg import lsqr

from cvxmetric.formulations.checks import Array
from cvxmetric.formulations.conic.faces import Face, face_of
from cvxmetric.formulations.conic.form import ConicForm
from cvxmetric.formulations.conic.newton import NewtonSystem
from cvxmetric.formulations.conic.rank import Basis
from cvxmetric.solvers.conic.central_path import Iterate, follow

PATIENCE = 6  # iterations with no smaller error, no larger kappa and no much smaller tau
MOST_ITERATIONS = 200
# Kappa grows along a ray, but also for a while on the way to a very large solution.
LEAST_RAY, CERTAIN_RAY = 1e5, 1e30
LEAST_SLOPE = 1e-5  # of a ray: a bounded problem with no dual has rays of slope near zero
LEAST_TAU, DIVERGED = 1e-18, 1e-12  # 1 / tau is how far the iterates have outgrown the start
FLAT = 1e-10  # of its terms: a null vector's image, which least squares leaves
RETREAT = 10  # the factor in the error between the iterates that are tried for a proof

Unit = Callable[[float, float], float]  # of a gap, given the objective and the bound


class Progress:
    """Dependent columns are left out, since they make the Newton equations singular."""

    def __init__(self, form: ConicForm, basis: Basis, unit: Unit | None = None) -> None:
        self.whole, self.basis, self.unit = form, basis, unit
        self.has_line = not basis.is_complete and _falls_along_a_line(form, basis.null)
        is_reduced = basis.is_complete or self.has_line
        self.columns = basis.columns if is_reduced else np.arange(len(form.c))
        self.form = replace(form, c=form.c[self.columns], A=form.A[:, self.columns])
        self.iterates: list[Iterate] = []  # since kappa's peak, each better than the last
        self.system: NewtonSystem | None = None  # at the last of them
        self.first = self.peak = 0.0  # of kappa
        self.tau = 1.0  # of the last iterate

    def until(self, tol: float) -> Iterator[float]:
        """Iterate, and yield the relative error of the best iterate so far."""
        waited, tau = 0, 1.0
        for count, (here, system) in enumerate(follow(self.form)):
            self.first, self.tau = self.first if count else here.kappa, here.tau
            if here.kappa > self.peak:
                self.peak, self.iterates, self.system, waited = here.kappa, [here], system, 0
            else:
                waited = 0 if here.error < 0.9 * self.best.error else waited + 1
                if here.error < self.best.error:
                    self.iterates.append(here)
                    self.system = system
            if LEAST_TAU < here.tau < tau / 2:  # the error stands still on the way to a large x
                waited, tau = 0, here.tau
            yield (error := self._relative_error())
            is_over = waited >= PATIENCE or count >= MOST_ITERATIONS
            if error <= tol or is_over or here.kappa > CERTAIN_RAY * self.first:
                return

    def _relative_error(self) -> float:
        """Without a unit, it is relative to the start."""
        best = self.best
        unit = self.unit(best.objective, best.objective - best.error) if self.unit else self.first
        return best.error / unit if unit else math.inf

    @property
    def best(self) -> Iterate:
        return self.iterates[-1]

    @property
    def is_ray(self) -> bool:
        """Whether the problem or its dual seems to be infeasible."""
        least = max(LEAST_RAY * self.first, 1e-3 * self.peak)
        return bool(self.iterates and self.best.kappa > least)

    def diverged(self, tol: float) -> bool:
        """Whether the iterates ran off, as where only points at infinity meet the constraints."""
        return self.tau < DIVERGED and self._relative_error() > tol

    @property
    def falls(self) -> bool:
        """Whether the objective falls at a steady rate along a ray or a line."""
        if self.has_line or not self.is_ray:
            return self.has_line
        c, x, units = self.form.c, self.best.x, self.form.units[1]
        steepest = np.abs(c * units).max() * np.abs(x / units).max()
        return bool(-c @ x > max(0.01 * self.best.kappa, LEAST_SLOPE * steepest))

    def points(self) -> Iterator[Array]:
        """The best x after the least step that removes its residual, and as it is.

        The step is least in the barrier's metric; or, where that is too ill-conditioned to meet
        the equalities, in the plain one.
        """
        if self.system is None:
            return
        x, rows = self.best.x, np.flatnonzero(self.form.equalities)
        with suppress(np.linalg.LinAlgError):
            x = x + self.system.solve(0 * x, -self.system.scaled(self.best.primal_residual))[0]
            yield self._shortest(x)
        yield self._shortest(self.best.x)
        if len(rows):
            A = self.form.A[rows]
            yield self._shortest(x - _least_squares(A, A @ x + self.form.b[rows]))

    def _shortest(self, part: Array) -> Array:
        """Of the points that differ by dependent columns, users expect the one of least norm."""
        x, null = np.zeros(len(self.whole.c)), self.basis.null
        x[self.columns] = part
        if self.basis.is_complete and null.shape[1]:
            x -= null @ _least_squares(null, x)
        return x

    def duals(self) -> Iterator[Array]:
        """From the best back to coarser ones, which lie deeper in the cone."""
        last = 0.0
        for here in reversed(self.iterates):
            if not 1 / RETREAT < last / here.error < RETREAT:
                last = here.error
                yield here.y

    def face(self) -> Face | None:
        """That of the limit. Multipliers that vanish fall like mu, and so pass below its root."""
        here, rows = self.best, self.form.units[0]
        dual = np.abs(here.y / rows).max(initial=0)
        if self.is_ray:
            return face_of(self.whole, here.y, dual * rows * math.sqrt(self.first / here.kappa))
        scale = np.abs(self.form.c * self.form.units[1]).max(initial=0) or dual
        return face_of(self.whole, here.y, scale * rows * math.sqrt(here.mu / self.first))


def _falls_along_a_line(form: ConicForm, null: Any) -> bool:
    """Whether one of these directions changes the objective, and no constraint."""
    A = form.A.multiply(form.units[0][:, None]).tocsr()
    is_flat = abs(A @ null).sum(axis=0) <= FLAT * (abs(A) @ abs(null)).sum(axis=0)
    return bool((is_flat & (abs(form.c @ null) > LEAST_SLOPE * (abs(form.c) @ abs(null)))).any())


def _least_squares(matrix: Any, right: Array) -> Array:
    """Roughly, since what comes of it is judged like any other point."""
    return lsqr(matrix, right, atol=1e-12, btol=1e-12, iter_lim=100)[0]
