"""LMNN, HMML and MKE: the triplet problem with each method's cost."""

from __future__ import annotations

from collections.abc import Iterable
from fractions import Fraction
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from cvxmetric.formulations import checks
from cvxmetric.formulations.checks import Array
from cvxmetric.formulations.operators.psd import balanced_eigh
from cvxmetric.formulations.triplets.problem import TripletProblem

if TYPE_CHECKING:
    import cvxpy as cp

SINGULAR = 1e-12  # of a cost's eigenvalues, once its diagonal is 1


class HMMLProblem(TripletProblem):
    """LMNN's objective with one metric per view (our reading of Zhang et al., 2011).

        min (1 - mu) sum d(i, j) + mu sum [1 + d(i, j) - d(i, l)]+ + ridge s sum_k tr M_k

    d sums the views' squared distances. The last term is ours: s sums the neighbour pairs' squared
    Euclidean distances (1 if that is zero). A point lists the PSD M_k, or is M if there is one
    view. The dual has one multiplier per triplet; `triplets` says which.

    Parameters
    ----------
    views : sequence of arrays
        One samples x features array per view.
    neighbours : array of shape (m, 2)
        Rows (i, j): sample j should stay near sample i.
    impostors : array of shape (samples,) or (q, 2)
        The samples l that should lie further from i than j does. Give each sample's class, so that
        l is every sample of another class, or give rows (i, l).
    mu : float, default=0.5
        The share of the hinges against the neighbours' distances, from 0 to 1.
    ridge : float, default=0.0
        It has no unit, and may be zero only if the neighbours' differences span every view.
    """

    mu: float
    ridge: float
    trace_price: float  # ridge s

    def __init__(
        self,
        views: Iterable[ArrayLike],
        neighbours: ArrayLike,
        impostors: ArrayLike,
        mu: float = 0.5,
        ridge: float = 0.0,
    ) -> None:
        self._set(mu=checks.as_number(mu, "mu", most=1), ridge=checks.as_number(ridge, "ridge"))
        self._keeping_fractions(mu=mu)
        super().__init__(views, neighbours, impostors)
        i, j = self.neighbours.T
        total = sum(float(np.sum((view[i] - view[j]) ** 2)) for view in self.views)
        self._set(trace_price=self.ridge * (total or 1.0))
        if self.ridge < SINGULAR and any(
            balanced_eigh(C)[0][0] < SINGULAR for C in self.program.costs
        ):
            raise ValueError(
                "the cost of the neighbours' distances is singular, so no bound can be proved: "
                "raise ridge"
            )

    @property
    def _settings(self) -> str:
        return f"mu={self.mu:g}, ridge={self.ridge:g}"

    @property
    def _prices(self) -> tuple[Fraction, Fraction, float]:
        return Fraction(self.mu), 1 - Fraction(self.mu), self.trace_price

    def to_cvxpy(self) -> cp.Problem:
        """The SDP in the variables "M0", "M1", ... and "slack". Constraint 0 holds the triplets."""
        from cvxmetric.formulations.triplets.hmml_declaration import declare

        triplets = self._literal_triplets()
        return declare(self.views, self.neighbours, triplets, self.mu, self.trace_price)

    def _absorb(self, spread: float) -> float:
        self._set(trace_price=self.trace_price / spread)
        return 1.0


class LMNNProblem(HMMLProblem):
    """Large margin nearest neighbours (Weinberger and Saul, JMLR 2009).

        min (1 - mu) sum d(i, j) + mu sum [1 + d(i, j) - d(i, l)]+ + ridge s tr M

    This is `HMMLProblem` on one view, and a point is M. The last term is ours.

    Parameters
    ----------
    X : array of shape (samples, features)
        The samples.
    neighbours : array of shape (m, 2)
        Rows (i, j): sample j should stay near sample i.
    impostors : array of shape (samples,) or (q, 2)
        The samples l that should lie further from i than j does. Give each sample's class, so that
        l is every sample of another class, or give rows (i, l).
    mu : float, default=0.5
        The share of the hinges against the neighbours' distances, from 0 to 1.
    ridge : float, default=0.0
        Zero is the paper's problem, and needs the neighbours' differences to span the features.
    """

    def __init__(
        self,
        X: ArrayLike,
        neighbours: ArrayLike,
        impostors: ArrayLike,
        mu: float = 0.5,
        ridge: float = 0.0,
    ) -> None:
        super().__init__([X], neighbours, impostors, mu, ridge)

    @property
    def X(self) -> Array:
        return self.views[0]

    def to_cvxpy(self) -> cp.Problem:
        """The SDP in the variables "M0" and "slack". Constraint 0 holds the triplets."""
        from cvxmetric.formulations.triplets.lmnn_declaration import declare

        return declare(self.X, self.neighbours, self._literal_triplets(), self.mu, self.trace_price)


class MKEProblem(TripletProblem):
    """Multiple kernel embedding (our reading of McFee and Lanckriet, 2011) over m triplets.

        min sum_k tr M_k + (beta / m) sum [1 + d(i, j) - d(i, l)]+

    View k holds features F_k of the kernel matrix K_k = F_k F_k'. The paper's variable W_k, with
    the cost tr(W_k K_k) and distances between kernel columns, gives M_k = F_k' W_k F_k.
    Points and duals are as in `HMMLProblem`.

    Parameters
    ----------
    views : sequence of arrays
        The features F_k of each kernel, one sample per row.
    neighbours : array of shape (m, 2)
        Rows (i, j): sample j should stay near sample i.
    impostors : array of shape (samples,) or (q, 2)
        The samples l that should lie further from i than j does. Give each sample's class, so that
        l is every sample of another class, or give rows (i, l).
    beta : float, default=1e5
        The price of the mean hinge.
    """

    beta: float

    def __init__(
        self,
        views: Iterable[ArrayLike],
        neighbours: ArrayLike,
        impostors: ArrayLike,
        beta: float = 1e5,
    ) -> None:
        self._set(beta=checks.as_number(beta, "beta"))
        self._keeping_fractions(beta=beta)
        super().__init__(views, neighbours, impostors)

    @property
    def _settings(self) -> str:
        return f"beta={self.beta:g}"

    @property
    def _prices(self) -> tuple[Fraction, Fraction, float]:
        return Fraction(self.beta) / self.n_triplets, Fraction(0), 1.0

    def to_cvxpy(self) -> cp.Problem:
        """The SDP in the variables "M0", "M1", ... and "slack". Constraint 0 holds the triplets."""
        from cvxmetric.formulations.triplets.mke_declaration import declare

        return declare(self.views, self._literal_triplets(), self.beta)

    def _absorb(self, spread: float) -> float:
        self._set(beta=self.beta * spread)
        return spread
