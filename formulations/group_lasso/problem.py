"""MT-SRML's group lasso (Wu, Zhou, Zhu, Hu and Shi, eq. 2)."""

from __future__ import annotations

import math
from collections.abc import Iterable
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike

from cvxmetric.formulations import checks
from cvxmetric.formulations.checks import Array, Indices
from cvxmetric.formulations.group_lasso import evaluation
from cvxmetric.formulations.operators.kernels import READ_COST, Kernels, row_norms
from cvxmetric.formulations.problem import Finding, Rescaled, refuse_large_reference
from cvxmetric.formulations.verified.ball import Ball
from cvxmetric.formulations.verified.kernels import DoubletKernel, GivenKernel, VerifiedKernel
from cvxmetric.formulations.verified.pairs import Precision
from cvxmetric.formulations.verified.problem import VerifiedProblem

if TYPE_CHECKING:
    import cvxpy as cp

    from cvxmetric.formulations.terms.penalty import Penalty
    from cvxmetric.formulations.variants.lasso import LassoVariant

LARGEST_TARGET = 1e40
LARGEST_KERNEL = checks.LARGEST_FEATURE**4


class GroupLasso(VerifiedProblem):
    """Regression of the doublets' relations z on every view's kernel, with one shared support.

        min  sum_m |z - K_m a_m|^2 + lam sum_n |a^n|                              (eq. 2)
        max  sum_m <theta_m, z> - |theta|^2 / 4   s.t.  |(K_m' theta_m)_n over m| <= lam  (dual)

    A is N x views, with columns a_m and rows a^n. `from_doublets` builds the same problem from
    the views, without forming large kernels.

    Parameters
    ----------
    kernels : sequence of arrays of shape (N, N)
        K_m, one a view. One that is not symmetric is used as given, in K_m a_m.
    z : array of shape (N,)
        The doublets' relations.
    lam : float
        The weight of the rows' lengths. At 0 this is least squares, whose dual constraint no
        rounded point meets: it can be solved, but in general not proved optimal.
    """

    path_parameter = "lam"

    kernels: tuple[Array, ...] | None  # None when built from doublets
    views: tuple[Array, ...] | None  # None, like `pairs`, when built from kernels
    pairs: Indices | None
    z: Array
    lam: float

    def __init__(self, kernels: Iterable[ArrayLike], z: ArrayLike, lam: float) -> None:
        self._set(lam=checks.as_number(lam, "lam"), views=None, pairs=None)
        matrices = _as_kernels(kernels)
        self._set(kernels=matrices, z=_as_targets(z, len(matrices[0])))

    @classmethod
    def from_doublets(
        cls, views: Iterable[ArrayLike], pairs: ArrayLike, z: ArrayLike, lam: float
    ) -> Self:
        """The problem with K_m[i, j] = (u_mi' u_mj)^2, without forming large kernels.

        Parameters
        ----------
        views : sequence of arrays
            One samples x features array a view.
        pairs : array of shape (N, 2)
            u_mi is the difference of the two rows `pairs[i]` in view m.
        z : array of shape (N,)
            K_m a_m is each doublet's squared distance, so z is low (-1 or 0) for the same class
            and +1 otherwise.
        lam : float
            The weight of the rows' lengths.
        """
        problem = cls.__new__(cls)
        problem._set(lam=checks.as_number(lam, "lam"), kernels=None)
        arrays = checks.as_views(views)
        rows = checks.as_pairs(pairs, len(arrays[0]))
        problem._set(views=arrays, pairs=rows, z=_as_targets(z, len(rows)))
        return problem

    def __repr__(self) -> str:
        doublets, views = self.shape
        return f"GroupLasso({views} views, {doublets} doublets, lam={self.lam:g})"

    def arguments(self) -> dict[str, Any]:
        given = super().arguments()
        if self.kernels is not None:
            return given
        return {"views": self.views, "pairs": self.pairs, "z": self.z, "lam": self.lam}

    @classmethod
    def from_arguments(cls, **arguments: Any) -> Self:
        return cls(**arguments) if "kernels" in arguments else cls.from_doublets(**arguments)

    @property
    def shape(self) -> tuple[int, int]:
        """The shape of A and of theta: (doublets, views)."""
        return len(self.z), len(self.kernels or self.views or ())

    @property
    def product_flops(self) -> float:
        """About those of a product with the kernels, known before any is formed."""
        doublets, views = self.shape
        if self.views is None:
            return READ_COST * views * doublets**2
        widths = (view.shape[1] for view in self.views)
        return sum(3 * doublets * w * (min(w, doublets) + 2 * READ_COST) for w in widths)

    @cached_property
    def operator(self) -> Kernels:
        if self.views is None or self.pairs is None:
            return Kernels.of_matrices(self.kernels or ())
        return Kernels.of_doublets(self.views, self.pairs)

    @cached_property
    def target_correlations(self) -> Array:
        """K_m' z for every view."""
        correlations = self.operator.adjoint(np.broadcast_to(self.z[:, None], self.shape))
        correlations.flags.writeable = False
        return correlations

    @property
    def lam_max(self) -> float:
        """The least lam at which A = 0 is optimal."""
        return 2 * float(row_norms(self.target_correlations).max())

    def initial_point(self) -> Array:
        return np.zeros(self.shape)

    def residuals(self, x: ArrayLike) -> Array:
        """z - K_m a_m for every view."""
        return self.z[:, None] - self.operator.apply(self.project(x))

    @cached_property
    def _verified(self) -> list[VerifiedKernel]:
        if self.views is None or self.pairs is None:
            return [GivenKernel(K) for K in self.kernels or ()]
        return [DoubletKernel(view, self.pairs) for view in self.views]

    def _enclose(self, x: ArrayLike, accuracy: float) -> tuple[Ball, float]:
        A = self.project(x)
        penalty = self.lam * Ball(A[A.any(axis=1)]).norms(axis=1).sum()

        def objective(precision: Precision) -> Ball:
            fit = evaluation.products(self._verified, A, np.arange(len(A)), precision)
            return ((residuals := self.z[:, None] - fit) * residuals).sum() + penalty

        return self._tightest(objective, accuracy), 0.0

    @property
    def gap_floor(self) -> float:
        """Targets of zero have the optimum zero, and no unit of their own."""
        return 0.0 if self.z.any() else 1.0

    def prior_bound(self) -> float:
        return 0.0

    def dual_from(self, x: ArrayLike) -> Array:
        return 2 * self.residuals(x)

    def initial_dual(self) -> Array | None:
        """Below lam_max the zero point is not optimal, and its bound is not worth a product."""
        return 2 * self.residuals(self.initial_point()) if self.lam >= self.lam_max else None

    def _prove(self, dual: ArrayLike, accuracy: float) -> tuple[Array, float]:
        """The best feasible multiple of theta, and its dual value."""
        theta = checks.as_floats(dual, "dual", shape=self.shape)
        transposed = [K.transposed() for K in self._verified]
        return evaluation.dual_bound(transposed, self.z, self.lam, theta, accuracy)

    def best_multiple(self, theta: Array, correlation: float) -> tuple[Array, float]:
        """`dual_bound` without its proof, given the longest row of K' theta."""
        linear, quadratic = float(np.sum(self.z @ theta)), float(np.sum(theta**2))
        multiple, bound = best_on_ray(linear, quadratic, correlation, self.lam)
        return multiple * theta, bound

    def explain(self, x: Array, dual: Array) -> list[Finding]:
        """Split objective - bound into three parts that all vanish at the optimum."""
        norms, correlations = row_norms(x), self.operator.adjoint(dual)
        reach = row_norms(correlations)
        misfit = np.sum((self.residuals(x) - dual / 2) ** 2, axis=1)
        unused = (self.lam - reach) * norms
        misaligned = reach * norms - np.sum(x * correlations, axis=1)
        conditions = [
            ("stationarity", misfit, "the residuals z - K a are not half the dual"),
            ("support", unused, "rows of A are not zero though their correlation is below lam"),
            ("alignment", misaligned, "rows of A do not point along their correlation K' theta"),
        ]
        return [
            Finding(name, float(parts.sum()), detail, _worst(parts))
            for name, parts, detail in conditions
        ]

    def to_cvxpy(self) -> cp.Problem:
        """Eq. 2 in the variable "A", with explicit kernels."""
        return self._declare(self.lam)

    def to_parametric_cvxpy(self) -> tuple[cp.Problem, cp.Parameter]:
        import cvxpy as cp

        lam = cp.Parameter(nonneg=True, name="lam")
        return self._declare(lam), lam

    def _declare(self, lam: Any) -> cp.Problem:
        refuse_large_reference(self)
        from cvxmetric.formulations.group_lasso.declaration import declare

        return declare(self._matrices(), self.z, lam)

    def _matrices(self) -> list[Array]:
        """The kernels by their definition, for the references alone."""
        if self.views is None or self.pairs is None:
            return list(self.kernels or ())
        i, j = self.pairs.T
        differences = (view[i] - view[j] for view in self.views)
        return [(u @ u.T) ** 2 for u in differences]

    @property
    def reference_entries(self) -> int:
        doublets, views = self.shape
        return views * doublets**2

    def rescaled(self) -> Rescaled:
        """Units in which the largest target and a typical column's largest entry are 1."""
        refuse_large_reference(self)
        matrices = self._matrices()
        size = float(np.mean([np.abs(K).max(axis=0) for K in matrices])) or 1.0
        unit = float(np.abs(self.z).max()) or 1.0
        scaled = GroupLasso([K / size for K in matrices], self.z / unit, self.lam / size / unit)

        def restore(A: Array | None, theta: Array | None) -> tuple[Array | None, Array | None]:
            return None if A is None else A * unit / size, None if theta is None else theta * unit

        return Rescaled(scaled, restore)

    def at(self, value: float) -> Self:
        lam = checks.as_number(value, "lam")
        shared = {"operator": self.operator, "target_correlations": self.target_correlations}
        return self._with(lam=lam, _verified=self._verified, **shared)

    def variant(
        self, penalties: Iterable[Penalty] = (), weights: ArrayLike | None = None, psd: bool = False
    ) -> LassoVariant:
        """The problem min sum_m |z - K_m a_m|^2 + lam sum_n w_n |a^n| + sum_j h_j(A).

        Parameters
        ----------
        penalties : list of Penalty, optional
            The h_j: from `cvxmetric.penalties`, or your own.
        weights : array with one number a row, optional
            The w_n. A row of weight zero is not penalised.
        psd : bool
            Whether each D_m = sum_i a_mi u_mi u_mi' must be PSD. It needs `from_doublets`.

        Returns
        -------
        LassoVariant
        """
        from cvxmetric.formulations.variants.lasso import LassoVariant
        from cvxmetric.formulations.variants.problem import require_unchanged

        require_unchanged(self)
        data = self.z, self.lam, self.kernels, self.views, self.pairs
        return LassoVariant(*data, penalties, weights, psd)

    def complexity(self, x: Array) -> tuple[str, int]:
        """Rows that move the fit by more than the remnants a conic solver leaves for zero."""
        reach = row_norms(x) * self.operator.largest_entry
        floor = 1e-5 * max(reach.max(), np.abs(self.z).max())
        exact = not reach.all()
        return "support", int(np.count_nonzero(reach > (0 if exact else floor)))


