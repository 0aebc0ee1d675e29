"""The group lasso in exact arithmetic: the value of a point, and the bound of any dual point."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from cvxmetric.formulations.checks import Indices
from cvxmetric.formulations.group_lasso.problem import GroupLasso
from cvxmetric.proof.rational import fmpq, fmpz_mat
from cvxmetric.solvers.exact import arithmetic as exact
from cvxmetric.solvers.exact.arithmetic import Exact
from cvxmetric.solvers.exact.data import given
from cvxmetric.solvers.exact.enclosure import Bound, Enclosure
from cvxmetric.solvers.exact.work import refuse_large

MOST_LEAST_SQUARES = 150  # doublets: the exact solution has some 500 bits for each


class Normed(NamedTuple):
    """A, and a rational that is at least the length of each row."""

    A: Exact
    norms: Exact


class ExactLasso:
    """A `GroupLasso` with its floats read as rationals: K_m = units[m] kernels[m], in integers."""

    def __init__(self, problem: GroupLasso, constants: str = "float") -> None:
        refuse_large(problem)
        self.shape = problem.shape
        self.problem = problem
        self.lam = exact.rational(given(problem, "lam", constants))
        self.z = exact.rationals(given(problem, "z", constants))
        self.kernels, self.units = [], []
        for data in given(problem, "kernels" if problem.pairs is None else "views", constants):
            if problem.pairs is None:
                K, denominator = exact.integers(data)
            else:
                ends, root = exact.integers(data[problem.pairs.T])
                u = ends[0] - ends[1]
                K, denominator = exact.product(u, u.T, kind=fmpz_mat) ** 2, root**4
            self.kernels.append(exact.matrix(fmpz_mat, K))
            self.units.append(fmpq(1, denominator))

    def columns(self, rows: Indices) -> list[Any]:
        """These columns of each integer kernel."""
        chosen = exact.matrix(fmpz_mat, np.equal.outer(np.arange(self.shape[0]), rows).astype(int))
        return [K * chosen for K in self.kernels]

    def residuals(self, A: Exact) -> Exact:
        whole, denominator = exact.integers(A)
        fits = [K * exact.matrix(fmpz_mat, a) for K, a in zip(self.kernels, whole.T, strict=True)]
        fit = np.hstack([*map(exact.entries, fits)]) * (np.array(self.units) / denominator)
        return self.z[:, None] - fit

    def correlations(self, theta: Exact) -> Exact:
        """K_m' theta_m."""
        whole, denominator = exact.integers(theta)
        views = zip(self.kernels, whole.T, strict=True)
        rows = [exact.entries(exact.matrix(fmpz_mat, t[None]) * K) for K, t in views]
        return np.vstack(rows).T * (np.array(self.units) / denominator)

    def upper(self, A: Exact, bits: int) -> Bound:
        """The objective, with the rows' lengths rounded up by at most 2^-bits of themselves."""
        norms = np.array([exact.root_above(a @ a, bits + 8) for a in A])
        value = (self.residuals(A) ** 2).sum() + self.lam * norms.sum()
        return Bound(exact.fraction(value), Normed(A, norms))

    def lower(self, guess: Exact, bits: int) -> Bound:
        """The best feasible multiple of theta, to 2^-bits."""
        linear, quadratic = (self.z @ guess).sum(), (guess**2).sum()
        reach = (self.correlations(guess) ** 2).sum(axis=1).max()
        if not linear > 0 or (reach and not self.lam):
            return Bound(exact.fraction(0), guess * 0)
        inverse_square = max((quadratic / (2 * linear)) ** 2, reach and reach / self.lam**2)
        multiple = 1 / exact.root_above(inverse_square, bits + 8)
        grain = exact.power_of_two(exact.log2(multiple) - bits - 8)
        multiple = (multiple / grain).floor() * grain
        value = multiple * (linear - multiple * quadratic / 4)
        return Bound(exact.fraction(value), guess * multiple)

    def as_dual(self, theta: Exact) -> Bound:
        """The value of theta as it stands, if it is feasible."""
        if (self.correlations(theta) ** 2).sum(axis=1).max() > self.lam**2:
            return Bound(exact.fraction(0), theta * 0)
        return Bound(exact.fraction((self.z @ theta).sum() - (theta**2).sum() / 4), theta)

    def enclosure(self, A: Exact, bits: int) -> Enclosure:
        return Enclosure(self.lower(2 * self.residuals(A), bits), self.upper(A, bits))

    def at_zero(self) -> Enclosure:
        """A = 0 and theta = 0, which need no pass over the kernels."""
        zero = exact.rationals(np.zeros(self.shape))
        upper = Bound(exact.fraction(self.shape[1] * (self.z @ self.z)), Normed(zero, zero[:, 0]))
        return Enclosure(Bound(exact.fraction(0), zero), upper)

    def trivial(self, bits: int) -> Enclosure:
        """A = 0; or at lam = 0, where no rounded theta is feasible, the least-squares solution."""
        if self.lam or self.shape[0] > MOST_LEAST_SQUARES:
            return self.enclosure(exact.rationals(np.zeros(self.shape)), bits)
        columns = []
        for kernel, unit in zip(self.kernels, self.units, strict=True):
            K = exact.entries(kernel)
            a = exact.any_solution(K, self.z)
            if a is None:
                a = exact.any_solution(exact.product(K.T, K), exact.product(K.T, self.z))
            columns.append(np.asarray(a) / unit)
        return self.enclosure(np.column_stack(columns), bits)
