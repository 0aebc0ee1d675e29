"""The M-step in exact arithmetic: the value of a point, and the bound of any multipliers."""

from __future__ import annotations

import math
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from cvxmetric.formulations.checks import Indices
from cvxmetric.formulations.hinge.metric_step import MetricStep
from cvxmetric.proof.deadline import checkpoint
from cvxmetric.proof.rational import FLOPS_A_PRODUCT, fmpq, fmpz_mat
from cvxmetric.solvers.exact import arithmetic as exact
from cvxmetric.solvers.exact.arithmetic import Exact
from cvxmetric.solvers.exact.data import given
from cvxmetric.solvers.exact.enclosure import Bound, Enclosure
from cvxmetric.solvers.exact.work import refuse_large

RAY_CUTOFFS = (7, 20, 60, None)  # multipliers this many bits below the largest are tried as noise


class Factored(NamedTuple):
    """M = factor core factor', which is PSD if the core is."""

    factor: Exact
    core: Exact

    @classmethod
    def of_factor(cls, factor: Exact) -> Factored:
        columns = factor if factor.size else exact.rationals(np.zeros((len(factor), 1)))
        return cls(columns, exact.identity(columns.shape[1]))

    @classmethod
    def of_matrix(cls, M: Exact) -> Factored:
        return cls(exact.identity(len(M)), M)

    @property
    def matrix(self) -> Exact:
        return exact.product(self.factor, self.core, self.factor.T)


