"""A linear cost plus a hinge on each triplet (anchor, neighbour, impostor)."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Iterable
from fractions import Fraction
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from cvxmetric.formulations import checks
from cvxmetric.formulations.checks import Array, Indices, TooLargeError
from cvxmetric.formulations.hinge.problem import HingeProblem
from cvxmetric.formulations.hinge.program import HingeProgram
from cvxmetric.formulations.operators.hinges import HingeOperator
from cvxmetric.formulations.operators.triplets import ClassTriplets, listed_triplets
from cvxmetric.formulations.problem import Point, Rescaled, refuse_large_reference
from cvxmetric.formulations.repairs import NEGLIGIBLE, best_multiple
from cvxmetric.proof import rational
from cvxmetric.proof.ball import Ball
from cvxmetric.proof.pairs import Pairs, Precision
from cvxmetric.proof.triplets import Triplets

if TYPE_CHECKING:
    import cvxpy as cp

TRIPLET_LIMIT = 100_000_000  # a dual point holds 8 bytes a triplet, and a solve about five of them
LISTED_LIMIT = 10_000_000  # triplets from dissimilar pairs are stored, at about 150 bytes each
CHEAP_GUESS = 1_000_000  # past this many triplets, a rough dual is not worth its repair


class TripletProblem(HingeProblem):
    """min sum_k <C_k, M_k> + c sum [1 + d(i, j) - d(i, l)]+, with d summed over the views.

    (i, j) runs over the rows of `neighbours`. `impostors` gives the l for each i: either one
    class label a sample, so that l is every sample of another class, or rows (i, l).
    The dual has one multiplier per triplet; `triplets` says which.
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
        self._keeping_fractions(views=views)
        n = len(self.views[0])
        side = max(view.shape[1] for view in self.views)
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

    @property
    @abstractmethod
    def _prices(self) -> tuple[Fraction, Fraction, float]:
        """Those of a hinge, of a neighbour pair's distance, and of the trace."""

    @property
    def sides(self) -> tuple[int, ...]:
        return tuple(view.shape[1] for view in self.views)

    def triplets(self, rows: ArrayLike | None = None) -> Indices:
        """(i, j, l) for these entries of a dual point, or for all."""
        numbers = np.arange(self.n_triplets) if rows is None else np.asarray(rows, dtype=np.intp)
        return self._checks.listed(numbers)

    @cached_property
    def _checks(self) -> Triplets:
        return Triplets(self.views, self.neighbours, self.impostors, self.n_triplets, *self._prices)

    @cached_property
    def program(self) -> HingeProgram:
        centred = tuple(view - np.median(view, axis=0) for view in self.views)
        operator: HingeOperator = (
            ClassTriplets(centred, self.impostors, self.neighbours)
            if self.impostors.ndim == 1
            else listed_triplets(centred, self.triplets())
        )
        (weight, pull, trace_price) = self._prices
        (i, j) = self.neighbours.T
        costs = tuple(
            float(pull) * (Z.T @ Z) + trace_price * np.eye(Z.shape[1])
            for Z in (view[i] - view[j] for view in self.views)
        )
        offsets, weights = (np.broadcast_to(v, self.n_triplets) for v in (-1.0, float(weight)))
        return HingeProgram(costs, operator, offsets, weights)

    @property
    def gap_floor(self) -> float:
        """The optimum is zero only if the hinges cost nothing."""
        return 0.0 if self._prices[0] else 1.0

    def initial_dual(self) -> Array | None:
        return None if self.n_triplets > CHEAP_GUESS else super().initial_dual()

    def dual_from(self, x: Point) -> Array:
        if self.n_triplets > CHEAP_GUESS:
            return np.zeros(self.n_triplets)
        return self.program.weights * (self.program.excess(self.blocks(x)) > 0)

    def _enclose(self, x: Point, accuracy: float) -> tuple[Ball, float]:
        precisions = list(Precision)[: 3 if self.n_triplets <= CHEAP_GUESS else 2]
        objective = partial(self._checks.objective, self.blocks(x))
        return self._tightest(objective, accuracy, precisions), 0.0

    def _prove(self, dual: Any, accuracy: float) -> tuple[Any, float]:
        """A solver may give its few multipliers as a sparse vector, and gets one back."""
        is_sparse = sparse.issparse(dual) and dual.shape == (self.n_triplets,)
        if is_sparse:
            dual.sum_duplicates()
            rows = dual.coords[0]
            guess = dual.data
        else:
            guess = checks.as_floats(dual, "dual", (self.n_triplets,), copy=False)
            rows = np.flatnonzero(guess > 0)
            guess = guess[rows]
        guess = np.clip(guess, 0, rational.rounded_down(self._prices[0]))
        guess[guess < NEGLIGIBLE * guess.max(initial=0.0)] = 0
        widest = Pairs([self.views[int(np.argmax(self.sides))]], self.neighbours)
        pairs = min(len(rows), len(self.views[0]) ** 2 // 2) + 2 * len(self.neighbours)
        found = best_multiple(
            lambda precision: filter(None, [self._checks.dual(rows, guess, precision)]),
            widest.precisions(len(self.views) * pairs) if guess.any() else [],
            accuracy,
        )
        lam = found.dual if found.value > 0 else np.zeros_like(guess)
        repaired = sparse.coo_array((lam, (rows,)), shape=(self.n_triplets,))
        return repaired if is_sparse else repaired.toarray(), max(found.value, self._checks.least)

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
