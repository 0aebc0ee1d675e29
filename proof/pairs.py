"""Distances and scatter matrices of pairs, from the caller's own rows, which are subtracted first.

The difference of two floats has the error of one rounding. That of two centred or mapped rows has
not, which is how a far row can spoil the fast operators.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np

from cvxmetric.proof import rational
from cvxmetric.proof.ball import TINY, UNIT, Array, Ball, Indices, gamma, sum_remainder
from cvxmetric.proof.compiled import MANY_PAIRS
from cvxmetric.proof.deadline import checkpoint, chunks
from cvxmetric.proof.many_pairs import ROWS_A_PRODUCT, CentredSamples

ORDINARY = 1e-10  # relative rounding that well-conditioned data has too: not worth `EXACT`
QUICK_ROUNDING = 1e-11  # relative: only a far row makes the samples' products round worse
PAIRS_A_SAMPLE = 2  # with fewer, products of the samples save nothing


class Precision(IntEnum):
    PLAIN = 0  # float64, with a bound on the rounding
    SPLIT = 1  # products with the error of a single rounding, at five times the cost
    EXACT = 2  # rationals, at a few hundred times the cost


def split_product(left: Array, right: Array) -> Array:
    """left right', each entry within `split_error` times the lengths of its two rows.

    The rows' leading bits are so few that their product is exact, and the rest is too small for
    its rounding to matter (lemma 5).
    """
    bits = _leading_bits(left.shape[1])
    leading = []
    for rows in (left, right):
        peaks = np.abs(rows).max(axis=1, keepdims=True)
        shift = np.ldexp(0.75, np.frexp(peaks)[1] + 53 - bits)
        leading.append((rows + shift) - shift)
    rest = leading[0] @ (right - leading[1]).T + (left - leading[0]) @ right.T
    return leading[0] @ leading[1].T + rest


def split_error(inner: int) -> float:
    return gamma(1) + gamma(inner + 1) * 4 * math.sqrt(inner) * 2.0 ** -_leading_bits(inner)


def _leading_bits(inner: int) -> int:
    return (52 - inner.bit_length()) // 2


def envelope(matrix: Array) -> Array:
    """An s with |M_ab| <= s_a s_b, which for a PSD matrix is about the root of its diagonal."""
    scale = np.sqrt(np.abs(np.diagonal(matrix)))
    empty = np.flatnonzero(scale == 0)
    scale[empty] = np.sqrt(
        np.maximum(np.abs(matrix[empty]).max(1), np.abs(matrix[:, empty]).max(0))
    )
    inverse = 1 / np.where(scale > 0, scale, 1.0)
    parts = chunks(len(matrix), len(matrix))
    ratio = max(((np.abs(matrix[rows]) * inverse).max(1) * inverse[rows]).max() for rows in parts)
    return scale * math.sqrt(max(ratio, 1.0))


def centre(view: Array, pairs: Indices) -> Array:
    """The median of a few paired rows, which far rows cannot move. Any centre is valid."""
    return np.median(view[pairs[:: len(pairs) // 31 + 1, 0]], axis=0) if len(pairs) else view[0]


def covariance(samples: Array) -> Ball:
    """About the exact mean, and divided by the number of samples."""
    centred = Ball(samples) - samples.mean(axis=0)
    centred -= centred.sum(axis=0) / len(samples)  # what rounding left of the mean
    checkpoint(6 * samples.size * samples.shape[1])
    return (centred.T @ centred) / len(samples)


@dataclass(frozen=True, eq=False)
class Pairs:
    """The matrices B_p = sum_k u_pk u_pk', for views k of one width, with u_pk = x_ik - x_jk."""

    views: Sequence[Array]
    pairs: Indices

    @property
    def side(self) -> int:
        return self.views[0].shape[1]

    @cached_property
    def underflow(self) -> float:
        """The most that underflow takes from one term of a distance or a scatter."""
        return 4 * TINY * (1 + 2 * max(max(view.max(), -view.min()) for view in self.views))

    @property
    def flops(self) -> float:
        """Of `forms` and a `scatter`. Gathering a number costs as much as a few hundred."""
        if self.samples is not None:
            mapping = 4 * len(self.views[0]) * self.side
            return len(self.views) * self.side * (mapping + 100 * len(self.pairs))
        return len(self.pairs) * len(self.views) * self.side * (3 * self.side + 200)

    @cached_property
    def samples(self) -> CentredSamples | None:
        """The quicker way, if the pairs are many and share their samples."""
        if len(self.pairs) < max(MANY_PAIRS, PAIRS_A_SAMPLE * len(self.views[0])):
            return None
        centres = [centre(view, self.pairs) for view in self.views]
        return CentredSamples(self.views, centres, self.underflow)

    def take(self, rows: slice | Indices) -> Pairs:
        part = Pairs(self.views, self.pairs[rows])
        vars(part)["underflow"] = self.underflow  # spares another pass over the samples
        return part

    def differences(self, view: Array, rows: slice | Indices) -> Array:
        first, second = self.pairs[rows].T
        differences = view.take(first, axis=0)
        differences -= view.take(second, axis=0)
        return differences

    def forms(self, matrix: Array, precision: Precision = Precision.PLAIN) -> Ball:
        """<B_p, matrix> for every pair."""
        if not matrix.any():
            return Ball(np.zeros(len(self.pairs)), np.zeros(len(self.pairs)))
        if precision is Precision.EXACT and self.can_be_exact(len(self.pairs)):
            return rational.enclosed(self.exact_forms(matrix))
        if precision is not Precision.PLAIN or self.samples is None:
            return self._direct_forms(matrix)
        forms = self.samples.forms(matrix, envelope(matrix)).of(self.pairs)
        wide = np.flatnonzero(~(forms.rad <= QUICK_ROUNDING * np.abs(forms.mid)))
        direct = self.take(wide)._direct_forms(matrix)
        forms.mid[wide], forms.rad[wide] = direct.mid, direct.rad
        return forms

    def _direct_forms(self, matrix: Array) -> Ball:
        count, side = len(self.pairs), self.side
        values, sizes = np.zeros(count), np.zeros(count)
        scale, diagonal = envelope(matrix), np.diagonal(matrix)
        is_diagonal = np.count_nonzero(matrix) == np.count_nonzero(diagonal)
        for rows in chunks(count, 4 * side, least=256):
            for view in self.views:
                u = self.differences(view, rows)
                checkpoint()
                values[rows] += np.einsum(
                    "pa,pa->p", u * diagonal if is_diagonal else u @ matrix, u
                )
                sizes[rows] += (np.abs(u, out=u) @ scale) ** 2
        # Two products of length `side`, a sum over the views, and u's rounding twice (lemma 9).
        terms = len(self.views) * side * side
        return Ball(values, gamma(2 * side + len(self.views) + 2) * sizes + terms * self.underflow)

    def mapped_forms(self, maps: Sequence[Array], matrix: Array) -> Ball:
        """sum_k v' matrix v with v = maps[k]' u_pk, for views of any width and thin maps.

        Here the samples are mapped first, and their errors carried into each pair.
        """
        points, errors = [], []
        scale = envelope(matrix)
        for view, basis in zip(self.views, maps, strict=True):
            centred = view - centre(view, self.pairs)
            checkpoint(2 * view.size * basis.shape[1])
            points.append(centred @ basis)
            sizes = np.abs(centred, out=centred) @ (np.abs(basis) @ scale)
            errors.append(gamma(len(basis) + 2) * sizes + len(basis) * TINY * scale.sum())
        mapped = Pairs(points, self.pairs)
        forms = mapped._direct_forms(matrix)
        moved = np.linalg.norm(errors, axis=0)[self.pairs].sum(axis=1)
        # The radius of `forms` is this multiple of the squared lengths that an error can meet.
        lengths = np.sqrt(forms.rad / gamma(2 * mapped.side + len(points) + 2))
        return forms + Ball(0.0, 1.01 * moved * (2 * lengths + moved))

    def scatter(self, weights: Array, precision: Precision, ridge: float = 0.0) -> Any:
        """ridge I + sum_p w_p B_p for w >= 0: a `Ball`, or at `EXACT` an exact matrix."""
        used, side = np.flatnonzero(weights), self.side
        if precision is Precision.EXACT:
            return self._exact_scatter(used, weights[used]) + rational.matrix(ridge * np.eye(side))
        many = len(used) > PAIRS_A_SAMPLE * len(self.views[0])
        if precision is Precision.PLAIN and many and self.samples is not None:
            ball = self.samples.scatter(self.pairs.take(used, axis=0), weights[used])
            if (np.diagonal(ball.rad) <= ORDINARY * np.diagonal(ball.mid) + TINY**0.5).all():
                return ball + ridge * np.eye(side) if ridge else ball
        split, size = precision is Precision.SPLIT, max(ROWS_A_PRODUCT, side)
        total, lost, count = np.zeros((side, side)), np.zeros((side, side)), 0
        for start in range(0, len(used), size):
            rows = used[start : start + size]
            roots = np.sqrt(weights[rows])[:, None]
            for view in self.views:
                u = self.differences(view, rows)
                u *= roots
                checkpoint(u.size * side)
                part = split_product(u.T, u.T) if split else u.T @ u
                if split:
                    lost += sum_remainder(total, part)
                total += part
                count += 1
        # One product, a sum of `count` parts, and three roundings in each factor (lemma 10).
        error = gamma(min(size, len(used)) + count + 6)
        if split:
            total += lost
            error = split_error(size) + gamma(7 + count * count * UNIT)
        underflow = len(used) * len(self.views) * self.underflow * (1 + weights.max(initial=0.0))
        lengths = np.sqrt(np.diagonal(total) + underflow)
        ball = Ball(total, np.outer(error * lengths, lengths) + underflow)
        return ball + ridge * np.eye(side) if ridge else ball

    def can_be_exact(self, count: int) -> bool:
        """Whether exact arithmetic on this many of the pairs takes at most a few seconds."""
        numbers = count * len(self.views) * self.side
        return numbers * (1 + self.side / 100) + self.side**2 <= rational.MOST_NUMBERS

    def precisions(self, count: int) -> list[Precision]:
        """Those in which to try a scatter of this many pairs, in turn."""
        exact = self.side <= rational.LARGEST_SIDE and self.can_be_exact(count)
        return list(Precision) if exact else [Precision.PLAIN, Precision.SPLIT]

    def exact_differences(self, rows: slice | Indices) -> tuple[rational.Integers, Fraction]:
        """The u_pk of these pairs as rows, view after view."""
        checkpoint(100 * rational.FLOPS_A_PRODUCT * self.pairs[rows].size * self.side)
        ends, unit = rational.integers(np.stack([view[self.pairs[rows]] for view in self.views]))
        return (ends[:, :, 0] - ends[:, :, 1]).reshape(-1, self.side), unit

    def exact_forms(self, matrix: Array) -> list[Fraction]:
        forms, (entries, entry_unit) = [], rational.integers(matrix)
        for rows in chunks(len(self.pairs), len(self.views) * self.side):
            u, unit = self.exact_differences(rows)
            sums = (rational.product(u, entries) * u).reshape(len(self.views), -1, self.side)
            forms += (sums.sum(axis=(0, 2)) * (unit * unit * entry_unit)).tolist()
        return forms

    def factored_forms(self, factor: rational.Matrix, core: rational.Matrix) -> list[Fraction]:
        """<B_p, factor core factor'>, exactly."""
        if not len(self.pairs):
            return []
        checkpoint(rational.FLOPS_A_PRODUCT * self.pairs.size * self.side * core.nrows())
        mapped = rational.scaled(*self.exact_differences(slice(None))) * factor
        products = np.array(mapped.tolist()) * np.array((mapped * core).tolist())
        sums = products.reshape(len(self.views), len(self.pairs), -1).sum(axis=(0, 2))
        return [rational.fraction(value) for value in sums]

    def on_spanning_columns(self) -> Pairs | None:
        """The same pairs on columns that determine all their differences. None if all are zero.

        A sum of few B_p is singular as a rule, and no margin can prove a singular matrix PSD.
        """
        varies = np.zeros(self.side, dtype=bool)
        for rows in chunks(len(self.pairs), self.side):
            for view in self.views:
                varies |= self.differences(view, rows).any(axis=0)
        columns, count = np.flatnonzero(varies), len(self.pairs) * len(self.views)
        are_few = count < min(len(columns), rational.LARGEST_SIDE + 1)
        if are_few and count * self.side <= rational.MOST_NUMBERS:
            exact = rational.scaled(*self.exact_differences(slice(None)))
            columns = np.array(rational.independent_columns(exact), dtype=np.intp)
        if not len(columns):
            return None
        samples, renumbered = np.unique(self.pairs, return_inverse=True)
        views = [view[np.ix_(samples, columns)] for view in self.views]
        return Pairs(views, renumbered.reshape(-1, 2))

    def _exact_scatter(self, used: Indices, weights: Array) -> rational.Matrix:
        total = rational.matrix(np.zeros((self.side, self.side)))
        for part in chunks(len(used), len(self.views) * self.side):
            u, unit = self.exact_differences(used[part])
            w, weight_unit = rational.integers(np.tile(weights[part], len(self.views)))
            total += rational.scaled(rational.product(u.T * w, u), unit * unit * weight_unit)
        return total
