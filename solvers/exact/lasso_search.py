"""The group lasso solved without float64: a second-order cone program on a working set."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice

import numpy as np

from cvxmetric.formulations.checks import Indices
from cvxmetric.proof.checker import Cone, Conic
from cvxmetric.proof.rational import fmpq
from cvxmetric.solvers.exact import arithmetic as exact
from cvxmetric.solvers.exact.arithmetic import Exact
from cvxmetric.solvers.exact.enclosure import Enclosure, Visit
from cvxmetric.solvers.exact.lasso import ExactLasso
from cvxmetric.solvers.exact.path import follow
from cvxmetric.solvers.exact.work import MOST_WORK, lasso_work


def search(lasso: ExactLasso, bits: int, rows: Indices | None = None) -> Iterator[Visit]:
    """Iterates, until those with an enclosure agree to 2^-bits. `rows` starts a working set."""
    best = lasso.trivial(bits)
    yield Visit(best.upper.witness.A, best)
    rows = np.arange(lasso.shape[0]) if rows is None else rows
    while lasso.lam and not best.within(bits) and lasso_work(len(rows), lasso.shape[1]) < MOST_WORK:
        A = exact.rationals(np.zeros(lasso.shape))
        steps = _iterates(lasso, rows, bits) if len(rows) else iter(())
        for own, theta in islice(steps, 3000 + 4 * bits):
            A = A.copy()
            A[rows] = own
            proved = Enclosure()
            if theta is not None:
                proved = Enclosure(lasso.lower(theta, bits), lasso.upper(A, bits))
            best |= proved
            yield Visit(A, proved)
            if best.within(bits):
                return
            if theta is not None and len(_violators(lasso, A, rows)):
                break
        missing = _violators(lasso, A, rows)
        if not len(missing):
            return
        rows = np.union1d(rows, missing[: len(rows) + 10])


def _violators(lasso: ExactLasso, A: Exact, rows: Indices) -> Indices:
    """The other rows that break the dual constraint, the worst first."""
    squares = (lasso.correlations(2 * lasso.residuals(A)) ** 2).sum(axis=1)
    missing = np.setdiff1d(np.flatnonzero(squares > lasso.lam**2), rows)
    return missing[np.argsort(-squares[missing])]


def _iterates(lasso: ExactLasso, rows: Indices, bits: int) -> Iterator[tuple[Exact, Exact | None]]:
    """Each iterate's A, and its theta once the gap is small enough."""
    count, views = len(rows), lasso.shape[1]
    for x, y, gap in follow(_form(lasso, rows), bits + 8):
        value = lasso.lam * x[count * views : -views].sum() + x[-views:].sum()
        arrived = value > 0 and exact.log2(value / gap) >= bits + 3
        theta = y[count * (views + 1) :].reshape(views, -1)[:, 2:].T
        yield x[: count * views].reshape(count, views), theta if arrived else None


def _form(lasso: ExactLasso, rows: Indices) -> Conic:
    """In A's rows, then their lengths, and then each view's loss."""
    count, views = len(rows), lasso.shape[1]
    zero, one = fmpq(0), fmpq(1)
    A, b = [], []
    for n in range(count):
        A += [{count * views + n: one}, *({n * views + m: one} for m in range(views))]
        b += [zero] * (views + 1)
    for m, (K, unit) in enumerate(zip(lasso.columns(rows), lasso.units, strict=True)):
        A += [{count * (views + 1) + m: one}, {}]
        A += [{n * views + m: unit * k for n, k in enumerate(row) if k} for row in K.tolist()]
        b += [zero, one / 2, *-lasso.z]
    cones = [Cone("second-order", views + 1)] * count + [Cone("rotated", len(lasso.z) + 2)] * views
    return Conic([zero] * (count * views) + [lasso.lam] * count + [one] * views, zero, A, b, cones)
