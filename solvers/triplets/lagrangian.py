"""The augmented Lagrangian of a working set of hinges, as a function of thin factors."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from cvxmetric.formulations.checks import Array
from cvxmetric.solvers.lbfgs import LBFGS, Evaluation, split_like
from cvxmetric.solvers.triplets.working_set import WorkingSet


@dataclass(frozen=True, eq=False)
class State(Evaluation):
    """x holds the factors, as one vector."""

    lam: Array  # the multipliers that an update would give here
    hinge_error: float  # the two parts of the working set's relative gap
    gradient_error: float


class Lagrangian:
    """sum_k |F_k|^2 + max over 0 <= l <= c of l'r - sum_p (l_p - lam_p)^2 / (2 sigma c_p).

    r = A(F F') - b. The program's costs must be the identity. A position holds the factors in
    bases that even out the curvature at the start.
    """

    def __init__(
        self, part: WorkingSet, factors: Sequence[Array], lam: Array, sigma: float
    ) -> None:
        self.part, self.like, self.lbfgs = part, factors, LBFGS()
        self.widths = [F.shape[1] for F in factors]
        self.bases, starts = [], []
        for F, H in zip(factors, _curvatures(part, factors, lam, sigma), strict=True):
            values, vectors = np.linalg.eigh(H)
            stiffness = np.sqrt(1 + np.maximum(values, 0))
            self.bases.append(vectors / stiffness)
            starts.append((vectors * stiffness).T @ F)
        self.start = _as_vector(starts)

    def factors(self, position: Array) -> list[Array]:
        return [T @ F for T, F in zip(self.bases, split_like(position, self.like), strict=True)]

    def at(self, position: Array, lam: Array, sigma: float) -> State:
        part, factors = self.part, self.factors(position)
        differences = part.differences(factors)
        folded = [A @ F for A, F in zip(part.mean, factors, strict=False)]
        last = sum(np.vdot(AF, F) for AF, F in zip(folded, factors, strict=False))
        excess = np.append(part.mixing @ np.vecdot(differences, differences), last) - part.offsets

        penalties = sigma * part.weights
        new = np.clip(lam + penalties * excess, 0, part.weights)
        trace = sum(float(np.vdot(F, F)) for F in factors)
        value = trace + new @ excess - (new - lam) ** 2 @ (0.5 / penalties)
        gradients = part.products(differences, part.unmixing @ new[:-1], self.widths)
        for G, F in zip(gradients, factors, strict=True):
            G += F
        for G, AF in zip(gradients, folded, strict=False):
            G += new[-1] * AF
        gradient = 2 * _as_vector([T.T @ G for T, G in zip(self.bases, gradients, strict=True)])
        hinges = float(part.weights @ np.maximum(excess, 0))
        unsettled = math.sqrt(trace * sum(np.vdot(G, G) for G in gradients))
        errors = np.array([hinges - new @ excess, unsettled]) / (trace + hinges or 1.0)
        return State(position, float(value), gradient, new, *errors)

    def descend(self, position: Array, lam: Array, sigma: float) -> Iterator[State]:
        """L-BFGS. Its memory outlasts the call, as new multipliers change the curvature little."""
        first_length = 0.01 * float(np.linalg.norm(position))
        return self.lbfgs.descend(lambda x: self.at(x, lam, sigma), position, first_length)


def _curvatures(
    part: WorkingSet, factors: Sequence[Array], lam: Array, sigma: float
) -> list[Array]:
    """Roughly the hinges' part of the Hessian, as a mean over the factors' columns."""
    differences = part.differences(factors)
    on_kink = (lam > 0) & (lam < part.weights)
    strengths = (sigma * part.weights * on_kink)[:-1] @ abs(part.mixing)
    columns = sum(F.shape[1] for F in factors) or 1
    return part.scatters(2 * strengths * np.vecdot(differences, differences) / columns)


def _as_vector(factors: Sequence[Array]) -> Array:
    return np.concatenate([F.ravel() for F in factors])
