"""One run along a central path: when it ends, and what it leaves."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
from scipy.sparse.linalg import lsqr

from cvxmetric.formulations.checks import Array
from cvxmetric.formulations.conic.faces import Face, face_of
from cvxmetric.formulations.conic.form import ConicForm
from cvxmetric.formulations.conic.newton import NewtonSystem
from cvxmetric.formulations.conic.rank import Basis
from cvxmetric.solvers.conic.central_path import Iterate, follow

PATIENCE = 6  # iterations with neither a smaller error nor a larger kappa
MOST_ITERATIONS = 200
# Kappa grows along a ray, but also for a while on the way to a very large solution.
LEAST_RAY, CERTAIN_RAY = 1e5, 1e30
LEAST_SLOPE = 1e-5  # of a ray: a bounded problem with no dual has rays of slope near zero
RETREAT = 10  # the factor in the error between the iterates that are tried for a proof

Unit = Callable[[float, float], float]  # of a gap, given the objective and the bound


class Progress:
    """Dependent columns are left out, since they make the Newton equations singular."""

    def __init__(self, form: ConicForm, basis: Basis, unit: Unit | None = None) -> None:
        self.whole, self.basis, self.unit = form, basis, unit
        self.columns = basis.columns if basis.is_complete else np.arange(len(form.c))
        self.form = replace(form, c=form.c[self.columns], A=form.A[:, self.columns])
        self.iterates: list[Iterate] = []  # since kappa's peak, each better than the last
        self.system: NewtonSystem | None = None  # at the last of them
        self.first = self.peak = 0.0  # of kappa

    def until(self, tol: float) -> Iterator[float]:
        """Iterate, and yield the relative error of the best iterate so far."""
        waited = 0
        for count, (here, system) in enumerate(follow(self.form)):
            self.first = self.first if count else here.kappa
            if here.kappa > self.peak:
                self.peak, self.iterates, self.system, waited = here.kappa, [here], system, 0
            else:
                waited = 0 if here.error < 0.9 * self.best.error else waited + 1
                if here.error < self.best.error:
                    self.iterates.append(here)
                    self.system = system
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

    @property
    def falls(self) -> bool:
        """Whether the ray is one along which the objective falls at a steady rate."""
        if not self.is_ray:
            return False
        c, x, units = self.form.c, self.best.x, self.form.units[1]
        steepest = np.abs(c * units).max() * np.abs(x / units).max()
        return bool(-c @ x > max(0.01 * self.best.kappa, LEAST_SLOPE * steepest))

    def points(self) -> Iterator[Array]:
        """The best x after the least step that removes its residual, and as it is."""
        if self.system is None:
            return
        try:
            right = -self.system.scaled(self.best.primal_residual)
            yield self._shortest(self.best.x + self.system.solve(0 * self.best.x, right)[0])
        except np.linalg.LinAlgError:
            pass
        yield self._shortest(self.best.x)

    def _shortest(self, part: Array) -> Array:
        """Of the points that differ by dependent columns, users expect the one of least norm."""
        x, null = np.zeros(len(self.whole.c)), self.basis.null
        x[self.columns] = part
        if self.basis.is_complete and null.shape[1]:
            x -= null @ lsqr(null, x, atol=1e-12, btol=1e-12, iter_lim=100)[0]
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
