"""Which samples train and which test: our own seeded splits, or any scikit-learn splitter's."""

from __future__ import annotations

import copy
import math
import warnings
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.model_selection import (
    GroupShuffleSplit,
    StratifiedGroupKFold,
    StratifiedKFold,
    train_test_split,
)

from cvxmetric.formulations.checks import Indices, as_count, as_number

MOST_SPLITS = 1_000
MOST_STORED_ROWS = 25_000_000  # over all of a splitter's splits: leave-one-out on 5,000 samples
LARGEST_SEED = 2**32 - 1  # scikit-learn's


@dataclass(frozen=True, eq=False)
class Split:
    """Row numbers of the two parts, the seed of the fits, and the `folds` that tuning uses."""

    seed: int
    train: Indices
    test: Indices
    folds: tuple[Split, ...] = ()

    @classmethod
    def stratified(cls, y: Indices, seed: int, test_size: float = 0.2) -> Split:
        """scikit-learn's stratified split. A class of one sample stays in the training part."""
        alone = np.bincount(y)[y] == 1
        rows = np.flatnonzero(~alone)
        n_classes = len(np.unique(y[rows]))
        n_test = math.ceil(_share(test_size) * len(rows))
        if min(n_test, len(rows) - n_test) < n_classes:
            raise ValueError(
                f"test_size {test_size:g} splits {len(rows)} samples into {len(rows) - n_test} and "
                f"{n_test}, but each part needs one for each of the {n_classes} classes"
            )
        train, test = train_test_split(rows, test_size=n_test, stratify=y[rows], random_state=seed)
        return cls(seed, np.r_[train, np.flatnonzero(alone)], test)

    @classmethod
    def one_group_a_class(cls, y: Indices, groups: Indices, seed: int) -> Split:
        """The HM3L paper's category recognition (5.2.1). A class of one group only trains."""
        rng = np.random.default_rng(seed)
        choices = (np.unique(groups[y == c]) for c in np.unique(y))
        held = np.isin(groups, [rng.choice(own) for own in choices if len(own) > 1])
        if not held.any():
            raise ValueError("every class is a single group, so no group can be left out")
        return cls(seed, np.flatnonzero(~held), np.flatnonzero(held))

    def within(self, kept: NDArray[np.bool_]) -> Split:
        """The same split of the samples that are `kept`."""
        folds = tuple(fold.within(kept) for fold in self.folds)
        return Split(self.seed, self.train[kept[self.train]], self.test[kept[self.test]], folds)


def drawn_splits(
    y: Indices, groups: Indices | None, count: int, test_size: float, seed: int
) -> tuple[list[Split], str]:
    """Our own splits, one per seed, and their description."""
    if as_count(count, "splits") > MOST_SPLITS:
        raise ValueError(f"splits must be at most {MOST_SPLITS:,}, not {count:,}")
    seeds = _seeds(seed, count)
    if groups is None:
        return [Split.stratified(y, s, test_size) for s in seeds], "stratified at random"
    if groups_lie_within_classes(y, groups):
        parts = [Split.one_group_a_class(y, groups, s) for s in seeds]
        return parts, "one group of each class left out at random"
    splitters = (GroupShuffleSplit(1, test_size=_share(test_size), random_state=s) for s in seeds)
    parts = [Split(s.random_state, *next(s.split(y, y, groups))) for s in splitters]
    return parts, "whole groups left out at random"


def given_splits(cv: Any, y: Indices, groups: Indices | None, seed: int) -> tuple[list[Split], str]:
    """The splits of a number of folds, a splitter or (train, test) pairs, and their description."""
    splitter = _splitter(cv, "cv", groups is not None, _seeds(seed, 1)[0])
    pairs = _pairs(splitter, "cv", y, groups)
    parts = [Split(s, *pair) for s, pair in zip(_seeds(seed, len(pairs)), pairs, strict=True)]
    if hasattr(splitter, "split") and not hasattr(splitter, "test_fold"):
        return parts, " ".join(repr(splitter).split())
    return parts, "as given"


def with_folds(split: Split, inner_cv: Any, y: Indices, groups: Indices | None) -> Split:
    """Add folds of the training part, in which no test sample takes part."""
    if not isinstance(inner_cv, Integral) and not hasattr(inner_cv, "split"):
        raise ValueError(f"inner_cv must be a number of folds or a splitter, not {inner_cv!r}")
    rows = split.train
    splitter = _splitter(inner_cv, "inner_cv", groups is not None, split.seed)
    pairs = _pairs(splitter, "inner_cv", y[rows], None if groups is None else groups[rows])
    return replace(split, folds=tuple(Split(split.seed, rows[a], rows[b]) for a, b in pairs))


