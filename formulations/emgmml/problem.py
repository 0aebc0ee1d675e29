"""Efficient multi-modal geometric mean metric learning (Liang, Hu, Zhu and Wang, 2018)."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg

from cvxmetric.formulations.checks import Array, as_number
from cvxmetric.formulations.gmml.problem import ScatterProblem
from cvxmetric.formulations.problem import Point, Rescaled, refuse_large_reference
from cvxmetric.proof.ball import Ball, quietly
from cvxmetric.proof.gmml import over_view_weights

if TYPE_CHECKING:
    import cvxpy as cp


def simplex_projection(values: Array) -> Array:
    """The nearest vector whose entries are not negative and sum to 1."""
    values = values - values.max()
    levels = (np.cumsum(np.sort(values)[::-1]) - 1) / np.arange(1, len(values) + 1)
    return np.maximum(values - levels.max(), 0)


class EMGMMLProblem(ScatterProblem):
    """GMML on each view, with learned view weights (our reading of Liang et al., 2018).

        min sum_k w_k h_k(M_k) + gamma |w|^2

    h_k is the objective of `GMMLProblem` on view k, and w is on the simplex.
    A point is the list of M_k, scored at its best w; the learned metrics are w_k M_k. In those
    and w the problem is jointly convex, which is how it is declared.

    The value rises with each h_k, so GMML's bounds on the views give a bound on the whole.

    Parameters
    ----------
    views : sequence of arrays
        One samples x features array per view.
    pairs : array of shape (m, 2)
        The row numbers of each pair's samples.
    labels : array of shape (m,)
        y: +1 for a similar pair, -1 for a dissimilar one.
    ridge : float, default=1e-6
        That of `GMMLProblem`, on each view.
    gamma : float, optional
        A larger one makes the weights more even. By default the sum of the least h_k.
    """

    per_view = True
    gamma: float

    def __init__(
        self,
        views: Iterable[ArrayLike],
        pairs: ArrayLike,
        labels: ArrayLike,
        ridge: float = 1e-6,
        gamma: float | None = None,
    ) -> None:
        super().__init__(views, pairs, labels, ridge)
        if gamma is None:
            least = [2 * np.sum(linalg.svdvals(s.A.T @ s.B) - s.ridge) for s in self.scatters]
            gamma = max(float(np.sum(least)), 1e-12 * self._unit)
        self._set(gamma=as_number(gamma, "gamma", positive=True))

    def _losses(self, x: Point, accuracy: float) -> Ball:
        return Ball.joined(self._loss(k, M, accuracy) for k, M in enumerate(self.blocks(x)))

    def _weighed(self, losses: Ball) -> Ball:
        """The least value over w."""
        w = simplex_projection(np.nan_to_num(-losses.mid / (2 * self.gamma)))
        return over_view_weights(losses, self.gamma, w)

    @quietly
    def weights(self, x: Point) -> Array:
        """The best w for these M_k."""
        return simplex_projection(-self._losses(x, 1e-9).mid / (2 * self.gamma))

    def _enclose(self, x: Point, accuracy: float) -> tuple[Ball, float]:
        return self._weighed(self._losses(x, accuracy)), 0.0

    def dual_from(self, x: Point) -> list[Array]:
        return [s.rotation(M) for s, M in zip(self.scatters, self.blocks(x), strict=True)]

    def _prove(self, dual: Sequence[Array], accuracy: float) -> tuple[list[Array], float]:
        proofs = [self._least_loss(k, U, accuracy) for k, U in enumerate(self.blocks(dual, "dual"))]
        least = self._weighed(Ball.of([bound for _, bound in proofs]))
        return [U for U, _ in proofs], float(least.lower)

    def to_cvxpy(self) -> cp.Problem:
        """The variables are "w" and "N0", "N1", ..., where N_k = w_k M_k."""
        refuse_large_reference(self)
        from cvxmetric.formulations.emgmml.declaration import declare

        return declare(self.views, self.pairs, self.labels, self.ridge, self.gamma)

    def from_cvxpy(self, solved: cp.Problem) -> tuple[list[Array] | None, None]:
        w = solved.var_dict["w"].value
        if w is None:
            return None, None
        # A view without weight leaves its M_k undetermined.
        return [
            solved.var_dict[f"N{k}"].value / w[k] if w[k] > 1e-6 else np.eye(n)
            for k, n in enumerate(self.sides)
        ], None

    def rescaled(self) -> Rescaled:
        unit = self._unit
        views = [view / math.sqrt(unit) for view in self.views]
        scaled = EMGMMLProblem(views, self.pairs, self.labels, self.ridge / unit, self.gamma / unit)
        return Rescaled(scaled, lambda x, dual: (x, dual))
