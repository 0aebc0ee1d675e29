"""MT-SRML's group lasso with penalties, a weight for each row, and metrics that are PSD."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike

from cvxmetric.formulations import checks
from cvxmetric.formulations.checks import Array, Indices
from cvxmetric.formulations.group_lasso.evaluation import products
from cvxmetric.formulations.operators.kernels import Kernels, row_norms
from cvxmetric.formulations.operators.psd import psd_factor
from cvxmetric.formulations.problem import Finding, Rescaled, refuse_large_reference
from cvxmetric.formulations.terms.penalty import Penalty
from cvxmetric.formulations.variants import problem as shared
from cvxmetric.formulations.variants.lasso_dual import Guess, LassoDual
from cvxmetric.formulations.variants.lasso_metric import ViewMetric, span
from cvxmetric.formulations.verified.ball import Ball
from cvxmetric.formulations.verified.kernels import DoubletKernel, GivenKernel, VerifiedKernel
from cvxmetric.formulations.verified.pairs import Precision
from cvxmetric.formulations.verified.problem import quietly

if TYPE_CHECKING:
    import cvxpy as cp


class LassoVariant(shared.Variant):
    """What `GroupLasso.variant` returns.

        min  sum_m |z - K_m a_m|^2 + lam sum_n w_n |a^n| + sum_j h_j(A)

    With `psd`, each D_m = sum_i a_mi u_mi u_mi' must be PSD. A dual point is
    {"theta": theta, "penalties": [Z_1, ...], "factors": [F_1, ...]}, where F_m F_m' is the
    multiplier of view m's constraint.
    """

    path_parameter = "lam"

    kernels: tuple[Array, ...] | None  # None when built from doublets
    views: tuple[Array, ...] | None  # None, like `pairs`, when built from kernels
    pairs: Indices | None
    z: Array
    lam: float
    weights: Array | None
    psd: bool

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
        self._set(kernels=None, views=None, pairs=None, lam=checks.as_number(lam, "lam"))
        count = np.size(z)
        if kernels is None:
            arrays = checks.as_views(views or ())
            self._set(views=arrays, pairs=checks.as_pairs(pairs, len(arrays[0])))
            count = len(np.asarray(pairs))
        else:
            arrays = tuple(checks.as_floats(K, "a kernel", (count, count)) for K in kernels)
            self._set(kernels=arrays)
        if not (arrays and count):
            raise ValueError("there are no kernels")
        if not isinstance(psd, bool | np.bool_):
            raise ValueError(f"psd must be True or False, not {psd!r}")
        if psd and kernels is not None:
            raise ValueError("psd=True needs the doublets: build with GroupLasso.from_doublets")
        self._set(z=checks.as_floats(z, "z", (count,)), shape=(count, len(arrays)), psd=bool(psd))
        self._set(
            penalties=self._checked_penalties(penalties),
            weights=shared.as_one_each(weights, "weights", count, "rows"),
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
        shared.require_unchanged(self)
        weights = shared.as_one_each(weights, "weights", len(self.z), "rows")
        return LassoVariant(
            self.z, self.lam, self.kernels, self.views, self.pairs,
            self.penalties + self._checked_penalties(penalties),
            shared.multiplied(self.weights, weights),
            self.psd if psd is None else psd,
        )  # fmt: skip

    def at(self, value: float) -> Self:
        return self._with(lam=checks.as_number(value, "lam"), operator=self.operator)

    def arguments(self) -> dict[str, Any]:
        return super().arguments() | {"penalties": self._stored_penalties()}

    @classmethod
    def from_arguments(cls, penalties: Any = (), **arguments: Any) -> Self:
        return cls(**arguments, penalties=map(Penalty.restored, penalties))

    def __repr__(self) -> str:
        own = ", weights" * (self.weights is not None) + ", psd" * self.psd
        return (
            f"LassoVariant({self.shape[1]} views, {self.shape[0]} doublets, lam={self.lam:g}"
            f"{self._penalties_repr()}{own})"
        )

    @cached_property
    def operator(self) -> Kernels:
        """The kernels as our own solvers see them."""
        if self.views is None or self.pairs is None:
            return Kernels.of_matrices(self.kernels or ())
        return Kernels.of_doublets(self.views, self.pairs)

    @property
    def row_weights(self) -> Array:
        return np.ones(len(self.z)) if self.weights is None else self.weights

    @property
    def lam_max(self) -> float:
        """The paper's problem's, as a unit for lam."""
        targets = np.broadcast_to(self.z[:, None], self.shape)
        return 2 * float(row_norms(self.operator.adjoint(targets)).max())

    @cached_property
    def spans(self) -> list[tuple[Array, Array]]:
        """With `psd`, for each view: (U T, T), where U T is an orthonormal basis of U's columns."""
        bases = [(u, span(u)) for u in self._differences()] if self.psd else []
        return [(u @ T, T) for u, T in bases]

    def _differences(self) -> list[Array]:
        i, j = np.asarray(self.pairs).T
        return [view[i] - view[j] for view in self.views or ()]

    @cached_property
    def _metrics(self) -> list[ViewMetric]:
        return [ViewMetric(view, np.asarray(self.pairs)) for view in self.views or ()]

    @cached_property
    def _verified(self) -> list[VerifiedKernel]:
        if self.views is None or self.pairs is None:
            return [GivenKernel(K) for K in self.kernels or ()]
        return [DoubletKernel(view, self.pairs) for view in self.views]

    @cached_property
    def _bounder(self) -> LassoDual:
        limits = np.maximum((Ball(self.row_weights) * self.lam).lower, 0)
        terms = self.penalties, self._conjugate_sum, self._least_penalty
        return LassoDual(self._verified, self._metrics, self.z, limits, *terms)

    def initial_point(self) -> Array:
        return self.project(np.zeros(self.shape))

    def _checked(self, x: ArrayLike) -> Array:
        return checks.as_floats(x, "x", self.shape)

    @quietly
    def project(self, x: ArrayLike) -> Array:
        """A point near x whose every D_m is PSD, if that is asked."""
        return self._within_penalties(self._into_cone(self._checked(x)), self._into_cone)

    def _into_cone(self, A: Array) -> Array:
        if not self.psd:
            return A
        return np.column_stack([m.project(a) for m, a in zip(self._metrics, A.T, strict=True)])

    def residuals(self, x: ArrayLike) -> Array:
        """z - K_m a_m for every view."""
        return self.z[:, None] - self.operator.apply(self._checked(x))

    def _enclose(self, x: ArrayLike, accuracy: float) -> tuple[Ball, float]:
        A = self._checked(x)
        used = A.any(axis=1)
        norms = Ball(A[used]).norms(axis=1) * self.row_weights[used]
        rest = self.lam * norms.sum() + self._penalty_sum(A)

        def objective(precision: Precision) -> Ball:
            residuals = self.z[:, None] - products(self._verified, A, np.arange(len(A)), precision)
            return rest + (residuals * residuals).sum()

        outside = [m.violation(a) for m, a in zip(self._metrics, A.T, strict=False) if self.psd]
        return self._tightest(objective, accuracy), max([self._penalty_violation(A), *outside])

    @cached_property
    def gap_floor(self) -> float:
        """Where A = 0 costs nothing, the optimum has no unit of its own."""
        zero = np.zeros(self.shape)
        return 0.0 if self.z.any() or any(h.value(zero) for h in self.penalties) else 1.0

    def prior_bound(self) -> float:
        return 0.0 if all(h.is_ours for h in self.penalties) else self._least_penalty

    def dual_from(self, x: ArrayLike) -> dict[str, Any]:
        Zs = self._subgradients(self._checked(x), self.lam)
        return {"theta": 2 * self.residuals(x), "penalties": Zs}

    def _guess(self, dual: Any) -> Guess:
        theta, Zs = self._split(dual, "theta", self.shape)
        given = dual.get("factors") if self.psd and isinstance(dual, Mapping) else None
        factors = [checks.as_floats(F, "a factor") for F in (() if given is None else given)]
        shapes = [F.shape[:-1] for F in factors]
        if factors and shapes != [view.shape[1:] for view in self.views or ()]:
            raise ValueError("the dual needs one factor a view, with a row for each feature")
        return Guess(theta, Zs, factors)

    def _prove(self, dual: Any, accuracy: float) -> tuple[dict[str, Any], float]:
        bound, (theta, Zs, factors) = self._bounder.best(self._guess(dual), accuracy)
        if not bound > (prior := self.prior_bound()):
            zero = np.zeros(self.shape)
            bound, theta, Zs, factors = prior, zero, [zero] * len(Zs), []
        return {"theta": theta, "penalties": Zs, "factors": factors}, bound

    @quietly
    def explain(self, x: Array, dual: Any) -> list[Finding]:
        """Split objective - bound into the Fenchel-Young gap of each term."""
        theta, Zs, factors = self._guess(dual)
        cone = np.zeros(self.shape)
        for m, F in enumerate(factors):
            cone[:, m] = self._metrics[m].forms(F).mid
        G = self.operator.adjoint(theta) + cone - sum(Zs)
        misfit = np.sum((self.residuals(x) - theta / 2) ** 2, axis=1)
        unused = self.lam * self.row_weights * row_norms(x) - np.sum(G * x, axis=1)
        detail = "a metric has weight outside its multiplier's null space"
        return [
            Finding(
                "stationarity",
                float(misfit.sum()),
                "the residuals z - K a are not half the dual",
                shared.worst(misfit),
            ),
            Finding(
                "support",
                float(unused.sum()),
                "rows of A do not follow their correlation",
                shared.worst(unused),
            ),
            Finding("complementary slackness", float(np.vdot(cone, x)), detail),
            *self._penalty_findings(x, Zs),
        ]

    def complexity(self, x: Array) -> tuple[str, int]:
        """Rows that move the fit by more than the remnants a conic solver leaves for zero."""
        reach = row_norms(x) * self.operator.largest_entry
        floor = 1e-5 * max(reach.max(), np.abs(self.z).max()) if reach.all() else 0.0
        return "support", int(np.count_nonzero(reach > floor))

    def to_cvxpy(self) -> cp.Problem:
        """The variables include "A". With `psd`, constraint m holds view m's metric."""
        return self._declare(self.lam)

    def to_parametric_cvxpy(self) -> tuple[cp.Problem, cp.Parameter]:
        import cvxpy as cp

        lam = cp.Parameter(nonneg=True, name="lam")
        return self._declare(lam), lam

    def _declare(self, lam: Any) -> cp.Problem:
        refuse_large_reference(self)
        from cvxmetric.formulations.variants.lasso_declaration import declare

        # A view without any difference still gets its constraint, 0 >= 0.
        doublets = [Q if Q.size else np.zeros((len(Q), 1)) for Q, _ in self.spans]
        terms = self.row_weights, self._declared_penalties, doublets
        return declare(self._matrices(), self.z, lam, *terms)

    def _matrices(self) -> list[Array]:
        """The kernels by their definition, for the references alone."""
        return list(self.kernels or [(u @ u.T) ** 2 for u in self._differences()])

    def from_cvxpy(self, solved: cp.Problem) -> tuple[Array | None, dict[str, Any] | None]:
        if (A := solved.var_dict["A"].value) is None:
            return None, None
        factors = [
            T @ psd_factor(constraint.dual_value) if T.size else T
            for (_, T), constraint in zip(self.spans, solved.constraints, strict=False)
        ]
        Zs = self._penalty_duals(solved, len(factors))
        return A, {"theta": 2 * self.residuals(A), "penalties": Zs, "factors": factors}

    @property
    def reference_entries(self) -> int:
        (count, views), spanned = self.shape, self.views if self.psd else None
        sides = [min(view.shape[1], count) for view in spanned or ()]
        return views * count**2 + sum(n * n * (count + n * n // 4) for n in sides)

    def rescaled(self) -> Rescaled:
        """Units in which the largest target and a typical column's largest entry are near 1."""
        refuse_large_reference(self)
        typical = float(np.mean([np.abs(K).max(axis=0) for K in self._matrices()]))
        root, unit = map(shared.power_of_two, (2 * typical**0.25, np.abs(self.z).max()))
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
