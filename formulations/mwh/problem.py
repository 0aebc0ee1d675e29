"""Metric learning with a multi-wing harmonium (Xie and Xing, IJCAI 2013), with Gaussian wings."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from cvxmetric.formulations.checks import Array, as_count, as_floats, as_number
from cvxmetric.formulations.labelled_pairs import LabelledPairs
from cvxmetric.formulations.operators.differences import Differences
from cvxmetric.formulations.problem import refuse_large_reference
from cvxmetric.proof.ball import Ball, quietly
from cvxmetric.proof.mwh import MWH

if TYPE_CHECKING:
    import cvxpy as cp

SMOOTHING = 0.01  # of the margin
LARGEST_GAIN = 1 - 1e-14  # singular value of W


class MWHProblem(LabelledPairs):
    """A multi-wing harmonium's metric (our reading of Xie and Xing, IJCAI 2013).

    A point is W. It pays the negative log-likelihood, and a loss on the hidden units' means W'x:

        min -tr(W'VW)/2 - logdet(I - W'W)/2 + pull mean_similar d_p + push mean_dissimilar h(d_p)

    V is the covariance of the views side by side, d_p = |W'z_p|^2, and h is [margin - d]+ smoothed
    to s log(1 + exp((margin - d) / s)) with s = margin / 100. Unit-variance Gaussian inputs,
    which make the likelihood exact, and the smoothing are our reading of the paper.

    The problem is not convex in W. Replacing h by tangents with slopes -a_p in [-1, 0] leaves an
    eigenvalue problem, whose value bounds the global optimum from below; a is the dual.

    Parameters
    ----------
    views : sequence of arrays
        One samples x features array per view. They are put side by side.
    pairs : array of shape (m, 2)
        The row numbers of each pair's samples.
    labels : array of shape (m,)
        y: +1 for a similar pair, -1 for a dissimilar one.
    n_components : int, default=50
        The hidden units, which are the columns of W; no more than the features are used.
    pull, push : float, default=1.0
        The weights of the similar and of the dissimilar pairs' loss.
    margin : float, default=1.0
        The squared distance that dissimilar pairs should reach.
    """

    convex = False
    gap_floor = 1.0  # the objective takes either sign

    n_components: int
    pull: float
    push: float
    margin: float

    def __init__(
        self,
        views: Iterable[ArrayLike],
        pairs: ArrayLike,
        labels: ArrayLike,
        n_components: int = 50,
        pull: float = 1.0,
        push: float = 1.0,
        margin: float = 1.0,
    ) -> None:
        self._set(
            pull=as_number(pull, "pull"),
            push=as_number(push, "push"),
            margin=as_number(margin, "margin", positive=True),
        )
        super().__init__(views, pairs, labels)
        self._set(n_components=min(as_count(n_components, "n_components"), self.sides[0]))

    @cached_property
    def _checks(self) -> MWH:
        settings = self.n_components, self.pull, self.push, self.margin, SMOOTHING
        return MWH(self._of_kind(1), self._of_kind(-1), *settings)

    @cached_property
    @quietly
    def _covariance(self) -> Array:
        return self._checks.covariance.mid

    @cached_property
    def _reward(self) -> Array:
        """R such that the terms quadratic in W are -tr(W'RW)/2."""
        similar = self.labels > 0
        weights = 2 * self.pull * similar / max(similar.sum(), 1)
        return self._covariance - self.differences[0].weighted_sum(weights)

    @cached_property
    def _dissimilar(self) -> Differences:
        return self.differences[0].take(np.flatnonzero(self.labels < 0))

    @property
    def _share(self) -> float:
        return self.push / max(len(self._dissimilar), 1)

    def _checked(self, x: ArrayLike) -> Array:
        return as_floats(x, "x", shape=(self.sides[0], self.n_components))

    def _shortfalls(self, W: Array) -> Array:
        return (1 - self._dissimilar.congruent(W).traces() / self.margin) / SMOOTHING

    def value_and_gradient(self, W: Array) -> tuple[float, Array]:
        """The objective and its gradient, where |W|_2 < 1."""
        shortfalls = self._shortfalls(W)
        rewarded = self._reward @ W
        slack = np.eye(W.shape[1]) - W.T @ W
        hinges = SMOOTHING * self.margin * np.logaddexp(0, shortfalls).sum()
        value = self._share * hinges - (np.vdot(W, rewarded) + np.linalg.slogdet(slack)[1]) / 2
        # Slopes below rounding would only keep far pairs in the product.
        slopes = np.where(shortfalls > -40, special.expit(shortfalls), 0.0)
        pushed = self._dissimilar.weighted_product(2 * self._share * slopes, W)
        return float(value), np.linalg.solve(slack, W.T).T - rewarded - pushed

    def _enclose(self, x: ArrayLike, accuracy: float) -> tuple[Ball, float]:
        W = self._checked(x)
        # Where rounding hides the barrier, only a plain value can be given.
        return self._checks.objective(W) or Ball(self.value_and_gradient(W)[0], np.inf), 0.0

    def _is_in_domain(self, x: ArrayLike, source: Any) -> bool:
        """An objective with a finite radius proves it."""
        return True

    def relative_size(self, W: Array, gradient: Array) -> float:
        """A gradient's norm over that of the likelihood's term V W, or over 1 if that is less."""
        return float(np.linalg.norm(gradient) / max(float(np.linalg.norm(self._covariance @ W)), 1))

    def stationarity(self, x: ArrayLike) -> float:
        W = self._checked(x)
        return self.relative_size(W, self.value_and_gradient(W)[1])

    def project(self, x: ArrayLike) -> Array:
        W = self._checked(x)
        left, gains, right = np.linalg.svd(W, full_matrices=False)
        return W if gains[0] <= LARGEST_GAIN else (left * np.minimum(gains, LARGEST_GAIN)) @ right

    def _tangent_matrix(self, a: Array) -> Array:
        return self._reward + self._dissimilar.weighted_sum(2 * self._share * a)

    def tangent_optimum(self, a: Array) -> Array:
        """The best W for the tangents a, but with no zero column, as those could never grow."""
        values, vectors = np.linalg.eigh(self._tangent_matrix(a))
        leading = slice(-1, -self.n_components - 1, -1)
        return vectors[:, leading] * np.sqrt(1 - 1 / np.clip(values[leading], 1.01, 1e12))

    def initial_point(self) -> Array:
        return self.tangent_optimum(np.zeros(len(self._dissimilar)))

    def dual_from(self, x: ArrayLike) -> Array:
        return special.expit(self._shortfalls(self._checked(x)))

    def _prove(self, dual: Array, accuracy: float) -> tuple[Array, float]:
        a = np.clip(as_floats(dual, "dual", shape=(len(self._dissimilar),)), 0, 1)
        return a, self._checks.bound(a)

    def to_cvxpy(self) -> cp.Problem:
        """The convex problem in "Q" = W W' with no limit on the rank: exact if W is square."""
        refuse_large_reference(self)
        from cvxmetric.formulations.mwh.declaration import declare

        settings = self.pull, self.push, self.margin, SMOOTHING * self.margin
        return declare(self.views, self.pairs, self.labels, *settings)

    def from_cvxpy(self, solved: cp.Problem) -> tuple[Array | None, None]:
        """The leading factor of Q."""
        Q = solved.var_dict["Q"].value
        if Q is None:
            return None, None
        values, vectors = np.linalg.eigh(Q)
        return (vectors * np.sqrt(np.maximum(values, 0)))[:, ::-1][:, : self.n_components], None

    def complexity(self, x: ArrayLike) -> tuple[str, int]:
        return "rank", int(np.linalg.matrix_rank(self._checked(x), tol=1e-3))
