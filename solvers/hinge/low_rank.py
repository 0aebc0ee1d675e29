"""A quick guess at the optimum: L-BFGS on thin factors N_k = F_k F_k', with smoothed hinges."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice

import numpy as np

from cvxmetric.formulations.checks import Array
from cvxmetric.formulations.deadline import checkpoint
from cvxmetric.formulations.operators.psd import EIGH_FLOPS
from cvxmetric.solvers.hinge.restriction import Restriction
from cvxmetric.solvers.lbfgs import LBFGS, Evaluation, split_like

FIRST_RANK = 8  # optima of real M-steps have a rank of 3 to 6


@dataclass(frozen=True, eq=False)
class Guess(Evaluation):
    factors: list[Array]
    excess: Array
    lam: Array  # the smoothed hinges' slopes


def first_factors(program: Restriction) -> list[Array]:
    """The directions in which the objective falls fastest when every hinge is active."""
    checkpoint(EIGH_FLOPS * sum(len(C) ** 3 for C in program.costs))
    factors = [np.linalg.eigh(S)[1][:, :FIRST_RANK] for S in program.slack(program.weights)]
    size = np.abs(program.forward(factors)).mean() or 1.0
    return [F * np.sqrt(np.abs(program.offsets).mean() / size) for F in factors]


def reshaped(program: Restriction, guess: Guess) -> list[Array]:
    """Drop columns that have died; where none has, add the most negative slack directions."""
    factors = []
    longest = max(np.linalg.norm(F) for F in guess.factors)
    for F, S in zip(guess.factors, program.slack(guess.lam), strict=True):
        checkpoint(2 * EIGH_FLOPS * len(S) ** 3)
        left, lengths, _ = np.linalg.svd(F, full_matrices=False)
        alive = int(np.count_nonzero(lengths > 0.03 * longest))
        width = min(alive + 1 if alive < F.shape[1] else 2 * alive, len(F))
        rest = np.linalg.qr(left[:, :alive], mode="complete")[0][:, alive:]
        fresh = rest @ np.linalg.eigh(rest.T @ S @ rest)[1][:, : width - alive]
        factors.append(np.hstack([left[:, :alive] * lengths[:alive], 0.02 * longest * fresh]))
    return factors


def descend(
    program: Restriction, factors: Sequence[Array], smoothing: float, steps: int
) -> Iterator[Guess]:
    """Minimise the objective with each kink rounded over `smoothing` on either side."""
    start = np.concatenate([F.ravel() for F in factors])
    evaluate = partial(_evaluate, program, factors, smoothing)
    first_length = 0.3 * smoothing * float(np.linalg.norm(start))
    return islice(LBFGS().descend(evaluate, start, first_length), steps + 1)


def _evaluate(program: Restriction, like: Sequence[Array], smoothing: float, x: Array) -> Guess:
    factors = split_like(x, like)
    excess = program.forward(factors) - program.offsets
    slope = np.clip(0.5 + excess / (2 * smoothing), 0, 1)
    lam = program.weights * slope
    value = float(lam @ (excess + smoothing * (1 - slope)))
    products = program.hinges.adjoint_product(lam[:-1], factors)
    gradient = []
    for F, C, A, GF in zip(factors, program.costs, program.mean, products, strict=True):
        priced = C @ F
        value += float(np.vdot(priced, F))
        gradient.append(2 * (priced + lam[-1] * A @ F + GF).ravel())
    return Guess(x, value, np.concatenate(gradient), factors, excess, lam)
