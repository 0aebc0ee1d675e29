"""Exact answers to any variant: Newton steps inside the method of multipliers."""

from __future__ import annotations

import math
from collections.abc import Generator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import numpy as np

from cvxmetric.formulations.checks import Array
from cvxmetric.formulations.variants.problem import Variant
from cvxmetric.solvers.solver import Candidate, Iterate, Request, Solver
from cvxmetric.solvers.threads import blas_threads_for
from cvxmetric.solvers.variants.composite import Composite, prox_from
from cvxmetric.solvers.variants.forms import form_of
from cvxmetric.solvers.variants.lasso_system import OutgrownError

FIRST_SIGMA = 3.0
GROWTH = 5.0
INEXACTNESS = 0.1
DAMPING = 1e-3
MOST_STEPS = 30  # in a round
PATIENCE = 12  # rounds without progress


@dataclass(frozen=True)
class SemismoothNewton(Solver):
    """An augmented Lagrangian method whose subproblems are solved by Newton's method.

    Every term, the PSD cone too, is replaced by its Moreau envelope about its multiplier. The sum
    has a Lipschitz gradient, whose generalised Jacobian is made of those of the proxes (Zhao, Sun
    and Toh, 2010). So a term needs nothing but its prox.
    """

    name = "newton"
    solves = Variant
    iteration_limit = 3000

    def threads(self, problem: Variant) -> AbstractContextManager[object]:
        return blas_threads_for(min(problem.reference_entries, 10**8) * 50, only_numpy=True)

    def iterates(self, problem: Any, request: Request) -> Generator[Iterate, None, str | None]:
        try:
            yield from _Run(form_of(problem, request, newton=True), problem.gap_floor).rounds(
                max(request.tol, 1e-13)
            )
        except OutgrownError as error:
            return str(error)
        return None


class _Run:
    def __init__(self, form: Composite, floor: float) -> None:
        self.form, self.blocks, self.x, self.floor = form, form.blocks, form.x, floor
        self.levels = np.array([math.inf if b.smooth else FIRST_SIGMA for b in self.blocks])
        self.proxes = [block.forward(self.x) for block in self.blocks]
        self.damping = DAMPING * form.blocks[0].stiffness

    def candidate(self, steps: int = 1) -> Candidate:
        return self.form.candidate(self.x, self.proxes, steps)

    def rounds(self, tol: float) -> Generator[Iterate, None, None]:
        least = math.inf
        idle, error = 0, 1.0
        while idle < PATIENCE:
            before, start = [block.y for block in self.blocks], self.x
            self.sigmas = [k * b.stiffness for k, b in zip(self.levels, self.blocks, strict=True)]
            steps, left = yield from self._minimise(before, error <= 100 * tol)
            size = max(self.form.size(self.x, self.proxes), self.floor) or 1.0
            errors = (
                np.array(
                    [
                        float(
                            np.sum(np.abs(b.y * (b.y - y) / s))
                            if np.ndim(s)
                            else np.linalg.norm(b.y) * np.linalg.norm(b.y - y) / s
                        )
                        for b, y, s in zip(self.blocks, before, self.sigmas, strict=True)
                    ]
                )
                / size
            )
            drift = (
                self.damping * float(np.linalg.norm(self.x - start) * np.linalg.norm(self.x)) / size
            )
            stationarity = left * float(np.linalg.norm(self.x)) / size
            self.form.tighten(self.x, tol * size)
            x, held = self.form.renew(self.x, self.proxes[0])
            error = errors.sum() + drift + held + stationarity
            progress = error < least / 2 or held > 0
            idle, least = 0 if progress else idle + 1, min(least, error)
            if error <= 10 * tol or idle >= 2:
                yield self.candidate(steps=0)
            self.x = x
            if steps < MOST_STEPS:
                factor = GROWTH if held < 0.3 else 1.0
                self.levels[(errors >= 0.03 * errors.max()) & (errors > 0.01 * tol)] *= factor
            elif stationarity > errors.sum():
                self.levels /= 2
            self.damping /= 10 if self.damping > 1e-12 * self.blocks[0].stiffness else 1
        yield self.candidate(steps=0)

    def _minimise(
        self, centres: list[Array], closely: bool
    ) -> Generator[Iterate, None, tuple[int, float]]:
        """One subproblem. Returns the steps that it took, and the length of its last gradient."""
        form, blocks, sigmas, start = self.form, self.blocks, self.sigmas, self.x
        vs = [b.forward(self.x) + y / s for b, y, s in zip(blocks, centres, sigmas, strict=True)]
        ys = [b.multiplier(v, s) for b, v, s in zip(blocks, vs, sigmas, strict=True)]
        gradient = form.gradient(ys)
        for step in range(1, MOST_STEPS + 1):
            jacobians = [b.jacobian(v, s) for b, v, s in zip(blocks, vs, sigmas, strict=True)]
            direction = form.direction(gradient, jacobians, self.damping)
            decrement = -float(np.vdot(gradient, direction))
            moves = [block.forward(direction) for block in blocks]
            length, new_ys = self._line_search(vs, ys, moves, direction, decrement)
            self.x, vs = (
                self.x + length * direction,
                [v + length * m for v, m in zip(vs, moves, strict=True)],
            )
            ys = new_ys
            gradient = form.gradient(ys) + self.damping * (self.x - start)
            for block, y in zip(blocks, ys, strict=True):
                block.y = y
            self.proxes = [prox_from(v, y, s) for v, y, s in zip(vs, ys, sigmas, strict=True)]
            yield self.candidate
            moved = sum(
                float(np.sum((y - c) ** 2 / s)) for y, c, s in zip(ys, centres, sigmas, strict=True)
            )
            moved += self.damping * float(np.sum((self.x - start) ** 2))
            left = float(np.linalg.norm(gradient))
            if left**2 <= INEXACTNESS**2 * moved * self.sigmas[0] or not length:
                return step, left
        return MOST_STEPS, left

    def _line_search(
        self,
        vs: list[Array],
        ys: list[Array],
        moves: list[Array],
        direction: Array,
        decrement: float,
    ) -> tuple[float, list[Array]]:
        """Near the root of the slope, which rises. Values would lose it to rounding."""
        terms = list(zip(self.blocks, vs, moves, self.sigmas, strict=True))
        low, high, found = (0.0, -decrement), (math.inf, math.inf), (0.0, ys)
        t, rise = 1.0, self.damping * float(np.vdot(direction, direction))
        for _ in range(40 if decrement > 0 else 0):
            new = [block.multiplier(v + t * move, sigma) for block, v, move, sigma in terms]
            changes = (np.vdot(a - b, move) for a, b, move in zip(new, ys, moves, strict=True))
            slope = float(sum(changes)) + t * rise - decrement
            if abs(slope) <= 0.2 * decrement or (slope < 0 and t >= 1):
                return t, new
            if slope < 0:
                low, found = (t, slope), (t, new)
            else:
                high = t, slope
            (a, fall), (b, climb) = low, high
            secant = a + (b - a) * fall / (fall - climb) if math.isfinite(climb) else a
            t = math.sqrt(max(secant, 1e-4 * b) * max(secant, min((a + b) / 2, 10 * secant)))
            if b - a < 0.01 * b:
                break
        return found
