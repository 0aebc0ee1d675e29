"""The multi-precision searches as streams of float64 candidates for the driver."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np

from cvxmetric.formulations.checks import Array
from cvxmetric.formulations.group_lasso.problem import GroupLasso
from cvxmetric.formulations.hinge.metric_step import MetricStep
from cvxmetric.solvers.exact import arithmetic as exact
from cvxmetric.solvers.exact import lasso_search, rounding, step_search
from cvxmetric.solvers.exact.enclosure import Enclosure
from cvxmetric.solvers.exact.lasso import ExactLasso
from cvxmetric.solvers.exact.step import ExactStep, Factored
from cvxmetric.solvers.solver import Candidate, Iterate


def candidates(problem: MetricStep | GroupLasso, bits: int, tol: float) -> Iterator[Iterate]:
    """Search to a gap of 2^-bits, then round for a gap of `tol`."""
    if isinstance(problem, MetricStep):
        return _step_iterates(ExactStep(problem), bits, tol)
    return _lasso_iterates(ExactLasso(problem), bits, tol)


def _finite(values: Array) -> Array | None:
    return values if np.isfinite(values).all() else None


def _step_iterates(step: ExactStep, bits: int, tol: float) -> Iterator[Iterate]:
    def rounded(point: Factored) -> Candidate:
        return Candidate(_finite(rounding.psd_floats(point.matrix)))

    best, path = Enclosure(), []
    for visit in step_search.search(step, bits):
        best |= visit.proved
        path.append(visit.point)
        yield partial(rounded, visit.point)
    lam = best.lower.witness
    if best.infeasible:
        yield Candidate(None, exact.floats(lam / lam.max()), steps=0)
        return
    dual = _finite(exact.floats(lam))
    for M in rounding.step_points(step, path, best, tol):
        yield Candidate(_finite(M), dual, steps=0)


def _lasso_iterates(lasso: ExactLasso, bits: int, tol: float) -> Iterator[Iterate]:
    def rounded(A: exact.Exact) -> Candidate:
        return Candidate(_finite(exact.floats(A)))

    # Rows that are zero must fall so far below the rest that rounding can clear them.
    best = Enclosure()
    for visit in lasso_search.search(lasso, bits + 16):
        best |= visit.proved
        yield partial(rounded, visit.point)
    for A, theta in rounding.lasso_answers(lasso, best, tol):
        yield Candidate(_finite(A), _finite(theta), steps=0)
