"""HM3L's M-step with another loss, penalties, and a weight and a threshold for each pair."""

from __future__ import annotations

import math
from collections.abc import Iterable
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from cvxmetric.formulations import checks
from cvxmetric.formulations.checks import Array, Indices
from cvxmetric.formulations.hinge.program import HingeProgram
from cvxmetric.formulations.operators.differences import Differences
from cvxmetric.formulations.operators.hinges import PairHinges
from cvxmetric.formulations.operators.psd import numerical_rank, symmetrised
from cvxmetric.formulations.problem import Finding, Rescaled, refuse_large_reference
from cvxmetric.formulations.terms.loss import Loss
from cvxmetric.formulations.terms.losses import Hinge
from cvxmetric.formulations.terms.penalty import Penalty
from cvxmetric.formulations.variants import problem as shared
from cvxmetric.formulations.variants import step_dual
from cvxmetric.formulations.variants.step_pairs import WeightedPairs
from cvxmetric.formulations.verified.ball import Ball
from cvxmetric.formulations.verified.cone import Factored, gram, nearest_psd
from cvxmetric.formulations.verified.pairs import Pairs
from cvxmetric.formulations.verified.problem import quietly

if TYPE_CHECKING:
    import cvxpy as cp

SAMPLED_PAIRS = 200  # enough for an order of magnitude