class ExactStep:
    """A `MetricStep` with every float read as the rational that it is.

    A_p = unit sum_k u_pk u_pk', where the u_pk are differences of integer samples.
    """

    def __init__(self, problem: MetricStep, constants: str = "float") -> None:
        refuse_large(problem)
        self.problem, self.d, self.hard = problem, problem.d, math.isinf(problem.C)
        self.shape = self.d, self.d
        used, ends = np.unique(problem.pairs, return_inverse=True)
        self.pairs = ends.reshape(problem.pairs.shape)
        self.samples, self.denominator = exact.integers(
            np.stack([X[used] for X in given(problem, "views", constants)], 1)
        )
        self.unit = fmpq(1, len(problem.views) * self.denominator**2)
        self.similar = problem.labels > 0
        self.labels = self._by_class(1, -1)
        self.mu = exact.rational(given(problem, "mu", constants))
        self.beta = exact.rational(given(problem, "beta", constants))
        self.offsets = self._by_class(self.mu, -self.beta)
        C = exact.rational(0 if self.hard else given(problem, "C", constants))
        alpha = exact.rational(given(problem, "alpha", constants))
        self.weights = self._by_class(alpha * C, (1 - alpha) * C)  # unused if `hard`

    def _by_class(self, similar: Any, dissimilar: Any) -> Exact:
        return np.array([dissimilar, similar], dtype=object)[self.similar.astype(int)]

    @cached_property
    def _stacked(self) -> Any:
        return exact.matrix(fmpz_mat, self.samples.reshape(-1, self.d))

    def differences(self, rows: Indices) -> Exact:
        """The integer u_pk, as pairs x views x d."""
        return self.samples[self.pairs[rows, 0]] - self.samples[self.pairs[rows, 1]]

    def distances(self, point: Factored) -> Exact:
        """<A_p, M> for every pair."""
        checkpoint(2 * FLOPS_A_PRODUCT * self.samples.size * len(point.core))
        factor, factor_unit = exact.integers(point.factor)
        core, core_unit = exact.integers(point.core)
        mapped = self._stacked * exact.matrix(fmpz_mat, factor)
        Z, Y = (
            exact.entries(each).reshape(len(self.samples), -1)
            for each in (mapped, mapped * exact.matrix(fmpz_mat, core))
        )
        i, j = self.pairs.T
        squares = ((Z[i] - Z[j]) * (Y[i] - Y[j])).sum(axis=1)
        return squares * (self.unit / (factor_unit**2 * core_unit))

    def excess(self, point: Factored) -> Exact:
        return self.labels * self.distances(point) - self.offsets

    def scatter(self, weights: Exact) -> Exact:
        """sum_p w_p A_p."""
        rows = np.flatnonzero(weights != 0)
        checkpoint(3 * FLOPS_A_PRODUCT * len(rows) * self.samples[0].size * self.d)
        whole, denominator = exact.integers(weights[rows])
        u = self.differences(rows)
        weighted = (u * whole[:, None, None]).reshape(-1, self.d)
        total = exact.product(weighted.T, u.reshape(-1, self.d), kind=fmpz_mat)
        return total * (self.unit / denominator)

    def upper(self, point: Factored) -> Bound:
        """The objective of a point with a PSD core; infinite if it breaks a hard constraint."""
        excess = self.excess(point)
        violated = excess > 0
        if self.hard and violated.any():
            return Bound(math.inf)
        trace = (exact.product(point.factor, point.core) * point.factor).sum()
        return Bound(exact.fraction(trace + (self.weights * excess)[violated].sum()), point)

    def lower(self, guess: Exact, bits: int) -> Bound:
        """Clip to [0, c], then shrink all multipliers or the dissimilar ones, whichever costs less.

        A loss of 2^-bits of the bound counts as none.
        """
        lam = np.maximum(guess, fmpq(0))
        if not self.hard:
            lam = np.minimum(lam, self.weights)
        gain = self.beta * lam[~self.similar].sum()
        if not self._value(lam) > 0:
            return Bound(exact.fraction(0), lam * 0)
        pushing, one = lam * ~self.similar, exact.identity(self.d)
        push, negligible = self.scatter(pushing), exact.log2(self._value(lam) / gain) - bits - 4
        if self.mu == 0:  # the similar pairs' multipliers then cost nothing
            lam = pushing + self._free_multipliers(
                one - push * (1 - exact.power_of_two(negligible))
            )
        pull = self.scatter(lam - pushing)
        slack = one + pull - push
        if not exact.is_psd(slack):
            cut = exact.least(lambda cut: exact.is_psd(slack + cut * push), negligible, 0)
            repairs = [lam - cut * pushing, lam * 0]
            if exact.log2(cut) > negligible + 1:
                cut = exact.least(lambda cut: exact.is_psd(slack + cut * (push - pull)), -bits, 0)
                repairs.append(lam * (1 - cut))
            lam = max(repairs, key=self._value)
        return Bound(exact.fraction(self._value(lam)), lam)

    def _value(self, lam: Exact) -> Any:
        return -(self.offsets * lam).sum()

    def _free_multipliers(self, slack: Exact) -> Exact:
        """At mu = 0: the similar pairs' weights or, in eq. 3, enough to make the slack PSD."""
        if not self.hard:
            return self.weights * self.similar
        ones = exact.rationals(self.similar.astype(float))
        return ones * _enough(slack, self.scatter(ones))

    def at_zero(self) -> Enclosure:
        """M = 0 and lam = 0, which need no pass over the data."""
        hinges = np.maximum(-self.offsets, fmpq(0))
        zero = Factored.of_factor(np.empty((self.d, 0), dtype=object))
        upper = Bound(exact.fraction((self.weights * hinges).sum()), zero)
        lower = Bound(exact.fraction(0), hinges * 0)
        return Enclosure(lower) if self.hard and hinges.any() else Enclosure(lower, upper)

    def trivial(self, bits: int) -> Enclosure:
        """M = 0 with the multipliers that would prove it optimal."""
        zero = Factored.of_factor(np.empty((self.d, 0), dtype=object))
        guess = self.weights * ~self.similar
        lower = self.lower(guess * 0, bits)
        if guess.any() and exact.is_psd(exact.identity(self.d) - self.scatter(guess)):
            lower = self.lower(guess, bits)
        return Enclosure(lower, self.upper(zero))

    def unseen_by(self, rows: Indices) -> Exact:
        """A basis of the directions in which none of these pairs differs."""
        u = self.differences(rows).reshape(-1, self.d)
        return exact.null_space(exact.product(u.T, u, kind=fmpz_mat))

    def as_ray(self, lam: Exact) -> Bound | None:
        """The proof of infeasibility that these multipliers are, if they are one as they stand."""
        gains = self.hard and (lam >= 0).all() and self._value(lam) > 0
        if gains and exact.is_psd(self.scatter(self.labels * lam)):
            return Bound(math.inf, lam)
        return None

    def ray(self, guess: Exact) -> Bound | None:
        """A Farkas ray with few pairs: lam >= 0, sum y_p lam_p A_p PSD, sum y_p b_p lam_p < 0."""
        lam, tried = np.maximum(guess, fmpq(0)), 0
        for cutoff in RAY_CUTOFFS if self.hard else ():
            floor = 0 if cutoff is None else exact.power_of_two(-cutoff)
            largest = (lam[self.similar].max(initial=0), lam[~self.similar].max(initial=0))
            kept = lam > self._by_class(*largest) * floor
            if kept.sum() > tried and (found := self._ray_on(lam * kept)) is not None:
                return Bound(math.inf, found)
            tried = kept.sum()
        return None

    def _ray_on(self, lam: Exact) -> Exact | None:
        # A dissimilar pair that differs where no similar one does can be moved apart at will.
        unseen = self.unseen_by(np.flatnonzero(self.similar & (lam > 0)))
        pushing, pulling = lam * ~self.similar, lam * self.similar
        if unseen.size:
            pushing = pushing * (self.distances(Factored.of_factor(unseen)) == 0)
        gain, cost = self.beta * pushing.sum(), self.mu * pulling.sum()
        if not gain:
            return None
        push, pull = self.scatter(pushing), self.scatter(pulling)
        if not push.any():
            return pushing
        if not cost:
            multiple = _enough(-push, pull)
            return pushing + pulling * multiple if exact.is_psd(pull * multiple - push) else None
        # Scale the similar part to lie well inside the range that works, so that floats keep it.
        most = exact.power_of_two(-exact.log2(gain / cost)) * gain / cost
        most = (most * 2**300).floor() * exact.power_of_two(exact.log2(gain / cost) - 300)
        spare = exact.least(lambda s: not exact.is_psd(pull * (most * (1 - s)) - push), -256, 0, 0)
        if spare == exact.power_of_two(-256):
            return None
        return pushing + pulling * (most * (1 - spare / 4))


def _enough(base: Exact, added: Exact) -> Any:
    """A power of two t, a few times the least with base + t added PSD, if there is one."""
    if not added.any():
        return fmpq(0)
    start = -exact.log2(np.trace(added)) + exact.log2(np.abs(base).max())
    # The least t is a ratio of minors, which the entries' lengths bound.
    reach = sum(max(n.bit_length() for n in exact.integers(M)[0].flat) for M in (base, added))
    limit = start + (len(base) + 1) * (reach + 8)
    return 2 * exact.least(lambda t: exact.is_psd(base + t * added), start - 8, limit, 0)
