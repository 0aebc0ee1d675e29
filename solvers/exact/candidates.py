"""The multi-precision searches as streams of float64 candidates for the driver."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from cvxmetric.formulations.checks import Array, TooLargeError
from cvxmetric.formulations.conic import ConicProblem, from_cvxpy
from cvxmetric.formulations.hinge.metric_step import MetricStep
from cvxmetric.proof.conic.exact import ExactVector
from cvxmetric.proof.rational import fmpq_mat
from cvxmetric.proof.verdict import Witnessed
from cvxmetric.solvers.exact import arithmetic as exact
from cvxmetric.solvers.exact import lasso_search, rounding, step_search
from cvxmetric.solvers.exact.conic import enclosures
from cvxmetric.solvers.exact.enclosure import Enclosure, Unbounded, Visit
from cvxmetric.solvers.exact.lasso import ExactLasso
from cvxmetric.solvers.exact.model import ExactModel
from cvxmetric.solvers.exact.step import ExactStep, Factored
from cvxmetric.solvers.exact.work import is_plain
from cvxmetric.solvers.solver import Candidate, Iterate, SolverError

FLOAT_BITS = 60  # a gap that rounding to float64 hides
UNCAPPED = 200  # a strength at which the path runs well inside the constraints, if more slowly


def candidates(problem: Any, tol: float) -> Iterator[Iterate]:
    """Search just past `tol` and round; then, if the driver wants more, past float64."""
    # A bound with more bits than are asked for can be harder to verify, as at mu = 0.
    wanted = min(max(8 - math.frexp(tol or 1e-18)[1], 24), FLOAT_BITS)
    if not is_plain(problem):
        yield from _conic_iterates(problem, wanted)
    elif isinstance(problem, MetricStep):
        step = ExactStep(problem)
        yield from _step_iterates(step, step_search.search(step, wanted), tol)
        yield from _step_iterates(step, step_search.search(step, FLOAT_BITS, None, UNCAPPED), tol)
    else:
        for bits in sorted({wanted, FLOAT_BITS}):
            yield from _lasso_iterates(ExactLasso(problem), bits, tol)


def _conic_iterates(problem: Any, bits: int) -> Iterator[Iterate]:
    """A problem with a kernel of its own is solved as it declares itself, like a backend would."""
    conic, declared = problem._bounded_by, None
    if not isinstance(conic, ConicProblem):
        declared = problem.to_cvxpy()
        conic = from_cvxpy(declared)
    try:
        model = ExactModel(conic, "float")
    except ValueError as error:
        if isinstance(error, TooLargeError):
            raise
        raise SolverError(f"high-precision cannot take this problem: {error}") from None
    seen = Enclosure()
    for best in enclosures(model.form, bits):
        if best.lower is seen.lower and best.upper is seen.upper:
            yield lambda: Candidate(None)
            continue
        seen = best
        found = _witnessed(model, best)
        if declared is not None:
            yield _read_back(problem, declared, model, found)
        elif conic is problem:
            yield found
        else:  # a user's class, whose points its declaration's variables stand for
            yield replace(_read_back(problem, problem.to_cvxpy(), model, found), dual=found.dual)


def _witnessed(model: ExactModel, best: Enclosure) -> Candidate:
    """Floats, with the rationals that they round, so that the kernel need not prove the floats."""
    point, dual, ray = best.upper.witness, best.lower.witness, None
    if isinstance(point, Unbounded):
        point, direction = point
        largest = max(map(abs, direction))
        ray = Witnessed(model.point([v / largest for v in direction]), ExactVector(direction))
    x = y = None
    if point is not None and np.isfinite(exact.floats(point)).all():
        x = Witnessed(model.point(point), ExactVector(point))
    if dual is not None:
        # A quad_form has other rows in the exact form, so only the witness is then a dual.
        is_alike = model.program is model.conic.program
        rounded = exact.floats(dual) if is_alike else np.zeros(len(model.conic.form.b))
        y = Witnessed(np.nan_to_num(rounded), ExactVector(dual))
    return Candidate(x, y, steps=0, ray=ray)


def _read_back(problem: Any, declared: Any, model: ExactModel, found: Candidate) -> Candidate:
    from cvxmetric.solvers.conic.write_back import write_duals  # it imports CVXPY

    if found.x is not None:
        values = found.x.x.values() if isinstance(found.x.x, dict) else [found.x.x]
        for variable, value in zip(declared.variables(), values, strict=True):
            variable.save_value(value)
    multipliers = model.conic._multipliers(found.dual and found.dual.x) or []
    for constraint, given in zip(declared.constraints, multipliers, strict=True):
        write_duals(constraint.dual_variables, given)
    x, dual = problem.from_cvxpy(declared)
    return Candidate(x, dual, steps=0)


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
