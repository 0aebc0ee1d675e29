"""Geometric mean metric learning (Zadeh, Hosseini and Sra, ICML 2016)."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg

from cvxmetric.formulations.checks import Array, as_floats, as_number
from cvxmetric.formulations.deadline import checkpoint
from cvxmetric.formulations.gmml import evaluation
from cvxmetric.formulations.labelled_pairs import LabelledPairs
from cvxmetric.formulations.problem import Point, Rescaled, refuse_large_reference
from cvxmetric.formulations.verified.ball import Ball
from cvxmetric.formulations.verified.definite import (
    is_psd,
)
from cvxmetric.formulations.verified.pairs import Pairs, Precision
from cvxmetric.formulations.verified.problem import quietly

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

    def prior_bound(self) -> float:
        return 0.0

    def _sums(self, k: int, precision: Precision) -> tuple[Any, Any]:
        """S + ridge I and D + ridge I for block k, with their rounding."""
        if precision is Precision.PLAIN:
            return self._plain_sums[k]
        return self._scatters(self._verified[k], precision)

    def _scatters(self, pairs: Pairs, precision: Precision) -> tuple[Any, Any]:
        S, D = (pairs.scatter(1.0 * (self.labels == y), precision, self.ridge) for y in (1, -1))
        return S, D

    @cached_property
    def _plain_sums(self) -> list[tuple[Ball, Ball]]:
        return [self._scatters(pairs, Precision.PLAIN) for pairs in self._verified]

    def _loss(self, k: int, M: Array, accuracy: float) -> Ball:
        """GMML's objective on block k."""
        if np.array_equal(M, identity := np.eye(len(M))):  # every run's start, in one pass
            return self._verified[k].forms(identity).sum()
        if not is_psd(Ball(M)):
            raise ValueError("x must be positive definite: `project` makes it so")
        return self._tightest(
            lambda precision: evaluation.loss(*self._sums(k, precision), M, self.ridge),
            accuracy,
            self._precisions,
        )

    def _least_loss(self, k: int, guess: Array, accuracy: float) -> tuple[Array, float]:
        """The orthogonal matrix nearest to the guess, and the least loss that it proves."""
        checkpoint(20 * len(guess) ** 3)
        left, _, right = np.linalg.svd(guess)
        U = left @ right

        def bound(precision: Precision) -> Ball | None:
            return evaluation.bound(*self._sums(k, precision), U, self.ridge)

        return U, max(float(self._tightest(bound, accuracy, self._precisions).lower), 0.0)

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
        One samples x features array a view. They are put side by side.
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

    @cached_property
    def _ends(self) -> tuple[Ball, Ball]:
        """S^-1 and D."""
        S, D = self._sums(0, Precision.SPLIT)
        return evaluation.inverse(S), D

    def _enclose(self, x: Point, accuracy: float) -> tuple[Ball, float]:
        M = Ball(self.blocks(x)[0])
        first, second = (evaluation.riemannian_distance(M, end) for end in self._ends)
        return (1 - Ball.of(self.t)) * first * first + self.t * second * second, 0.0

    @quietly
    def prior_bound(self) -> float:
        apart = evaluation.riemannian_distance(*self._ends)
        return max(float((self.t * (1 - Ball.of(self.t)) * apart * apart).lower), 0.0)

    def _prove(self, dual: None, accuracy: float) -> tuple[None, float]:
        return None, self.prior_bound()
