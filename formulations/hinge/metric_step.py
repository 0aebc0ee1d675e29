"""HM3L's M-step (Zhang, Patel and Chellappa, CVPR 2017, eq. 3 and 4)."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike

from cvxmetric.formulations import checks, penalised
from cvxmetric.formulations.checks import Array, Indices
from cvxmetric.formulations.hinge import repair
from cvxmetric.formulations.hinge.conflicts import conflict_guesses, worth_trying
from cvxmetric.formulations.hinge.problem import HingeProblem
from cvxmetric.formulations.hinge.program import HingeProgram
from cvxmetric.formulations.operators.differences import Differences
from cvxmetric.formulations.operators.hinges import PairHinges
from cvxmetric.formulations.problem import Finding, Rescaled, refuse_large_reference
from cvxmetric.formulations.repairs import nearest_psd
from cvxmetric.formulations.terms.loss import Loss
from cvxmetric.formulations.terms.losses import Hinge
from cvxmetric.formulations.terms.penalty import Penalty
from cvxmetric.proof.ball import Ball, quietly
from cvxmetric.proof.deadline import chunks
from cvxmetric.proof.pairs import Pairs, Precision
from cvxmetric.proof.step import Step
from cvxmetric.proof.terms import Cap
from cvxmetric.proof.verdict import Ceiling

if TYPE_CHECKING:
    import cvxpy as cp

SAMPLED_PAIRS = 200  # enough for an order of magnitude
DELICATE = 1e3  # where distances cancel terms this much larger, d^2 roundings of M begin to show


class MetricStep(penalised.Penalised, HingeProblem):
    """The SDP for HM3L's shared metric M, with the projections held fixed.

        dist_p = (1/K) sum_k u_pk' M u_pk                                        (eq. 1)
        min tr M + sum_p c_p e_p  s.t.  y_p (dist_p - b_p) <= e_p, e >= 0, M PSD (eq. 4)

    u_pk is the difference of pair p in view k. A similar pair has (y, b, c) =
    (+1, mu, alpha C) and a dissimilar one (-1, beta, (1 - alpha) C). `C=math.inf` forces
    e = 0, which gives hard constraints (eq. 3). The paper prints eq. 4 without the cost of e, so we
    take that cost from its eq. 5.
    `variant` changes the loss, and adds penalties, weights and thresholds.

    Parameters
    ----------
    views : sequence of K arrays of shape (n, d)
        The samples, one a row, already projected.
    pairs : array of shape (m, 2)
        The row numbers of each pair's samples.
    labels : array of shape (m,)
        y: +1 for a similar pair, -1 for a dissimilar one.
    mu, beta : float, default=0.5 and 1.5
        Similar pairs should lie within mu, and dissimilar ones beyond beta.
    C : float, default=1.0
        The weight of the slacks.
    alpha : float, default=0.5
        The similar pairs' share of C.
    """

    path_parameter = "C"

    views: tuple[Array, ...]
    pairs: Indices
    labels: Array
    mu: float
    beta: float
    C: float
    alpha: float
    loss: Loss = Hinge()
    weights: Array | None = None
    thresholds: Array | None = None

    def __init__(
        self,
        views: Iterable[ArrayLike],
        pairs: ArrayLike,
        labels: ArrayLike,
        mu: float = 0.5,
        beta: float = 1.5,
        C: float = 1.0,
        alpha: float = 0.5,
    ) -> None:
        self._set(
            mu=checks.as_number(mu, "mu"),
            beta=checks.as_number(beta, "beta"),
            C=self._checked_C(C),
            alpha=checks.as_number(alpha, "alpha", most=1),
            views=checks.as_views(views),
        )
        widths = [view.shape[1] for view in self.views]
        if len(set(widths)) > 1:
            raise ValueError(f"views must be projected to one width d; their widths are {widths}")
        checks.refuse_wide(self.d, "d", "project the views")
        self._set(pairs=checks.as_pairs(pairs, len(self.views[0])))
        self._set(labels=checks.as_labels(labels, len(self.pairs)))
        self._keeping_fractions(views=views, mu=mu, beta=beta, C=C, alpha=alpha)

    def _checked_C(self, C: float) -> float:
        C = checks.as_number(C, "C", most=math.inf)
        if math.isinf(C) and not self.loss.one_sided:
            raise ValueError(
                f"C = inf needs a loss that is zero just where r <= 0, and {self.loss!r} is not "
                "marked `one_sided`: use a finite C"
            )
        return C

    def __repr__(self) -> str:
        return (
            f"MetricStep({len(self.views)} views, d={self.d}, {len(self.pairs)} pairs, "
            f"mu={self.mu:g}, beta={self.beta:g}, C={self.C:g}, alpha={self.alpha:g})"
        )

    @property
    def d(self) -> int:
        return self.views[0].shape[1]

    @property
    def sides(self) -> tuple[int, ...]:
        return (self.d,)

    @property
    def shape(self) -> tuple[int, int]:
        """The shape of M."""
        return self.d, self.d

    @cached_property
    def _checks(self) -> Step:
        data = Pairs(self.views, self.pairs), self.labels, self.mu, self.beta, self.C, self.alpha
        return Step(*data, self.loss, self.penalties, self.weights, self.thresholds)

    @property
    def _is_all_ours(self) -> bool:
        return super()._is_all_ours and self.loss.is_ours

    @property
    def violation_unit(self) -> float:
        if self.thresholds is None:
            return self.beta or self.mu or 1.0
        return self._checks.largest_threshold or 1.0

    @cached_property
    @quietly
    def gap_floor(self) -> float:
        """Where M = 0 costs nothing: the trace that puts a typical pair at its threshold."""
        for rows in chunks(len(self.labels), 8):
            losses = self.loss.value(-self.labels[rows] * self._checks.b(rows))
            if losses[self._checks.counts(rows)].any():
                return 0.0
        if any(h.value(np.zeros(self.shape)) for h in self.penalties):
            return 0.0
        return self.violation_unit / self._mean_distance

    @property
    def point_floor(self) -> float:
        return self.gap_floor

    @property
    def judging_flops(self) -> float:
        return self._checks.pairs.flops

    @property
    def _mean_distance(self) -> float:
        """Under M = I."""
        return float(self._mean_squares.sum()) or 1.0

    @property
    def _shares(self) -> Array:
        """c_p / C. Hard constraints take no notice of alpha."""
        alpha = self.alpha
        shares = np.where(
            self.labels > 0, *((1.0, 1.0) if math.isinf(self.C) else (alpha, 1 - alpha))
        )
        return shares if self.weights is None else shares * self.weights

    @cached_property
    def _mean_squares(self) -> Array:
        """Of each column's differences, on an even sample of the pairs."""
        i, j = self.pairs[:: len(self.pairs) // SAMPLED_PAIRS + 1].T
        return np.mean([np.mean((view[i] - view[j]) ** 2, axis=0) for view in self.views], axis=0)

    @cached_property
    def _differences(self) -> Differences:
        return Differences.centred(np.stack(self.views, axis=1), self.pairs)

    @cached_property
    def program(self) -> HingeProgram:
        """The data as our own solvers see it, with `loss` in the place of the hinge.

        r = program.excess([M]), and c_p = program.weights, which are 0 or infinite at C = inf.
        """
        shares = self._shares
        weights = np.where(shares > 0, math.inf, 0.0) if math.isinf(self.C) else self.C * shares
        operator = PairHinges((self._differences,), self.labels / len(self.views))
        return HingeProgram((np.eye(self.d),), operator, self.labels * self._checks.b(), weights)

    @cached_property
    def narrowed(self) -> tuple[HingeProgram, list[Array] | None]:
        """Weight outside the span of the differences only adds to the trace."""
        program = self.program
        span = None if self.penalties else self._differences.span()
        if span is None:
            return program, None
        operator = program.operator.congruent([span])
        return replace(program, costs=(np.eye(span.shape[1]),), operator=operator), [span]

    @quietly
    def distances(self, x: ArrayLike) -> Array:
        """dist_p of eq. 1 for every pair."""
        return self._checks.pairs.forms(self.blocks(x)[0]).mid / len(self.views)

    def _is_delicate(self, M: Array) -> bool:
        cancelling = np.diagonal(M) @ self._mean_squares > DELICATE * self.violation_unit
        return bool(cancelling or (math.isinf(self.C) and self.mu in (0, self.beta)))

    def initial_point(self) -> Array:
        return self.project(np.zeros(self.shape))

    @quietly
    def project(self, x: Any) -> Array:
        """A point near x that is exactly PSD and exactly within the caps."""
        return self._within_penalties(super().project(x), nearest_psd, repair.shifted_into_cone)

    def _enclose(self, x: ArrayLike, accuracy: float) -> tuple[Ball, float]:
        return repair.enclose(self._checks, self.blocks(x)[0], accuracy, self.violation_unit)

    def _ceiling_near(self, x: Array, violation: float, witness: Any) -> Ceiling:
        if witness is None and violation <= repair.RESTORABLE * self.violation_unit:
            witness = repair.on_the_face(self._checks, x)
        return Ceiling() if witness is None else Ceiling(self._checks.exact_upper_bound(*witness))

    @quietly
    def prior_bound(self) -> float:
        return self._checks.least

    def _joined(self, lam: Array, Zs: list[Array]) -> Any:
        """A dual point, from its parts."""
        return lam

    def _admissible(self, dual: Any) -> tuple[Array, list[Array]]:
        lam, Zs = self._split(dual, "pairs", self.labels.shape)
        return np.clip(lam, *self._checks.limits), Zs

    def initial_dual(self) -> Any:
        """Proving the bound at M = 0 is much of a large run, so a sample must show it some hope."""
        pairs = self._checks.pairs
        if pairs.samples and math.isfinite(self.C):
            rows = slice(None, None, len(self.pairs) // SAMPLED_PAIRS)
            pushes = rows.step * self.C * self._shares[rows] * (self.labels[rows] < 0)
            spread = pairs.take(rows).scatter(pushes / len(self.views), Precision.PLAIN).mid
            if np.trace(spread) > 2 * self.d:  # at an optimum of 0, no eigenvalue is above 1
                return self._joined(np.zeros(len(self.labels)), self._zero_duals())
        return super().initial_dual()

    @quietly
    def dual_from(self, x: ArrayLike) -> Any:
        (M,) = self.blocks(x)
        lam = np.zeros(len(self.labels))
        if math.isfinite(self.C):
            r = self.labels * (self.distances(M) - self._checks.b())
            lam = np.nan_to_num(self.C * self._shares * self.loss.subgradient(r))
        return self._joined(np.clip(lam, *self._checks.limits), self._subgradients(M, 1.0))

    def _prove(self, dual: Any, accuracy: float) -> tuple[Any, float]:
        """Clip to the loss's slopes, then shrink until the slack is PSD."""
        lam, Zs = self._admissible(dual)
        found = repair.best_bound(self._checks, self.penalties, lam, Zs, accuracy)
        if found.value > self._checks.least:
            return self._joined(*found.dual), found.value
        return self._joined(np.zeros_like(lam), self._zero_duals()), self._checks.least

    @quietly
    def infeasibility_proof(self, dual: Any) -> Any:
        if math.isfinite(self.C):
            return None
        step = self._checks
        lam, Zs = self._admissible(dual)
        if not lam @ (step.labels * step.b()) < 0:
            return None
        if step.refutes_with_caps(lam, Zs):
            of_caps = [Z * isinstance(h, Cap) for h, Z in zip(step.penalties, Zs, strict=True)]
            return self._joined(lam, of_caps)
        for ray in conflict_guesses(step, lam):
            if any(step.refutes(ray, precision) for precision in worth_trying(step, ray)):
                return self._joined(ray, [np.zeros_like(Z) for Z in Zs])
        return None

    @quietly
    def explain(self, x: Array, dual: Any) -> list[Finding]:
        """Split objective - bound into the Fenchel-Young gap of each term, and of the cone."""
        lam, Zs = self._split(dual, "pairs", self.labels.shape)
        cone, *of_pairs = super().explain(x, lam)
        cone = replace(cone, size=cone.size + float(sum(np.vdot(Z, x) for Z in Zs)))
        if math.isfinite(self.C) and not isinstance(self.loss, Hinge):
            r = self.program.excess([x])
            c = self.program.weights
            conjugates = self.loss.conjugate_ceiling(Ball(lam / c))
            gaps = np.where(c > 0, c * (self.loss.value(r) + conjugates) - lam * r, 0.0)
            of_pairs = [self._blame("loss slopes", gaps, "have a multiplier that is no slope")]
        return [*self._penalty_findings(x, Zs), cone, *of_pairs]

    def to_cvxpy(self) -> cp.Problem:
        """The problem in the variables "M" and "slack". Constraint 0 holds the pairs."""
        return self._declare(None if math.isinf(self.C) else self.C)

    def to_parametric_cvxpy(self) -> tuple[cp.Problem, cp.Parameter]:
        import cvxpy as cp

        C = cp.Parameter(nonneg=True, name="C")
        return self._with(C=1.0)._declare(C), C

    def _declare(self, C: Any) -> cp.Problem:
        refuse_large_reference(self)
        from cvxmetric.formulations.hinge.declaration import declare

        return declare(self.views, self.pairs, self.labels, self.mu, self.beta, C, self.alpha)

    def from_cvxpy(self, solved: cp.Problem) -> tuple[Array | None, Any]:
        return solved.var_dict["M"].value, solved.constraints[0].dual_value

    @property
    def reference_entries(self) -> int:
        return len(self.pairs) * self.d**2 + (self.d * (self.d + 1) // 2) ** 2

    def rescaled(self) -> Rescaled:
        """Units in which the mean pair distance and the larger threshold are 1."""
        i, j = self.pairs.T
        spread = np.mean([np.sum((view[i] - view[j]) ** 2) for view in self.views]) / len(i) or 1.0
        unit = max(self.mu, self.beta) or 1.0
        views = [view / math.sqrt(spread) for view in self.views]
        scaled = MetricStep(
            views, self.pairs, self.labels, self.mu / unit, self.beta / unit, self.C * spread,
            self.alpha,
        )  # fmt: skip

        def restore(M: Array | None, lam: Array | None) -> tuple[Array | None, Array | None]:
            return None if M is None else M * unit / spread, None if lam is None else lam / spread

        return Rescaled(scaled, restore)

    def at(self, value: float) -> Self:
        return self._with(C=self._checked_C(value))._keeping_fractions(C=value)

    def variant(
        self,
        loss: Loss | None = None,
        penalties: Iterable[Penalty] = (),
        weights: ArrayLike | None = None,
        thresholds: ArrayLike | None = None,
    ) -> StepVariant:
        """The problem min tr M + sum_p c_p loss(y_p (dist_p - b_p)) + sum_j h_j(M) on these data.

        Parameters
        ----------
        loss : Loss, optional
            One of `cvxmetric.losses`, or your own. By default the hinge.
        penalties : list of Penalty, optional
            The h_j: from `cvxmetric.penalties`, or your own.
        weights : array with one number a pair, optional
            They multiply c_p. A pair of weight zero is left out, also at C = inf.
        thresholds : array with one number a pair, optional
            The b_p, in the place of mu and beta.

        Returns
        -------
        StepVariant
            Of a variant, penalties are added and weights multiply; the rest replace the old.
        """
        penalised.require_unchanged(self)
        weights = penalised.as_one_each(weights, "weights", len(self.pairs), "pairs")
        return StepVariant(
            self.views,
            self.pairs,
            self.labels,
            self.mu,
            self.beta,
            self.C,
            self.alpha,
            self.loss if loss is None else loss,
            self.penalties + self._checked_penalties(penalties),
            penalised.multiplied(self.weights, weights),
            self.thresholds if thresholds is None else thresholds,
        )._keeping_fractions(self, weights=weights, thresholds=thresholds)


class StepVariant(MetricStep):
    """What `MetricStep.variant` returns. With r_p = y_p (dist_p - b_p),

        min  tr M + sum_p c_p loss(r_p) + sum_j h_j(M)   over PSD M

    c_p is the M-step's times `weights[p]`, and b_p is `thresholds[p]`, or else mu or beta. At
    C = inf each pair of positive weight must have r_p <= 0. It differs from its base in form alone:
    a dual point is {"pairs": lam, "penalties": [Z_1, ...]}, and the declaration takes any terms.
    """

    def __init__(
        self,
        views: Iterable[ArrayLike],
        pairs: ArrayLike,
        labels: ArrayLike,
        mu: float,
        beta: float,
        C: float,
        alpha: float,
        loss: Loss | None = None,
        penalties: Iterable[Penalty] = (),
        weights: ArrayLike | None = None,
        thresholds: ArrayLike | None = None,
    ) -> None:
        self._set(loss=Hinge() if loss is None else penalised.as_term(loss, Loss, "the loss"))
        super().__init__(views, pairs, labels, mu, beta, C, alpha)
        self._set(
            penalties=self._checked_penalties(penalties),
            weights=penalised.as_one_each(weights, "weights", len(self.pairs), "pairs"),
            thresholds=penalised.as_one_each(thresholds, "thresholds", len(self.pairs), "pairs"),
        )

    def arguments(self) -> dict[str, Any]:
        terms = {"loss": self.loss.stored(), "penalties": self._stored_penalties()}
        return super().arguments() | terms

    @classmethod
    def from_arguments(cls, loss: Any = None, penalties: Any = (), **arguments: Any) -> Self:
        return cls(
            **arguments, loss=Loss.restored(loss), penalties=map(Penalty.restored, penalties)
        )

    def __repr__(self) -> str:
        own = "".join(f", {n}" for n in ("weights", "thresholds") if getattr(self, n) is not None)
        return (
            f"StepVariant({len(self.views)} views, d={self.d}, {len(self.pairs)} pairs, "
            f"C={self.C:g}, {self.loss!r}{self._penalties_repr()}{own})"
        )

    def _joined(self, lam: Array, Zs: list[Array]) -> dict[str, Any]:
        return {"pairs": lam, "penalties": Zs}

    def to_cvxpy(self) -> cp.Problem:
        """The variables include "M". Constraint 0 holds the pairs."""
        return self._declare(None if math.isinf(self.C) else self.C)

    def _declare(self, C: Any) -> cp.Problem:
        refuse_large_reference(self)
        from cvxmetric.formulations.hinge.variant_declaration import declare

        terms = self.loss.expression, self._declared_penalties
        return declare(
            self.views, self.pairs, self.labels, self._checks.b(), C, self._shares, *terms
        )

    def from_cvxpy(self, solved: cp.Problem) -> tuple[Array | None, dict[str, Any] | None]:
        M, lam = solved.var_dict["M"].value, solved.constraints[0].dual_value
        return M, None if lam is None else self._joined(lam, self._penalty_duals(solved, 1))

    def rescaled(self) -> Rescaled:
        """M and the objective in the unit at which M = I puts a typical pair at its threshold."""
        root = penalised.power_of_two(
            math.sqrt((self._checks.b().max() or 1.0) / self._mean_distance)
        )
        unit = root * root
        scaled = self._with(
            views=tuple(root * view for view in self.views),
            C=self.C / unit,
            penalties=tuple(h.in_units(unit, unit) for h in self.penalties),
        )

        def restore(M: Array | None, dual: Any) -> tuple[Array | None, Any]:
            return None if M is None else M * unit, dual and dual | {"pairs": dual["pairs"] * unit}

        return Rescaled(scaled, restore)
