"""Mehrotra's predictor-corrector method (1992) with Nesterov-Todd scaling, on a working set.

It takes Newton steps on these conditions, for falling mu:

    primal  A(N) - b = over - under,  N PSD,  over, under >= 0
    dual    S = C + G(lam) PSD,  lam + upper_slack = c,  lam, upper_slack >= 0
    centre  N S = mu I,  under lam = mu,  over upper_slack = mu
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cvxmetric.formulations.checks import Array
from cvxmetric.formulations.operators.psd import EIGH_FLOPS, symmetrised
from cvxmetric.proof.deadline import checkpoint
from cvxmetric.solvers.hinge.newton_system import NewtonSystem
from cvxmetric.solvers.hinge.working_set import WorkingSet
from cvxmetric.solvers.nesterov_todd import Scaling

MOST_STEPS = 120  # a healthy run takes 10 to 40
STEP_FLOPS = 60  # times the side cubed: an SVD, four eigenvalue problems and the products
SHORT_STEP = 1e-3  # three in a row end the run


@dataclass(frozen=True, eq=False)
class Interior:
    """A strictly interior point."""

    blocks: list[Scaling]  # the N_k and the S_k
    under: Array
    over: Array
    lam: Array
    upper_slack: Array

    @property
    def factors(self) -> list[Array]:
        return [block.factor for block in self.blocks]

    @property
    def order(self) -> int:
        return sum(len(block.e) for block in self.blocks) + 2 * len(self.lam)

    @property
    def complementarity(self) -> float:
        of_blocks = sum(block.e @ block.e for block in self.blocks)
        return float(of_blocks + self.under @ self.lam + self.over @ self.upper_slack)


class Direction(NamedTuple):
    N: list[Array]  # both in the scaled basis, where the point itself is diag(e)
    S: list[Array]
    under: Array
    over: Array
    lam: Array


def cold_start(part: WorkingSet) -> Interior:
    blocks = [np.eye(len(C)) / len(C) for C in part.costs]
    residuals = part.inner(blocks) - part.offsets
    # An aggregated hinge can outweigh all others, and a smaller mu would pin it to the boundary.
    return _centred(part, blocks, residuals, max(1.0, part.weights[-1] * abs(residuals[-1])))


def warm_start(part: WorkingSet, factors: Sequence[Array], lam: Array) -> Interior:
    """A centred point about as far from the boundary as (factors, lam) is from the optimum."""
    residuals = part.forward(factors) - part.offsets
    checkpoint(EIGH_FLOPS * _cubes(part))
    spectra = [np.linalg.eigh(S) for S in part.slack(lam)]
    error = part.weights @ np.maximum(residuals, 0) - lam @ residuals
    for F, (e, V) in zip(factors, spectra, strict=True):
        error += np.abs(e) @ np.sum((V.T @ F) ** 2, axis=1) + max(-e[0], 0) * np.sum(F * F)
    typical = float(part.weights[:-1] @ np.abs(residuals[:-1]))
    mu = max(error, 0.4 * typical, 1e-10) / len(residuals)
    blocks = [
        F @ F.T + mu * (V / np.maximum(e, max(-e[0], 1e-3 * e[-1], 10 * mu))) @ V.T
        for F, (e, V) in zip(factors, spectra, strict=True)
    ]
    return _centred(part, blocks, residuals, mu)


def _centred(part: WorkingSet, blocks: Sequence[Array], residuals: Array, mu: float) -> Interior:
    """The point with these N_k and over - under = residuals that is exactly centred at mu."""
    c = part.weights
    root = np.hypot(2 * mu / c, residuals)
    small = mu / c + 2 * (mu / c) ** 2 / (root + np.abs(residuals))
    under = small + np.maximum(-residuals, 0)
    over = small + np.maximum(residuals, 0)
    checkpoint(EIGH_FLOPS * _cubes(part))
    scalings = []
    for e, V in map(np.linalg.eigh, blocks):
        scale = (np.maximum(e, 1e-14 * e[-1]) ** 2 / mu) ** 0.25
        scalings.append(Scaling(V * scale, np.full(len(e), np.sqrt(mu))))
    return Interior(scalings, under, over, mu / under, mu / over)


def follow(part: WorkingSet, point: Interior) -> Iterator[Interior]:
    """Newton steps along the central path, until rounding stops them."""
    short_steps = 0
    for _ in range(MOST_STEPS):
        try:
            point, length = _step(part, point)
        except np.linalg.LinAlgError:
            return
        if not np.isfinite(point.complementarity):
            return
        yield point
        short_steps = short_steps + 1 if length < SHORT_STEP else 0
        if short_steps == 3:
            return


def _step(part: WorkingSet, at: Interior) -> tuple[Interior, float]:
    checkpoint(STEP_FLOPS * _cubes(part))
    bases = [block.R for block in at.blocks]
    spectra = [block.e for block in at.blocks]
    scaled = part.congruent(bases)
    system = NewtonSystem(scaled, at.under / at.lam + at.over / at.upper_slack)
    centres = [np.diag(e) for e in spectra]
    primal_residual = part.offsets - scaled.inner(centres) + at.over - at.under
    dual_residuals = [
        symmetrised(R.T @ C @ R) + G - E
        for R, C, G, E in zip(bases, part.costs, scaled.adjoint(at.lam), centres, strict=True)
    ]

    def direction(targets: list[Array], low: Array, high: Array, refinements: int) -> Direction:
        """Linearised: dN + dS = targets, d(under lam) = low, d(over upper_slack) = high."""
        P = [T - D for T, D in zip(targets, dual_residuals, strict=True)]
        dN, dlam = system.solve(
            P, primal_residual + high / at.upper_slack - low / at.lam, refinements
        )
        dS = [T - X for T, X in zip(targets, dN, strict=True)]
        dunder = (low - at.under * dlam) / at.lam
        dover = (high + at.over * dlam) / at.upper_slack
        return Direction(dN, dS, dunder, dover, dlam)

    # The predictor aims at mu = 0. How far it gets sets the corrector's mu.
    low, high = -at.under * at.lam, -at.over * at.upper_slack
    guess = direction([-E for E in centres], low, high, refinements=0)
    primal, dual = _longest_steps(at, guess)
    primal, dual = min(primal, 1.0), min(dual, 1.0)
    left = (at.under + primal * guess.under) @ (at.lam + dual * guess.lam)
    left += (at.over + primal * guess.over) @ (at.upper_slack - dual * guess.lam)
    for E, dN, dS in zip(centres, guess.N, guess.S, strict=True):
        left += np.vdot(E + primal * dN, E + dual * dS)
    mu = at.complementarity / at.order * np.clip(left / at.complementarity, 1e-3, 1.0) ** 2

    targets = [
        (2 * np.diag(mu - e * e) - dN @ dS - dS @ dN) / np.add.outer(e, e)
        for e, dN, dS in zip(spectra, guess.N, guess.S, strict=True)
    ]
    low = low + mu - guess.under * guess.lam
    high = high + mu + guess.over * guess.lam
    move = direction(targets, low, high, refinements=1)
    primal, dual = _longest_steps(at, move)
    damping = 0.9 + 0.09 * min(primal, dual, 1.0)
    primal, dual = min(damping * primal, 1.0), min(damping * dual, 1.0)
    return _advanced(at, move, primal, dual), max(primal, dual)


def _longest_steps(at: Interior, move: Direction) -> tuple[float, float]:
    """How far the primal and the dual can each go before leaving their cones."""
    primal = [(move.under / at.under).min(), (move.over / at.over).min()]
    dual = [(move.lam / at.lam).min(), (-move.lam / at.upper_slack).min()]
    for block, dN, dS in zip(at.blocks, move.N, move.S, strict=True):
        lowest = block.lowest_rates(dN, dS)
        primal.append(lowest[0])
        dual.append(lowest[1])
    return 1 / max(-min(primal), 1e-3), 1 / max(-min(dual), 1e-3)


def _advanced(at: Interior, move: Direction, primal: float, dual: float) -> Interior:
    each = zip(at.blocks, move.N, move.S, strict=True)
    return Interior(
        [block.moved(primal * dN, dual * dS) for block, dN, dS in each],
        at.under + primal * move.under,
        at.over + primal * move.over,
        at.lam + dual * move.lam,
        at.upper_slack - dual * move.lam,
    )


def _cubes(part: WorkingSet) -> int:
    return sum(len(C) ** 3 for C in part.costs)