def group_numbers(groups: Any, n_samples: int) -> Indices:
    import pandas as pd

    if np.shape(groups) not in ((n_samples,), (n_samples, 1)):
        raise ValueError(
            f"groups must have one value for each of the {n_samples} samples, "
            f"not the shape {np.shape(groups)}"
        )
    # Sorted, as scikit-learn's splitters number them.
    numbers = pd.factorize(np.asarray(groups, dtype=object).ravel(), sort=True)[0]
    if numbers.min() < 0:
        raise ValueError(f"sample {numbers.argmin() + 1} (counting from 1) has no group")
    return numbers


def groups_lie_within_classes(y: Indices, groups: Indices) -> bool:
    return len(np.unique(np.c_[groups, y], axis=0)) == len(np.unique(groups))


def _splitter(cv: Any, name: str, grouped: bool, seed: int) -> Any:
    if isinstance(cv, Integral):
        kind = StratifiedGroupKFold if grouped else StratifiedKFold
        return kind(as_count(cv, name, least=2), shuffle=True, random_state=seed)
    if isinstance(cv, str | type) or not (hasattr(cv, "split") or isinstance(cv, Iterable)):
        raise ValueError(
            f"{name} must be a number of folds, a scikit-learn splitter such as KFold(5), or a "
            f"list of (train, test) row numbers, not {cv!r}"
        )
    if getattr(cv, "shuffle", True) and getattr(cv, "random_state", seed) is None:
        cv = copy.copy(cv)
        cv.random_state = seed
    return cv


def _pairs(
    splitter: Any, name: str, y: Indices, groups: Indices | None
) -> list[tuple[Indices, Indices]]:
    most = max(MOST_STORED_ROWS // len(y), MOST_SPLITS)
    pairs: list[tuple[Indices, Indices]] = []
    try:
        with warnings.catch_warnings():
            # Small classes are expected, and `_checked` refuses a splitter that ignores groups.
            warnings.simplefilter("ignore", UserWarning)
            for pair in splitter.split(y, y, groups) if hasattr(splitter, "split") else splitter:
                if len(pairs) == most:
                    raise ValueError(f"the limit is {most:,} splits for data of this size")
                pairs.append(_checked(pair, len(y), groups))
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} cannot split these {len(y):,} samples: {error}") from None
    if not pairs:
        raise ValueError(f"{name} gives no split")
    return pairs


def _checked(pair: Any, n: int, groups: Indices | None) -> tuple[Indices, Indices]:
    if (
        not isinstance(pair, Collection)
        or len(pair) != 2
        or not all(np.ndim(part) == 1 for part in pair)
    ):
        raise ValueError("each split must be a pair (train, test); for one, pass [(train, test)]")
    train, test = (_rows(np.asarray(part), n) for part in pair)
    if (both := np.intersect1d(train, test)).size:
        raise ValueError(f"row {both[0]} is in both the training and the test part")
    if groups is not None and np.isin(groups[test], groups[train]).any():
        raise ValueError(
            "a group is in both the training and the test part: use a splitter that keeps groups "
            "whole, such as StratifiedGroupKFold, or give no groups"
        )
    return train, test


def _rows(part: NDArray[Any], n: int) -> Indices:
    rows = np.flatnonzero(part) if part.dtype == bool and len(part) == n else part
    if not rows.size:
        raise ValueError("the training part or the test part of a split is empty")
    if rows.dtype.kind not in "iu" or rows.min() < 0 or rows.max() >= n:
        raise ValueError(f"a part must be row numbers from 0 to {n - 1}, or a mask of {n} booleans")
    return rows.astype(np.intp)


def _share(test_size: float) -> float:
    if not 0 < as_number(test_size, "test_size") < 1:
        raise ValueError(f"test_size must lie between 0 and 1, not {test_size:g}")
    return float(test_size)


def _seeds(first: int, count: int) -> range:
    if as_count(first, "seed", least=0) + count - 1 > LARGEST_SEED:
        raise ValueError(f"seeds must be at most {LARGEST_SEED}: lower seed")
    return range(first, first + count)
