"""The checks of MMC.

    min  -g(M)  s.t.  <S, M> <= 1,    with g = sum over dissimilar p of sqrt(z_p' M z_p)

For any weights w > 0, Cauchy and Schwarz give g^2 <= sum(1 / w) <W, M>, where W sums w_p z_p z_p'.
So if S - t W is PSD, then g^2 <= sum(1 / w) / t.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cvxmetric.proof.ball import Array, Ball
from cvxmetric.proof.deadline import chunks
from cvxmetric.proof.definite import Pencil
from cvxmetric.proof.pairs import Pairs, Precision


@dataclass(frozen=True, eq=False)
class MMC:
    similar: Pairs
    dissimilar: Pairs
    ridge: float

    @cached_property
    def _scatter(self) -> Ball:
        return self.similar.scatter(np.ones(len(self.similar.pairs)), Precision.PLAIN)

    @cached_property
    def _trace_price(self) -> Ball:
        """The multiple of I in S."""
        (X,), (i, j) = self.similar.views, self.similar.pairs.T
        if all(np.array_equal(X[i[rows]], X[j[rows]]) for rows in chunks(len(i), X.shape[1])):
            return Ball.of(self.ridge)
        return self._scatter.trace() / X.shape[1] * self.ridge

    def objective(self, M: Array, precision: Precision) -> Ball:
        return -self.dissimilar.forms(M, precision).sqrt().sum()

    def spent(self, M: Array, precision: Precision) -> Ball:
        """<S, M>."""
        is_plain = precision is Precision.PLAIN
        terms = self._scatter * M if is_plain else self.similar.forms(M, precision)
        return terms.sum() + self._trace_price * Ball(M).trace()

    def dual(self, w: Array, precision: Precision) -> MMCDual | None:
        if not ((w > 0) & np.isfinite(w)).all():
            return None
        price = max(float(self._trace_price.lower), 0.0)
        if precision is Precision.PLAIN:
            S = self._scatter + price * np.eye(self.similar.side)
        else:
            S = self.similar.scatter(np.ones(len(self.similar.pairs)), precision, price)
        return MMCDual(w, Pencil(S, -self.dissimilar.scatter(w, precision)))


@dataclass(frozen=True, eq=False)
class MMCDual:
    w: Array
    pencil: Pencil  # S - t W

    def bound(self, t: float) -> float:
        if not (t > 0 and self.pencil.is_psd_at(t)):
            return -math.inf
        return -float(((1 / Ball(self.w)).sum() / t).sqrt().upper)
