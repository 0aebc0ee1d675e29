"""LM3L's convex step: the maps of all views, for given view weights."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg

from cvxmetric.formulations import checks
from cvxmetric.formulations.checks import LARGEST_SIDE, Array, Indices, TooLargeError
from cvxmetric.formulations.hinge.problem import HingeProblem
from cvxmetric.formulations.hinge.program import HingeProgram
from cvxmetric.formulations.operators.differences import Differences
from cvxmetric.formulations.operators.hinges import PairHinges
from cvxmetric.formulations.problem import Rescaled, refuse_large_reference
from cvxmetric.formulations.repairs import best_multiple
from cvxmetric.proof.ball import Ball, quietly
from cvxmetric.proof.definite import (
    is_psd,
)
from cvxmetric.proof.lm3l import LM3L
from cvxmetric.proof.pairs import Precision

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
        if not self.ridge and not is_psd(self._checks.cost):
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
        X = np.hstack(centred)
        K = len(centred)
        m = len(self.pairs)
        coupling = K * linalg.block_diag(*(view.T @ view for view in centred)) - X.T @ X
        coupling /= len(X) * max(math.comb(K, 2), 1)
        cost = self.eta * coupling + self.ridge / K * np.eye(len(coupling))

        # A sample becomes one point per view, zero outside that view's columns.
        paired, renumbered = np.unique(self.pairs, return_inverse=True)
        rows = [view[paired] for view in self.views]
        points = linalg.block_diag(*(view - np.median(view, axis=0) for view in rows))
        pairs = np.vstack([renumbered.reshape(m, 2) + k * len(paired) for k in range(K)])
        signs = np.tile(self.labels, K)
        differences = Differences(points[:, None], pairs, is_centred=True)
        operator = PairHinges((differences,), signs)
        return HingeProgram((cost,), operator, signs * self.mu - self.tau, self._hinge_weights())

    def _hinge_weights(self) -> Array:
        return np.repeat(self.prices / len(self.pairs), len(self.pairs))

    def priced(self, prices: ArrayLike) -> LM3LStep:
        """The same data with these a_k."""
        other = self._with(prices=_as_prices(prices, self.views))
        program = replace(self.program, weights=other._hinge_weights())
        other._set(program=program, _checks=self._checks)
        return other

    @cached_property
    def _checks(self) -> LM3L:
        return LM3L(self.views, self.pairs, self.labels, self.mu, self.tau, self.eta, self.ridge)

    @quietly
    def losses(self, Q: ArrayLike) -> Array:
        """I_k for each view."""
        residuals = self._checks.residuals(self.blocks(Q)[0])
        return np.array([np.maximum(r.mid, 0).mean() for r in residuals])

    def _enclose(self, x: ArrayLike, accuracy: float) -> tuple[Ball, float]:
        return self._objective_at(x, self.prices, accuracy), 0.0

    def _objective_at(self, x: ArrayLike, prices: Array | Ball, accuracy: float) -> Ball:
        objective = partial(self._checks.objective, self.blocks(x)[0], prices)
        return self._tightest(objective, accuracy, (Precision.PLAIN, Precision.EXACT))

    @quietly
    def dual_from(self, x: ArrayLike) -> Array:
        residuals = Ball.joined(self._checks.residuals(self.blocks(x)[0]))
        return self._hinge_weights() * (residuals.mid > 0)

    def _prove(self, dual: Array, accuracy: float) -> tuple[Array, float]:
        limits = self._checks.limits(self.prices)
        guess = np.clip(checks.as_floats(dual, "dual", limits.shape), 0, limits)
        found = best_multiple(
            lambda precision: filter(None, [self._checks.dual(guess, self.prices, precision)]),
            (Precision.PLAIN, Precision.SPLIT),
            accuracy,
        )
        return (found.dual, found.value) if found.value > 0 else (np.zeros_like(guess), LM3L.least)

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
