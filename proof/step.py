"""The checks of HM3L's M-step, with any loss and penalties.

With r_p = y_p (dist_p - b_p) and dist_p = <A_p, M>, the problem and its dual are

    min  tr M + sum_p c_p loss(r_p) + sum_j h_j(M)                     over PSD M
    max  -sum_p (y_p b_p lam_p + c_p loss*(lam_p / c_p)) - sum_j h_j*(Z_j)
         s.t.  I + sum_p y_p lam_p A_p + sum_j Z_j  PSD

At C = inf the loss is the constraint r_p <= 0, and lam_p is any number from zero up.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from cvxmetric.proof import rational, terms
from cvxmetric.proof.ball import (
    TINY,
    UNIT,
    Array,
    Ball,
    Indices,
    gamma,
    scaled_without_underflow,
    total,
)
from cvxmetric.proof.deadline import checkpoint, chunks
from cvxmetric.proof.definite import eigenvalue_ceilings, is_psd, margin, upper_factor
from cvxmetric.proof.hinges import HingeDual, Slack
from cvxmetric.proof.pairs import QUICK_ROUNDING, Pairs, Precision, envelope
from cvxmetric.proof.verdict import REFUSED, Bound

PAIRS_AT_ONCE = 1 << 18  # keeps the balls' temporary arrays small

Rows = slice | Indices


class Residuals(NamedTuple):
    """r_p at M for the pairs `rows`, which are all that may cost anything."""

    M: Array
    rows: Indices
    values: Ball


@dataclass(frozen=True, eq=False)
class Step:
    pairs: Pairs
    labels: Array
    mu: float
    beta: float
    C: float
    alpha: float
    loss: terms.Loss
    penalties: Sequence[terms.Penalty]
    weights: Array | None  # which multiply c_p
    thresholds: Array | None  # b_p, in the place of mu and beta

    @property
    def is_hard(self) -> bool:
        return math.isinf(self.C)

    def b(self, rows: Rows = slice(None)) -> Array:
        if self.thresholds is not None:
            return self.thresholds[rows]
        return np.where(self.labels[rows] > 0, self.mu, self.beta)

    def counts(self, rows: Rows = slice(None)) -> Array:
        """Whether c_p is positive. Hard constraints take no notice of alpha."""
        similar, dissimilar = (self.is_hard or price > 0 for price in self._exact_prices)
        priced = np.where(self.labels[rows] > 0, similar, dissimilar)
        return priced if self.weights is None else priced & (self.weights[rows] > 0)

    @cached_property
    def _exact_prices(self) -> tuple[Fraction, Fraction]:
        """c_p of a similar and of a dissimilar pair, before its weight."""
        C, alpha = Fraction(0 if self.is_hard else self.C), Fraction(self.alpha)
        return C * alpha, C * (1 - alpha)

    def prices(self, rows: Rows) -> Ball:
        """c_p."""
        prices = rational.enclosed(self._exact_prices)[1 * (self.labels[rows] < 0)]
        return prices if self.weights is None else prices * self.weights[rows]

    # A point

    def residuals(self, M: Array) -> Residuals:
        samples = self.pairs.samples
        quick = samples.forms(M, envelope(M)) if samples and M.any() else None
        rows, parts = [], []
        for part in chunks(len(self.labels), 1, least=PAIRS_AT_ONCE):
            own = self.pairs.take(part)
            r = self._residuals_from(quick.of(own.pairs) if quick else own.forms(M), part)
            may_cost = self.counts(part)
            if self.loss.one_sided:
                may_cost &= r.upper > 0
            kept = np.flatnonzero(may_cost)
            r = r[kept]
            if quick:
                wide = np.flatnonzero(~(r.rad <= QUICK_ROUNDING * self.largest_threshold))
                direct = self._residuals_from(
                    own.take(kept[wide]).forms(M), part.start + kept[wide]
                )
                r = r.replaced(wide, direct)
            rows.append(part.start + kept)
            parts.append(r)
        return Residuals(M, np.concatenate(rows), Ball.joined(parts))

    @cached_property
    def largest_threshold(self) -> float:
        if self.thresholds is None:
            return max(self.mu, self.beta)
        return float(self.thresholds.max(where=self.counts(), initial=0.0))

    def _residuals_from(self, forms: Ball, rows: Rows) -> Ball:
        distances = forms / len(self.pairs.views) if np.any(forms.rad) else forms
        return (distances - self.b(rows)).signed(self.labels[rows])

    def recomputed(self, residuals: Residuals, chosen: Indices) -> Residuals:
        """With the chosen entries in exact arithmetic, unless they are too many."""
        rows = residuals.rows[chosen]
        if not (len(rows) and self.pairs.can_be_exact(len(rows))):
            return residuals
        sums = self.pairs.take(rows).exact_forms(residuals.M)
        exact = rational.enclosed(self._exact_residuals(sums, rows))
        return residuals._replace(values=residuals.values.replaced(chosen, exact))

    def _exact_residuals(self, sums: Sequence[Fraction], rows: Indices) -> list[Fraction]:
        each = zip(sums, self.labels[rows], self.b(rows), strict=True)
        return [int(y) * (form / len(self.pairs.views) - Fraction(b)) for form, y, b in each]

    def costs(self, residuals: Residuals) -> Ball:
        """c_p loss(r_p)."""
        return self.loss.enclosure(residuals.values) * self.prices(residuals.rows)

    def objective(self, residuals: Residuals) -> Ball:
        value = Ball(residuals.M).trace()
        if self.penalties:
            value += terms.penalty_sum(self.penalties, residuals.M)
        return value if self.is_hard else value + self.costs(residuals).sum()

    def violation(self, residuals: Residuals) -> float:
        """An upper bound on that of the pairs and the caps. Zero proves a PSD point feasible."""
        of_pairs = float(residuals.values.upper.max(initial=0.0)) if self.is_hard else 0.0
        return max(of_pairs, terms.penalty_violation(self.penalties, residuals.M))

    def exact_upper_bound(self, factor: rational.Matrix, core: rational.Matrix) -> float:
        """The objective of M = factor core factor', if it is proved to meet hard constraints.

        Where the constraints leave no interior, no float matrix need meet them.
        """
        if not (self.is_hard and core == core.transpose() and is_psd(core)):
            return math.inf
        rows = np.flatnonzero(self.counts())
        sums = self.pairs.take(rows).factored_forms(factor, core)
        if self.penalties or any(r > 0 for r in self._exact_residuals(sums, rows)):
            return math.inf
        trace = rational.trace(factor.transpose() * factor * core)
        return float(rational.enclosed([trace])[0].upper)

    # A dual

    @cached_property
    def least(self) -> float:
        """The bound that zero multipliers prove."""
        of_pairs = 0.0 if self.loss.is_ours else self._pairs_value(np.zeros(len(self.labels)))
        of_penalties = terms.least_penalty(self.penalties, (self.pairs.side,) * 2)
        return float((Ball.of(of_pairs) + of_penalties).lower)

    @cached_property
    def limits(self) -> tuple[Any, Any]:
        """The least and the largest lam_p for which lam_p / c_p is proved to be a slope."""
        low, high = (0.0, math.inf) if self.is_hard else self.loss.slopes
        least = -self._rounded_down(-low) if low else 0.0
        return least, self._rounded_down(high)

    def _rounded_down(self, slope: float) -> Array:
        """c_p times the slope."""
        if math.isinf(slope):
            return np.where(self.counts(), slope, 0.0)
        ends = (rational.rounded_down(price * Fraction(slope)) for price in self._exact_prices)
        products = np.where(self.labels > 0, *ends)
        if self.weights is None:
            return products
        weighted = (Ball(products) * self.weights).lower
        return np.where(self.counts(), np.maximum(weighted, 0) if slope >= 0 else weighted, 0.0)

    def _is_admissible(self, lam: Array) -> bool:
        least, most = self.limits
        return bool(((least <= lam) & (lam <= most) & np.isfinite(lam)).all())

    def _pairs_value(self, lam: Array) -> float:
        """A lower bound on -sum_p (y_p b_p lam_p + c_p loss*(lam_p / c_p))."""
        if not self._is_admissible(lam):
            return -math.inf
        is_free_at_zero = self.is_hard or (self.loss.is_ours and self.loss.one_sided)
        rows = np.flatnonzero(lam if is_free_at_zero else self.counts())
        used, y = lam[rows], self.labels[rows]
        if self.thresholds is None:
            cost = self.mu * Ball(used[y > 0]).sum() - self.beta * Ball(used[y < 0]).sum()
        else:
            cost = (Ball(used) * (y * self.thresholds[rows])).sum()
        if not (self.is_hard or (self.loss.is_ours and isinstance(self.loss, terms.Hinge))):
            prices = self.prices(rows)
            cost += (prices * self.loss.conjugate_ceiling(used / prices)).sum()
        return -float(cost.upper)

    def slack(self, lam: Array, precision: Precision) -> Slack | None:
        """K times I + sum_p y_p lam_p A_p, or a smaller matrix that is PSD only if this is."""
        if not self._is_admissible(lam):
            return None
        used, views = np.flatnonzero(lam), len(self.pairs.views)
        pulls = self.labels * lam
        is_narrow = self.pairs.side > 2 * len(used) * views > 0
        if is_narrow and precision is not Precision.EXACT and not self.penalties:
            return _on_the_rows(self.pairs.take(used), pulls[used])
        identity = views * np.eye(self.pairs.side)
        cost = rational.matrix(identity) if precision is Precision.EXACT else Ball(identity)
        near = self.pairs.scatter(np.maximum(pulls, 0), precision)
        far = self.pairs.scatter(np.maximum(-pulls, 0), precision)
        return Slack(cost, near, far)

    def dual(self, lam: Array, precision: Precision) -> StepDual | None:
        """None unless each lam_p / c_p is a slope of the loss."""
        slack = self.slack(lam, precision)
        return None if slack is None else StepDual(self, lam, slack)

    # A ray

    def refutes(self, lam: Array, precision: Precision) -> bool:
        """Whether no PSD M meets the pairs (Farkas): sum_p y_p lam_p A_p is PSD, and y'(b lam) < 0.

        A feasible M would make the inner product of that sum with M negative.
        """
        used = np.flatnonzero(lam)
        if not (self.is_hard and len(used) and self._is_admissible(lam)):
            return False
        offsets = self.labels[used] * self.b(used)
        if rational.integers(lam[used])[0] @ rational.integers(offsets)[0] >= 0:
            return False
        narrow = self.pairs.take(used).on_spanning_columns()
        if narrow is None:
            return True
        if precision not in narrow.precisions(len(used)):
            return False
        near = narrow.scatter(lam[used] * (self.labels[used] > 0), precision)
        far = narrow.scatter(lam[used] * (self.labels[used] < 0), precision)
        return is_psd(near - far)

    def refutes_with_caps(self, lam: Array, Zs: Sequence[Array]) -> bool:
        """Whether no PSD M meets both the pairs and the caps, whose multipliers are among the Z_j.

        With G = sum_p y_p lam_p A_p, a feasible M has gain + <G + sum Z, M> - sum <Z, M> <= 0.
        """
        caps = [
            (h, Z)
            for h, Z in zip(self.penalties, Zs, strict=True)
            if isinstance(h, terms.Cap) and h.is_ours
        ]
        slack = self.slack(lam, Precision.PLAIN) if caps and self.is_hard else None
        if slack is None:
            return False
        G = (slack.near - slack.far) / len(self.pairs.views)
        deficit = eigenvalue_ceilings(-G - _symmetric_sum([Z for _, Z in caps]))[-1]
        largest_trace = Ball.of(min(h.c for h, _ in caps)) * self.pairs.side
        priced = total(Ball.of(h.conjugate_ceiling(Ball(Z))) for h, Z in caps)
        return bool(self._pairs_value(lam) > (largest_trace * deficit + priced).upper)


@dataclass(frozen=True, eq=False)
class StepDual:
    """The pairs' part of a dual point, which any Z_j complete."""

    step: Step
    lam: Array
    slack: Slack

    def completed(self, Zs: Sequence[Array]) -> HingeDual:
        """The Z_j are scaled along with the near pairs' multipliers."""
        step = self.step

        def value(lam: Array, factor: float) -> Bound:
            scaled: list[Any] = [scaled_without_underflow(Z, factor) for Z in Zs]
            if any(Z is None for Z in scaled):
                return REFUSED
            conjugates = terms.conjugate_sum(step.penalties, scaled)
            bound = float((Ball.of(step._pairs_value(lam)) - conjugates).lower)
            return Bound(bound, (lam, scaled)) if bound < math.inf else REFUSED

        dual = HingeDual(self.lam, step.labels * self.lam < 0, [self.slack], value)
        if not any(Z.any() for Z in Zs):
            return dual
        extra = _symmetric_sum(Zs) * len(step.pairs.views)
        if not isinstance(self.slack.near, Ball):
            if not np.isfinite(extra.upper - extra.lower).all():
                return replace(dual, value=lambda lam, factor: REFUSED)
            # An exact matrix that lies below all of the ball (lemma 6).
            extra = rational.matrix(extra.mid) - rational.matrix(np.diag(margin(extra)))
        return replace(dual, slacks=[self.slack._replace(near=self.slack.near + extra)])


