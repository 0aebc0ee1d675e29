"""MT-SRML as a scikit-learn transformer."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from cvxmetric.estimators.discriminant_start import (
    AXES,
    code_length,
    discriminant_start,
    start_flops,
)
from cvxmetric.estimators.inputs import as_flag, warn
from cvxmetric.estimators.pair_learner import PairLearner
from cvxmetric.estimators.pairs import MOST_DOUBLETS
from cvxmetric.estimators.preparation import EIGH_FLOPS
from cvxmetric.estimators.training import Posed, Training
from cvxmetric.formulations.checks import Array, Indices, as_number
from cvxmetric.formulations.group_lasso.problem import GroupLasso
from cvxmetric.formulations.operators.differences import Differences
from cvxmetric.formulations.operators.principal_axes import NOISE, principal_axes
from cvxmetric.solvers.solution import Solution
from cvxmetric.solvers.threads import blas_threads_for

# The poster gives no lam. Without our steps it needs more doublets than `lam_ratio=0.03` keeps.
PUBLISHED: dict[str, Any] = {"discriminant": False, "mix": 0.0, "lam_ratio": 0.003}
DOUBLETS = 1_000  # the most by default: an exact solve then takes about a second


class MTSRML(PairLearner):
    """Multi-task sparse regression metric learning (Wu, Zhou, Zhu, Hu and Shi).

    Each view's metric is a weighted sum over the same few doublets, which are pairs of samples:
    D_m = sum_i a_mi u_mi u_mi', where u_mi is the difference of doublet i in view m. `GroupLasso`
    finds the weights. D_m is then projected on the PSD cone, so that it defines a distance.

    The defaults are not the poster's method: see `published` and `additions`.

    Parameters
    ----------
    lam_ratio : float
        The penalty's weight `lam`, as a share of `lam_max`, at which no doublet is left.
    discriminant : bool
        Our addition: first map and weight the views as `HM3L`'s start does. It needs class labels,
        so `fit_pairs` ignores it.
    mix : float
        Our addition: mix D_m with the Euclidean metric, which gets this share of each view's mean
        squared distance.
    psd : bool
        Our addition: constrain each D_m to be PSD, so that nothing needs projecting afterwards.
        The problem is then a semidefinite program, which is slower to solve.

    Attributes
    ----------
    metric_objective_ : float
        The objective of the metric that `transform` uses: the loss of its squared distances, plus
        the penalty of `solution_.x`. The proved gap belongs to `solution_.objective`, which can be
        far lower. `published(psd=True)` makes the two equal.
    """

    lam_ratio: float = 0.03
    discriminant: bool = True
    mix: float = 0.5
    psd: bool = False
    pairs: str = "neighbors"
    n_neighbors: int = 1
    tol: float = 1e-6

    _pair_limit = MOST_DOUBLETS

    @classmethod
    def published(cls, views: Any = None, **overrides: Any) -> Self:
        """The poster's method: the group lasso on the views themselves, and its metrics alone.

        The problem is solved to a proved optimum, as the poster's fixed step diverges on most
        data. Each D_m is projected on the PSD cone, without which it is no metric.

        Parameters
        ----------
        views : list of int or mapping, optional
            As in the constructor.
        **overrides
            Any other parameters. `additions` tells whether they bring in a step of ours.

        Returns
        -------
        MTSRML
            Not fitted.
        """
        return cls(views, **(PUBLISHED | overrides))

    def _own_steps(self) -> dict[str, bool]:
        return {
            "discriminant coordinates": self.discriminant and self._from_classes_,
            "Euclidean share": self.mix != 0,
            "PSD constraint": self.psd,
        }

    def _default_n_pairs(self, data: Training) -> int:
        return DOUBLETS

    def _set_up_flops(self, n: int, width: int) -> float:
        if self.discriminant:
            return start_flops(n, width)
        return 4.0 * n * width**2 + 2.0 * EIGH_FLOPS * width**3  # D_m's projection

    def _learn(self, data: Training) -> Sequence[Array]:
        factors = super()._learn(data)
        embedded = [view @ F for view, F in zip(data.views, factors, strict=True)]
        self.metric_objective_ = _objective(self.problem_, self.solution_.x, embedded)
        self._say(f"the metric that is used has the objective {self.metric_objective_:.6g}")
        return factors

    def _pose(self, data: Training) -> Posed:
        ratio = as_number(self.lam_ratio, "lam_ratio", positive=True)
        mix = as_number(self.mix, "mix", most=1)
        psd = as_flag(self.psd, "psd")
        if not as_flag(self.discriminant, "discriminant") or data.y is None:
            return _regression(data.views, *self._pairs(data), ratio, mix, psd)

        maps = _discriminant_maps(data)
        mapped = [view @ T for view, T in zip(data.views, maps, strict=True)]
        # One lam serves all views, so the problem gets them at one size and weights come after.
        views = [points / _spread(points) for points in mapped]
        posed = _regression(views, *self._pairs(data, near=mapped), ratio, mix, psd)

        def factors(solution: Solution) -> list[Array]:
            return [
                T @ F * (_spread(points) / _spread(points @ F))
                for T, F, points in zip(maps, posed.factors(solution), mapped, strict=True)
            ]

        return Posed(posed.problem, factors)

    def _solve(
        self, posed: Posed, data: Training, planned_stop: bool = False, **overrides: Any
    ) -> Solution:
        if data.previous is not None and type(data.previous[0]) is not type(posed.problem):
            data = replace(data, previous=None)  # `psd` has changed, and with it the dual's form
        return super()._solve(posed, data, planned_stop, **overrides)


def _regression(
    views: list[Array], pairs: Indices, labels: Array, ratio: float, mix: float, psd: bool
) -> Posed:
    problem = GroupLasso.from_doublets(views, pairs, -labels, 1.0)

    def factors(solution: Solution) -> list[Array]:
        if (A := solution.x).any():
            return [_factor(view, pairs, a, mix) for view, a in zip(views, A.T, strict=True)]
        if solution.converged:  # otherwise the solver is the cause, and its warning says so
            remedy = "lower lam_ratio" if problem.lam_max else "check that the samples differ"
            warn(
                f"no doublet is left, so the metric is zero: lam is {ratio:g} times "
                f"lam_max = {problem.lam_max:.6g}; {remedy}"
            )
        return [np.zeros((view.shape[1], 0)) for view in views]

    posed = problem.at(ratio * problem.lam_max)
    return Posed(posed.variant(psd=True) if psd else posed, factors)


def _objective(problem: Any, A: Array, embedded: list[Array]) -> float:
    """The loss of the squared distances between these points, plus the penalty of A."""
    first, second = problem.pairs.T
    distances = np.array([np.sum((Z[first] - Z[second]) ** 2, axis=1) for Z in embedded])
    loss = np.sum((problem.z - distances) ** 2)
    return float(loss + problem.lam * np.linalg.norm(A, axis=1).sum())


def _discriminant_maps(data: Training) -> list[Array]:
    """One map per view, without the columns that a narrow view cannot fill."""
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
