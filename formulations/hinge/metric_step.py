"""HM3L's M-step (Zhang, Patel and Chellappa, CVPR 2017, eq. 3 and 4)."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import replace
from fractions import Fraction
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from cvxmetric.formulations import checks
from cvxmetric.formulations.checks import Array, Indices
from cvxmetric.formulations.hinge.conflicts import conflict_proof
from cvxmetric.formulations.hinge.dual import feasible_multipliers
from cvxmetric.formulations.hinge.evaluation import Excess, slack
from cvxmetric.formulations.hinge.problem import HingeProblem
from cvxmetric.formulations.hinge.program import HingeProgram
from cvxmetric.formulations.operators.differences import Differences
from cvxmetric.formulations.operators.hinges import PairHinges
from cvxmetric.formulations.problem import Rescaled, refuse_large_reference
from cvxmetric.formulations.verified import rational
from cvxmetric.formulations.verified.ball import Ball
from cvxmetric.formulations.verified.pairs import Pairs, Precision
from cvxmetric.formulations.verified.problem import quietly

if TYPE_CHECKING:
    import cvxpy as cp

    from cvxmetric.formulations.terms.loss import Loss
    from cvxmetric.formulations.terms.penalty import Penalty
    from cvxmetric.formulations.variants.step import StepVariant


SAMPLED_PAIRS = 200  # enough for an order of magnitude
DELICATE = 1e3  # where distances cancel terms this much larger, d^2 roundings of M begin to show


class MetricStep(HingeProblem):
    """The SDP for HM3L's shared metric M, with the projections held fixed.

        dist_p = (1/K) sum_k u_pk' M u_pk                                        (eq. 1)
        min tr M + sum_p c_p e_p  s.t.  y_p (dist_p - b_p) <= e_p, e >= 0, M PSD (eq. 4)

    u_pk is the difference of pair p in view k. A similar pair has (y, b, c) =
    (+1, mu, alpha C) and a dissimilar one (-1, beta, (1 - alpha) C). `C=math.inf` forces
    e = 0, which is eq. 3. The paper prints eq. 4 without the cost of e; ours is eq. 5's.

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
            C=checks.as_number(C, "C", most=math.inf),
            alpha=checks.as_number(alpha, "alpha", most=1),
            views=checks.as_views(views),
        )
        widths = [view.shape[1] for view in self.views]
        if len(set(widths)) > 1:
            raise ValueError(f"views must be projected to one width d; their widths are {widths}")
        checks.refuse_wide(self.d, "d", "project the views")
        self._set(pairs=checks.as_pairs(pairs, len(self.views[0])))
        self._set(labels=checks.as_labels(labels, len(self.pairs)))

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
    def violation_unit(self) -> float:
        return self.beta or self.mu or 1.0

    @cached_property
    def gap_floor(self) -> float:
        """Where M = 0 costs nothing: the trace that puts a typical pair at its threshold."""
        pushes = self.beta and self.C and (self.alpha < 1 or math.isinf(self.C))
        if pushes and (self.labels < 0).any():
            return 0.0
        return self.violation_unit / (float(self._mean_squares.sum()) or 1.0)

    @property
    def point_floor(self) -> float:
        return self.gap_floor

    @cached_property
    def _verified(self) -> Pairs:
        return Pairs(self.views, self.pairs)

    @property
    def judging_flops(self) -> float:
        return self._verified.flops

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
        similar, count = self.labels > 0, len(self.pairs)
        places = np.arange(count + 1, dtype=np.int32 if count < 2**31 - 1 else np.intp)
        mixing = sparse.csr_array(
            (self.labels / len(self.views), places[:-1], places), shape=(count, count)
        )
        if math.isinf(self.C):
            weights = np.full(count, math.inf)
        else:
            weights = self.C * np.where(similar, self.alpha, 1 - self.alpha)
        operator = PairHinges((self._differences,), mixing)
        offsets = np.where(similar, self.mu, -self.beta)
        return HingeProgram((np.eye(self.d),), operator, offsets, weights)

    @cached_property
    def narrowed(self) -> tuple[HingeProgram, list[Array] | None]:
        """Weight outside the span of the differences only adds to the trace."""
        program = self.program
        if (span := self._differences.span()) is None:
            return program, None
        operator = program.operator.congruent([span])
        return replace(program, costs=(np.eye(span.shape[1]),), operator=operator), [span]

    @quietly
    def distances(self, x: ArrayLike) -> Array:
        """dist_p of eq. 1 for every pair."""
        return self._verified.forms(self.blocks(x)[0]).mid / len(self.views)

    def _is_delicate(self, M: Array) -> bool:
        cancelling = np.diagonal(M) @ self._mean_squares > DELICATE * self.violation_unit
        return bool(cancelling or (math.isinf(self.C) and self.mu in (0, self.beta)))

    def _enclose(self, x: ArrayLike, accuracy: float) -> tuple[Ball, float]:
        (M,) = self.blocks(x)
        excess = Excess.of(self._verified, self.labels, (self.mu, self.beta), M)
        if math.isinf(self.C):
            return Ball(M).trace(), excess.violation(accuracy, self.violation_unit)
        return excess.objective(self.C, self.alpha, accuracy), 0.0

    @property
    def _caps(self) -> Array:
        """c_p, rounded down."""
        if math.isinf(self.C):
            return np.full(len(self.labels), math.inf)
        shares = Fraction(self.alpha), 1 - Fraction(self.alpha)
        return np.where(
            self.labels > 0, *(rational.rounded_down(Fraction(self.C) * s) for s in shares)
        )

    def initial_dual(self) -> Array | None:
        """Proving the bound at M = 0 is much of a large run, so a sample must show it some hope."""
        if self._verified.samples and math.isfinite(self.C):
            stride = len(self.pairs) // SAMPLED_PAIRS
            far = self._verified.take(slice(None, None, stride))
            shares = stride * self.C * (1 - self.alpha) * (self.labels[::stride] < 0)
            spread = far.scatter(shares / len(self.views), Precision.PLAIN).mid
            if np.trace(spread) > 2 * self.d:  # at an optimum of 0, no eigenvalue is above 1
                return np.zeros(len(self.labels))
        return super().initial_dual()

    def dual_from(self, x: ArrayLike) -> Array:
        if math.isinf(self.C):
            return np.zeros(len(self.labels))
        thresholds = np.where(self.labels > 0, self.mu, self.beta)
        return self._caps * (self.labels * (self.distances(x) - thresholds) > 0)

    def _prove(self, dual: Array, accuracy: float) -> tuple[Array, float]:
        """Clip to [0, c], then shrink until I + sum y_p lam_p A_p is PSD."""
        far = self.labels < 0
        guess = np.clip(checks.as_floats(dual, "dual", far.shape, copy=False), 0, self._caps)
        lam = feasible_multipliers(
            guess,
            np.where(far, self.beta, -self.mu),
            far,
            lambda precision: [slack(self._verified, self.labels, guess, precision)],
            self._verified.precisions(int(np.count_nonzero(guess))),
            accuracy,
        )
        apart, together = (Ball(lam[kind & (lam > 0)]).sum() for kind in (far, ~far))
        bound = float((self.beta * apart - self.mu * together).lower)
        return (lam, bound) if bound > 0 else (np.zeros_like(lam), 0.0)

    @quietly
    def infeasibility_proof(self, dual: Array) -> Array | None:
        if math.isfinite(self.C):
            return None
        lam = checks.as_floats(dual, "dual", shape=self.labels.shape)
        return conflict_proof(self._verified, self.labels, self.mu, self.beta, lam)

    def to_cvxpy(self) -> cp.Problem:
        """Eq. 4, or eq. 3, in the variables "M" and "slack". Constraint 0 holds the pairs."""
        return self._declare(None if math.isinf(self.C) else self.C)

    def to_parametric_cvxpy(self) -> tuple[cp.Problem, cp.Parameter]:
        import cvxpy as cp

        C = cp.Parameter(nonneg=True, name="C")
        return self._declare(C), C

    def _declare(self, C: Any) -> cp.Problem:
        refuse_large_reference(self)
        from cvxmetric.formulations.hinge.declaration import declare

        return declare(self.views, self.pairs, self.labels, self.mu, self.beta, C, self.alpha)

    def from_cvxpy(self, solved: cp.Problem) -> tuple[Array | None, Array | None]:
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
        return self._with(C=checks.as_number(value, "C", most=math.inf))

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
        """
        from cvxmetric.formulations.variants.problem import require_unchanged
        from cvxmetric.formulations.variants.step import StepVariant

        require_unchanged(self)
        data = self.views, self.pairs, self.labels, self.mu, self.beta, self.C, self.alpha
        return StepVariant(*data, loss, penalties, weights, thresholds)
