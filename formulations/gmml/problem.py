"""Geometric mean metric learning (Zadeh, Hosseini and Sra, ICML 2016)."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg

from cvxmetric.formulations.checks import Array, as_floats, as_number
from cvxmetric.formulations.labelled_pairs import LabelledPairs
from cvxmetric.formulations.problem import Point, Rescaled, refuse_large_reference
from cvxmetric.proof.ball import Ball, quietly
from cvxmetric.proof.deadline import checkpoint
from cvxmetric.proof.definite import (
    is_psd,
)
from cvxmetric.proof.gmml import GMML, LEAST

if TYPE_CHECKING:
    import cvxpy as cp


@dataclass(frozen=True, eq=False)
class Scatters:
    """One block's S + ridge I = A A' and D + ridge I = B B', as our solver sees them."""

    A: Array
    B: Array
    ridge: float

    def rotation(self, M: Array) -> Array:
        """The U that belongs to M, orthogonal if M is optimal."""
        return linalg.solve_triangular(self.B, M @ self.A, lower=True)


class ScatterProblem(LabelledPairs):
    """A problem in S and D, the sums of z_p z_p' over similar and over dissimilar pairs."""

    ridge: float
    t: float = 0.5  # where the answer lies on the geodesic from S^-1 to D

    def __init__(
        self, views: Iterable[ArrayLike], pairs: ArrayLike, labels: ArrayLike, ridge: float = 1e-6
    ) -> None:
        self._set(ridge=as_number(ridge, "ridge", positive=True))
        super().__init__(views, pairs, labels)
        _ = self.scatters  # a ridge that rounding hides is refused at once

    @cached_property
    def scatters(self) -> tuple[Scatters, ...]:
        return tuple(self._factorised(k) for k in range(len(self.sides)))

    def _factorised(self, k: int) -> Scatters:
        sums = [self.differences[k].weighted_sum(1.0 * (self.labels == y)) for y in (1, -1)]
        try:
            A, B = (np.linalg.cholesky(C + self.ridge * np.eye(len(C))) for C in sums)
        except np.linalg.LinAlgError:
            raise ValueError(
                f"ridge = {self.ridge:g} is lost in rounding beside the pairs' singular scatter: "
                "raise it, or scale the features"
            ) from None
        return Scatters(A, B, self.ridge)

    @cached_property
    def _checks(self) -> list[GMML]:
        return [GMML(pairs, self.labels, self.ridge) for pairs in self._verified]

    def prior_bound(self) -> float:
        return LEAST

    def _loss(self, k: int, M: Array, accuracy: float) -> Ball:
        """GMML's objective on block k."""
        if not is_psd(Ball(M)):
            raise ValueError("x must be positive definite: `project` makes it so")
        return self._tightest(partial(self._checks[k].objective, M), accuracy, self._precisions)

    def _least_loss(self, k: int, guess: Array, accuracy: float) -> tuple[Array, float]:
        """The orthogonal matrix nearest to the guess, and the least loss that it proves."""
        checkpoint(20 * len(guess) ** 3)
        left, _, right = np.linalg.svd(guess)
        U = left @ right
        value = self._tightest(partial(self._checks[k].dual_value, U), accuracy, self._precisions)
        return U, max(float(value.lower), LEAST)

    @cached_property
    def _unit(self) -> float:
        """The mean eigenvalue of the scatters."""
        return float(np.mean([np.vdot(F, F) / len(F) for s in self.scatters for F in (s.A, s.B)]))

    @property
    def reference_entries(self) -> int:
        return sum((n * (2 * n + 1)) ** 2 for n in self.sides)


class GMMLProblem(ScatterProblem):
    """Geometric mean metric learning (Zadeh, Hosseini and Sra, ICML 2016).

        min tr(S M) + tr(D M^-1) + ridge (tr M + tr M^-1 - 2n)

    A point is a positive definite M. S and D sum z z' over the differences z of similar and of
    dissimilar pairs, and the last term is the symmetrised LogDet divergence from I. The dual is an
    orthogonal matrix.

    Parameters
    ----------
    views : sequence of arrays
        One samples x features array per view. They are put side by side.
    pairs : array of shape (m, 2)
        The row numbers of each pair's samples.
    labels : array of shape (m,)
        y: +1 for a similar pair, -1 for a dissimilar one.
    ridge : float, default=1e-6
        The weight of the divergence from I; positive.
    """

    def _enclose(self, x: Point, accuracy: float) -> tuple[Ball, float]:
        return self._loss(0, self.blocks(x)[0], accuracy), 0.0

    def dual_from(self, x: Point) -> Array:
        return self.scatters[0].rotation(self.blocks(x)[0])

    def _prove(self, dual: Array, accuracy: float) -> tuple[Array, float]:
        return self._least_loss(0, as_floats(dual, "dual", shape=self.sides * 2), accuracy)

    def to_cvxpy(self) -> cp.Problem:
        """The variable is "M"."""
        refuse_large_reference(self)
        from cvxmetric.formulations.gmml.declaration import declare

        return declare(self.views, self.pairs, self.labels, self.ridge)

    def rescaled(self) -> Rescaled:
        views = [view / math.sqrt(self._unit) for view in self.views]
        scaled = GMMLProblem(views, self.pairs, self.labels, self.ridge / self._unit)
        return Rescaled(scaled, lambda M, dual: (M, dual))


class WeightedGMMLProblem(ScatterProblem):
    """min (1 - t) dist(M, S^-1)^2 + t dist(M, D)^2, with ridge I added to S and to D.

    dist is the Riemannian distance between positive definite matrices. The problem is convex
    along geodesics only, so it has no CVXPY form. By the triangle inequality the objective is at
    least t (1 - t) dist(S^-1, D)^2, which takes the place of a dual.
    """

    gap_floor = 1.0  # the optimum is 0 at t = 0 and t = 1

    def __init__(
        self,
        views: Iterable[ArrayLike],
        pairs: ArrayLike,
        labels: ArrayLike,
        ridge: float = 1e-6,
        t: float = 0.5,
    ) -> None:
        self._set(t=as_number(t, "t", most=1))
        super().__init__(views, pairs, labels, ridge)

    def _enclose(self, x: Point, accuracy: float) -> tuple[Ball, float]:
        return self._checks[0].weighted_objective(self.blocks(x)[0], self.t), 0.0

    @quietly
    def prior_bound(self) -> float:
        return self._checks[0].weighted_bound(self.t)

    def _prove(self, dual: None, accuracy: float) -> tuple[None, float]:
        return None, self.prior_bound()
