"""The checks of LMNN, HMML and MKE.

    min  pull sum d(i, j) + trace_price sum_k tr M_k + price sum [1 + d(i, j) - d(i, l)]+

d sums the views' squared distances, (i, j) runs over the neighbour pairs, and l over i's impostors.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from cvxmetric.proof import rational
from cvxmetric.proof.ball import TINY, Array, Ball, Indices, gamma, total
from cvxmetric.proof.deadline import chunks
from cvxmetric.proof.hinges import HingeDual, Slack
from cvxmetric.proof.pairs import Pairs, Precision, envelope
from cvxmetric.proof.verdict import Bound

TRIPLETS_AT_ONCE = 1 << 20  # bounds the memory, and lets many triplets share each pair


@dataclass(frozen=True, eq=False)
class Triplets:
    views: Sequence[Array]
    neighbours: Indices
    impostors: Indices  # a class for each sample, or rows (i, l) sorted by i
    count: int  # of triplets
    price: Fraction
    pull: Fraction
    trace_price: float

    least = 0.0  # no term is negative

    def listed(self, numbers: Indices) -> Indices:
        """(i, j, l) for these triplets, which run through the neighbour pairs in order."""
        if self.impostors.ndim == 1:
            return class_triplets(self.neighbours, self.impostors, numbers)
        anchors = self.impostors[:, 0]
        first = np.searchsorted(anchors, self.neighbours[:, 0], "left")
        last = np.searchsorted(anchors, self.neighbours[:, 0], "right")
        ends: Indices = np.cumsum(last - first)
        pair = np.searchsorted(ends, numbers, side="right")
        chosen = self.impostors[last[pair] - (ends[pair] - numbers), 1]
        return np.column_stack([self.neighbours[pair], chosen])

    def objective(self, metrics: Sequence[Array], precision: Precision) -> Ball:
        prices = rational.enclosed([self.price, self.pull])
        if not any(M.any() for M in metrics):
            return prices[0] * self.count
        if self.impostors.ndim == 1:
            hinges = class_hinges(self.views, metrics, self.neighbours, self.impostors, precision)
        else:
            every = self.listed(np.arange(self.count))
            hinges = listed_hinges(self.views, metrics, every, precision)
        near = distances(self.views, metrics, self.neighbours, precision).sum()
        traces = total(Ball(M).trace() for M in metrics)
        return prices[0] * hinges + prices[1] * near + self.trace_price * traces

    def dual(self, numbers: Indices, lam: Array, precision: Precision) -> HingeDual | None:
        """For multipliers that are zero but for these triplets, in rising order."""
        are_distinct = (np.diff(numbers, prepend=-1, append=self.count) > 0).all()
        if not (are_distinct and ((lam >= 0) & (lam <= rational.rounded_down(self.price))).all()):
            return None
        triplets, n = self.listed(numbers), len(self.views[0])
        near, near_weights = _pair_weights(triplets[:, [0, 1]], lam, n, outwards=-1)
        far, far_weights = _pair_weights(triplets[:, [0, 2]], lam, n, outwards=1)
        pulls = np.full(len(self.neighbours), rational.rounded_down(self.pull))
        slacks = [
            Slack(
                Pairs([view], self.neighbours).scatter(pulls, precision, self.trace_price),
                Pairs([view], near).scatter(near_weights, precision),
                Pairs([view], far).scatter(far_weights, precision),
            )
            for view in self.views
        ]
        return HingeDual(lam, None, slacks, _value)


def _value(lam: Array, factor: float) -> Bound:
    return Bound(float(Ball(lam).sum().lower), lam)


def _pair_weights(pairs: Indices, lam: Array, n: int, outwards: int) -> tuple[Indices, Array]:
    """The distinct pairs with their summed multipliers, rounded down or up.

    Each has room for one more rounding of every multiplier (lemma 12).
    """
    distinct, places = _distinct(pairs, n)
    sums = np.bincount(places, lam) * (1 + outwards * gamma(np.bincount(places) + 4))
    return distinct, np.nextafter(sums, np.inf if outwards > 0 else 0.0) * (sums > 0)


def class_triplets(neighbours: Indices, classes: Indices, rows: Indices) -> Indices:
    """(i, j, l) for these triplet numbers, where l runs over the samples of other classes."""
    impostor_counts = len(classes) - np.bincount(classes)
    starts = np.r_[0, np.cumsum(impostor_counts[classes[neighbours[:, 0]]])]
    pair = np.searchsorted(starts, rows, side="right") - 1
    place = rows - starts[pair]
    # The impostor in that place lies beyond each class member with no more strangers before it.
    n, order = len(classes), np.argsort(classes, kind="stable")
    labels = classes[order]
    begins = np.searchsorted(labels, labels)
    strangers_before = labels * n + order - (np.arange(n) - begins)
    label = classes[neighbours[pair, 0]]
    passed = np.searchsorted(strangers_before, label * n + place, side="right")
    impostors = place + passed - np.searchsorted(labels, label)
    return np.column_stack([neighbours[pair], impostors])


def distances(
    views: Sequence[Array], metrics: Sequence[Array], pairs: Indices, precision: Precision
) -> Ball:
    """Each pair's squared distance, summed over the views. A repeated pair is measured once."""
    distinct, places = _distinct(pairs, len(views[0]))
    blocks = zip(views, metrics, strict=True)
    return total(Pairs([view], distinct).forms(M, precision) for view, M in blocks)[places]


