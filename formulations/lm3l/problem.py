"""Large margin multi-metric learning: our reading of Hu, Lu, Yuan and Tan (ACCV 2014)."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from cvxmetric.formulations.checks import Array, as_floats, as_number
from cvxmetric.formulations.lm3l.step import LM3LStep
from cvxmetric.formulations.problem import Dual, Finding, Point
from cvxmetric.formulations.verified_problem import VerifiedProblem
from cvxmetric.proof.ball import Ball
from cvxmetric.proof.lm3l import LM3L, sum_to_one, view_prices

STEERING = 1e-9  # the accuracy of the stationarity measure
LARGEST_EXPONENT = 50  # keeps K^q finite


class LM3LPoint(NamedTuple):
    Q: Array
    weights: Array
    multipliers: Array  # of the convex step: they prove how good Q is for these weights


class LM3LProblem(VerifiedProblem):
    """Large margin multi-metric learning (our reading of Hu, Lu, Yuan and Tan, ACCV 2014).

        min (1/K) sum_k (K w_k)^q I_k + (ridge / K) tr Q
            + eta mean_{i, k<l} |W_k' x_ik - W_l' x_il|^2
        I_k = mean_p [tau + y_p (d_pk - mu)]+

    W_k maps the centred view k, d_pk is pair p's squared distance there, Q = W W' for the stacked
    maps, and w is on the simplex. A point is (Q, w, the multipliers of the step in Q).

    That is convex in Q and in w, but not in both. A point is stationary when neither alone can
    lower the objective, and `gaps` proves how far each could. The only global bound is zero.

    Parameters
    ----------
    views : sequence of arrays
        One samples x features array per view.
    pairs : array of shape (m, 2)
        The row numbers of each pair's samples.
    labels : array of shape (m,)
        y: +1 for a similar pair, -1 for a dissimilar one.
    q : float, default=8.0
        A larger one keeps the weights more even. Above 1, and at most 50.
    mu, tau : float, default=1.0 and 0.5
        Similar pairs should lie within mu - tau, and dissimilar ones beyond mu + tau.
    eta : float, default=0.1
        The price of disagreement between a sample's views.
    ridge : float, default=0.001
        The price of the maps' size, which is our addition.
    """

    convex = False

    q: float
    uniform: LM3LStep  # the step at equal weights

    def __init__(
        self,
        views: Iterable[ArrayLike],
        pairs: ArrayLike,
        labels: ArrayLike,
        q: float = 8.0,
        mu: float = 1.0,
        tau: float = 0.5,
        eta: float = 0.1,
        ridge: float = 0.001,
    ) -> None:
        self._set(q=as_number(q, "q"), uniform=LM3LStep(views, pairs, labels, mu, tau, eta, ridge))
        if not 1 < self.q <= LARGEST_EXPONENT:
            raise ValueError(f"q must be above 1 and at most {LARGEST_EXPONENT}, not {self.q:g}")

    def __repr__(self) -> str:
        return f"LM3LProblem(q={self.q:g}, {self.uniform!r})"

    def arguments(self) -> dict[str, Any]:
        shared = self.uniform.arguments()
        return {name: shared[name] for name in shared if name != "prices"} | {"q": self.q}

    def step(self, weights: ArrayLike) -> LM3LStep:
        """The convex problem in Q at these view weights."""
        w = as_floats(weights, "weights", shape=self.uniform.prices.shape)
        if w.min() < 0:
            raise ValueError("weights must not be negative")
        return self.uniform.priced(view_prices(w, self.q).mid)

    def best_weights(self, Q: ArrayLike) -> Array:
        """w_k in proportion to I_k^(-1 / (q - 1)). Views without loss share all the weight."""
        losses = self.uniform.losses(Q)
        least = losses.min()
        shares = (least / losses) ** (1 / (self.q - 1)) if least else 1.0 * (losses == 0)
        return shares / shares.sum()

    def _enclose(self, x: Point, accuracy: float) -> tuple[Ball, float]:
        Q, weights, _ = self._parts(x)
        if weights.min() < 0:
            raise ValueError("weights must not be negative")
        return self.uniform._objective_at(Q, view_prices(weights, self.q), accuracy), 0.0

    def _is_in_domain(self, x: Point, source: Any) -> bool:
        Q, weights, _ = self._parts(x)
        return sum_to_one(weights) and self.uniform._is_in_domain(Q, source)

    def gaps(self, x: Point) -> tuple[float, float]:
        """The shares of the objective that a new Q, and new weights, can gain at most."""
        Q, weights, multipliers = self._parts(x)
        step = self.step(weights)
        value, bound = step.evaluate(Q, STEERING)[0], step.proved_bound(multipliers, STEERING)[1]
        reweighted = self.step(self.best_weights(Q)).evaluate(Q, STEERING)[0]
        return max(value - bound, 0) / (value or 1.0), max(value - reweighted, 0) / (value or 1.0)

    def stationarity(self, x: Point) -> float:
        return max(self.gaps(x))

    def explain(self, x: Point, dual: Dual) -> list[Finding]:
        value, (in_Q, in_weights) = self.objective(x), self.gaps(x)
        return [
            Finding("convex step", in_Q * value, "Q is not proved optimal for the weights"),
            Finding("view weights", in_weights * value, "the weights are not the best for Q"),
        ]

    def initial_point(self) -> LM3LPoint:
        step = self.uniform
        return LM3LPoint(step.initial_point(), step.prices, np.zeros_like(step.program.offsets))

    def project(self, x: Point) -> LM3LPoint:
        """The nearest PSD matrix, and the weights' positive parts scaled to sum to 1."""
        Q, weights, multipliers = self._parts(x)
        kept = np.maximum(weights, 0)
        if not kept.any():
            raise ValueError("at least one view's weight must be positive")
        return LM3LPoint(self.uniform.project(Q), kept / kept.sum(), multipliers)

    def split_answer(self, answer: Any) -> tuple[Point, None]:
        return answer, None

    def prior_bound(self) -> float:
        return LM3L.least

    def _prove(self, dual: Dual, accuracy: float) -> tuple[None, float]:
        return None, LM3L.least

    def complexity(self, x: Point) -> tuple[str, int]:
        return self.uniform.complexity(self._parts(x).Q)

    def _parts(self, x: Point) -> LM3LPoint:
        if not isinstance(x, tuple | list) or len(x) != 3:
            raise ValueError("x must be (Q, weights, multipliers); the multipliers may be zeros")
        step = self.uniform
        return LM3LPoint(
            step.blocks(x[0])[0],
            as_floats(x[1], "weights", shape=step.prices.shape),
            as_floats(x[2], "multipliers", shape=step.program.offsets.shape),
        )
