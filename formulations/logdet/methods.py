"""ITML, PMML and LDML: the LogDet template with each method's loss."""

from __future__ import annotations

from collections.abc import Iterable
from fractions import Fraction
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from cvxmetric.formulations.checks import as_floats, as_number
from cvxmetric.formulations.logdet.pair_losses import LogisticLoss, MarginLoss, RatioLoss
from cvxmetric.formulations.logdet.problem import LogDetProblem
from cvxmetric.formulations.problem import Point, refuse_large_reference
from cvxmetric.proof import rational

if TYPE_CHECKING:
    import cvxpy as cp


class ITMLProblem(LogDetProblem):
    """Information-theoretic metric learning (Davis, Kulis, Jain, Sra and Dhillon, ICML 2007).

        min LD(M) + gamma sum_p (r_p - log r_p - 1)  s.t.  y_p (d_p - r_p xi_p) <= 0

    Parameters
    ----------
    views : sequence of arrays
        One samples x features array per view. They are put side by side.
    pairs : array of shape (m, 2)
        The row numbers of each pair's samples. Pairs of equal samples are dropped.
    labels : array of shape (m,)
        y: +1 for a similar pair, -1 for a dissimilar one.
    gamma : float, default=1.0
        The price of moving a pair's target.
    bounds : pair of float, optional
        The targets xi for the squared distances of similar and of dissimilar pairs; by default
        the 5th and 95th percentiles of the pairs' own.
    """

    rho = 1.0
    gamma: float
    bounds: tuple[float, float]

    def __init__(
        self,
        views: Iterable[ArrayLike],
        pairs: ArrayLike,
        labels: ArrayLike,
        gamma: float = 1.0,
        bounds: ArrayLike | None = None,
    ) -> None:
        self._set(gamma=as_number(gamma, "gamma", positive=True))
        super().__init__(views, pairs, labels)
        self._drop_coincident_pairs()
        if bounds is None:
            bounds = np.percentile(self._euclidean_distances(), (5, 95))
        targets = as_floats(bounds, "bounds", shape=(2,))
        self._set(bounds=tuple(as_number(b, "bounds", positive=True) for b in targets))
        self._keeping_fractions(gamma=gamma, bounds=bounds)

    @cached_property
    def loss(self) -> RatioLoss:
        return RatioLoss(self.labels, np.where(self.labels > 0, *self.bounds), self.gamma)

    def to_cvxpy(self) -> cp.Problem:
        """The variables include "M" and "d". Constraint 0 defines d."""
        refuse_large_reference(self)
        from cvxmetric.formulations.logdet.itml_declaration import declare

        return declare(self.views, self.pairs, self.labels, self.gamma, self.bounds)


class PMMLProblem(LogDetProblem):
    """Our reading of pairwise-constrained multiple metric learning (Cui et al., CVPR 2013).

        min (1/K) sum_k LD(M_k) + (gamma / m) sum_p [y_p (d_p - mu) + tau]+

    Parameters
    ----------
    views : sequence of arrays
        One samples x features array per view.
    pairs : array of shape (m, 2)
        The row numbers of each pair's samples.
    labels : array of shape (m,)
        y: +1 for a similar pair, -1 for a dissimilar one.
    gamma : float, default=100.0
        The weight of the mean hinge.
    mu, tau : float, optional
        Similar pairs should lie within mu - tau, and dissimilar ones beyond mu + tau. By default
        mu is the median Euclidean d_p and tau is a fifth of mu.
    """

    per_view = True
    gamma: float
    mu: float
    tau: float

    def __init__(
        self,
        views: Iterable[ArrayLike],
        pairs: ArrayLike,
        labels: ArrayLike,
        gamma: float = 100.0,
        mu: float | None = None,
        tau: float | None = None,
    ) -> None:
        self._set(gamma=as_number(gamma, "gamma", positive=True))
        super().__init__(views, pairs, labels)
        if mu is None:
            euclidean = self._euclidean_distances()
            mu = float(np.median(euclidean) or euclidean.mean() or 1.0)
        self._set(mu=as_number(mu, "mu", positive=True), rho=1 / len(self.views))
        self._set(tau=as_number(self.mu / 5 if tau is None else tau, "tau"))
        self._keeping_fractions(gamma=gamma, mu=mu, tau=tau)

    @cached_property
    def loss(self) -> MarginLoss:
        weight = rational.rounded_down(Fraction(self.gamma) / len(self.pairs))
        return MarginLoss(self.labels, self.mu, self.tau, weight)

    def to_cvxpy(self) -> cp.Problem:
        """The variables include "M0", "M1", ... and "d". Constraint 0 defines d."""
        refuse_large_reference(self)
        from cvxmetric.formulations.logdet.pmml_declaration import declare

        return declare(self.views, self.pairs, self.labels, self.gamma, self.mu, self.tau)


class LDMLProblem(LogDetProblem):
    """Logistic discriminant metric learning (Guillaumin, Verbeek and Schmid, ICCV 2009).

        min rho LD(M) + sum_p log(1 + exp(y_p (d_p - b)))

    A pair is similar with probability sigmoid(b - d_p). The LogDet term is our addition: without
    it separable pairs leave no minimiser. A point is M alone, scored at its best b.

    Parameters
    ----------
    views : sequence of arrays
        One samples x features array per view. They are put side by side.
    pairs : array of shape (m, 2)
        The row numbers of each pair's samples.
    labels : array of shape (m,)
        y: +1 for a similar pair, -1 for a dissimilar one.
    rho : float, default=1.0
        The weight of the LogDet term.
    """

    def __init__(
        self, views: Iterable[ArrayLike], pairs: ArrayLike, labels: ArrayLike, rho: float = 1.0
    ) -> None:
        self._set(rho=as_number(rho, "rho", positive=True))
        self._keeping_fractions(rho=rho)
        super().__init__(views, pairs, labels)
        self._require("similar", "dissimilar")

    @cached_property
    def loss(self) -> LogisticLoss:
        return LogisticLoss(self.labels)

    def bias(self, x: Point) -> float:
        """The best b for this M."""
        return self.loss.bias(self.distances(x))

    def to_cvxpy(self) -> cp.Problem:
        """The variables include "M" and "d". Constraint 0 defines d."""
        refuse_large_reference(self)
        from cvxmetric.formulations.logdet.ldml_declaration import declare

        return declare(self.views, self.pairs, self.labels, self.rho)
