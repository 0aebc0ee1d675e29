"""MT-SRML's group lasso (Wu, Zhou, Zhu, Hu and Shi, eq. 2)."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike

from cvxmetric.formulations import checks, penalised
from cvxmetric.formulations.checks import Array, Indices
from cvxmetric.formulations.group_lasso import metrics
from cvxmetric.formulations.group_lasso.repair import DualRepair
from cvxmetric.formulations.operators.kernels import READ_COST, Kernels, row_norms
from cvxmetric.formulations.operators.psd import psd_factor
from cvxmetric.formulations.problem import Finding, Rescaled, refuse_large_reference
from cvxmetric.formulations.terms.penalty import Penalty
from cvxmetric.proof.ball import Ball, quietly
from cvxmetric.proof.doublets import ViewMetric
from cvxmetric.proof.kernels import DoubletKernel, GivenKernel, VerifiedKernel
from cvxmetric.proof.lasso import Lasso, LassoDual

if TYPE_CHECKING:
    import cvxpy as cp

LARGEST_TARGET = 1e40
LARGEST_KERNEL = 1e240  # the fourth power of the largest feature


class GroupLasso(penalised.Penalised):
    """Regression of the doublets' relations z on every view's kernel, with one shared support.

        min  sum_m |z - K_m a_m|^2 + lam sum_n |a^n|                              (eq. 2)
        max  sum_m <theta_m, z> - |theta|^2 / 4   s.t.  |(K_m' theta_m)_n over m| <= lam  (dual)

    A is N x views, with columns a_m and rows a^n. `from_doublets` builds the same problem from
    the views, without forming large kernels. `variant` adds penalties, weights and PSD metrics.

    Parameters
    ----------
    kernels : sequence of arrays of shape (N, N)
        K_m, one a view. One that is not symmetric is used as given, in K_m a_m.
    z : array of shape (N,)
        The doublets' relations.
    lam : float
        The weight of the rows' lengths. At 0 this is least squares, which can be proved optimal
        only if the rank of each kernel can be.
    """

    path_parameter = "lam"

    kernels: tuple[Array, ...] | None  # None when built from doublets
    views: tuple[Array, ...] | None  # None, like `pairs`, when built from kernels
    pairs: Indices | None
    z: Array
    lam: float
    weights: Array | None = None
    psd: bool = False

    def __init__(self, kernels: Iterable[ArrayLike], z: ArrayLike, lam: float) -> None:
        self._set(lam=checks.as_number(lam, "lam"), views=None, pairs=None)
        matrices = _as_kernels(kernels)
        self._set(kernels=matrices, z=_as_targets(z, len(matrices[0])))
        self._keeping_fractions(kernels=kernels, z=z, lam=lam)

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
        return problem._keeping_fractions(views=views, z=z, lam=lam)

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
        """The least lam at which A = 0 is optimal in the paper's problem."""
        return 2 * float(row_norms(self.target_correlations).max())

    @property
    def _is_plain(self) -> bool:
        """Whether it is the paper's problem, even if it was made as a variant."""
        return not (self.penalties or self.psd) and self.weights is None

    @property
    def row_weights(self) -> Array:
        """The w_n."""
        return np.ones(len(self.z)) if self.weights is None else self.weights

    @cached_property
    def spans(self) -> list[tuple[Array, Array]]:
        """With `psd`, for each view: (U T, T), where U T is an orthonormal basis of U's columns."""
        bases = [(u, metrics.span(u)) for u in self._differences()] if self.psd else []
        return [(u @ T, T) for u, T in bases]

    def _differences(self) -> list[Array]:
        i, j = np.asarray(self.pairs).T
        return [view[i] - view[j] for view in self.views or ()]

    @cached_property
    def _verified_kernels(self) -> list[VerifiedKernel]:
        if self.views is None or self.pairs is None:
            return [GivenKernel(K) for K in self.kernels or ()]
        return [DoubletKernel(view, self.pairs) for view in self.views]

    @cached_property
    def _checks(self) -> Lasso:
        views = [ViewMetric(view, np.asarray(self.pairs)) for view in self.views or ()]
        terms = self.lam, self.weights, self.penalties, self.psd
        return Lasso(self._verified_kernels, views, self.z, *terms)

    @cached_property
    def _repair(self) -> DualRepair:
        return DualRepair(self._checks)

    def _checked(self, x: ArrayLike) -> Array:
        return checks.as_floats(x, "x", self.shape)

    def initial_point(self) -> Array:
        return np.array(self.project(np.zeros(self.shape)))

    @quietly
    def project(self, x: ArrayLike) -> Array:
        """A point near x within the penalties' domains, whose every D_m is PSD if that is asked."""
        return self._within_penalties(self._into_domain(self._checked(x)), self._into_domain)

    def _into_domain(self, A: Array) -> Array:
        if self.weights is not None:
            A = np.where(np.isinf(self.weights)[:, None], 0.0, A)
        if not self.psd:
            return A
        return np.column_stack(list(map(metrics.made_psd, self._checks.metrics, A.T)))

    def residuals(self, x: ArrayLike) -> Array:
        """z - K_m a_m for every view."""
        return self.z[:, None] - self.operator.apply(self._checked(x))

    def _enclose(self, x: ArrayLike, accuracy: float) -> tuple[Ball, float]:
        A = self._checked(x)
        lasso = self._checks
        bases = list(map(metrics.basis_for, lasso.metrics, A.T)) if self.psd else []
        objective = self._tightest(lambda precision: lasso.objective(A, precision), accuracy)
        return objective, lasso.violation(A, bases)

    @cached_property
    def gap_floor(self) -> float:
        """Where A = 0 costs nothing, the optimum has no unit of its own."""
        zero = np.zeros(self.shape)
        return 0.0 if self.z.any() or any(h.value(zero) for h in self.penalties) else 1.0

    @quietly
    def prior_bound(self) -> float:
        return self._checks.least

    def _joined(self, dual: LassoDual) -> Any:
        """A dual point, from its parts."""
        return dual.theta

    def _parts(self, dual: Any) -> LassoDual:
        theta, Zs = self._split(dual, "theta", self.shape)
        given = dual.get("factors") if self.psd and isinstance(dual, Mapping) else None
        factors = [checks.as_floats(F, "a factor") for F in (() if given is None else given)]
        shapes = [F.shape[:-1] for F in factors]
        if factors and shapes != [view.shape[1:] for view in self.views or ()]:
            raise ValueError("the dual needs one factor a view, with a row for each feature")
        return LassoDual(theta, Zs, factors)

    def dual_from(self, x: ArrayLike) -> Any:
        Zs = self._subgradients(self._checked(x), self.lam)
        return self._joined(LassoDual(2 * self.residuals(x), Zs))

    def initial_dual(self) -> Any:
        """Below lam_max the zero point is not optimal, and its bound is not worth a product."""
        return self.dual_from(self.initial_point()) if self.lam >= self.lam_max else None

    def _prove(self, dual: Any, accuracy: float) -> tuple[Any, float]:
        found = self._repair.best_bound(self._parts(dual), accuracy)
        if found.value > self._checks.least:
            return self._joined(found.dual), found.value
        return self._joined(LassoDual(np.zeros(self.shape), self._zero_duals())), self._checks.least

    def best_multiple(self, theta: Array, correlation: float) -> tuple[Array, float]:
        """`dual_bound` without its proof, given the longest row of K' theta."""
        linear = float(np.sum(self.z @ theta))
        quadratic = float(np.sum(theta**2))
        multiple, bound = best_on_ray(linear, quadratic, correlation, self.lam)
        return multiple * theta, bound

    @quietly
    def explain(self, x: Array, dual: Any) -> list[Finding]:
        """Split objective - bound into parts that all vanish at the optimum."""
        theta, Zs, factors = self._parts(dual)
        cone = np.zeros(self.shape)
        for m, F in enumerate(factors):
            cone[:, m] = self._checks.metrics[m].forms(F).mid
        G = self.operator.adjoint(theta) + cone - sum(Zs)
        norms, lengths = row_norms(x), row_norms(G)
        misfit = np.sum((self.residuals(x) - theta / 2) ** 2, axis=1)
        unused = np.where(norms > 0, (self.lam * self.row_weights - lengths) * norms, 0.0)
        misaligned = lengths * norms - np.sum(x * G, axis=1)
        conditions = [
            ("stationarity", misfit, "the residuals z - K a are not half the dual"),
            ("support", unused, "rows of A are not zero though their correlation is below lam"),
            ("alignment", misaligned, "rows of A do not point along their correlation K' theta"),
        ]
        findings = [
            Finding(name, float(parts.sum()), detail, penalised.worst(parts))
            for name, parts, detail in conditions
        ]
        if factors:
            detail = "a metric has weight outside its multiplier's null space"
            findings.append(Finding("complementary slackness", float(np.vdot(cone, x)), detail))
        return findings + self._penalty_findings(x, Zs)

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
        return list(self.kernels or [(u @ u.T) ** 2 for u in self._differences()])

    @property
    def reference_entries(self) -> int:
        (count, views) = self.shape
        spanned = self.views if self.psd else None
        sides = [min(view.shape[1], count) for view in spanned or ()]
        return views * count**2 + sum(n * n * (count + n * n // 4) for n in sides)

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
        twin = self._with(lam=lam, _verified_kernels=self._verified_kernels, **shared)
        return twin._keeping_fractions(lam=value)

    def variant(
        self, penalties: Iterable[Penalty] = (), weights: ArrayLike | None = None, psd: bool = False
    ) -> LassoVariant:
        """The problem min sum_m |z - K_m a_m|^2 + lam sum_n w_n |a^n| + sum_j h_j(A).

        Parameters
        ----------
        penalties : list of Penalty, optional
            The h_j: from `cvxmetric.penalties`, or your own.
        weights : array with one number a row, optional
            The w_n. A row of weight zero is not penalised, and one of infinite weight is zero.
        psd : bool
            Whether each D_m = sum_i a_mi u_mi u_mi' must be PSD. It needs `from_doublets`.

        Returns
        -------
        LassoVariant
        """
        penalised.require_unchanged(self)
        weights = penalised.as_one_each(weights, "weights", len(self.z), "rows", infinite=True)
        return LassoVariant(
            self.z,
            self.lam,
            self.kernels,
            self.views,
            self.pairs,
            self.penalties + self._checked_penalties(penalties),
            penalised.multiplied(self.weights, weights),
            psd,
        )._keeping_fractions(self, weights=weights)

    def complexity(self, x: Array) -> tuple[str, int]:
        """Rows that move the fit by more than the remnants a conic solver leaves for zero."""
        effects = row_norms(x) * self.operator.largest_entry
        floor = 1e-5 * max(effects.max(), np.abs(self.z).max())
        exact = not effects.all()
        return "support", int(np.count_nonzero(effects > (0 if exact else floor)))


class LassoVariant(GroupLasso):
    """What `GroupLasso.variant` returns.

        min  sum_m |z - K_m a_m|^2 + lam sum_n w_n |a^n| + sum_j h_j(A)

    With `psd`, each D_m = sum_i a_mi u_mi u_mi' must be PSD. It differs from its base in form
    alone: the declaration takes any terms, and a dual point is {"theta": theta, "penalties":
    [Z_1, ...], "factors": [F_1, ...]}, where F_m F_m' is the multiplier of view m's constraint.
    """

    def __init__(
        self,
        z: ArrayLike,
        lam: float,
        kernels: Iterable[ArrayLike] | None = None,
        views: Iterable[ArrayLike] | None = None,
        pairs: ArrayLike | None = None,
        penalties: Iterable[Penalty] = (),
        weights: ArrayLike | None = None,
        psd: bool = False,
    ) -> None:
        if kernels is None:
            self._set(**vars(GroupLasso.from_doublets(views or (), np.asarray(pairs), z, lam)))
        else:
            super().__init__(kernels, z, lam)
        if not isinstance(psd, bool | np.bool_):
            raise ValueError(f"psd must be True or False, not {psd!r}")
        if psd and kernels is not None:
            raise ValueError("psd=True needs the doublets: build with GroupLasso.from_doublets")
        self._set(
            penalties=self._checked_penalties(penalties),
            weights=penalised.as_one_each(weights, "weights", len(self.z), "rows", infinite=True),
            psd=bool(psd),
        )
        for penalty in self.penalties:
            if penalty.symmetric:
                raise ValueError(
                    f"{penalty!r} is defined on a symmetric matrix such as the M-step's M, and "
                    "does not apply to a group lasso's A"
                )

    def variant(
        self,
        penalties: Iterable[Penalty] = (),
        weights: ArrayLike | None = None,
        psd: bool | None = None,
    ) -> LassoVariant:
        """Penalties are added and weights multiply. `psd` stays unless it is given."""
        return super().variant(penalties, weights, self.psd if psd is None else psd)

    def arguments(self) -> dict[str, Any]:
        names = "z", "lam", "kernels", "views", "pairs", "weights", "psd"
        return {name: getattr(self, name) for name in names} | {
            "penalties": self._stored_penalties()
        }

    @classmethod
    def from_arguments(cls, penalties: Any = (), **arguments: Any) -> Self:
        return cls(**arguments, penalties=map(Penalty.restored, penalties))

    def __repr__(self) -> str:
        own = ", weights" * (self.weights is not None) + ", psd" * self.psd
        return (
            f"LassoVariant({self.shape[1]} views, {self.shape[0]} doublets, lam={self.lam:g}"
            f"{self._penalties_repr()}{own})"
        )

    def _joined(self, dual: LassoDual) -> dict[str, Any]:
        return {"theta": dual.theta, "penalties": list(dual.Zs), "factors": list(dual.factors)}

    def to_cvxpy(self) -> cp.Problem:
        """The variables include "A". With `psd`, constraint m holds view m's metric."""
        return self._declare(self.lam)

    def _declare(self, lam: Any) -> cp.Problem:
        refuse_large_reference(self)
        from cvxmetric.formulations.group_lasso.variant_declaration import declare

        # A view without any difference still gets its constraint, 0 >= 0.
        doublets = [Q if Q.size else np.zeros((len(Q), 1)) for Q, _ in self.spans]
        terms = self.row_weights, self._declared_penalties, doublets
        return declare(self._matrices(), self.z, lam, *terms)

    def from_cvxpy(self, solved: cp.Problem) -> tuple[Array | None, dict[str, Any] | None]:
        if (A := solved.var_dict["A"].value) is None:
            return None, None
        factors = [
            T @ psd_factor(constraint.dual_value) if T.size else T
            for (_, T), constraint in zip(self.spans, solved.constraints, strict=False)
        ]
        Zs = self._penalty_duals(solved, len(factors))
        return A, {"theta": 2 * self.residuals(A), "penalties": Zs, "factors": factors}

    def rescaled(self) -> Rescaled:
        """Units in which the largest target and a typical column's largest entry are near 1."""
        refuse_large_reference(self)
        typical = float(np.mean([np.abs(K).max(axis=0) for K in self._matrices()]))
        root, unit = map(penalised.power_of_two, (2 * typical**0.25, np.abs(self.z).max()))
        size = root**4
        scaled = self._with(
            kernels=self.kernels and tuple(K / size for K in self.kernels),
            views=self.views and tuple(view / root for view in self.views),
            z=self.z / unit,
            lam=self.lam / size / unit,
            penalties=tuple(h.in_units(unit / size, unit * unit) for h in self.penalties),
        )

        def restore(A: Array | None, dual: Any) -> tuple[Array | None, Any]:
            if A is None:
                return None, None
            return A * (unit / size), {
                "theta": dual["theta"] * unit,
                "penalties": [Z * (unit * size) for Z in dual["penalties"]],
                "factors": [F * (math.sqrt(unit) * root) for F in dual["factors"]],
            }

        return Rescaled(scaled, restore)


def best_on_ray(linear: float, loss: float, dual_norm: float, lam: float) -> tuple[float, float]:
    """The feasible t that maximises the dual at t r, and that value, without a proof.

    Here linear = <r, z>, loss = |r|^2, and dual_norm is the longest row of K' r.
    """
    if not (linear > 0 and loss > 0):
        return 0.0, 0.0
    multiple = min(2 * linear / loss, lam / dual_norm if dual_norm else math.inf)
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
