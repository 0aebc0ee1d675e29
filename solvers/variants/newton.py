"""Exact answers to any variant: the semismooth Newton augmented Lagrangian method.

For min <cost, x> + sum_b F_b(L_b x), a round minimises

    <cost, x> + sum_b e_b(L_b x + y_b / sigma_b) + damping |x - x_old|^2 / 2,

where e_b is the Moreau envelope of F_b, and takes the envelopes' gradients as the next y_b. With
their generalised Jacobians J_b, a Newton step solves (damping I + sum_b L_b' J_b L_b) d = -gradient
(Zhao, Sun and Toh, 2010). The PSD cone is one of the terms, so the rank of M does not matter.

An M-step of many pairs begins on thin factors and a working set, in `hinge/multipliers.py`. That
is many times faster and usually reaches the optimum, but fails on badly scaled data.
"""

from __future__ import annotations

import math
from collections.abc import Generator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import numpy as np

from cvxmetric.formulations.checks import Array
from cvxmetric.formulations.hinge.metric_step import StepVariant
from cvxmetric.formulations.penalised import Penalised
from cvxmetric.solvers.envelopes import (
    Term,
    applied,
    prox_from,
)
from cvxmetric.solvers.hinge.multipliers import Search
from cvxmetric.solvers.hinge.space import Whitened
from cvxmetric.solvers.solver import Candidate, Iterate, Request, Solver
from cvxmetric.solvers.threads import blas_threads_for
from cvxmetric.solvers.variants.composite import Composite
from cvxmetric.solvers.variants.lasso_form import LassoForm
from cvxmetric.solvers.variants.lasso_system import OutgrownError
from cvxmetric.solvers.variants.step_form import StepForm

GROWTH = 5.0  # of a term's sigma in a round: at 10, the longer subproblems cost more than it saves
INEXACTNESS = 0.1  # Rockafellar's rule: a subproblem's error, as a share of the multipliers' move
DAMPING = 1e-3  # a proximal term on x, so that the first Newton systems are definite
LEAST_DAMPING = 1e-12  # below it, the factorisation's rounding takes over
MOST_STEPS = 30  # in a round: more mean that sigma has outrun the point
PATIENCE = 12  # rounds in which the error may fail to halve and the objective stand still
MOST_IDLE = 50  # and with the objective moving: a multiplier can grow by 30 decades in so many
UNSETTLED = 0.3  # while a working set holds the point back by this much, sigma waits
FLAT = 0.2  # of its first slope, at which a line search ends
MOST_TRIALS = 40  # of a line search, which can then span 16 decades
GOOD_START = 1e-2  # a gap; multipliers from further off may be far too large
# What the method costs on a whole M, in flops.
USUAL_STEPS = 30
STEP_OVERHEAD = 3e7
PAIR_FLOPS = 30  # for each entry of a pair's matrix
SMALL_BUDGET = 3e9  # about 5,000 pairs at d = 20; below it, thin factors are no quicker


@dataclass(frozen=True)
class SemismoothNewton(Solver):
    """An augmented Lagrangian method whose subproblems are solved by Newton's method.

    Every term, the PSD cone too, is replaced by its Moreau envelope about its multiplier. The sum
    has a Lipschitz gradient, whose generalised Jacobian is made of those of the proxes (Zhao, Sun
    and Toh, 2010). So a term needs nothing but its prox.
    """

    name = "newton"
    solves = Penalised
    iteration_limit = 3000

    def threads(self, problem: Penalised) -> AbstractContextManager[object]:
        return blas_threads_for(min(problem.reference_entries, 10**8) * 50, only_numpy=True)

    def iterates(self, problem: Any, request: Request) -> Generator[Iterate, None, str | None]:
        try:
            form: Composite
            if isinstance(problem, StepVariant):
                x, dual = yield from _on_thin_factors(problem, request)
                with request.building():
                    form = StepForm(problem, x, dual)
            else:
                with request.building():
                    form = LassoForm(problem, request, working_set=True)
            yield from _Run(form, problem.gap_floor).rounds(max(request.tol, 1e-13))
        except OutgrownError as error:
            return str(error)
        return None