def listed_hinges(
    views: Sequence[Array], metrics: Sequence[Array], triplets: Indices, precision: Precision
) -> Ball:
    """The sum of [1 + d(i, j) - d(i, l)]+ over these rows (i, j, l)."""
    hinges = Ball.of(0.0)
    for part in chunks(len(triplets), 1, least=TRIPLETS_AT_ONCE):
        near, far = (
            distances(views, metrics, triplets[part][:, [0, k]], precision) for k in (1, 2)
        )
        hinges += (1 + near - far).clip(0.0).sum()
    return hinges


def class_hinges(
    views: Sequence[Array],
    metrics: Sequence[Array],
    neighbours: Indices,
    classes: Indices,
    precision: Precision,
) -> Ball:
    """The same over every sample l of another class.

    A table of inner products rules most triplets out. Its own values do for the others in plain
    precision; beyond that they are listed.
    """
    near = 1 + distances(views, metrics, neighbours, precision)
    hinges, reach = Ball.of(0.0), near.upper
    for rows, table, errors in _distance_tables(views, metrics, neighbours[:, 0]):
        anchors = neighbours[rows, 0]
        # The errors have room to spare for the rounding of this comparison.
        clear = table >= (reach[rows] + errors[anchors])[:, None] * (1 + gamma(4)) + 2 * errors
        pair, impostor = np.nonzero(~clear & (classes[anchors, None] != classes))
        if precision is Precision.PLAIN:
            far = Ball(table[pair, impostor], errors[anchors[pair]] + errors[impostor])
            hinges += (near[rows][pair] - far).clip(0.0).sum()
        elif len(pair):
            listed = np.column_stack([neighbours[rows][pair], impostor])
            hinges += listed_hinges(views, metrics, listed, precision)
    return hinges


def _distance_tables(
    views: Sequence[Array], metrics: Sequence[Array], anchors: Indices
) -> Iterator[tuple[slice, Array, Array]]:
    """d(i, l) for some anchors and all samples, each within errors[i] + errors[l]."""
    centred = [view - np.median(view, axis=0) for view in views]
    blocks = list(zip(centred, metrics, strict=True))
    points, mapped = np.hstack(centred), np.hstack([X @ (M + M.T) for X, M in blocks])
    lengths, width = np.vecdot(points, mapped) / 2, points.shape[1]
    sizes = sum((np.abs(X) @ envelope(M)) ** 2 for X, M in blocks)
    underflow = 8 * width * width * TINY * (1 + np.abs(points).max())
    # Lemma 9, for sums of `width` terms.
    errors = 2 * gamma(2 * width + 8) * sizes + underflow
    for rows in chunks(len(anchors), len(points), least=256):
        table = lengths[anchors[rows], None] - mapped[anchors[rows]] @ points.T
        yield rows, np.add(table, lengths, out=table), errors


def _distinct(pairs: Indices, n: int) -> tuple[Indices, Indices]:
    codes, places = np.unique(pairs.min(axis=1) * n + pairs.max(axis=1), return_inverse=True)
    return np.column_stack(np.divmod(codes, n)), places
