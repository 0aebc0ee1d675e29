"""A quick guess at the optimum: L-BFGS on thin factors N_k = F_k F_k', with smoothed hinges."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice

import numpy as np
from scipy import linalg

from cvxmetric.formulations.checks import Array
from cvxmetric.formulations.operators.psd import EIGH_FLOPS
from cvxmetric.proof.deadline import checkpoint
from cvxmetric.solvers.hinge.restriction import Restriction, sample_rows
from cvxmetric.solvers.lbfgs import LBFGS, Evaluation, split_like

FIRST_RANK = 8  # optima of real M-steps have a rank of 3 to 6
HESSIAN_ROWS = 4  # for each unknown, which leaves the Hessian's eigenvalues within a factor of 4
STALE = 2  # a gain that grows so much shows a Hessian from before some column grew
HESSIAN_FLOOR = 1e-4  # of its mean diagonal: rotations of F have no curvature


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


def freedom(factors: Sequence[Array]) -> int:
    """The dimension of the matrices of these ranks."""
    return sum(F.shape[1] * (2 * len(F) - F.shape[1] + 1) // 2 for F in factors)


def reshaped(old: Sequence[Array], slacks: Sequence[Array], faint: float = 0.0) -> list[Array]:
    """Drop columns that have died; where none has, add the most negative slack directions.

    Near an optimum, give `faint`: the share of the longest column that a new one gets. Then the
    slack alone decides which are added, and which of the faint ones stay.
    """
    factors = []
    longest = max(np.linalg.norm(F) for F in old)
    for F, S in zip(old, slacks, strict=True):
        checkpoint(2 * EIGH_FLOPS * len(S) ** 3)
        left, lengths, _ = np.linalg.svd(F, full_matrices=False)
        alive = int(np.count_nonzero(lengths > (faint / 2 or 0.03) * longest))
        rest = np.linalg.qr(left[:, :alive], mode="complete")[0][:, alive:]
        values, vectors = np.linalg.eigh(rest.T @ S @ rest)
        added = np.count_nonzero(values < 0) if faint else 1 if alive < F.shape[1] else alive
        fresh = (faint or 0.02) * longest * rest @ vectors[:, :added]
        factors.append(np.hstack([left[:, :alive] * lengths[:alive], fresh]))
    return factors


def descend(
    program: Restriction, factors: Sequence[Array], smoothing: float, steps: int
) -> Iterator[Guess]:
    """Minimise the objective with each kink rounded over `smoothing` on either side."""
    start = np.concatenate([F.ravel() for F in factors])
    evaluate = partial(_evaluate, program, factors, smoothing, 0.5)
    first_length = 0.3 * smoothing * float(np.linalg.norm(start))
    return islice(LBFGS().descend(evaluate, start, first_length), steps + 1)


def newton_descend(
    program: Restriction,
    factors: Sequence[Array],
    smoothing: float,
    slacks: Sequence[Array] | None,
    centres: Array | float = 0.5,
) -> Iterator[tuple[Guess, float]]:
    """`descend` with the first Hessian as a preconditioner, and what is left to gain by it.

    `slacks` from a point nearby spare that Hessian a pass over the hinges. `centres` are the
    slopes at the kinks, as shares of the weights.
    """
    start = np.concatenate([F.ravel() for F in factors])
    evaluate = partial(_evaluate, program, factors, smoothing, centres)
    guess = evaluate(start)
    slacks = slacks or program.slack(guess.lam)
    while True:
        model, before, first = _GaussNewton(program, guess, smoothing, slacks), np.inf, guess
        known = partial(lambda first, x: first if x is first.x else evaluate(x), first)
        for guess in LBFGS(model.moved, precondition=model.solve).descend(known, first.x, 0.0):
            gain = float(guess.gradient @ model.solve(guess.gradient)) / 2
            if gain > STALE * before:
                break
            yield guess, gain
            before = gain
        else:
            return


class _GaussNewton:
    """The Hessian 2 |S| + sum_p (2 c_p / s) (A_p F)(A_p F)', from a sample of rounded hinges."""

    def __init__(
        self, program: Restriction, at: Guess, smoothing: float, slacks: Sequence[Array]
    ) -> None:
        zone = np.flatnonzero((at.lam > 0)[:-1] & (at.lam < program.weights)[:-1])
        rows = zone[sample_rows(len(zone), max(HESSIAN_ROWS * len(at.x), 1000))]
        self.roots = np.sqrt(2 * program.weights[rows] / smoothing * len(zone) / max(len(rows), 1))
        self.hinges, self.like = program.hinges.take(rows), at.factors
        products, curvatures = [], []
        for block, F, S in zip(self.hinges.blocks, at.factors, slacks, strict=True):
            vectors = block.vectors(slice(None))
            images = vectors.transpose(0, 2, 1) @ (vectors @ F)
            products.append(self.hinges.mixing @ images.reshape(len(vectors), F.size))
            values, V = np.linalg.eigh(S)
            curvatures.append(np.kron(2 * (V * np.abs(values)) @ V.T, np.eye(F.shape[1])))
        self.rows = np.hstack(products) * self.roots[:, None]
        checkpoint(self.rows.size * len(at.x))
        hessian = self.rows.T @ self.rows + linalg.block_diag(*curvatures)
        hessian.flat[:: len(hessian) + 1] += HESSIAN_FLOOR * (np.diagonal(hessian).mean() or 1.0)
        self.factor = linalg.cho_factor(hessian.T, overwrite_a=True, check_finite=False)

    def solve(self, gradient: Array) -> Array:
        return linalg.cho_solve(self.factor, gradient, check_finite=False)

    def moved(self, x: Array, step: Array) -> Array:
        """A step D also adds D D' to N, which lengthens every pair. This takes that back."""
        unforeseen = self.hinges.forward(split_like(step, self.like))
        return x + step - self.solve((self.roots * unforeseen) @ self.rows) / 2


def _evaluate(
    program: Restriction, like: Sequence[Array], smoothing: float, centres: Array | float, x: Array
) -> Guess:
    factors = split_like(x, like)
    values, products = program.hinges.linearised(factors)
    folded = sum(np.vdot(A @ F, F) for A, F in zip(program.mean, factors, strict=True))
    excess = np.append(values, folded) - program.offsets
    slope = np.clip(centres + excess / (2 * smoothing), 0, 1)
    lam = program.weights * slope
    value = float(lam @ (excess + smoothing * (2 * centres - slope)))
    gradient = []
    for F, C, A, GF in zip(factors, program.costs, program.mean, products(lam[:-1]), strict=True):
        priced = C @ F
        value += float(np.vdot(priced, F))
        gradient.append(2 * (priced + lam[-1] * A @ F + GF).ravel())
    return Guess(x, value, np.concatenate(gradient), factors, excess, lam)