def _on_thin_factors(
    problem: StepVariant, request: Request
) -> Generator[Iterate, None, tuple[Any, Any]]:
    """Returns the point and the dual from which to go on, should the driver ask for more."""
    d = problem.d
    # Thin factors may take as long as the steps on the whole matrix would.
    budget = USUAL_STEPS * (STEP_OVERHEAD + PAIR_FLOPS * len(problem.pairs) * d**2 + d**5)
    if budget < SMALL_BUDGET or problem.program.hard:
        return request.x, request.dual
    with request.building():
        search = Search(Whitened.of(problem), request.x, request.dual)
    yield from search.run(request.tol, lambda: search.flops > budget)
    if not search.gap < GOOD_START:
        return request.x, request.dual
    answer = search.answer(steps=0)
    return answer.x, answer.dual if problem.penalties else {"pairs": answer.dual}


class _Run:
    """A term's penalty parameter sigma is its level times its scale."""

    def __init__(self, form: Composite, gap_floor: float) -> None:
        self.gap_floor = gap_floor
        self._adopt(form)

    def _adopt(self, form: Composite) -> None:
        self.form = form
        self.terms = form.terms
        self.x = form.x
        self.levels = np.array([math.inf if b.smooth else form.first_level for b in self.terms])
        self.proxes = [term.forward(self.x) for term in self.terms]
        self.warm = False  # whether the multipliers are those of a solved subproblem
        self.damping = DAMPING * form.terms[0].scale

    def candidate(self, steps: int = 1) -> Candidate:
        return self.form.candidate(self.x, self.proxes, steps)

    def rounds(self, tol: float) -> Generator[Iterate, None, None]:
        """All errors are estimates of a part of the relative gap, which say when to certify."""
        least = math.inf
        size = 0.0
        idle = 0
        still = 0
        while still < PATIENCE and idle < MOST_IDLE:
            centres = [term.y for term in self.terms]
            start = self.x
            sigmas = [k * b.scale for k, b in zip(self.levels, self.terms, strict=True)]
            solved, gradient = yield from self._minimise(centres, sigmas)
            before = size
            size = max(self.form.size(self.x, self.proxes), self.gap_floor) or 1.0
            errors = np.array(list(map(_infeasibility, self.terms, centres, sigmas))) / size
            length = float(np.linalg.norm(self.x)) / size
            stationarity = length * float(np.linalg.norm(gradient))
            drift = length * self.damping * float(np.linalg.norm(self.x - start))
            self.form.tighten(self.x, tol * size)
            x, held = self.form.renew(self.x, self.proxes)
            error = errors.sum() + stationarity + drift + held
            idle = 0 if error < least / 2 or held > 0 else idle + 1
            still = still + 1 if idle and abs(size - before) <= 1e-3 * size else 0
            least = min(least, error)
            lagging = errors > max(0.03 * errors.max(), 0.01 * tol)
            if error <= 10 * tol or idle >= 2:
                yield self.candidate(steps=0)
                if error <= tol and idle:  # the fault may lie with the zeros
                    dense = [self.proxes[0], *map(np.ones_like, self.proxes[1:])]
                    yield self.form.candidate(self.x, dense, steps=0)
                # It was not enough. A multiplier that is far too small hides its term's error.
                lagging |= list(map(_is_growing, self.terms, centres))
            self.x = x
            self.warm = solved
            if solved and held < UNSETTLED:
                self.levels[lagging] *= GROWTH
            elif not solved and stationarity > errors.sum():
                self.levels /= 2
            self.damping = max(self.damping / 10, LEAST_DAMPING * self.terms[0].scale)
            if (refitted := self.form.refitted(self.x, self.proxes)) is not None:
                self._adopt(refitted)
        yield self.candidate(steps=0)

    def _minimise(
        self, centres: list[Array], sigmas: list[Any]
    ) -> Generator[Iterate, None, tuple[bool, Array]]:
        """One subproblem. Returns whether it was solved, and its last gradient."""
        form, terms, start = self.form, self.terms, self.x
        vs = [b.forward(self.x) + y / s for b, y, s in zip(terms, centres, sigmas, strict=True)]
        ys = [b.multiplier(v, s) for b, v, s in zip(terms, vs, sigmas, strict=True)]
        gradient = form.gradient(ys)
        for step in range(MOST_STEPS):
            predicts = self.warm and not step
            direction = self._predicted(vs, centres, sigmas) if predicts else None
            if direction is None or not np.vdot(direction, gradient) < 0:
                jacobians = [b.jacobian(v, s) for b, v, s in zip(terms, vs, sigmas, strict=True)]
                direction = form.direction(gradient, jacobians, self.damping)
            moves = [term.forward(direction) for term in terms]
            length, ys = self._line_search(vs, ys, sigmas, moves, direction, gradient)
            self.x = self.x + length * direction
            vs = [v + length * move for v, move in zip(vs, moves, strict=True)]
            gradient = form.gradient(ys) + self.damping * (self.x - start)
            for term, y in zip(terms, ys, strict=True):
                term.y = y
            self.proxes = list(map(prox_from, vs, ys, sigmas))
            yield self.candidate
            moved = self.damping * np.sum((self.x - start) ** 2) + sum(
                np.sum((y - c) ** 2 / s) for y, c, s in zip(ys, centres, sigmas, strict=True)
            )
            stuck = not (length or predicts)
            if np.sum(gradient**2) <= INEXACTNESS**2 * moved * sigmas[0] or stuck:
                return True, gradient
        return False, gradient

    def _predicted(self, vs: list[Array], centres: list[Array], sigmas: list[Any]) -> Array:
        """The step to the subproblem's answer, if each term stays on its present piece.

        At x itself a larger sigma overshoots, which hides the kinks that the last round found.
        """
        jacobians, ys = [], []
        for term, v, prox, y, sigma in zip(
            self.terms, vs, self.proxes, centres, sigmas, strict=True
        ):
            jacobians.append(J := term.jacobian(base := prox + y / sigma, sigma))
            ys.append(y + applied(J, v - base))
        return self.form.direction(self.form.gradient(ys), jacobians, self.damping)

    def _line_search(
        self,
        vs: list[Array],
        ys: list[Array],
        sigmas: list[Any],
        moves: list[Array],
        direction: Array,
        gradient: Array,
    ) -> tuple[float, list[Array]]:
        """A length near the root of the slope, and its multipliers. Values would round it away."""
        decrement = -float(np.vdot(gradient, direction))
        terms = list(zip(self.terms, vs, moves, sigmas, strict=True))
        low = (0.0, -decrement)
        high = (math.inf, math.inf)
        found = (0.0, ys)
        t = 1.0
        rise = self.damping * float(np.vdot(direction, direction))
        for _ in range(MOST_TRIALS if decrement > 0 else 0):
            new = [term.multiplier(v + t * move, sigma) for term, v, move, sigma in terms]
            changes = (np.vdot(a - b, move) for a, b, move in zip(new, ys, moves, strict=True))
            slope = float(sum(changes)) + t * rise - decrement
            if abs(slope) <= FLAT * decrement or (slope < 0 and t >= 1):
                return t, new
            if slope < 0:
                low, found = (t, slope), (t, new)
            else:
                high = t, slope
            (a, fall), (b, climb) = low, high
            secant = a + (b - a) * fall / (fall - climb) if math.isfinite(climb) else a
            # Past a kink the slope leaps, so the secant falls short: aim between it and halving.
            t = math.sqrt(max(secant, 1e-4 * b) * max(secant, min((a + b) / 2, 10 * secant)))
            if b - a < 0.01 * b:
                break
        return found


def _is_growing(term: Term, centre: Array) -> bool:
    return bool(np.linalg.norm(term.y) > 1.1 * np.linalg.norm(centre))


def _infeasibility(term: Term, centre: Array, sigma: Any) -> float:
    """The distance from L x to its prox, at the price of the multiplier."""
    residual = (term.y - centre) / sigma
    if np.ndim(sigma):
        return float(np.abs(term.y * residual).sum())
    return float(np.linalg.norm(term.y) * np.linalg.norm(residual))
