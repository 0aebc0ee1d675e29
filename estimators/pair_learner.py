"""What the methods that learn from pairs share: drawing them, within the limits and the time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from cvxmetric.estimators.base import MetricLearner
from cvxmetric.estimators.budget import FEWEST_PAIRS, FLOPS_AN_ENTRY
from cvxmetric.estimators.pairs import (
    MOST_PAIRS,
    all_pairs,
    neighbour_pairs,
    random_pairs,
    stratified_sample,
)
from cvxmetric.estimators.training import Training
from cvxmetric.formulations.checks import Array, Indices, as_count


class PairLearner(MetricLearner):
    """A method that learns from similar and dissimilar pairs.

    Parameters
    ----------
    pairs : {"random", "neighbors", "all"}
        How `fit` draws pairs from the classes: at random, half of them similar; each sample with
        its nearest of the same class and of others; or all. A random pair may be drawn again,
        which gives the few similar pairs their half of the weight.
    n_pairs : int or None
        The most pairs to draw. None suits the method and the number of classes.
    n_neighbors : int
        Neighbours of each kind, for ``pairs="neighbors"``.

    Attributes
    ----------
    pairs_ : ndarray of shape (count, 2)
        The pairs that were used, as row numbers in X.
    pair_labels_ : ndarray of shape (count,)
        +1 for a similar pair, -1 for a dissimilar one.
    """

    pairs: str = "random"
    n_pairs: int | None = None
    n_neighbors: int = 3

    _pair_limit: ClassVar[int] = MOST_PAIRS

    def _default_n_pairs(self, data: Training) -> int:
        """The literature's 40 c (c - 1) for c classes, but enough for two and quick for many."""
        c = int(data.classes.max()) + 1
        return min(max(40 * c * (c - 1), 1_000), 50_000)

    def _pair_flops(self, widths: Sequence[int]) -> float:
        """About the work on one pair until a solver has made some iterations."""
        return self._passes * sum(2 * FLOPS_AN_ENTRY * (w + 5) + w**2 / 8 for w in widths)

    def _pairs(
        self, data: Training, near: Sequence[Array] = (), widths: Sequence[int] = ()
    ) -> tuple[Indices, Array]:
        """The user's pairs and labels or those drawn from y, kept as `pairs_`, `pair_labels_`.

        Neighbours are found in the views `near`, or else in those of `data`. The solver measures
        pairs in blocks of these `widths`, or else of those views' own.
        """
        if data.given is not None:
            self._refuse_many(len(data.given[0]), "pass fewer")
        pairs, labels = data.given or self._draw(data, near)
        each = self._pair_flops(widths or [view.shape[1] for view in near or data.views])
        count = data.budget.most(len(pairs), FEWEST_PAIRS, lambda count: count * each, share=1)
        if count < len(pairs):
            kept = stratified_sample((labels > 0).astype(np.intp), count, data.rng)
            data.budget.cuts.append(f"{len(kept):,} of the {len(pairs):,} pairs")
            pairs, labels = pairs[kept], labels[kept]
        self.pairs_, self.pair_labels_ = pairs if data.rows is None else data.rows[pairs], labels
        self._say(f"{len(pairs):,} pairs of {len(data):,} samples")
        return pairs, labels

    def _draw(self, data: Training, near: Sequence[Array]) -> tuple[Indices, Array]:
        y, k = data.classes, as_count(self.n_neighbors, "n_neighbors")
        count = as_count(
            self._default_n_pairs(data) if self.n_pairs is None else self.n_pairs, "n_pairs", 2
        )
        existing = len(y) * (len(y) - 1) // 2
        if self.pairs == "all":
            self._refuse_many(existing, "use pairs='random' and set n_pairs")
            return all_pairs(y)
        if self.pairs == "random":
            self._refuse_many(count, "lower n_pairs")
            return random_pairs(y, count, data.rng)
        if self.pairs == "neighbors":
            self._refuse_many(min(count, 2 * k * len(y)), "lower n_pairs or n_neighbors")
            return neighbour_pairs(near or data.views, y, k, count, data.rng, data.budget)
        raise ValueError(f"pairs must be 'random', 'neighbors' or 'all', not {self.pairs!r}")

    def _refuse_many(self, count: int, remedy: str) -> None:
        if count > self._pair_limit:
            raise ValueError(
                f"{count:,} pairs are too many for {type(self).__name__} "
                f"(the limit is {self._pair_limit:,}): {remedy}"
            )
