"""LM3L's convex step: the maps of all views, for given view weights."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import replace
from fractions import Fraction
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg, sparse

from cvxmetric.formulations import checks
from cvxmetric.formulations.checks import LARGEST_SIDE, Array, Indices, TooLargeError
from cvxmetric.formulations.hinge.dual import Slack, feasible_multipliers
from cvxmetric.formulations.hinge.problem import HingeProblem
from cvxmetric.formulations.hinge.program import HingeProgram
from cvxmetric.formulations.operators.differences import Differences
from cvxmetric.formulations.operators.hinges import PairHinges
from cvxmetric.formulations.problem import Rescaled, refuse_large_reference
from cvxmetric.formulations.verified import rational
from cvxmetric.formulations.verified.ball import Ball
from cvxmetric.formulations.verified.definite import (
    is_psd,
)
from cvxmetric.formulations.verified.pairs import Pairs, Precision, covariance
from cvxmetric.formulations.verified.problem import quietly

if TYPE_CHECKING:
    import cvxpy as cp

STACKED_LIMIT = 100_000_000  # paired samples x views x all features; solvers hold a few copies


class LM3LStep(HingeProblem):
    """Maps W_k of K views into one space, as the PSD matrix Q = W W' of their stack.

        min sum_k a_k I_k + eta mean_{i, k<l} |W_k' x_ik - W_l' x_il|^2 + (ridge / K) tr Q
        I_k = mean_p [tau + y_p (d_pk - mu)]+

    The views are centred, and d_pk is pair p's squared distance in Q's k-th diagonal block. The
    `prices` a_k are 1/K each by default. Hinge k m + p is that of view k and pair p.
    """

    hinge_noun = "pairs of a view"

    views: tuple[Array, ...]
    pairs: Indices
    labels: Array
    mu: float
    tau: float
    eta: float
    ridge: float
    prices: Array

    def __init__(
        self,
        views: Iterable[ArrayLike],
        pairs: ArrayLike,
        labels: ArrayLike,
        mu: float = 1.0,
        tau: float = 0.5,
        eta: float = 0.1,
        ridge: float = 0.001,
        prices: ArrayLike | None = None,
    ) -> None:
        views = checks.as_views(views)
        pairs = checks.as_pairs(pairs, len(views[0]))
        self._set(
            views=views,
            pairs=pairs,
            labels=checks.as_labels(labels, len(pairs)),
            mu=checks.as_number(mu, "mu", positive=True),
            tau=checks.as_number(tau, "tau"),
            eta=checks.as_number(eta, "eta"),
            ridge=checks.as_number(ridge, "ridge"),
            prices=_as_prices(
                np.full(len(views), 1 / len(views)) if prices is None else prices, views
            ),
        )
        side = self.spans[-1].stop
        if side > LARGEST_SIDE or len(np.unique(pairs)) * len(views) * side > STACKED_LIMIT:
            raise TooLargeError(
                f"{len(views)} views of {side:,} features in all are too large for LM3L (the "
                f"limits are {LARGEST_SIDE} features, and {STACKED_LIMIT:,} for paired samples x "
                "views x features): lower max_features or n_pairs"
            )
        if not self.ridge and not is_psd(self._cost):
            raise ValueError(
                "the cost of the views' disagreement is singular, so no bound can be proved: "
                "raise ridge"
            )

    def __repr__(self) -> str:
        return (
            f"LM3LStep(widths {[view.shape[1] for view in self.views]}, {len(self.pairs)} pairs, "
            f"mu={self.mu:g}, tau={self.tau:g}, eta={self.eta:g}, ridge={self.ridge:g})"
        )

    @property
    def spans(self) -> list[slice]:
        """Each view's rows of W."""
        ends = np.cumsum([view.shape[1] for view in self.views]).tolist()
        return [slice(*span) for span in zip([0, *ends[:-1]], ends, strict=True)]

    @property
    def sides(self) -> tuple[int, ...]:
        return (self.spans[-1].stop,)

    @cached_property
    def program(self) -> HingeProgram:
        centred = [view - view.mean(axis=0) for view in self.views]
        X, K, m = np.hstack(centred), len(centred), len(self.pairs)
        coupling = K * linalg.block_diag(*(view.T @ view for view in centred)) - X.T @ X
        coupling /= len(X) * max(math.comb(K, 2), 1)
        cost = self.eta * coupling + self.ridge / K * np.eye(len(coupling))

        # A sample becomes one point a view, zero outside that view's columns.
        paired, renumbered = np.unique(self.pairs, return_inverse=True)
        rows = [view[paired] for view in self.views]
        points = linalg.block_diag(*(view - np.median(view, axis=0) for view in rows))
        pairs = np.vstack([renumbered.reshape(m, 2) + k * len(paired) for k in range(K)])
        signs = np.tile(self.labels, K)
        operator = PairHinges(
            (Differences(points[:, None], pairs),), sparse.diags_array(signs, format="csr")
        )
        return HingeProgram((cost,), operator, signs * self.mu - self.tau, self._hinge_weights())

    def _hinge_weights(self) -> Array:
        return np.repeat(self.prices / len(self.pairs), len(self.pairs))

    def priced(self, prices: ArrayLike) -> LM3LStep:
        """The same data with these a_k."""
        other = self._with(prices=_as_prices(prices, self.views))
        other._set(program=replace(self.program, weights=other._hinge_weights()), _cost=self._cost)
        return other

    @cached_property
    @quietly
    def _cost(self) -> Ball:
        """The matrix whose inner product with Q is the disagreement plus the ridge term."""
        K, identity = len(self.views), np.eye(self.sides[0])
        coupling = K * linalg.block_diag(*(np.ones((v.shape[1],) * 2) for v in self.views)) - 1
        mean = covariance(np.hstack(self.views)) * coupling / max(math.comb(K, 2), 1)
        return self.eta * mean + Ball.of(self.ridge) / K * identity

    def _excess(self, Q: Array, precision: Precision = Precision.PLAIN) -> list[Ball]:
        """tau + y_p (d_pk - mu) for each view."""
        forms = (
            Pairs([view], self.pairs).forms(np.ascontiguousarray(Q[span, span]), precision)
            for view, span in zip(self.views, self.spans, strict=True)
        )
        return [(d - self.mu).signed(self.labels) + self.tau for d in forms]

    @quietly
    def losses(self, Q: ArrayLike) -> Array:
        """I_k for each view."""
        return np.array([np.maximum(r.mid, 0).mean() for r in self._excess(self.blocks(Q)[0])])

    def _enclose(self, x: ArrayLike, accuracy: float) -> tuple[Ball, float]:
        (Q,) = self.blocks(x)

        def objective(precision: Precision) -> Ball:
            sums = Ball.joined(r.clip(0.0).sum() for r in self._excess(Q, precision))
            return (sums * self.prices).sum() / len(self.pairs) + (self._cost * Q).sum()

        return self._tightest(objective, accuracy, (Precision.PLAIN, Precision.EXACT)), 0.0

    @quietly
    def dual_from(self, x: ArrayLike) -> Array:
        return self._hinge_weights() * (Ball.joined(self._excess(self.blocks(x)[0])).mid > 0)

    def _prove(self, dual: Array, accuracy: float) -> tuple[Array, float]:
        m, y = len(self.pairs), np.tile(self.labels, len(self.views))
        caps = np.repeat([rational.rounded_down(Fraction(a) / m) for a in self.prices], m)
        guess = np.clip(checks.as_floats(dual, "dual", y.shape), 0, caps)
        gains = self.tau - Ball(y * self.mu)

        def slacks(precision: Precision) -> list[Slack]:
            def scatter(sign: int) -> Ball:
                parts = zip(self.views, (guess * (y == sign)).reshape(-1, m), strict=True)
                blocks = (Pairs([view], self.pairs).scatter(w, precision) for view, w in parts)
                return Ball.joined(blocks, lambda matrices: linalg.block_diag(*matrices))

            return [Slack(self._cost, scatter(1), scatter(-1))]

        precisions = Precision.PLAIN, Precision.SPLIT
        lam = feasible_multipliers(guess, gains.mid, y < 0, slacks, precisions, accuracy)
        bound = float((gains * lam).sum().lower)
        return (lam, bound) if bound > 0 else (np.zeros_like(lam), 0.0)

    def to_cvxpy(self) -> cp.Problem:
        """The SDP in the variables "Q" and "slack". Constraint 0 holds the hinges."""
        refuse_large_reference(self)
        from cvxmetric.formulations.lm3l.declaration import declare

        settings = self.mu, self.tau, self.eta, self.ridge
        return declare(self.views, self.pairs, self.labels, self.prices, *settings)

    def from_cvxpy(self, solved: cp.Problem) -> tuple[Array | None, Array | None]:
        return solved.var_dict["Q"].value, solved.constraints[0].dual_value

    @property
    def reference_entries(self) -> int:
        side = self.spans[-1].stop
        rows = sum(len(self.pairs) * view.shape[1] ** 2 for view in self.views)
        return rows + (side * (side + 1) // 2) ** 2

    def rescaled(self) -> Rescaled:
        """Units in which mu is 1, as is a view's mean squared distance between two samples."""
        spread = float(np.mean([2 * view.var(axis=0).sum() for view in self.views])) or 1.0
        views = [view / math.sqrt(spread) for view in self.views]
        scaled = LM3LStep(
            views, self.pairs, self.labels, 1.0, self.tau / self.mu, self.eta, self.ridge / spread
        )
        return Rescaled(
            scaled.priced(self.prices),
            lambda Q, lam: (None if Q is None else Q * (self.mu / spread), lam),
        )


def _as_prices(prices: ArrayLike, views: tuple[Array, ...]) -> Array:
    checked = checks.as_floats(prices, "prices", shape=(len(views),))
    if checked.min() < 0:
        raise ValueError("prices must not be negative")
    return checked
