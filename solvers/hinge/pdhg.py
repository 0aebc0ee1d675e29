"""The scalable first-order solver of the hinge template."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from cvxmetric.formulations.checks import Array
from cvxmetric.formulations.hinge.problem import HingeProblem
from cvxmetric.solvers.hinge.restriction import Restriction, smallest
from cvxmetric.solvers.hinge.whitening import Whitened, factors_of, penalties
from cvxmetric.solvers.solver import Candidate, Iterate, Request, Solver

CHECK_EVERY = 50  # steps: a certificate costs about ten of them
LEAST_KEPT = 400  # hinges: with fewer, NumPy's overhead is all that a step costs


@dataclass(frozen=True)
class PDHG(Solver):
    """Primal-dual hybrid gradient (Chambolle and Pock, 2011) on the saddle form

        min over PSD N  max over 0 <= lam <= c   <C, N> + lam'(A(N) - b),

    after whitening, with reflected Halpern steps, restarts and an adaptive primal weight (Lu
    and Yang, 2024).

    Parameters
    ----------
    shrink : bool, default=True
        At each restart, set aside the hinges that have settled far from their kink. That makes
        the steps both cheaper and longer.
    """

    shrink: bool = True

    name = "pdhg"
    solves = HingeProblem
    first_order = True
    iteration_limit = 50_000

    def iterates(self, problem: HingeProblem, request: Request) -> Iterator[Iterate]:
        with request.building():
            hard = problem.program.hard
            space = Whitened.of(problem, penalties(problem.narrowed[0], 1e3) if hard else None)
            run = _Run(space, hard, request)
        while True:
            run.choose_hinges(self.shrink)
            yield from run.epoch()


class _Run:
    def __init__(self, space: Whitened, hard: bool, request: Request) -> None:
        self.space, self.whole, self.hard = space, space.program, hard
        count, sides = len(self.whole.offsets), self.whole.operator.sides
        self.factors = [np.zeros((n, 0)) for n in sides]
        if request.x is not None:
            self.factors = space.factors(request.x)
        self.lam = np.zeros(count) if request.dual is None else space.multipliers(request.dual)
        self.weight = math.nan
        self.steps = 0
        self.part: Restriction | None = None
        self.excess = self.whole.operator.forward(self.factors) - self.whole.offsets
        self.drift = math.inf  # how far the last epoch moved the hinges

    def choose_hinges(self, shrink: bool) -> None:
        """Keep hinges whose multiplier is unsettled or whose kink the next epoch may reach."""
        excess, weights = self.excess, self.whole.weights
        keep = np.ones(len(excess), dtype=bool)
        active = (excess > 0) & (not self.hard)
        if shrink and len(excess) > LEAST_KEPT:
            keep = (self.lam != weights * active) | (excess > 0) & self.hard
            keep |= np.abs(excess) < 2 * self.drift
            keep[smallest(np.abs(excess), LEAST_KEPT)] = True
        rows = np.flatnonzero(keep & (weights > 0))
        if self.part is not None and np.array_equal(rows, self.part.rows):
            return
        self.part = part = Restriction.of(self.whole, rows, active, self.part)
        # Diagonal preconditioning: each hinge's dual step is 1 / |A_p|^2.
        folded_size = sum(np.abs(np.linalg.eigvalsh(A)).sum() for A in part.mean)
        sizes = np.append(part.hinges.row_sizes(), folded_size)
        self.row_steps = 1 / np.maximum(sizes, 1e-6 * (sizes.mean() or 1.0)) ** 2
        if math.isnan(self.weight):  # whitening puts N near 1 and lam near c
            self.weight = math.sqrt(part.weights**2 @ (1 / self.row_steps))
        self.norm = _operator_norm(part, self.row_steps)

    def epoch(self) -> Iterator[Iterate]:
        """Halpern steps from the current point, until the fixed-point residual calls a restart."""
        part = self.part
        assert part is not None
        top = np.full_like(part.weights, np.inf) if self.hard else part.weights
        tau, sigma = 1 / (self.norm * self.weight), self.weight / self.norm * self.row_steps
        N0, lam0 = [F @ F.T for F in self.factors], np.minimum(part.gather(self.lam), top)
        values0 = part.forward(self.factors)
        N, lam, values = N0, lam0, values0
        first = previous = math.inf
        for k in range(1, 10**9):
            slack = part.slack(lam)
            factors = factors_of([B - tau * S for B, S in zip(N, slack, strict=True)])
            new_N, new_values = [F @ F.T for F in factors], part.forward(factors)
            new_lam = np.clip(lam + sigma * (2 * new_values - values - part.offsets), 0, top)
            moved = new_lam - lam
            squared = _squared_distance(new_N, N) / tau + moved @ (moved / sigma)
            residual = math.sqrt(max(squared - 2 * moved @ (new_values - values), 0))
            first = residual if k == 1 else first
            self.steps += 1
            restart = k >= 10 and (
                residual <= 0.2 * first
                or previous < residual <= 0.8 * first
                or k >= 0.36 * self.steps
            )
            answer = partial(self._answer, factors, new_lam)
            if self.steps % CHECK_EVERY == 0:
                yield answer()
                if len(part.rows) < len(self.excess):
                    excess = self.whole.operator.forward(factors) - self.whole.offsets
                    restart |= bool(part.misplaced(excess).any())
            else:
                yield answer
            if restart:
                break
            previous, keep = residual, k / (k + 1)
            N = [keep * (2 * B - A) + (1 - keep) * Z for A, B, Z in zip(N, new_N, N0, strict=True)]
            lam = keep * (2 * new_lam - lam) + (1 - keep) * lam0
            values = keep * (2 * new_values - values) + (1 - keep) * values0

        primal, dual = _squared_distance(new_N, N0), (new_lam - lam0) ** 2 @ (1 / self.row_steps)
        if primal > 0 and dual > 0:
            self.weight *= np.clip(math.sqrt(dual / primal) / self.weight, 1e-2, 1e2) ** 0.5
        elif primal > 0 or dual > 0:
            self.weight *= 3.0 if dual > 0 else 1 / 3
        self.weight = min(max(self.weight, 1e-15), 1e15)
        self.factors, self.lam = factors, part.spread(new_lam)
        excess = self.whole.operator.forward(factors) - self.whole.offsets
        self.drift, self.excess = float(np.quantile(np.abs(excess - self.excess), 0.9)), excess

    def _answer(self, factors: list[Array], lam: Array) -> Candidate:
        assert self.part is not None
        return self.space.candidate(factors, self.part.spread(lam))


def _squared_distance(these: Sequence[Array], those: Sequence[Array]) -> float:
    return sum(float(np.sum((A - B) ** 2)) for A, B in zip(these, those, strict=True))


def _operator_norm(part: Restriction, row_steps: Array) -> float:
    """The norm of the row-scaled operator by power iteration, with a safety margin."""
    noise = np.random.default_rng(0).normal(size=len(row_steps))
    blocks = part.adjoint(noise * np.sqrt(row_steps))
    blocks = [B / (np.linalg.norm(B) or 1.0) + np.eye(len(B)) for B in blocks]
    estimate = 0.0
    for _ in range(50):
        length = math.hypot(*map(np.linalg.norm, blocks))
        if length == 0 or abs(length - estimate) <= 1e-3 * length:
            break
        estimate = length
        blocks = part.adjoint(row_steps * part.inner(blocks) / length)
    return 1.05 * math.sqrt(length) or 1.0
