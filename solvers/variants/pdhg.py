"""The primal-dual hybrid gradient method (Chambolle and Pock, 2011) on any variant.

For min <cost, x> + F_0(x) + sum_b F_b(L_b x), a step is

    x+   = prox of tau F_0 at x - tau (cost + sum_b L_b' y_b)
    y_b+ = the gradient of F_b's envelope at L_b (2 x+ - x) + y_b / sigma_b.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from cvxmetric.formulations.checks import Array
from cvxmetric.formulations.hinge.metric_step import StepVariant
from cvxmetric.formulations.penalised import Penalised
from cvxmetric.solvers import halpern
from cvxmetric.solvers.envelopes import (
    Term,
    prox_from,
)
from cvxmetric.solvers.linalg import (
    largest_eigenvalue,
)
from cvxmetric.solvers.solver import Candidate, Iterate, Request, Solver
from cvxmetric.solvers.variants.composite import Composite
from cvxmetric.solvers.variants.lasso_form import LassoForm
from cvxmetric.solvers.variants.step_form import StepForm

CHECK_EVERY = 50  # steps, or a twentieth of those so far: a certificate costs tens of them


@dataclass(frozen=True)
class CompositePDHG(Solver):
    """Primal-dual hybrid gradient (Chambolle and Pock, 2011) on min f(x) + sum_b F_b(L_b x).

    f is the trace on the PSD cone, or the row norms. The steps are reflected and averaged with
    their start as in Halpern's iteration, and restarted (Lu and Yang, 2024). At a restart each
    term gets the dual step that suits how far its multiplier has moved. With `patience`, it gives
    up after that many steps in which it moved no less than before.
    """

    patience: int | None = None

    name = "pdhg"
    solves = Penalised
    first_order = True
    iteration_limit = 200_000

    def iterates(self, problem: Any, request: Request) -> Iterator[Iterate]:
        with request.building():
            if isinstance(problem, StepVariant):
                run = _Run(StepForm(problem, request.x, request.dual), request.tol)
            else:
                run = _Run(LassoForm(problem, request, working_set=False), request.tol)
        least = math.inf
        since = 0
        while run.steps - since <= max(self.patience or math.inf, 2 * since):
            yield from run.epoch()
            if (refitted := run.form.refitted(run.x, run.proxes)) is not None:
                run.adopt(refitted)
                least = math.inf
            if run.residual < least / 2:
                least, since = run.residual, run.steps
            elif run.residual == 0:
                break
        yield run.candidate(steps=0)


class _Run:
    def __init__(self, form: Composite, tol: float) -> None:
        self.tol = tol
        self.steps = 0
        self.check_at = 10
        self.adopt(form)

    def adopt(self, form: Composite) -> None:
        self.form = form
        self.x = form.x
        self.residual = math.inf
        self.base, *self.terms = form.terms
        self.proxes = [term.forward(self.x) for term in form.terms]
        self.norms = np.array([_squared_norm(term, self.x.shape) for term in self.terms])
        self.levels = np.ones(len(self.terms))

    def candidate(self, steps: int = 1) -> Candidate:
        return self.form.candidate(self.x, self.proxes, steps)

    def epoch(self) -> Iterator[Iterate]:
        terms = self.terms
        self.sigmas = [level * term.scale for level, term in zip(self.levels, terms, strict=True)]
        self.inverse_tau = float(self.levels @ self.norms) or self.base.scale
        first_x = self.x
        first_ys = [term.y for term in terms]
        anchor = [self.x, *(term.forward(self.x) for term in terms), *first_ys]
        for _ in halpern.epoch(self._step, anchor, self.steps):
            self.steps += 1
            if self.steps < self.check_at:
                yield self.candidate
            else:
                self.check_at += max(CHECK_EVERY, self.steps // 20)
                yield self.candidate()
        self._rebalance(first_x, first_ys)
        self.form.tighten(self.x, self.tol * self.form.size(self.x, self.proxes))

    def _step(self, z: list[Array]) -> tuple[list[Array], float]:
        """z holds x, its images L_b x, and the multipliers y_b."""
        terms = self.terms
        x = z[0]
        images = z[1 : 1 + len(terms)]
        ys = z[1 + len(terms) :]
        slope = sum((term.adjoint(y) for term, y in zip(terms, ys, strict=True)), self.form.cost)
        v = x - slope / self.inverse_tau
        self.base.y = self.base.multiplier(v, self.inverse_tau)
        self.x = prox_from(v, self.base.y, self.inverse_tau)
        self.proxes = [self.x]

        new_images = [term.forward(self.x) for term in terms]
        squared = self.inverse_tau * float(np.sum((self.x - x) ** 2))
        for term, old, new, y, sigma in zip(
            terms, images, new_images, ys, self.sigmas, strict=True
        ):
            v = 2 * new - old + y / sigma
            term.y = term.multiplier(v, sigma)
            self.proxes.append(prox_from(v, term.y, sigma))
            moved = term.y - y
            squared += float(np.vdot(moved, moved / sigma - 2 * (new - old)))
        self.residual = math.sqrt(max(squared, 0))
        return [self.x, *new_images, *(term.y for term in terms)], self.residual

    def _rebalance(self, x: Array, ys: list[Array]) -> None:
        """sigma_b = |dy_b| / (|L_b| |dx|) minimises the method's error bound."""
        each = zip(self.terms, ys, strict=True)
        moves = np.array([np.sum((term.y - y) ** 2 / term.scale) for term, y in each])
        norms = np.maximum(self.norms, 1e-300)
        duals = np.sqrt(moves / norms)
        # A term whose multiplier is at rest keeps a share, in case it is needed again.
        duals = np.maximum(duals, 0.01 * (duals @ self.norms) / norms)
        self.levels = halpern.rebalanced(self.levels, float(np.sum((self.x - x) ** 2)), duals**2)


def _squared_norm(term: Term, shape: tuple[int, ...]) -> float:
    """Of L' scale L, with a safety margin."""
    noise = np.random.default_rng(0).normal(size=shape)
    start = noise @ noise.T if shape[0] == shape[1] else noise
    return 1.1 * largest_eigenvalue(lambda x: term.adjoint(term.scale * term.forward(x)), start)
