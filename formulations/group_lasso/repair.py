"""Making any guess at the group lasso's dual into one that the kernel accepts.

Each row of G = K' theta + (u' F F' u) - sum_j Z_j must be within its limit lam w_n. Scaling the
whole dual brings that about, or a Z_j takes up the excess. A row whose limit is zero is first
brought near zero by a least-squares change in theta, and the kernel charges for the rest.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from cvxmetric.formulations.checks import Array
from cvxmetric.formulations.operators.kernels import binary_unit
from cvxmetric.formulations.repairs import NEGLIGIBLE, largest_share
from cvxmetric.formulations.terms.penalties import provably_within_lengths
from cvxmetric.proof.ball import TINY, UNIT, Ball, gamma
from cvxmetric.proof.deadline import checkpoint
from cvxmetric.proof.doublets import FreeColumns
from cvxmetric.proof.lasso import Absorber, Correlations, Lasso, LassoDual, row_lengths
from cvxmetric.proof.pairs import Precision
from cvxmetric.proof.verdict import REFUSED, Bound

MOST_ROUNDINGS = 4  # attempts to scale theta so that it is still feasible once it is rounded
MOST_FREE_ENTRIES = 4_000_000  # of one view's free columns, which take a few seconds to enclose
RANK_CUTOFF = 1e-12  # below it, the free columns cannot be told from dependent ones


class DualRepair:
    def __init__(self, lasso: Lasso) -> None:
        self.lasso = lasso
        self.is_free = lasso.limits == 0

    def best_bound(self, guess: LassoDual, accuracy: float) -> Bound:
        """The best of the repairs, which end once one has lost at most `accuracy`."""
        theta = guess.theta
        theta = theta * (np.abs(theta) >= NEGLIGIBLE * np.abs(theta).max())
        if not (self.lasso.penalties or guess.factors or self.is_free.any()):
            return self._of_theta(LassoDual(theta / binary_unit(theta)), theta, accuracy)
        guess = guess._replace(theta=theta)
        best = REFUSED
        slopes = zip(self.lasso.penalties, guess.Zs, strict=True)
        hoped = self._fit(theta, 1.0) - sum(h.conjugate_ceiling(Ball(Z)) for h, Z in slopes)
        for precision in (Precision.PLAIN, Precision.SPLIT):
            correlations = self.lasso.correlations(theta, precision)
            if not np.isfinite(correlations.values.mid).all():
                break
            for found in self._repairs(guess, correlations, precision):
                best = _better(best, found)
                if best.value >= hoped - accuracy * abs(hoped) > 0:
                    return best
            if (correlations.values.radii.sum(axis=1) <= accuracy * self.lasso.limits).all():
                break
        return best

    def _of_theta(self, guess: LassoDual, given: Array, accuracy: float) -> Bound:
        """The best feasible multiple. Only rows that may be the longest get more precision."""
        direction = guess.theta
        limits = self.lasso.limits
        peak = self._peak(direction)
        if not peak > 0:
            return REFUSED
        correlations = self.lasso.correlations(direction, Precision.PLAIN)
        for precision in (Precision.SPLIT, None):
            G = correlations.values
            allowed = _shares(G.largest, limits)
            proved = min(peak, allowed.min())
            hoped = min(peak, _shares(np.fmax(np.abs(G.mid) - G.rad, 0), limits).min())
            if self._fit(direction, proved) >= (1 - accuracy) * self._fit(direction, hoped):
                return self._at(guess, correlations, proved)
            open_rows = np.flatnonzero(allowed <= hoped)
            if precision is not None:
                correlations = correlations.recomputed(open_rows, precision)
        best = self._at(guess, correlations, proved)
        # A rounded multiple has other products, so each is checked anew. The guess goes first.
        unit = binary_unit(given)
        t = unit if self._fit(direction, unit) > self._fit(direction, proved) else hoped
        for attempt in range(MOST_ROUNDINGS):
            scaled = correlations.scaled(t)
            if scaled is None or not t > proved:
                break
            exact = scaled.recomputed(np.flatnonzero(allowed <= t), Precision.EXACT)
            found = self.lasso.bound(exact)
            if found is not REFUSED:
                return _better(best, found)
            t *= min(_shares(exact.values.largest, limits).min(), 1.0) ** (2**attempt)
        return best

    def _repairs(
        self, guess: LassoDual, correlations: Correlations, precision: Precision
    ) -> Iterator[Bound]:
        G = self._remainder(guess, correlations)
        has_free_rows = self.is_free.any()
        if not has_free_rows:
            yield self._best_multiple(guess, correlations, self._share_within_limits(G))
        for j, penalty in enumerate(self.lasso.penalties):
            # A user's conjugate is costly to bound over a ball, so it takes only what it must.
            if penalty.is_ours or has_free_rows:
                yield self._absorbed(guess, correlations, G, j)
        if has_free_rows and self._free_columns is not None:
            changes = [
                (c.columns.mid @ c.whitener) @ (residual @ c.whitener)
                for c, residual in zip(self._free_columns, G.mid[self.is_free].T, strict=True)
            ]
            guess = guess._replace(theta=guess.theta - np.column_stack(changes))
            correlations = self.lasso.correlations(guess.theta, precision)
            most = self._share_within_limits(self._remainder(guess, correlations))
            yield self._best_multiple(guess, correlations, most, free_columns=self._free_columns)

    def _remainder(self, guess: LassoDual, correlations: Correlations) -> Ball:
        """G, with room for what scaling the dual will add to its radii."""
        G = self.lasso.remainder(correlations, guess)
        sizes = np.abs(correlations.values.mid) + sum(np.abs(Z) for Z in guess.Zs)
        return Ball(G.mid, (3 if guess.factors else 1.1) * G.rad + 8 * UNIT * sizes + 64 * TINY)

    def _absorbed(self, guess: LassoDual, correlations: Correlations, G: Ball, j: int) -> Bound:
        penalty = self.lasso.penalties[j]
        rows = np.flatnonzero(self.is_free | penalty.is_ours)
        target = provably_within_lengths(G.mid[rows], self.lasso.limits[rows])
        Z = Ball(guess.Zs[j])
        Z = Z.replaced(rows, Z[rows] + (G[rows] - target))
        most = 1.0 if penalty.is_ours else self._share_within_limits(G)
        most *= largest_share(
            lambda t: penalty.conjugate_ceiling(Ball(t * most * Z.mid, t * Z.rad)) < math.inf
        )
        return self._best_multiple(guess, correlations, most, Absorber(j, rows, target))

    def _share_within_limits(self, G: Ball) -> float:
        limited = ~self.is_free
        return float(_shares(G[limited].largest, self.lasso.limits[limited]).min(initial=1.0))

    def _best_multiple(
        self,
        guess: LassoDual,
        correlations: Correlations,
        most: float,
        absorber: Absorber | None = None,
        **how: Any,
    ) -> Bound:
        best = REFUSED
        for t in {most, self._peak(guess.theta)}:
            if 0 < t <= most:
                scaled = absorber and absorber._replace(target=t * absorber.target)
                best = _better(best, self._at(guess, correlations, t, absorber=scaled, **how))
        return best

    def _at(self, guess: LassoDual, correlations: Correlations, t: float, **how: Any) -> Bound:
        scaled = correlations.scaled(t)
        if scaled is None:  # its entries underflow, so their products must be taken anew
            scaled = self.lasso.correlations(t * (1 - 1e-3) * guess.theta, Precision.EXACT)
        Zs = [t * Z for Z in guess.Zs]
        factors = [math.sqrt(t) * F for F in guess.factors]
        return self.lasso.bound(scaled, Zs, factors, **how)

    def _fit(self, theta: Array, t: float) -> float:
        """<t theta, z> - |t theta|^2 / 4."""
        return t * (float(np.sum(self.lasso.z @ theta)) - t * float(np.vdot(theta, theta)) / 4)

    def _peak(self, theta: Array) -> float:
        """The t at which `_fit` is largest."""
        return 2 * float(np.sum(self.lasso.z @ theta)) / (float(np.vdot(theta, theta)) or math.inf)

    @cached_property
    def _free_columns(self) -> list[FreeColumns] | None:
        rows = np.flatnonzero(self.is_free)
        count = len(self.is_free)
        if len(rows) * count > MOST_FREE_ENTRIES:
            return None
        found = []
        for kernel in self.lasso.kernels:
            free = FreeColumns.of(kernel, rows, count)
            if not np.isfinite(free.columns.mid).all():
                return None
            found.append(replace(free, whitener=_whitener(free.columns.mid)))
        return found if all(free.is_whitened for free in found) else None


def _shares(sizes: Array, limits: Array) -> Array:
    """For each row, the largest factor that keeps it within its limit, with room for rounding."""
    return limits / row_lengths(sizes) * (1 - gamma(sizes.shape[1] + 64))


def _whitener(columns: Array) -> Array:
    scale = np.abs(columns).max(axis=0)
    scale[scale == 0] = np.inf
    checkpoint(10 * columns.size * columns.shape[1])
    _, lengths, right = np.linalg.svd(columns / scale, full_matrices=False)
    kept = lengths > RANK_CUTOFF * lengths[0]
    return right[kept].T / lengths[kept] / scale[:, None]


def _better(first: Bound, second: Bound) -> Bound:
    return second if second.value > first.value else first
