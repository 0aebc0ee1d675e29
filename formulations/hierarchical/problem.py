"""All of HM3L (Zhang, Patel and Chellappa, CVPR 2017, eq. 5)."""

from __future__ import annotations

import math
from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cvxmetric.formulations import checks
from cvxmetric.formulations.checks import LARGEST_SIDE, Array, Indices
from cvxmetric.formulations.hierarchical.bound import global_bound
from cvxmetric.formulations.hierarchical.stationarity import promised_decrease
from cvxmetric.formulations.hinge.metric_step import MetricStep
from cvxmetric.formulations.operators.principal_axes import principal_axes
from cvxmetric.formulations.operators.psd import numerical_rank, psd_factor
from cvxmetric.formulations.operators.view_hinges import ViewHinges
from cvxmetric.formulations.repairs import nearest_psd
from cvxmetric.formulations.verified_problem import VerifiedProblem
from cvxmetric.proof.ball import Ball, quietly
from cvxmetric.proof.definite import are_psd
from cvxmetric.proof.hierarchical import Hierarchical

Factors = tuple[Array, list[Array]]  # (M, [P_1, ..., P_K])

MOST_ENTRIES = 300_000_000  # of the projections and the projected samples together
NEGLIGIBLE = 1e-12  # share of W's largest singular value


