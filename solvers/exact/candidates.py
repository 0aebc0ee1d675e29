"""The multi-precision searches as streams of float64 candidates for the driver."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial

import numpy as np
from flint import fmpq_mat

from cvxmetric.formulations.checks import Array
from cvxmetric.formulations.group_lasso.problem import GroupLasso
from cvxmetric.formulations.hinge.metric_step import MetricStep
from cvxmetric.proof.verdict import Witnessed
from cvxmetric.solvers.exact import arithmetic as exact
from cvxmetric.solvers.exact import lasso_search, rounding, step_search
from cvxmetric.solvers.exact.enclosure import Enclosure, Visit
from cvxmetric.solvers.exact.lasso import ExactLasso
from cvxmetric.solvers.exact.step import ExactStep, Factored
from cvxmetric.solvers.solver import Candidate, Iterate

FLOAT_BITS = 60  # a gap that rounding to float64 hides
UNCAPPED = 200  # a strength at which the path runs well inside the constraints, if more slowly


def candidates(problem: MetricStep | GroupLasso, tol: float) -> Iterator[Iterate]:
    """Search just past `tol` and round; then, if the driver wants more, past float64."""
    # A bound with more bits than are asked for can be harder to verify, as at mu = 0.
    wanted = min(max(8 - math.frexp(tol or 1e-18)[1], 24), FLOAT_BITS)
    if isinstance(problem, MetricStep):
        step = ExactStep(problem)
        yield from _step_iterates(step, step_search.search(step, wanted), tol)
        yield from _step_iterates(step, step_search.search(step, FLOAT_BITS, None, UNCAPPED), tol)
    else:
        for bits in sorted({wanted, FLOAT_BITS}):
            yield from _lasso_iterates(ExactLasso(problem), bits, tol)


def _finite(values: Array) -> Array | None:
    return values if np.isfinite(values).all() else None


def _step_iterates(step: ExactStep, visits: Iterator[Visit], tol: float) -> Iterator[Iterate]:
    def rounded(point: Factored) -> Candidate:
        return Candidate(_finite(rounding.psd_floats(point.matrix)))

    best, path = Enclosure(), []
    for visit in visits:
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
    if step.hard and best.upper.witness is not None:  # no float need be feasible, but this is
        point = best.upper.witness
        witness = tuple(exact.matrix(fmpq_mat, part) for part in point)
        nearest = _finite(rounding.psd_floats(point.matrix))
        yield Candidate(None if nearest is None else Witnessed(nearest, witness), steps=0)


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