def best_on_ray(linear: float, loss: float, reach: float, lam: float) -> tuple[float, float]:
    """The feasible t that maximises the dual at t r, and that value, without a proof.

    Here linear = <r, z>, loss = |r|^2, and reach is the longest row of K' r.
    """
    if not (linear > 0 and loss > 0):
        return 0.0, 0.0
    multiple = min(2 * linear / loss, lam / reach if reach else math.inf)
    return multiple, multiple * (linear - multiple * loss / 4)


def _as_kernels(kernels: Iterable[ArrayLike]) -> tuple[Array, ...]:
    if getattr(kernels, "ndim", None) == 2 or not isinstance(kernels, Iterable):
        raise ValueError("kernels must be a list of matrices, one a view; for one view pass [K]")
    matrices = tuple(checks.as_floats(K, f"kernel {m}") for m, K in enumerate(kernels))
    if not matrices:
        raise ValueError("there are no kernels")
    for m, K in enumerate(matrices):
        if K.ndim != 2 or K.shape[0] != K.shape[1] or K.size == 0:
            raise ValueError(f"kernel {m} must be square and not empty: its shape is {K.shape}")
        if K.shape != matrices[0].shape:
            raise ValueError(
                f"kernels must have one size: kernel 0 has {len(matrices[0])} rows "
                f"and kernel {m} has {len(K)}"
            )
        if max(K.max(), -K.min()) > LARGEST_KERNEL:
            raise ValueError(f"kernel {m} has values beyond {LARGEST_KERNEL:g}: rescale it")
    return matrices


def _as_targets(z: ArrayLike, n_doublets: int) -> Array:
    targets = checks.as_floats(z, "z")
    if targets.shape != (n_doublets,):
        raise ValueError(f"there are {n_doublets} doublets, but z has shape {targets.shape}")
    if np.abs(targets).max() > LARGEST_TARGET:
        raise ValueError(f"z has values beyond {LARGEST_TARGET:g}: rescale it")
    return targets


def _worst(parts: Array) -> tuple[int, ...]:
    order = np.argsort(-parts)[:10]
    return tuple(order[parts[order] > 1e-3 * parts.max()].tolist())