class HierarchicalMetric(VerifiedProblem):
    """All of HM3L (Zhang, Patel and Chellappa, CVPR 2017): view k has the metric P_k' M P_k.

        dist_p = (1/K) sum_k u_pk' P_k' M P_k u_pk                                   (eq. 1, 2)
        min tr M + gamma sum_k |P_k|_F^2 + sum_p c_p [y_p (dist_p - b_p)]+           (eq. 5)

    u_pk is pair p's difference in view k, whose features are raw. A point is (M, [P_1, ..., P_K]),
    with M PSD, and there is no dual. The problem is not convex, not even in the P_k alone.

    Parameters
    ----------
    views : sequence of arrays
        One samples x features array per view.
    pairs : array of shape (m, 2)
        The row numbers of each pair's samples.
    labels : array of shape (m,)
        y: +1 for a similar pair, -1 for a dissimilar one.
    n_components : int, default=20
        d: the side of M, and the rows of each P_k.
    gamma : float, default=1.0
        The weight of the projections' size; positive.
    mu, beta : float, default=0.5 and 1.5
        b: similar pairs should lie within `mu`, and dissimilar ones beyond `beta`.
    C : float, default=1.0
        The weight of the hinges.
    alpha : float, default=0.5
        c is alpha C for a similar pair, and (1 - alpha) C for a dissimilar one.
    bound_effort : float, default=1.0
        Scales the work spent on the global lower bound, from 0 to 25.
    """

    convex = False

    views: tuple[Array, ...]
    pairs: Indices
    labels: Array
    n_components: int
    gamma: float
    mu: float
    beta: float
    C: float
    alpha: float
    bound_effort: float

    def __init__(
        self,
        views: Iterable[ArrayLike],
        pairs: ArrayLike,
        labels: ArrayLike,
        n_components: int = 20,
        gamma: float = 1.0,
        mu: float = 0.5,
        beta: float = 1.5,
        C: float = 1.0,
        alpha: float = 0.5,
        *,
        bound_effort: float = 1.0,
    ) -> None:
        self._set(
            n_components=checks.as_count(n_components, "n_components"),
            gamma=checks.as_number(gamma, "gamma", positive=True),
            mu=checks.as_number(mu, "mu"),
            beta=checks.as_number(beta, "beta"),
            C=checks.as_number(C, "C"),
            alpha=checks.as_number(alpha, "alpha", most=1),
            bound_effort=checks.as_number(bound_effort, "bound_effort", most=25),
            views=checks.as_views(views),
        )
        refuse_many_components(self.n_components, len(self.views[0]), self.widths)
        self._set(pairs=checks.as_pairs(pairs, len(self.views[0])))
        self._set(labels=checks.as_labels(labels, len(self.pairs)))

    def __repr__(self) -> str:
        return (
            f"HierarchicalMetric(widths={self.widths}, {len(self.pairs)} pairs, "
            f"n_components={self.n_components}, gamma={self.gamma:g}, mu={self.mu:g}, "
            f"beta={self.beta:g}, C={self.C:g}, alpha={self.alpha:g})"
        )

    @property
    def widths(self) -> list[int]:
        return [view.shape[1] for view in self.views]

    @cached_property
    def hinges(self) -> ViewHinges:
        """The loss as our own solvers see it."""
        similar = self.labels > 0
        thresholds = np.where(similar, self.mu, self.beta)
        weights = self.C * np.where(similar, self.alpha, 1 - self.alpha)
        return ViewHinges(self.views, self.pairs, self.labels, thresholds, weights)

    @cached_property
    def _checks(self) -> Hierarchical:
        settings = self.gamma, self.mu, self.beta, self.C, self.alpha
        return Hierarchical(self.views, self.pairs, self.labels, *settings)

    def _enclose(self, x: Any, accuracy: float) -> tuple[Ball, float]:
        return self._checks.objective(*self._checked(x)), 0.0

    def _is_in_domain(self, x: Any, source: Any) -> bool:
        return are_psd([self._checked(x)[0]])

    def distances(self, x: Any) -> Array:
        """dist_p of eq. 1 for every pair."""
        return self.hinges.distances(self.hinges.embed(self.product(x)))

    def metric_step(self, x: Any) -> MetricStep:
        """The convex problem in M that the projections of x pose. It omits the gamma term."""
        projected = (view @ P.T for view, P in zip(self.views, self._checked(x)[1], strict=True))
        return MetricStep(
            projected, self.pairs, self.labels, self.mu, self.beta, self.C, self.alpha
        )

    def product(self, x: Any) -> Array:
        """W = L [P_1 ... P_K] with M = L'L: all that the distances depend on."""
        M, Ps = self._checked(x)
        return psd_factor(M).T @ np.hstack(Ps)

    def balanced(self, W: Array) -> Factors:
        """The point with the distances of W and the least regulariser, 2 sqrt(gamma) |W|_*."""
        _, lengths, axes = np.linalg.svd(W, full_matrices=False)
        rank = np.count_nonzero(lengths > NEGLIGIBLE * lengths.max(initial=0.0))
        diagonal = np.zeros(self.n_components)
        P = np.zeros((self.n_components, W.shape[1]))
        diagonal[:rank] = math.sqrt(self.gamma) * lengths[:rank]
        P[:rank] = np.sqrt(diagonal[:rank, None] / self.gamma) * axes[:rank]
        return np.diag(diagonal), self.hinges.split(P)

    def initial_point(self) -> Factors:
        """Algorithm 1's start: M = I, and the leading principal axes of each view."""
        return np.eye(self.n_components), [axes.copy() for axes in self._principal_axes]

    @quietly
    def project(self, x: Any) -> Factors:
        M, Ps = self._checked(x)
        return nearest_psd(M), Ps

    def split_answer(self, answer: Any) -> tuple[Any, None]:
        """Read (M, Ps), or ((M, Ps), None): this problem has no dual."""
        if isinstance(answer, tuple) and len(answer) == 2 and answer[1] is None:
            return answer[0], None
        return answer, None

    def prior_bound(self) -> float:
        """The global bound of `bound.py`. It can be tight only at rank 1."""
        if self._finished_bounds:
            return self._finished_bounds[0]
        bound, finished = global_bound(self._checks, self.hinges, self.bound_effort)
        if finished:  # if its time ran out, a later call may have more
            self._finished_bounds.append(bound)
        return bound

    @cached_property
    def _finished_bounds(self) -> list[float]:
        return []

    def _prove(self, dual: Any, accuracy: float) -> tuple[None, float]:
        raise ValueError("HierarchicalMetric has no dual: its lower bound needs none")

    def stationarity(self, x: Any) -> float:
        """The share of the objective that a step could save if the distances were linear in it."""
        M, Ps = self._checked(x)
        fall = promised_decrease(self.hinges, self.gamma, psd_factor(M).T, np.hstack(Ps))
        return fall and min(fall / self.objective(x), 1.0)

    def complexity(self, x: Any) -> tuple[str, int]:
        return "rank", numerical_rank(self._checked(x)[0])

    @cached_property
    def _principal_axes(self) -> tuple[Array, ...]:
        used = np.unique(self.pairs)
        return tuple(_leading_axes(view[used], self.n_components) for view in self.views)

    def _checked(self, x: Any) -> Factors:
        d = self.n_components
        K = len(self.views)
        if not isinstance(x, tuple | list) or len(x) != 2:
            raise ValueError("x must be the pair (M, [P_1, ..., P_K])")
        M, Ps = x
        if not (isinstance(Ps, tuple | list) or np.ndim(Ps) == 3) or len(Ps) != K:
            raise ValueError(f"x must be (M, Ps), where Ps lists {K} matrices, one per view")
        return checks.as_floats(M, "M", shape=(d, d)), [
            checks.as_floats(Ps[k], f"Ps[{k}]", shape=(d, width))
            for k, width in enumerate(self.widths)
        ]


def refuse_many_components(d: int, n_samples: int, widths: list[int]) -> None:
    """Stop a problem whose iterates would not fit, before they take any memory."""
    most = min(LARGEST_SIDE, MOST_ENTRIES // (n_samples * len(widths) + 10 * sum(widths)))
    if d > most:
        raise ValueError(f"n_components = {d} is past the limit of {most} for data of this size")


def _leading_axes(samples: Array, d: int) -> Array:
    """d rows: principal axes by falling variance, then zeros where the samples span no more."""
    axes = principal_axes(samples - samples.mean(axis=0), d).T
    # LAPACK's choice of sign differs between machines.
    axes *= np.sign(np.take_along_axis(axes, np.abs(axes).argmax(axis=1, keepdims=True), axis=1))
    return np.pad(axes, ((0, d - len(axes)), (0, 0)))
