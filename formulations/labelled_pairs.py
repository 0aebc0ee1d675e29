"""What the problems on similar and dissimilar pairs share: their data and their blocks."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from cvxmetric.formulations import checks
from cvxmetric.formulations.checks import Array, Indices
from cvxmetric.formulations.operators.differences import Differences
from cvxmetric.formulations.operators.psd import EPSILON, numerical_rank, symmetrised
from cvxmetric.formulations.problem import Point
from cvxmetric.formulations.verified_problem import VerifiedProblem
from cvxmetric.proof.ball import Ball, quietly
from cvxmetric.proof.definite import are_psd, is_psd
from cvxmetric.proof.pairs import Pairs, Precision


def positive_definite(matrix: Array) -> Array:
    """The symmetric part, with its eigenvalues raised just above zero unless it is proved PD."""
    matrix = symmetrised(matrix)
    if is_psd(Ball(matrix)):
        return matrix
    values, vectors = np.linalg.eigh(matrix)
    floor = 4 * len(matrix) * (len(matrix) + 4) * EPSILON * (np.abs(values).max() or 1.0)
    return symmetrised((vectors * np.maximum(values, floor)) @ vectors.T)


class LabelledPairs(VerifiedProblem):
    """A problem in the differences z_p = x_i - x_j of pairs labelled y_p = +1 (similar) or -1.

    A point is one matrix for the views side by side or, if `per_view`, a list of one a view.
    """

    per_view: ClassVar[bool] = False

    views: tuple[Array, ...]
    pairs: Indices
    labels: Array

    def __init__(self, views: Iterable[ArrayLike], pairs: ArrayLike, labels: ArrayLike) -> None:
        self._set(views=checks.as_views(views))
        self._keeping_fractions(views=views)
        self._set(pairs=checks.as_pairs(pairs, len(self.views[0])))
        self._set(labels=checks.as_labels(labels, len(self.pairs)))
        checks.refuse_wide(max(self.sides), "features", "lower max_features, or project the views")

    def __repr__(self) -> str:
        settings = "".join(
            f", {name}={value:g}"
            for name, value in vars(self).items()
            if type(value) in (int, float) and not name.startswith("_")
        )
        return f"{type(self).__name__}(sides={self.sides}, {len(self.pairs)} pairs{settings})"

    @property
    def sides(self) -> tuple[int, ...]:
        widths = tuple(view.shape[1] for view in self.views)
        return widths if self.per_view else (sum(widths),)

    @property
    def _features(self) -> tuple[Array, ...]:
        return self.views if self.per_view or len(self.views) == 1 else (np.hstack(self.views),)

    @cached_property
    def differences(self) -> tuple[Differences, ...]:
        """The pairs of each block, as our own solvers see them. No verdict uses this."""
        return tuple(Differences.centred(X[:, None].copy(), self.pairs) for X in self._features)

    @cached_property
    def _verified(self) -> list[Pairs]:
        return [Pairs([X], self.pairs) for X in self._features]

    @property
    def judging_flops(self) -> float:
        return sum(pairs.flops + 2 * pairs.side**3 for pairs in self._verified)

    @property
    def _precisions(self) -> list[Precision]:
        widest = self._verified[int(np.argmax(self.sides))]
        return widest.precisions(len(self.pairs) * len(self.sides))

    def blocks(self, x: Point, name: str = "x") -> list[Array]:
        """The checked matrices of a point."""
        return checks.as_blocks(x, name, self.sides, listed=self.per_view)

    def point(self, blocks: Sequence[Array]) -> Point:
        """The inverse of `blocks`."""
        return list(blocks) if self.per_view else blocks[0]

    def initial_point(self) -> Point:
        return self.point([np.eye(n) for n in self.sides])

    @quietly
    def project(self, x: Point) -> Point:
        return self.point([positive_definite(M) for M in self.blocks(x)])

    def _is_in_domain(self, x: Point, source: Any) -> bool:
        return are_psd(self.blocks(x))

    def _of_kind(self, label: int) -> Pairs:
        return self._verified[0].take(np.flatnonzero(self.labels == label))

    def complexity(self, x: Point) -> tuple[str, int]:
        return "rank", sum(numerical_rank(M) for M in self.blocks(x))

    @property
    def reference_entries(self) -> int:
        # log_det and matrix_frac each need a cone of twice the side.
        return sum(len(self.pairs) * n**2 + (n * (2 * n + 1)) ** 2 for n in self.sides)

    def _require(self, *kinds: str) -> None:
        for kind in kinds:
            if not (self.labels == (1 if kind == "similar" else -1)).any():
                hint = "every class has 1 sample" if kind == "similar" else "there is 1 class"
                method = type(self).__name__.removesuffix("Problem")
                raise ValueError(f"{method} needs {kind} pairs and got none, as when {hint}")

    def _drop_coincident_pairs(self) -> None:
        """No metric can move two equal samples apart, so such a pair says nothing."""
        kinds = np.unique(np.hstack(self.views) + 0.0, axis=0, return_inverse=True)[1].ravel()
        apart = kinds[self.pairs[:, 0]] != kinds[self.pairs[:, 1]]
        if not apart.any():
            raise ValueError("the two samples of every pair are equal: there is nothing to learn")
        if not apart.all():
            self._set(pairs=checks.as_pairs(self.pairs[apart], len(self.views[0])))
            self._set(labels=checks.as_labels(self.labels[apart], len(self.pairs)))
