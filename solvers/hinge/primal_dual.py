"""Restarted primal-dual hybrid gradient steps on a whitened hinge program."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count

import numpy as np

from cvxmetric.formulations.checks import Array
from cvxmetric.formulations.hinge.program import HingeProgram
from cvxmetric.solvers.hinge.band import Band
from cvxmetric.solvers.hinge.restriction import Restriction, sample_rows
from cvxmetric.solvers.hinge.whitening import factors_of
from cvxmetric.solvers.restarts import calls_restart

LOOK_EVERY = 50  # steps between looks for a hinge that crossed outside the band
REPAIR = (
    2  # times the whitened slack's lowest eigenvalue: the far pairs, which pay, are half of all
)
OVERSHOOT = 3  # N's own way, over the move of a typical hinge
NORM_SAMPLE = 1000  # hinges, which give the operator's norm to a few percent


class PrimalDual:
    """One run from `factors`, where no hinge is expected to go further than `move`.

    Without `lam`, a finite `move` starts each multiplier at the slope of its hinge.
    """

    def __init__(
        self,
        program: HingeProgram,
        factors: list[Array],
        lam: Array | None = None,
        move: float = math.inf,
        hard: bool = False,
        shrink: bool = True,
    ) -> None:
        self.program, self.factors, self.hard, self.shrink = program, factors, hard, shrink
        self.band = Band(program, factors, move)
        if lam is None:
            lam = program.weights * ((self.band.excess > 0) & (move < math.inf))
        self._restart_lam, self.weight, self.steps = lam, math.nan, 0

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
        cost = sum(np.vdot(C @ F, F) for C, F in zip(part.costs, self.factors, strict=True))
        hinges = part.weights @ np.maximum(self._values - part.offsets, 0)
        lowest = min(0.0, *(np.linalg.eigvalsh(S)[0] for S in self._slack))
        return float(cost + hinges), float(REPAIR * lowest - part.offsets @ self.lam)

    def is_within(self, gap: float) -> bool:
        objective, bound = self.estimates()
        return abs(objective - bound) < gap * objective

    def _choose_hinges(self) -> None:
        """Keep hinges whose multiplier is unsettled or whose kink the next epoch may reach."""
        before, active = self.band.part, self.band.excess > 0
        settled = 0.0 if self.hard else self.program.weights * active
        unsettled = (self._restart_lam != settled) | (active & self.hard) | (not self.shrink)
        self.part = part = self.band.choose(unsettled, fold=not self.hard)
        if part is before:
            return
        # Diagonal preconditioning: each hinge's dual step is 1 / |A_p|^2.
        folded_size = sum(np.abs(np.linalg.eigvalsh(A)).sum() for A in part.mean)
        sizes = np.append(part.hinges.row_sizes(), folded_size)
        self._row_steps = 1 / np.maximum(sizes, 1e-6 * (sizes.mean() or 1.0)) ** 2
        self._norm = _operator_norm(part, self._row_steps)
        if math.isnan(self.weight):  # how far lam has to go, over how far N has
            distance = math.sqrt(part.weights[:-1] ** 2 @ (1 / self._row_steps[:-1])) or 1.0
            self.weight = distance / np.clip(OVERSHOOT * self.band.move, 1e-6, 1)

    def _epoch(self) -> Iterator[float]:
        """Halpern steps from the current point, until the fixed-point residual calls a restart."""
        part, blocks = self.part, len(self.factors)
        top = np.full_like(part.weights, np.inf) if self.hard else part.weights
        tau, sigma = 1 / (self._norm * self.weight), self.weight / self._norm * self._row_steps
        self.lam = np.minimum(part.gather(self._restart_lam), top)
        self._values, self._slack = part.forward(self.factors), part.slack(self.lam)
        state = anchor = self._state()
        first = previous = math.inf
        share = len(part.rows) / len(self.program.offsets)
        for k in count(1):
            lam, values, N, slack = state[0], state[1], state[2:-blocks], state[-blocks:]
            self.factors = factors_of([B - tau * S for B, S in zip(N, slack, strict=True)])
            self._values = part.forward(self.factors)
            rise = self._values - values
            self._move_lam(np.clip(lam + sigma * (self._values + rise - part.offsets), 0, top))
            new, moved = self._state(), self.lam - lam
            squared = _squared_distance(new[2:-blocks], N) / tau + moved @ (moved / sigma)
            residual = math.sqrt(max(squared - 2 * moved @ rise, 0))
            first, self.steps = residual if k == 1 else first, self.steps + 1
            is_looking = k % LOOK_EVERY == 0
            yield share + (share < 1 and (k == 1 or is_looking))
            if calls_restart(k, self.steps, first, previous, residual):
                break
            if is_looking and self.band.has_strays(self.factors):
                break
            previous, keep = residual, k / (k + 1)
            state = [
                keep * (2 * b - a) + (1 - keep) * z
                for a, b, z in zip(state, new, anchor, strict=True)
            ]
        primal = _squared_distance(new[2:-blocks], anchor[2:-blocks])
        self._rebalance(primal, float((self.lam - anchor[0]) ** 2 @ (1 / self._row_steps)))
        self._restart_lam = self.multipliers()
        self.band.survey(self.factors)

    def _state(self) -> list[Array]:
        """lam, A(N), N and the slack. All are linear in (N, lam), so they are averaged alike."""
        return [self.lam, self._values, *(F @ F.T for F in self.factors), *self._slack]

    def _move_lam(self, lam: Array) -> None:
        """Most multipliers stay at a bound, so only their change is summed."""
        change, self.lam = self.part.adjoint(lam - self.lam), lam
        self._slack = [S + G for S, G in zip(self._slack, change, strict=True)]

    def _rebalance(self, primal: float, dual: float) -> None:
        """Move the weight halfway to the ratio of the two distances, which are given squared."""
        if primal > 0 and dual > 0:
            self.weight *= np.clip(math.sqrt(dual / primal) / self.weight, 1e-2, 1e2) ** 0.5
        elif primal > 0 or dual > 0:
            self.weight *= 3.0 if dual > 0 else 1 / 3
        self.weight = min(max(self.weight, 1e-15), 1e15)


def _squared_distance(these: Sequence[Array], those: Sequence[Array]) -> float:
    return sum(float(np.sum((A - B) ** 2)) for A, B in zip(these, those, strict=True))


def _operator_norm(part: Restriction, row_steps: Array) -> float:
    """The norm of the row-scaled operator by power iteration, with a safety margin."""
    if len(part.rows) > NORM_SAMPLE:
        rows = sample_rows(len(part.rows), NORM_SAMPLE)
        row_steps = np.append(row_steps[rows] * len(part.rows) / len(rows), row_steps[-1])
        part = replace(part, hinges=part.hinges.take(rows))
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
