"""The checks of the multi-wing harmonium, which is not convex.

    min  -tr(W'RW) / 2 - logdet(I - W'W) / 2 + push mean over dissimilar p of h(|W'z_p|^2)

R is the covariance less 2 pull times the similar pairs' mean z z', and h is the hinge at `margin`,
smoothed over s = smoothing * margin. Replacing h by tangents with slopes -a_p in [-1, 0] leaves an
eigenvalue problem, in which an eigenvalue e > 1 among the leading ones earns (e - 1 - log e) / 2.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cvxmetric.proof.ball import Array, Ball, negative_entropy
from cvxmetric.proof.definite import eigenvalue_ceilings, log_determinant
from cvxmetric.proof.pairs import Pairs, Precision, covariance


@dataclass(frozen=True, eq=False)
class MWH:
    similar: Pairs
    dissimilar: Pairs
    n_components: int
    pull: float
    push: float
    margin: float
    smoothing: float

    @cached_property
    def covariance(self) -> Ball:
        return covariance(self.similar.views[0])

    @cached_property
    def _reward(self) -> Ball:
        """R."""
        count = len(self.similar.pairs)
        scatter = self.similar.scatter(np.ones(count), Precision.PLAIN)
        return self.covariance - scatter * (2 * self.pull) / max(count, 1)

    @property
    def _share(self) -> Ball:
        return Ball.of(self.push) / max(len(self.dissimilar.pairs), 1)

    def objective(self, W: Array) -> Ball | None:
        """None unless I - W'W is proved definite."""
        log = log_determinant(np.eye(W.shape[1]) - Ball(W.T) @ W)
        if log is None:
            return None
        s = self.smoothing * Ball.of(self.margin)
        distances = self.dissimilar.mapped_forms([W], np.eye(W.shape[1]))
        hinges = s * ((self.margin - distances) / s).softplus().sum()
        rewarded = ((self._reward @ W) * W).sum()
        return self._share * hinges - (rewarded + log) / 2

    def bound(self, a: Array) -> float:
        if not ((a >= 0) & (a <= 1)).all():
            return -math.inf
        tangent = self._reward + 2 * self._share * self.dissimilar.scatter(a, Precision.PLAIN)
        leading = Ball(np.maximum(eigenvalue_ceilings(tangent)[-self.n_components :], 1))
        intercepts = self.margin * (a - self.smoothing * negative_entropy(a)).sum()
        return float((self._share * intercepts - (leading - 1 - leading.log()).sum() / 2).lower)