class StepVariant(shared.Variant):
    """What `MetricStep.variant` returns. With r_p = y_p (dist_p - b_p),

        min  tr M + sum_p c_p loss(r_p) + sum_j h_j(M)   over PSD M
        max  -sum_p (y_p b_p lam_p + c_p loss*(lam_p / c_p)) - sum_j h_j*(Z_j)
             s.t.  I + sum_p y_p lam_p A_p + sum_j Z_j  PSD                           (dual)

    c_p is the M-step's times `weights[p]`, and b_p is `thresholds[p]`, or else mu or beta. At
    C = inf each pair of positive weight must have r_p <= 0. A dual point is
    {"pairs": lam, "penalties": [Z_1, ...]}.
    """

    path_parameter = "C"

    views: tuple[Array, ...]
    pairs: Indices
    labels: Array
    mu: float
    beta: float
    C: float
    alpha: float
    loss: Loss
    weights: Array | None
    thresholds: Array | None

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
        self._set(views=checks.as_views(views), alpha=checks.as_number(alpha, "alpha", most=1))
        if len(widths := {view.shape[1] for view in self.views}) > 1:
            raise ValueError(f"views must be projected to one width d, not to {sorted(widths)}")
        checks.refuse_wide(self.d, "d", "project the views")
        self._set(pairs=checks.as_pairs(pairs, len(self.views[0])), shape=(self.d, self.d))
        self._set(
            labels=checks.as_labels(labels, count := len(self.pairs)),
            mu=checks.as_number(mu, "mu"),
            beta=checks.as_number(beta, "beta"),
            loss=Hinge() if loss is None else shared.as_term(loss, Loss, "the loss"),
            penalties=self._checked_penalties(penalties),
            weights=shared.as_one_each(weights, "weights", count, "pairs"),
            thresholds=shared.as_one_each(thresholds, "thresholds", count, "pairs"),
        )
        self._set(C=self._checked_C(C))

    def _checked_C(self, C: float) -> float:
        C = checks.as_number(C, "C", most=math.inf)
        if math.isinf(C) and not self.loss.one_sided:
            raise ValueError(
                f"C = inf needs a loss that is zero just where r <= 0, and {self.loss!r} is not "
                "marked `one_sided`: use a finite C"
            )
        return C

    def variant(
        self,
        loss: Loss | None = None,
        penalties: Iterable[Penalty] = (),
        weights: ArrayLike | None = None,
        thresholds: ArrayLike | None = None,
    ) -> StepVariant:
        """Penalties are added and weights multiply; a loss or thresholds replace the old."""
        shared.require_unchanged(self)
        weights = shared.as_one_each(weights, "weights", len(self.pairs), "pairs")
        return StepVariant(
            self.views, self.pairs, self.labels, self.mu, self.beta, self.C, self.alpha,
            self.loss if loss is None else loss,
            self.penalties + self._checked_penalties(penalties),
            shared.multiplied(self.weights, weights),
            self.thresholds if thresholds is None else thresholds,
        )  # fmt: skip

    def at(self, value: float) -> Self:
        return self._with(C=self._checked_C(value))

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

    @property
    def d(self) -> int:
        return self.views[0].shape[1]

    @cached_property
    def _b(self) -> Array:
        given = self.thresholds
        return np.where(self.labels > 0, self.mu, self.beta) if given is None else given

    @property
    def _weights(self) -> Array:
        return np.ones(len(self.pairs)) if self.weights is None else self.weights

    @property
    def _shares(self) -> Array:
        """c_p / C. Hard constraints take no notice of alpha."""
        kinds = 1.0 if math.isinf(self.C) else np.where(self.labels > 0, self.alpha, 1 - self.alpha)
        return self._weights * kinds

    @cached_property
    def _rows(self) -> Indices:
        """The pairs that count."""
        priced = math.isinf(self.C) | (self.alpha != (self.labels < 0)) & (self.C > 0)
        return np.flatnonzero(priced & (self._weights > 0))

    @cached_property
    def _verified(self) -> WeightedPairs:
        rows, prices = self._rows, None
        if math.isfinite(self.C):
            similar = self.labels[rows] > 0
            shares = Ball(np.where(similar, self.alpha, -self.alpha)) + ~similar
            prices = shares * self.C * self._weights[rows]
        pairs = Pairs(self.views, self.pairs[rows])
        return WeightedPairs(pairs, self.labels[rows], self._b[rows], prices, self.loss)

    @property
    def judging_flops(self) -> float:
        return self._verified.pairs.flops

    @cached_property
    def program(self) -> HingeProgram:
        """The data as our own solvers see it, with `loss` in the place of the hinge.

        r = program.excess([M]), and c_p = program.weights, which are 0 or infinite at C = inf.
        """
        count = len(self.pairs)
        mixing = (self.labels / len(self.views), np.arange(count), np.arange(count + 1))
        differences = Differences.centred(np.stack(self.views, axis=1), self.pairs)
        operator = PairHinges((differences,), sparse.csr_array(mixing))
        weights = self._spread(self.C * self._shares[self._rows])
        return HingeProgram((np.eye(self.d),), operator, self.labels * self._b, weights)

    def _spread(self, values: Array) -> Array:
        spread = np.zeros(len(self.pairs))
        spread[self._rows] = values
        return spread

    @cached_property
    def violation_unit(self) -> float:
        return float(self._b[self._rows].max(initial=0.0)) or 1.0

    @cached_property
    def _mean_distance(self) -> float:
        """Under M = I, on an even sample of the pairs."""
        i, j = self.pairs[:: len(self.pairs) // SAMPLED_PAIRS + 1].T
        return float(np.mean([np.sum((X[i] - X[j]) ** 2) for X in self.views])) / len(i) or 1.0

    @cached_property
    @quietly
    def gap_floor(self) -> float:
        """Where M = 0 costs nothing: the trace that puts a typical pair at its threshold."""
        zero, pairs = np.zeros(self.shape), self._verified
        costs = bool(self.loss.value(-pairs.labels * pairs.thresholds).any())
        costs = costs or any(h.value(zero) for h in self.penalties)
        return 0.0 if costs else self.violation_unit / self._mean_distance

    @property
    def point_floor(self) -> float:
        return self.gap_floor

    def initial_point(self) -> Array:
        return self.project(np.zeros(self.shape))

    def _checked(self, x: ArrayLike) -> Array:
        return checks.as_floats(x, "x", self.shape, copy=False)

    @quietly
    def project(self, x: ArrayLike | Factored) -> Array:
        """A point near x that is exactly PSD and exactly within the caps."""
        M = gram(x.factors[0]) if isinstance(x, Factored) else nearest_psd(self._checked(x))
        return self._within_penalties(M, nearest_psd, _shifted)

    @quietly
    def distances(self, x: ArrayLike) -> Array:
        """dist_p of HM3L's eq. 1 for every pair."""
        return Pairs(self.views, self.pairs).forms(self._checked(x)).mid / len(self.views)

    def _enclose(self, x: ArrayLike, accuracy: float) -> tuple[Ball, float]:
        M, pairs = self._checked(x), self._verified
        rest, outside = Ball(M).trace() + self._penalty_sum(M), self._penalty_violation(M)
        if math.isinf(self.C):
            return rest, max(outside, pairs.violation(M, accuracy, self.violation_unit))
        return pairs.objective(M, rest, accuracy), outside

    @quietly
    def prior_bound(self) -> float:
        if self.loss.is_ours:
            return self._least_penalty if any(not h.is_ours for h in self.penalties) else 0.0
        least = self._verified.dual_value(np.zeros(len(self._rows)))
        return float((Ball.of(least) + self._least_penalty).lower)

    def _dual(self, lam: Array, Zs: list[Array]) -> dict[str, Any]:
        return {"pairs": self._spread(lam), "penalties": Zs}

    def _admissible(self, dual: Any) -> tuple[Array, list[Array]]:
        lam, Zs = self._split(dual, "pairs", self.labels.shape)
        return self._verified.admissible(lam[self._rows]), Zs

    @quietly
    def dual_from(self, x: ArrayLike) -> dict[str, Any]:
        M, pairs = self._checked(x), self._verified
        lam = np.zeros(len(pairs))
        if pairs.prices is not None:
            lam = np.nan_to_num(pairs.prices.mid * self.loss.subgradient(pairs.excess(M).mid))
        return self._dual(lam, self._subgradients(M, 1.0))

    def _prove(self, dual: Any, accuracy: float) -> tuple[dict[str, Any], float]:
        guess = self._admissible(dual)
        bound, lam, Zs = step_dual.repaired(
            self._verified, self.penalties, guess, self._conjugate_sum, accuracy
        )
        if bound > (prior := self.prior_bound()):
            return self._dual(lam, Zs), bound
        return self._dual(np.zeros_like(lam), [np.zeros(self.shape) for _ in Zs]), prior

    @quietly
    def infeasibility_proof(self, dual: Any) -> dict[str, Any] | None:
        if math.isfinite(self.C):
            return None
        proof = step_dual.conflict(self._verified, self.penalties, *self._admissible(dual))
        return None if proof is None else self._dual(*proof)

    @quietly
    def explain(self, x: Array, dual: Any) -> list[Finding]:
        """Split objective - bound into the Fenchel-Young gap of each term, and of the cone."""
        (lam, Zs), pairs = self._admissible(dual), self._verified
        r, findings = pairs.excess(x).mid, self._penalty_findings(x, Zs)
        misplaced = np.trace(x) + lam @ (r + pairs.labels * pairs.thresholds)
        misplaced += sum(np.vdot(Z, x) for Z in Zs)
        detail = "M has weight outside the dual slack's null space"
        findings.append(Finding("stationarity", float(misplaced), detail))
        if pairs.prices is None:
            conditions = [
                (
                    "complementary slackness",
                    lam * np.maximum(-r, 0),
                    "have a multiplier, yet slack",
                ),
                ("feasibility", np.maximum(r, 0), "break their constraint"),
            ]
        else:
            c = pairs.prices.mid
            gaps = c * (self.loss.value(r) + self.loss.conjugate_ceiling(Ball(lam / c))) - lam * r
            conditions = [("loss slopes", gaps, "have a multiplier that is no slope of the loss")]
        return findings + [
            Finding(
                name, float(sizes.sum()), f"some pairs {text}", shared.worst(self._spread(sizes))
            )
            for name, sizes, text in conditions
        ]

    def complexity(self, x: Array) -> tuple[str, int]:
        return "rank", numerical_rank(x)

    def to_cvxpy(self) -> cp.Problem:
        """The variables include "M". Constraint 0 holds the pairs."""
        return self._declare(None if math.isinf(self.C) else self.C)

    def to_parametric_cvxpy(self) -> tuple[cp.Problem, cp.Parameter]:
        import cvxpy as cp

        C = cp.Parameter(nonneg=True, name="C")
        return self._with(C=1.0)._declare(C), C

    def _declare(self, C: Any) -> cp.Problem:
        refuse_large_reference(self)
        from cvxmetric.formulations.variants.step_declaration import declare

        terms = self.loss.expression, self._declared_penalties
        return declare(self.views, self.pairs, self.labels, self._b, C, self._shares, *terms)

    def from_cvxpy(self, solved: cp.Problem) -> tuple[Array | None, dict[str, Any] | None]:
        M, lam = solved.var_dict["M"].value, solved.constraints[0].dual_value
        return M, None if lam is None else {
            "pairs": lam,
            "penalties": self._penalty_duals(solved, 1),
        }

    @property
    def reference_entries(self) -> int:
        return len(self.pairs) * self.d**2 + (self.d * (self.d + 1) // 2) ** 2

    def rescaled(self) -> Rescaled:
        """M and the objective in the unit at which M = I puts a typical pair at its threshold."""
        root = shared.power_of_two(math.sqrt((self._b.max() or 1.0) / self._mean_distance))
        unit = root * root
        scaled = self._with(
            views=tuple(root * view for view in self.views),
            C=self.C / unit,
            penalties=tuple(h.in_units(unit, unit) for h in self.penalties),
        )

        def restore(M: Array | None, dual: Any) -> tuple[Array | None, Any]:
            return None if M is None else M * unit, dual and dual | {"pairs": dual["pairs"] * unit}

        return Rescaled(scaled, restore)


def _shifted(matrix: Array) -> Array:
    """PSD by a larger diagonal alone, which keeps what a constraint asks of the other entries."""
    values = np.linalg.eigvalsh(matrix := symmetrised(matrix))
    shift = max(-values[0], 0.0) + 1e-13 * values[-1]
    return nearest_psd(matrix + np.diag(shift * matrix.any(axis=0)))