def _symmetric_sum(Zs: Sequence[Array]) -> Ball:
    """Its radii also cover the rounding of a multiple of each Z (lemma 12)."""
    summed = total(Ball(Z, 2 * UNIT * np.abs(Z) + TINY) for Z in Zs)
    return (summed + summed.T) / 2


def _on_the_rows(pairs: Pairs, pulls: Array) -> Slack:
    """The slack for fewer differences than columns.

    If the weighted differences V have V V' <= R R', then V = R W with |W| <= 1, and
    K I + V' Y V is at least W' (K I + R' Y R) W.
    """
    views, sizes = len(pairs.views), np.abs(pulls)
    V = np.vstack([pairs.differences(view, slice(None)) for view in pairs.views])
    V *= np.tile(np.sqrt(sizes), views)[:, None]
    checkpoint(V.size * len(V))
    inner = V @ V.T
    underflow = pairs.side * pairs.underflow * (1 + sizes.max())
    lengths = np.sqrt(np.diagonal(inner) + underflow)
    # Each entry of V has three roundings, and an inner product adds `side` more (lemma 10).
    R = upper_factor(Ball(inner, gamma(pairs.side + 6) * np.outer(lengths, lengths) + underflow))
    if R is None:
        R = np.full(inner.shape, math.nan)
    is_near = np.tile(pulls > 0, views)
    near = Ball(R[is_near].T) @ R[is_near]
    far = Ball(R[~is_near].T) @ R[~is_near]
    return Slack(Ball(views * np.eye(len(R))), near, far)
