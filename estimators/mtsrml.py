"""MT-SRML as a scikit-learn transformer."""

from __future__ import annotations

import math
import warnings
from typing import Any, Self

import numpy as np

from cvxmetric.estimators.base import PairLearner
from cvxmetric.estimators.discriminant_start import code_length, discriminant_start
from cvxmetric.estimators.inputs import as_flag
from cvxmetric.estimators.pairs import MOST_DOUBLETS
from cvxmetric.estimators.training import Training
from cvxmetric.formulations.checks import Array, Indices, as_number
from cvxmetric.formulations.group_lasso.problem import GroupLasso
from cvxmetric.formulations.operators.differences import Differences
from cvxmetric.formulations.operators.principal_axes import NOISE, principal_axes
from cvxmetric.solvers.threads import blas_threads_for

PUBLISHED: dict[str, Any] = {"discriminant": False, "mix": 0.0, "lam_ratio": 0.003}
AXES = 20  # principal axes a view, beside the discriminant ones
DOUBLETS = 1_000


class MTSRML(PairLearner):
    """Multi-task sparse regression metric learning (Wu, Zhou, Zhu, Hu and Shi).

    `GroupLasso` at lam = `lam_ratio` lam_max regresses the doublets' relations (-1 for the same
    class, +1 otherwise) on each view's kernel. View m gets D_m = sum_i a_mi u_mi u_mi', projected
    on the PSD cone.

    Two steps are ours. With `discriminant`, which `fit_pairs` ignores, the problem is posed on the
    few weighted directions a view that `discriminant_start` finds. `mix` is the share of a view's
    mean squared distance that is Euclidean in the problem's coordinates, beside D_m.
    `discriminant=False, mix=0` is the poster's method.
    """

    lam_ratio: float = 0.03
    discriminant: bool = True
    mix: float = 0.5
    pairs: str = "neighbors"
    n_neighbors: int = 1
    tol: float = 1e-6

    _pair_limit = MOST_DOUBLETS

    @classmethod
    def published(cls, views: Any = None, **overrides: Any) -> Self:
        """The poster's method: the group lasso on the views themselves, and its metrics alone."""
        return cls(views, **(PUBLISHED | overrides))

    def _own_steps(self) -> dict[str, bool]:
        return {"discriminant coordinates": self.discriminant, "Euclidean share": self.mix != 0}

    def _default_n_pairs(self, data: Training) -> int:
        return DOUBLETS

    def _learn(self, data: Training) -> list[Array]:
        ratio = as_number(self.lam_ratio, "lam_ratio", positive=True)
        mix = as_number(self.mix, "mix", most=1)
        if not as_flag(self.discriminant, "discriminant") or data.y is None:
            return self._regress(data.views, *self._pairs(data), ratio, mix)

        maps = _discriminant_maps(data)
        mapped = [view @ T for view, T in zip(data.views, maps, strict=True)]
        # One lam serves all views, so the problem gets them at one size and weights come after.
        views = [points / _spread(points) for points in mapped]
        factors = self._regress(views, *self._pairs(data, near=mapped), ratio, mix)
        return [
            T @ F * (_spread(points) / _spread(points @ F))
            for T, F, points in zip(maps, factors, mapped, strict=True)
        ]

    def _regress(
        self, views: list[Array], pairs: Indices, labels: Array, ratio: float, mix: float
    ) -> list[Array]:
        problem = GroupLasso.from_doublets(views, pairs, -labels, 1.0)
        A = self._solve(problem.at(ratio * problem.lam_max)).x
        if A.any():
            return [_factor(view, pairs, a, mix) for view, a in zip(views, A.T, strict=True)]
        warnings.warn(
            f"no group is left, so the metric is zero: lam is {ratio:g} times "
            f"lam_max = {problem.lam_max:.6g}, and must be below it",
            stacklevel=5,
        )
        return [np.zeros((view.shape[1], 0)) for view in views]


def _discriminant_maps(data: Training) -> list[Array]:
    """One map a view, without the columns that a narrow view cannot fill."""
    views, y = data.views, data.classes
    with blas_threads_for(len(y) * max(view.shape[1] for view in views) ** 2):
        maps = discriminant_start(views, y, code_length(y) + AXES, data.rng)
        return [T @ principal_axes(view @ T) for view, T in zip(views, maps, strict=True)]


def _factor(view: Array, pairs: Indices, a: Array, mix: float) -> Array:
    """A factor of (1 - mix) [D]+ + mix g I, where g I has the mean squared distance of [D]+."""
    values, vectors = np.linalg.eigh(Differences(view[:, None], pairs).weighted_sum(a))
    values = np.where(values > NOISE * np.abs(values).max(), values, 0.0)
    gain = (_spread(view @ (vectors * np.sqrt(values))) / _spread(view)) ** 2
    mixed = (1 - mix) * values + mix * gain
    kept = np.flatnonzero(mixed)[::-1]
    return vectors[:, kept] * np.sqrt(mixed[kept])


def _spread(points: Array) -> float:
    """The root mean squared distance between two samples; 1 if they all coincide."""
    return math.sqrt(2 * points.var(axis=0).sum()) or 1.0
