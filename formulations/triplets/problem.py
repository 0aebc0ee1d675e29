"""A linear cost plus a hinge on each triplet (anchor, neighbour, impostor)."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Iterable
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from cvxmetric.formulations import checks
from cvxmetric.formulations.checks import Array, Indices, TooLargeError
from cvxmetric.formulations.hinge.problem import HingeProblem
from cvxmetric.formulations.hinge.program import HingeProgram
from cvxmetric.formulations.operators.hinges import HingeOperator
from cvxmetric.formulations.operators.triplets import ClassTriplets, listed_triplets
from cvxmetric.formulations.problem import Point, Rescaled, refuse_large_reference

if TYPE_CHECKING:
    import cvxpy as cp

TRIPLET_LIMIT = 100_000_000  # a dual point holds 8 bytes a triplet, and a solve about five of them
LISTED_LIMIT = 10_000_000  # triplets from dissimilar pairs are stored, at about 150 bytes each
CHEAP_GUESS = 1_000_000  # past this many triplets, a rough dual is not worth its repair


class TripletProblem(HingeProblem):
    """min sum_k <C_k, M_k> + c sum [1 + d(i, j) - d(i, l)]+, with d summed over the views.

    (i, j) runs over the rows of `neighbours`. `impostors` gives the l for each i: either one
    class label a sample, so that l is every sample of another class, or rows (i, l).
    The dual has one multiplier a triplet; `triplets` says which.
    """

    hinge_noun = "triplets"

    views: tuple[Array, ...]
    neighbours: Indices
    impostors: Indices
    n_triplets: int

    def __init__(
        self, views: Iterable[ArrayLike], neighbours: ArrayLike, impostors: ArrayLike
    ) -> None:
        self._set(views=checks.as_views(views))
        n, side = len(self.views[0]), max(view.shape[1] for view in self.views)
        checks.refuse_wide(side, "features", "reduce them")
        near = checks.as_pairs(neighbours, n, "neighbours")
        if np.ndim(impostors) == 2:
            far = checks.as_pairs(impostors, n, "impostors")
            far = far[np.argsort(far[:, 0], kind="stable")]
            count = np.bincount(far[:, 0], minlength=n)[near[:, 0]].sum()
        else:
            far = _class_numbers(impostors, near, n)
            near = near[np.argsort(far[near[:, 0]], kind="stable")]
            count = (n - np.bincount(far))[far[near[:, 0]]].sum()
        if count == 0:
            raise ValueError("there are no triplets: no sample has a neighbour and an impostor")
        refuse_many_triplets(int(count), listed=far.ndim == 2)
        near.flags.writeable = far.flags.writeable = False
        self._set(neighbours=near, impostors=far, n_triplets=int(count))

    def __repr__(self) -> str:
        sides = [view.shape[1] for view in self.views]
        return f"{type(self).__name__}(sides {sides}, {self.n_triplets} triplets, {self._settings})"

    @property
    @abstractmethod
    def _settings(self) -> str: ...

    @abstractmethod
    def _costs_and_weight(self) -> tuple[list[Array], float]:
        """C_k and c."""

    def triplets(self, rows: ArrayLike | None = None) -> Indices:
        """(i, j, l) for these entries of a dual point, or for all."""
        numbers = np.arange(self.n_triplets) if rows is None else np.asarray(rows, dtype=np.intp)
        if self.impostors.ndim == 1:
            return ClassTriplets(self.views, self.impostors, self.neighbours).triplets(numbers)
        anchors = self.impostors[:, 0]
        first, last = (
            np.searchsorted(anchors, self.neighbours[:, 0], s) for s in ("left", "right")
        )
        ends: Indices = np.cumsum(last - first)
        pair = np.searchsorted(ends, numbers, side="right")
        chosen = self.impostors[last[pair] - (ends[pair] - numbers), 1]
        return np.column_stack([self.neighbours[pair], chosen])

    @cached_property
    def program(self) -> HingeProgram:
        centred = tuple(view - view.mean(axis=0) for view in self.views)
        operator: HingeOperator = (
            ClassTriplets(centred, self.impostors, self.neighbours)
            if self.impostors.ndim == 1
            else listed_triplets(centred, self.triplets())
        )
        costs, weight = self._costs_and_weight()
        offsets, weights = (np.broadcast_to(value, self.n_triplets) for value in (-1.0, weight))
        return HingeProgram(tuple(costs), operator, offsets, weights)

    def dual_from(self, x: Point) -> Array:
        if self.n_triplets > CHEAP_GUESS:
            return np.zeros(self.n_triplets)
        return super().dual_from(x)

    def _literal_triplets(self) -> Indices:
        """All (i, j, l) by their definition, for the CVXPY declarations."""
        refuse_large_reference(self)

        def impostors_of(i: int) -> Indices:
            if self.impostors.ndim == 1:
                return np.flatnonzero(self.impostors != self.impostors[i])
            return self.impostors[self.impostors[:, 0] == i, 1]

        return np.array([(i, j, k) for i, j in self.neighbours for k in impostors_of(i)])

    def from_cvxpy(self, solved: cp.Problem) -> tuple[Point | None, Array | None]:
        blocks = [solved.var_dict[f"M{k}"].value for k in range(len(self.views))]
        return None if blocks[0] is None else self.point(blocks), solved.constraints[0].dual_value

    @property
    def reference_entries(self) -> int:
        sides = [view.shape[1] for view in self.views]
        return sum(2 * self.n_triplets * d**2 + (d * (d + 1) // 2) ** 2 for d in sides)

    def rescaled(self) -> Rescaled:
        """Units in which the mean squared distance between two samples is 1."""
        spread = sum(2 * float(view.var(axis=0).sum()) for view in self.views) or 1.0
        scaled = self._with(views=tuple(view / math.sqrt(spread) for view in self.views))
        ratio = scaled._absorb(spread)

        def restore(x: Point | None, lam: Array | None) -> tuple[Point | None, Array | None]:
            if x is not None:
                x = [M / spread for M in x] if isinstance(x, list) else x / spread
            return x, None if lam is None else lam / ratio

        return Rescaled(scaled, restore)

    @abstractmethod
    def _absorb(self, spread: float) -> float:
        """Adjust a fresh copy to distances divided by `spread`; the objective's growth."""


def refuse_many_triplets(count: int, listed: bool) -> None:
    limit = LISTED_LIMIT if listed else TRIPLET_LIMIT
    if count > limit:
        remedy = "pass fewer pairs" if listed else "lower max_samples or n_neighbors"
        raise TooLargeError(f"{count:,} triplets are past the limit of {limit:,}: {remedy}")


def _class_numbers(labels: ArrayLike, neighbours: Indices, n: int) -> Indices:
    """Classes numbered by first appearance, so that their names do not order the triplets."""
    if np.shape(labels) != (n,):
        raise ValueError(
            f"impostors must be {n} class labels or rows (i, l), not of shape {np.shape(labels)}"
        )
    _, first, classes = np.unique(labels, return_index=True, return_inverse=True)
    mixed = np.flatnonzero(classes[neighbours[:, 0]] != classes[neighbours[:, 1]])
    if mixed.size:
        raise ValueError(f"neighbours[{mixed[0]}] joins two classes")
    return np.argsort(np.argsort(first))[classes]
