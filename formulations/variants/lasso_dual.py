"""A lasso variant's lower bound, from any theta, any Z_j and any factors F_m. For every A,

    objective >= <theta, z> - |theta|^2 / 4 - sum_j h_j*(Z_j) + sum_n (lam w_n |a^n| - <G_n, a^n>)

with G = K' theta + (u' F F' u) - sum_j Z_j. The last sum is not negative if every row of G is
within its limit lam w_n. Scaling the whole dual brings that about, or a Z_j takes up the excess.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from cvxmetric.formulations.checks import Array
from cvxmetric.formulations.group_lasso.evaluation import products
from cvxmetric.formulations.terms.penalties import provably_within_lengths
from cvxmetric.formulations.terms.penalty import Penalty
from cvxmetric.formulations.terms.term import largest_share
from cvxmetric.formulations.variants.lasso_free_rows import FreeColumns, column_lengths
from cvxmetric.formulations.variants.lasso_metric import ViewMetric
from cvxmetric.formulations.verified.ball import TINY, UNIT, Ball, gamma
from cvxmetric.formulations.verified.kernels import VerifiedKernel
from cvxmetric.formulations.verified.pairs import Precision


class Guess(NamedTuple):
    theta: Array
    Zs: list[Array]
    factors: list[Array]  # one a view, or none


@dataclass(frozen=True, eq=False)
class LassoDual:
    kernels: Sequence[VerifiedKernel]
    metrics: Sequence[ViewMetric]  # one a view, or none for given kernels
    z: Array
    limits: Array  # lam w_n, rounded down
    penalties: Sequence[Penalty]
    conjugates: Callable[[Sequence[Ball]], float]
    least_penalty: float

    def best(self, guess: Guess, accuracy: float) -> tuple[float, Guess]:
        """The best bound of a few repairs, which end once one has lost at most `accuracy`."""
        best = -math.inf, guess
        hoped = self._value(guess.theta, [Ball(Z) for Z in guess.Zs], 1.0)
        for precision in (Precision.PLAIN, Precision.SPLIT):
            G = self._correlations(guess, precision)
            if not np.isfinite(G.mid).all():
                break
            for repair in self._repairs(guess, G, precision):
                best = max(best, repair, key=lambda found: found[0])
                if best[0] >= hoped - accuracy * abs(hoped) > 0:
                    return best
            if self.limits.all() and (G.radii.sum(axis=1) <= accuracy * self.limits).all():
                break
        return best

    def _correlations(self, guess: Guess, precision: Precision) -> Ball:
        transposed = [K.transposed() for K in self.kernels]
        G = products(transposed, guess.theta, np.arange(len(self.z)), precision)
        if guess.factors:
            forms = (m.forms(F) for m, F in zip(self.metrics, guess.factors, strict=True))
            G += Ball.joined(forms, np.column_stack)
        for Z in guess.Zs:
            G -= Ball(Z, 2 * UNIT * np.abs(Z) + (Z != 0) * math.sqrt(TINY))
        return G

    def _repairs(
        self, guess: Guess, G: Ball, precision: Precision
    ) -> Iterator[tuple[float, Guess]]:
        Zs, free = [Ball(Z) for Z in guess.Zs], not self.limits.all()
        if not free:
            yield self._best_multiple(guess, Zs, self._share_within_limits(G))
        excess = G - provably_within_lengths(G.mid, self.limits)
        for j, penalty in enumerate(self.penalties):
            # A user's conjugate sees no radius, so it is used only where nothing else will do.
            if penalty.is_ours or free:
                yield self._absorbed(guess, Zs, j, Zs[j] + excess)
        if free and (columns := self._free_columns) is not None:
            yield self._charged(guess, G, columns, precision)

    def _absorbed(self, guess: Guess, Zs: list[Ball], j: int, Z: Ball) -> tuple[float, Guess]:
        most = largest_share(lambda t: self.penalties[j].conjugate_ceiling(t * Z) < math.inf)
        return self._best_multiple(guess, [*Zs[:j], Z, *Zs[j + 1 :]], most)

    def _share_within_limits(self, G: Ball) -> float:
        limited = self.limits > 0
        longest = G[limited].norms(axis=1).upper
        return min(float((self.limits[limited] / longest).min(initial=2.0)) * (1 - gamma(2)), 1.0)

    def _value(self, theta: Array, Zs: Sequence[Ball], t: float) -> float:
        scaled = Ball(theta) * t
        fit = (scaled * (self.z[:, None] - scaled / 4)).sum()
        return float((fit - self.conjugates([_times(t, Z) for Z in Zs])).lower)

    def _best_multiple(self, guess: Guess, Zs: Sequence[Ball], most: float) -> tuple[float, Guess]:
        theta = guess.theta
        peak = 2 * float(np.sum(self.z @ theta)) / (float(np.sum(theta**2)) or math.inf)
        if not most > 0:
            return -math.inf, guess
        bound, t = max((self._value(theta, Zs, t), t) for t in {most, peak} if 0 < t <= most)
        factors = [math.sqrt(t) * F for F in guess.factors]
        return bound, Guess(t * theta, [t * Z.mid for Z in Zs], factors)

    @cached_property
    def _free_columns(self) -> list[FreeColumns] | None:
        free, found = np.flatnonzero(self.limits == 0), []
        for K, metric in self._views:
            if (columns := FreeColumns.of(K, free, len(self.z), metric)) is None:
                return None
            found.append(columns)
        return found

    @property
    def _views(self) -> Iterator[tuple[VerifiedKernel, ViewMetric | None]]:
        return zip_longest(self.kernels, self.metrics)

    @cached_property
    def _leverage(self) -> float:
        """The longest fit that one unit of the row penalty can pay for."""
        limited = self.limits > 0
        lengths = np.max([column_lengths(*view)[limited] for view in self._views], axis=0)
        return float((Ball(lengths) / self.limits[limited]).upper.max(initial=0.0))

    def _charged(
        self, guess: Guess, G: Ball, columns: list[FreeColumns], precision: Precision
    ) -> tuple[float, Guess]:
        free = self.limits == 0
        if any(Z[free].any() for Z in guess.Zs) and not all(c.independent for c in columns):
            return -math.inf, guess
        changes = [c.correction(g) for c, g in zip(columns, G.mid[free].T, strict=True)]
        guess = guess._replace(theta=guess.theta - np.column_stack(changes))
        G = self._correlations(guess, precision)
        Zs = [Ball(Z) for Z in guess.Zs]
        bound, scaled = self._best_multiple(guess, Zs, self._share_within_limits(G))
        # A point below `bound` spends at most `level` on its residuals and its row norms.
        level = (Ball.of(bound) - self.least_penalty).clip(0.0)
        fit = Ball(self.z).norms() + level.sqrt() + level * self._leverage
        prices = Ball.joined(c.price(G[free, m]) for m, c in enumerate(columns))
        return float((bound - fit * prices.sum()).lower), scaled


def _times(t: float, Z: Ball) -> Ball:
    """t Z for t <= 1. An exact Z stays exact, within its limits: G's radii cover the rounding."""
    return t * Z if np.any(Z.rad) and t < 1 else Ball(t * Z.mid, Z.rad)
