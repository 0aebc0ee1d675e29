"""The data as a method sees it, the problem that it poses, and the map for new samples."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from cvxmetric.estimators.budget import Budget
from cvxmetric.estimators.inputs import Matrix
from cvxmetric.estimators.pairs import stratified_sample
from cvxmetric.estimators.scaling import ViewScaling
from cvxmetric.formulations.checks import Array, Indices
from cvxmetric.formulations.problem import Problem
from cvxmetric.solvers.solution import Solution

FeatureMap = Callable[[Matrix, Array], Array]  # of `ViewScaling.implicit`'s matrix and offset


@dataclass(frozen=True, eq=False)
class Block:
    """The columns that one factor acts on: a view, or all views side by side."""

    members: tuple[int, ...]
    scalings: tuple[ViewScaling, ...]
    feature_map: FeatureMap | None = None  # for a block of one view
    basis: Array | None = None  # orthonormal columns, where the block is reduced
    most: int | None = None  # the limit on their number

    def features(self, views: Sequence[Matrix]) -> Array:
        """What `metrics_` acts on."""
        if self.feature_map is not None:
            return self.feature_map(*self.scalings[0].implicit(views[self.members[0]]))
        parts = [s.apply(views[k]) for k, s in zip(self.members, self.scalings, strict=True)]
        return parts[0] if len(parts) == 1 else np.hstack(parts)

    def product(self, views: Sequence[Matrix], matrix: Array) -> Array:
        """`features(views) @ matrix`, without making a sparse view dense."""
        if self.feature_map is None and any(sparse.issparse(views[k]) for k in self.members):
            return np.asarray(sum(self.shares(views, matrix)))
        return self.features(views) @ matrix

    def shares(self, views: Sequence[Matrix], matrix: Array) -> Iterator[Array]:
        """What each member adds to `product`."""
        if self.feature_map is not None:
            yield self.features(views) @ matrix
            return
        for k, scaling, part in zip(self.members, self.scalings, self.split(matrix), strict=True):
            yield scaling.product(views[k], part)

    def split(self, matrix: Array) -> list[Array]:
        """The rows of a factor that belong to each member."""
        return np.split(matrix, np.cumsum([len(scaling.centre) for scaling in self.scalings])[:-1])

    def reduced(self, views: Sequence[Matrix]) -> Array:
        """What the problem is posed on."""
        return self.features(views) if self.basis is None else self.product(views, self.basis)

    def lifted(self, factor: Array) -> Array:
        """A factor on `reduced` as one on `features`."""
        return factor if self.basis is None else self.basis @ factor


@dataclass(frozen=True, eq=False)
class Training:
    """Scaled, centred and reduced training data, with its classes, pairs or triplets."""

    raw: Sequence[Matrix]
    blocks: Sequence[Block]
    rng: np.random.Generator
    y: Indices | None = None  # classes 0, 1, ...; only in `fit`
    given: tuple[Indices, Array] | None = None  # the pairs and labels of `fit_pairs`
    triplets: Indices | None = None  # those of `fit_triplets`
    rows: Indices | None = None  # where `raw` stands in X, if it is not all of it
    budget: Budget = field(default_factory=Budget)
    previous: tuple[Problem, Solution] | None = None  # of the last fit, for a warm start

    def __len__(self) -> int:
        return self.raw[0].shape[0]

    def with_fewer_samples(self, count: int) -> Training:
        """About `count` of the labelled samples, two or more of each class. `raw` is not cut."""
        kept = stratified_sample(self.classes, count, self.rng)
        rows = kept if self.rows is None else self.rows[kept]
        return replace(self, y=self.classes[kept], rows=rows)

    def each_view(self) -> Iterator[Array]:
        """`views` one at a time and not kept, for a problem that makes its own copy."""
        return (block.reduced(self.raw) for block in self.blocks)

    @cached_property
    def views(self) -> list[Array]:
        """One samples x features array per block."""
        return list(self.each_view())

    @cached_property
    def X(self) -> Array:
        """The blocks side by side."""
        return self.views[0] if len(self.views) == 1 else np.hstack(self.views)

    @property
    def classes(self) -> Indices:
        """`y`, for a method that cannot do without it."""
        if self.y is None:
            raise ValueError("this method learns from class labels: use fit(X, y), not fit_pairs")
        return self.y


class Posed(NamedTuple):
    """A method's problem, and the way from its solution to one factor per block."""

    problem: Problem
    factors: Callable[[Solution], Sequence[Array]]
    start: Any = None
