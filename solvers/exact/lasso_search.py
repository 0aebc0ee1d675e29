"""The group lasso solved without float64: a primal-dual barrier method on one weight a row.

As |a| is the least (|a|^2 / w + w) / 2, the optimum is the least, over w >= 0, of the convex

    f(w) = sum_m min_a (|z - K_m a|^2 + lam/2 sum_n a_n^2 / w_n) + lam/2 sum_n w_n.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from cvxmetric.formulations.checks import Indices
from cvxmetric.solvers.exact import arithmetic as exact
from cvxmetric.solvers.exact.arithmetic import Balls, Exact, arb, arb_mat
from cvxmetric.solvers.exact.enclosure import Enclosure, Visit
from cvxmetric.solvers.exact.lasso import ExactLasso
from cvxmetric.solvers.exact.step_path import SPARE_BITS
from cvxmetric.solvers.exact.work import MOST_WORK, lasso_work

CENTRED = 0.5  # the Newton decrement squared, over mu, at which mu falls
LEAST_FALL, MOST_FALL = 4, 24  # bits by which it falls; more while one step recentres


def search(lasso: ExactLasso, bits: int, rows: Indices | None = None) -> Iterator[Visit]:
    """Iterates, until those with an enclosure agree to 2^-bits. `rows` starts a working set."""
    best = lasso.trivial(bits)
    yield Visit(best.upper.witness.A, best)
    rows = np.arange(lasso.shape[0]) if rows is None else rows
    while lasso.lam and not best.within(bits) and lasso_work(len(rows), lasso.shape[1]) < MOST_WORK:
        A = exact.rationals(np.zeros(lasso.shape))
        steps = _Barrier(lasso, rows).follow(bits) if len(rows) else iter(())
        for own, arrived in islice(steps, 3000 + 4 * bits):
            A = A.copy()
            A[rows] = own
            proved = lasso.enclosure(A, bits) if arrived else Enclosure()
            best |= proved
            yield Visit(A, proved)
        reach = (lasso.correlations(2 * lasso.residuals(A)) ** 2).sum(axis=1)
        missing = np.setdiff1d(np.flatnonzero(reach > lasso.lam**2), rows)
        if not len(missing):
            return
        rows = np.union1d(rows, missing[np.argsort(-reach[missing])][: len(rows) + 10])


class _Fit(NamedTuple):
    w: Balls
    systems: list[Any]  # K_m' K_m + lam/2 diag(1 / w)
    A: Balls
    value: Any  # f(w)


class _Barrier:
    def __init__(self, lasso: ExactLasso, rows: Indices) -> None:
        self.lasso, self.count = lasso, len(rows)
        columns, (z, z_unit) = lasso.columns(rows), exact.integers(lasso.z)
        self.grams = [arb_mat(K.transpose() * K) for K in columns]
        self.targets = [arb_mat(K.transpose() * exact.matrix(exact.fmpz_mat, z)) for K in columns]
        self.z_unit, self.at_zero = z_unit, lasso.shape[1] * (lasso.z @ lasso.z)
        views = zip(self.grams, lasso.units, strict=True)
        self.size = max(exact.rational(G.trace()) * unit**2 for G, unit in views)

    def follow(self, bits: int) -> Iterator[tuple[Exact, bool]]:
        """Each iterate's A, and whether it is the last."""
        lam, fall, since = self.lasso.lam, LEAST_FALL, 0
        mu = arb(self.at_zero / self.count).mid()
        w = exact.midpoints([2 * self.at_zero / self.count / lam] * self.count)
        slack = exact.midpoints(mu / w)
        while True:
            # The terms of f cancel down to mu, and each system's condition multiplies that.
            condition = exact.log2(1 + self.size * exact.rational(w.max()) / lam)
            with exact.precision(SPARE_BITS + 2 * (condition + exact.log2(self.at_zero / mu))):
                try:
                    fit, slack, decrement = self._step(self._fit(w), slack, mu)
                except ZeroDivisionError:
                    return
                w, since = fit.w, since + 1
                low_enough = exact.log2(fit.value / (mu * self.count)) >= bits + 3
                # The dual constraint's error is the root of the decrement, so centre it well.
                arrived = low_enough and decrement < arb(2) ** (-bits // 2 - 20)
                if decrement < CENTRED and not low_enough:
                    fall = min(2 * fall, MOST_FALL) if since <= 2 else max(fall // 2, LEAST_FALL)
                    mu, since = mu * arb(2) ** -fall, 0
            yield exact.rationals(fit.A), arrived
            if arrived:
                return

    def _fit(self, w: Balls) -> _Fit:
        half, value = arb(self.lasso.lam) / 2, arb(self.at_zero)
        systems, columns = [], []
        for gram, target, unit in zip(self.grams, self.targets, self.lasso.units, strict=True):
            system, right = gram * arb(unit**2), target * arb(unit / self.z_unit)
            for n, ridge in enumerate(half / w):
                system[n, n] += ridge
            a = exact.solved(system, right)
            value -= (right.transpose() * a)[0, 0]
            systems.append(system)
            columns.append(exact.entries(a))
        return _Fit(w, systems, np.hstack(columns), (value + half * w.sum()).mid())

    def _step(self, at: _Fit, slack: Balls, mu: Any) -> tuple[_Fit, Balls, Any]:
        """The next fit and slack, and this one's Newton decrement squared over mu."""
        lam, w = arb(self.lasso.lam), at.w
        ratios = np.square(at.A / w[:, None]).sum(axis=1)
        hessian = np.diag(lam * ratios / w + slack / w)
        for system, a in zip(at.systems, at.A.T, strict=True):
            scale = a / (w * w)
            hessian -= exact.entries(exact.solved(system)) * np.outer(scale * (lam**2 / 2), scale)
        descent = mu / w - lam / 2 * (1 - ratios)
        move = exact.solved(*(exact.matrix(arb_mat, part) for part in (hessian, descent)))
        move = exact.entries(move)[:, 0]
        decrement = (descent @ move / mu).mid()

        length = _inside(w, move)
        for _ in range(30):
            fit = self._fit(exact.midpoints(w + length * move))
            change = (fit.value - at.value) / mu - sum(ratio.log() for ratio in fit.w / w)
            if decrement < 1e-3 or change.mid() < -1e-4 * length * decrement:
                break
            length /= 3
        slack_move = mu / w - slack - slack / w * move
        return fit, exact.midpoints(slack + _inside(slack, slack_move) * slack_move), decrement


def _inside(values: Balls, move: Balls) -> Any:
    """The step up to 1 that keeps a little of each value: more than mu's largest fall leaves."""
    worst = exact.midpoints(-move / values).max()
    keep = 1 - arb(2) ** (-MOST_FALL - 2)
    return arb(1) if worst < keep else (keep if worst < 1.001 else arb(0.95)) / worst
