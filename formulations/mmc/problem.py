"""Metric learning for clustering (Xing, Ng, Jordan and Russell, NIPS 2002)."""

from __future__ import annotations

import math
from collections.abc import Iterable
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from cvxmetric.formulations.checks import Array, as_floats, as_number
from cvxmetric.formulations.labelled_pairs import LabelledPairs
from cvxmetric.formulations.operators.differences import Differences
from cvxmetric.formulations.operators.psd import balanced_eigh, whitener
from cvxmetric.formulations.problem import Finding, Rescaled, refuse_large_reference
from cvxmetric.formulations.repairs import largest_step, nearest_psd
from cvxmetric.proof.ball import UNIT, Ball, quietly
from cvxmetric.proof.mmc import MMC
from cvxmetric.proof.pairs import ORDINARY, Precision

if TYPE_CHECKING:
    import cvxpy as cp

SINGULAR = 1e-10  # an eigenvalue of S, with its diagonal scaled to 1, that counts as zero
BUDGET_ACCURACY = 1e-9  # what a point may lose by being scaled into the budget
LEAST_RIDGE = 1e-6  # of a singular S, which would leave the problem unbounded


class MMCProblem(LabelledPairs):
    """Metric learning for clustering (Xing, Ng, Jordan and Russell, NIPS 2002), negated.

        min -g(M),  g = sum over dissimilar p of sqrt(z_p' M z_p),  s.t.  <S, M> <= 1, M PSD

    A point is M, and z_p is pair p's difference. S is the sum of z_p z_p' over similar pairs plus,
    as our addition, `ridge` times its mean eigenvalue times I. The form "min <S, M> s.t. g >= 1"
    is solved by M / g^2. Pairs of equal samples are dropped.

    The dual has a weight w_p > 0 for each dissimilar pair. By Cauchy-Schwarz,
    g^2 <= sum(1 / w) times the largest eigenvalue of sum_p w_p z_p z_p' relative to S.

    Parameters
    ----------
    views : sequence of arrays
        One samples x features array per view. They are put side by side.
    pairs : array of shape (m, 2)
        The row numbers of each pair's samples.
    labels : array of shape (m,)
        y: +1 for a similar pair, -1 for a dissimilar one.
    ridge : float, default=0.0
        Zero is the paper's problem. It is raised to 1e-6 if S is singular.
    """

    ridge: float

    def __init__(
        self, views: Iterable[ArrayLike], pairs: ArrayLike, labels: ArrayLike, ridge: float = 0.0
    ) -> None:
        self._set(ridge=as_number(ridge, "ridge"))
        super().__init__(views, pairs, labels)
        self._require("dissimilar")
        self._drop_coincident_pairs()
        self._require("dissimilar")
        if self.ridge < LEAST_RIDGE and balanced_eigh(self._scatter)[0][0] < SINGULAR:
            self._set(ridge=LEAST_RIDGE)

    @cached_property
    def _scatter(self) -> Array:
        return self.differences[0].weighted_sum(1.0 * (self.labels > 0))

    @cached_property
    def cost(self) -> Array:
        """S, with its ridge."""
        n = self.sides[0]
        return self._scatter + self.ridge * (np.trace(self._scatter) / n or 1.0) * np.eye(n)

    @cached_property
    def whitening(self) -> Array:
        """T with T' S T = I."""
        return whitener(self.cost, floor=0.0)

    @cached_property
    def whitened(self) -> Differences:
        """The dissimilar pairs in the basis where S = I."""
        return self.differences[0].take(np.flatnonzero(self.labels < 0)).congruent(self.whitening)

    @cached_property
    def _checks(self) -> MMC:
        return MMC(self._of_kind(1), self._of_kind(-1), self.ridge)

    def _spent(self, M: Array) -> Ball:
        """<S, M>."""
        return self._tightest(partial(self._checks.spent, M), BUDGET_ACCURACY)

    def _enclose(self, x: ArrayLike, accuracy: float) -> tuple[Ball, float]:
        (M,) = self.blocks(x)
        precisions = Precision.PLAIN, Precision.EXACT
        value = self._tightest(partial(self._checks.objective, M), accuracy, precisions)
        return value, max(float((self._spent(M) - 1).upper), 0.0)

    def normalised(self, x: ArrayLike) -> Array:
        """The multiple of M with <S, M> = 1, for answers that were found with another budget."""
        (M,) = self.blocks(x)
        return M / (np.vdot(self.cost, M) or 1.0)

    def initial_point(self) -> Array:
        return self.normalised(self.whitening @ self.whitening.T)

    @quietly
    def project(self, x: ArrayLike) -> Array:
        """The nearest PSD matrix, scaled down until it is proved to be within the budget."""
        M = nearest_psd(self.blocks(x)[0])
        spare = 4 * UNIT
        while spare < 1:
            spent = self._spent(M)
            if spent.upper <= 1:
                break
            # Scaling rounds every entry, which moves <S, M> again.
            M = nearest_psd(M * ((1 - spare) / (spent.upper + spent.rad)))
            spare *= 30
        return M

    @quietly
    def dual_from(self, x: ArrayLike) -> Array:
        lengths = np.sqrt(np.maximum(self._checks.dissimilar.forms(self.blocks(x)[0]).mid, 0))
        return 1 / np.maximum(lengths, 1e-9 * lengths.max() or 1.0)

    def _prove(self, dual: Array, accuracy: float) -> tuple[Array, float]:
        w = as_floats(dual, "dual", shape=(len(self._checks.dissimilar.pairs),))
        w = np.maximum(w, 1e-14 * np.abs(w).max() or 1.0)
        best = -math.inf
        for checked in filter(None, (self._checks.dual(w, p) for p in self._precisions)):
            step, hoped = largest_step(checked.pencil, most=math.inf)
            best = max(best, checked.bound(step))
            if step >= (1 - max(accuracy, ORDINARY)) * hoped > 0:
                break
        return w, best

    def explain(self, x: ArrayLike, dual: Array) -> list[Finding]:
        objective = self.objective(x)
        spent = float(np.vdot(self.cost, self.blocks(x)[0]))
        scaled = objective / math.sqrt(spent or 1.0)
        return [
            Finding("budget", objective - scaled, f"<S, M> is {spent:.3g}, not 1"),
            Finding(
                "stationarity",
                scaled - self.dual_bound(dual)[1],
                "M has weight outside the leading eigenvectors of the gradient",
            ),
        ]

    def to_cvxpy(self) -> cp.Problem:
        """The variables are "M" and "length". Constraint 0 bounds the dissimilar pairs' lengths."""
        refuse_large_reference(self)
        from cvxmetric.formulations.mmc.declaration import declare

        return declare(self.views, self.pairs, self.labels, self.ridge)

    def from_cvxpy(self, solved: cp.Problem) -> tuple[Array | None, Array | None]:
        return solved.var_dict["M"].value, solved.constraints[0].dual_value

    def rescaled(self) -> Rescaled:
        """Units in which S has a mean eigenvalue of 1."""
        unit = float(np.trace(self._scatter)) / self.sides[0] or 1.0
        views = [view / math.sqrt(unit) for view in self.views]
        scaled = MMCProblem(views, self.pairs, self.labels, self.ridge)
        return Rescaled(scaled, lambda M, w: (None if M is None else M / unit, w))
