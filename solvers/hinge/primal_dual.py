"""The primal-dual hybrid gradient method (Chambolle and Pock, 2011) on a whitened hinge program.

For min over PSD N, max over 0 <= lam <= c, of <C, N> + lam'(A(N) - b), a step is

    N+   = project(N - tau (C + G(lam)))
    lam+ = clip(lam + sigma (A(2 N+ - N) - b), 0, c)

with one sigma for each hinge. The steps run in Halpern epochs, each on a band of the hinges.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from cvxmetric.formulations.checks import Array
from cvxmetric.formulations.operators.psd import psd_factor
from cvxmetric.solvers import halpern
from cvxmetric.solvers.hinge.band import Band
from cvxmetric.solvers.hinge.space import Program, sample_rows
from cvxmetric.solvers.hinge.working_set import WorkingSet
from cvxmetric.solvers.linalg import joined, largest_eigenvalue, split_like

LOOK_EVERY = 50  # steps between looks for a hinge that crossed outside the band
REPAIR = 2  # times the slack's lowest eigenvalue: the far pairs, which pay, are half of all
OVERSHOOT = 3  # how far N moves, over the move of a typical hinge
NORM_SAMPLE = 1000  # hinges, which give the operator's norm to a few percent


class PrimalDual:
    """One run from `factors`, where no hinge is expected to go further than `move`.

    Without `lam`, a finite `move` starts each multiplier at the slope of its hinge.
    """

    def __init__(
        self,
        program: Program,
        factors: list[Array],
        lam: Array | None = None,
        move: float = math.inf,
        hard: bool = False,
        shrink: bool = True,
    ) -> None:
        self.program = program
        self.factors = factors
        self.hard = hard
        self.shrink = shrink
        self.band = Band(program, factors, move)
        if lam is None:
            lam = program.weights * ((self.band.residuals > 0) & (move < math.inf))
        self._restart_lam = lam  # of the whole program
        self.weight = math.nan  # sigma over tau, up to the scaling of the rows
        self.steps = 0

    def iterate(self) -> Iterator[float]:
        """Take steps for ever. Each yields the passes over the program that it took."""
        while True:
            self._choose_hinges()
            yield from self._epoch()

    def multipliers(self) -> Array:
        return self.part.spread(self.lam)

    def estimates(self) -> tuple[float, float]:
        """About the objective, and about the bound once the slack is repaired."""
        part = self.part
        hinges = float(part.weights @ np.maximum(self._values - part.offsets, 0))
        lowest = min(0.0, *(np.linalg.eigvalsh(S)[0] for S in self._slack))
        bound = float(REPAIR * lowest - part.offsets @ self.lam)
        return self.program.factored_cost(self.factors) + hinges, bound

    def is_within(self, gap: float) -> bool:
        objective, bound = self.estimates()
        return abs(objective - bound) < gap * objective

    def _choose_hinges(self) -> None:
        """Keep hinges whose multiplier is unsettled or whose kink the next epoch may reach."""
        before = self.band.part
        active = self.band.residuals > 0
        settled = 0.0 if self.hard else self.program.weights * active
        unsettled = (self._restart_lam != settled) | (active & self.hard) | (not self.shrink)
        self.part = part = self.band.choose(unsettled, aggregate=not self.hard)
        if part is before:
            return
        # Diagonal preconditioning: each hinge's dual step is 1 / |A_p|^2.
        aggregate_size = sum(np.abs(np.linalg.eigvalsh(A)).sum() for A in part.mean)
        sizes = np.append(part.hinges.row_sizes(), aggregate_size)
        self._row_steps = 1 / np.maximum(sizes, 1e-6 * (sizes.mean() or 1.0)) ** 2
        self._norm = _operator_norm(part, self._row_steps)
        if math.isnan(self.weight):  # how far lam has to go, over how far N has
            distance = math.sqrt(part.weights[:-1] ** 2 @ (1 / self._row_steps[:-1])) or 1.0
            self.weight = distance / np.clip(OVERSHOOT * self.band.move, 1e-6, 1)

    def _epoch(self) -> Iterator[float]:
        part = self.part
        self._caps = np.full_like(part.weights, np.inf) if self.hard else part.weights
        self._tau = 1 / (self._norm * self.weight)
        self._sigma = self.weight / self._norm * self._row_steps
        self.lam = first_lam = np.minimum(part.gather(self._restart_lam), self._caps)
        self._values = part.forward(self.factors)
        self._slack = part.slack(self.lam)
        first_blocks = [F @ F.T for F in self.factors]
        anchor = [self.lam, self._values, *first_blocks, *self._slack]

        share = len(part) / len(self.program)
        for k in halpern.epoch(self._step, anchor, self.steps):
            self.steps += 1
            is_looking = k % LOOK_EVERY == 0
            yield share + (share < 1 and (k == 1 or is_looking))
            if is_looking and self.band.has_violators(self.factors):
                break

        primal = _squared_distance([F @ F.T for F in self.factors], first_blocks)
        dual = float((self.lam - first_lam) ** 2 @ (1 / self._row_steps))
        self.weight = halpern.rebalanced(self.weight, primal, dual)
        self._restart_lam = self.multipliers()
        self.band.scan(self.factors)

    def _step(self, z: list[Array]) -> tuple[list[Array], float]:
        """z holds lam, A(N), the blocks of N and those of the slack."""
        part = self.part
        lam, values, *matrices = z
        N = matrices[: len(self.factors)]
        slack = matrices[len(self.factors) :]
        self.factors = [psd_factor(B - self._tau * S) for B, S in zip(N, slack, strict=True)]
        self._values = part.forward(self.factors)
        rise = self._values - values
        new_lam = np.clip(lam + self._sigma * (self._values + rise - part.offsets), 0, self._caps)
        # Most multipliers stay at a bound, so only their change is summed.
        change = part.adjoint(new_lam - self.lam)
        self._slack = [S + G for S, G in zip(self._slack, change, strict=True)]
        self.lam = new_lam

        new_N = [F @ F.T for F in self.factors]
        moved = new_lam - lam
        squared = _squared_distance(new_N, N) / self._tau + moved @ (moved / self._sigma - 2 * rise)
        return [new_lam, self._values, *new_N, *self._slack], math.sqrt(max(squared, 0))


def _squared_distance(these: Sequence[Array], those: Sequence[Array]) -> float:
    return sum(float(np.sum((A - B) ** 2)) for A, B in zip(these, those, strict=True))


def _operator_norm(part: WorkingSet, row_steps: Array) -> float:
    """The norm of the row-scaled operator, with a safety margin."""
    if len(part) > NORM_SAMPLE:
        rows = sample_rows(len(part), NORM_SAMPLE)
        row_steps = np.append(row_steps[rows] * len(part) / len(rows), row_steps[-1])
        part = replace(part, hinges=part.hinges.take(rows))

    def product(vector: Array) -> Array:
        return joined(part.adjoint(row_steps * part.inner(split_like(vector, part.costs))))

    noise = np.random.default_rng(0).normal(size=len(row_steps))
    blocks = part.adjoint(noise * np.sqrt(row_steps))
    start = joined([B / (np.linalg.norm(B) or 1.0) + np.eye(len(B)) for B in blocks])
    return 1.05 * math.sqrt(largest_eigenvalue(product, start)) or 1.0
