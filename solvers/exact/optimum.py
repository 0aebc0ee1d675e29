"""An enclosure of the optimum to any number of bits, by the cheapest way that reaches it."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from cvxmetric.formulations.checks import Array
from cvxmetric.formulations.group_lasso.problem import GroupLasso
from cvxmetric.formulations.hinge.metric_step import MetricStep
from cvxmetric.formulations.operators.psd import balanced_eigh
from cvxmetric.proof.deadline import TimeIsUpError, checkpoint, until
from cvxmetric.solvers.driver import run
from cvxmetric.solvers.exact import arithmetic as exact
from cvxmetric.solvers.exact import lasso_search, step_search
from cvxmetric.solvers.exact.enclosure import Enclosure, Visit
from cvxmetric.solvers.exact.faces import recognised, simplified
from cvxmetric.solvers.exact.lasso import ExactLasso
from cvxmetric.solvers.exact.refinement import refine_lasso, refine_step
from cvxmetric.solvers.exact.step import ExactStep, Factored
from cvxmetric.solvers.exact.work import is_plain
from cvxmetric.solvers.solution import Solution

ExactProblem = ExactStep | ExactLasso

FLOAT_TOLERANCE = 1e-12  # about as far as float64 goes
USABLE_GAP = 1e-4  # a float answer that is worse says nothing about the active set
RANK_CUTOFFS = (1e-11, 1e-6)  # of M's eigenvalues: after a finish, and at an interior point
LEAST_RECOGNISED = 30  # bits of the optimum, with fewer of which no fraction shows
FEW_ROWS = 40  # pairs or doublets, for which a working set saves nothing


def exactly(problem: object, constants: str = "float") -> ExactProblem:
    """One of the papers' two problems, with its floats read as rationals."""
    if is_plain(problem) and isinstance(problem, MetricStep):
        return ExactStep(problem, constants)
    if is_plain(problem) and isinstance(problem, GroupLasso):
        return ExactLasso(problem, constants)
    kind = type(problem).__name__
    raise ValueError(f"this is for MetricStep and GroupLasso, not {kind}")


def enclose(
    posed: ExactProblem, bits: int, ends: float = math.inf, search: bool = True
) -> Enclosure:
    """Bounds that agree to 2^-bits if that can be reached, and true ones in any case.

    A float64 answer is refined. If that fails, and `search` allows, an interior-point method runs
    in multi-precision arithmetic. The search `ends` at that moment of `time.perf_counter`.
    """
    best = posed.at_zero()
    with suppress(TimeIsUpError), until(ends):
        for proved in _enclosures(posed, bits, max(ends - time.perf_counter(), 0.0), search):
            best |= proved
            if best.within(bits):
                break
            checkpoint()
        if isinstance(posed, ExactLasso):
            best = _without_remnants(posed, best, bits)
    return best


def _enclosures(
    posed: ExactProblem, bits: int, seconds: float, search: bool
) -> Iterator[Enclosure]:
    """If time is short, half of it is kept for the exact values of the float answer."""
    first = "interior-point" if isinstance(posed, ExactStep) else "newton"
    rough = run(posed.problem, first, FLOAT_TOLERANCE, max_time=seconds / 2)
    if seconds < math.inf:
        yield from _of_floats(posed, rough, bits)
    if rough.status != "infeasible":
        yield from (visit.proved for visit in _refinements(posed, rough, bits))
    if seconds == math.inf:
        yield from _of_floats(posed, rough, bits)
    if search:
        path = central_path(posed, bits, rough.x if _is_usable(rough) else None)
        yield from (visit.proved for visit in path)


def closed(posed: ExactProblem, best: Enclosure) -> Enclosure:
    """Equal bounds, if the point and the dual are simple fractions but for their errors."""
    lower, upper = best.lower.value, best.upper.value
    if lower == upper or not best.within(LEAST_RECOGNISED):
        return best
    error = exact.rational((upper - lower) / upper)
    if recognised(upper, error * exact.rational(upper)) is None:
        return best
    bits = -exact.log2(error) * 2 // 5  # a point can be as far off as the root of its gap

    def simple(values: exact.Exact) -> exact.Exact:
        least = np.abs(values).max() * exact.power_of_two(-bits)
        found = simplified(values.ravel().tolist(), bits, least)
        return exact.rationals(found).reshape(values.shape)

    dual = simple(best.lower.witness)
    if isinstance(posed, ExactLasso):
        found = Enclosure(posed.as_dual(dual), posed.upper(simple(best.upper.witness.A), 2 * bits))
    else:
        M = simple(best.upper.witness.matrix)
        point = Factored.of_matrix(M if exact.is_psd(M) else M * 0)
        found = Enclosure(posed.lower(dual, bits), posed.upper(point))
    return found if found.lower.value == found.upper.value else best


def _without_remnants(lasso: ExactLasso, best: Enclosure, bits: int) -> Enclosure:
    """A barrier leaves a little in the rows that should be zero."""
    A, norms = best.upper.witness
    kept = lasso.lam * norms > exact.rational(best.upper.value) * exact.power_of_two(-bits)
    if not lasso.lam or not (norms[~kept] != 0).any():
        return best
    cleared = Enclosure(best.lower, lasso.upper(A * kept[:, None], 2 * bits))
    return cleared if cleared.within(bits) else best


def central_path(
    posed: ExactProblem, bits: int, near: Array | None, try_zero: bool = True
) -> Iterator[Visit]:
    """Iterates that end amid the optima. A point `near` them starts a working set.

    An interior point can lie as far from the optimum as the root of its gap, hence twice the bits.
    """
    if isinstance(posed, ExactStep):
        excess = None
        if near is not None and len(posed.pairs) > FEW_ROWS:
            excess = _excess(posed.problem, near)
        return step_search.search(posed, 2 * bits, excess, try_zero=try_zero)
    rows = None
    if near is not None and len(near) > FEW_ROWS:
        problem = posed.problem
        reach = np.linalg.norm(problem.operator.adjoint(problem.dual_from(near)), axis=1)
        rows = np.flatnonzero(near.any(axis=1) | (reach > (1 - USABLE_GAP) * problem.lam))
    return lasso_search.search(posed, 2 * bits, rows)


def _of_floats(posed: ExactProblem, rough: Solution, bits: int) -> Iterator[Enclosure]:
    """What a run's own point and dual prove."""
    x = exact.rationals(rough.x)
    if isinstance(posed, ExactLasso):
        yield Enclosure(upper=posed.upper(x, bits))
    elif exact.is_psd(x):
        yield Enclosure(upper=posed.upper(Factored.of_matrix(x)))
    if rough.dual is not None:
        guess = exact.rationals(rough.dual)
        ray = posed.as_ray(guess) if isinstance(posed, ExactStep) else None
        yield Enclosure(ray or posed.lower(guess, bits))


def _is_usable(rough: Solution) -> bool:
    return abs(rough.gap) < USABLE_GAP and rough.dual is not None


def _excess(problem: MetricStep, M: Array) -> Array:
    thresholds = np.where(problem.labels > 0, problem.mu, problem.beta)
    return problem.labels * (problem.distances(M) - thresholds)


def _refinements(posed: ExactProblem, rough: Solution, bits: int) -> Iterator[Visit]:
    if not _is_usable(rough):
        return
    # A float Jacobian that is singular or overflows only means that this way is closed.
    with suppress(np.linalg.LinAlgError, ValueError, OverflowError):
        if isinstance(posed, ExactLasso):
            yield from refine_lasso(posed, rough.x, bits)
            return
        values, vectors, scale = balanced_eigh(rough.x)
        lam = _active_set(posed.problem, rough)
        for rank in dict.fromkeys(int((values > c * values[-1]).sum()) for c in RANK_CUTOFFS):
            kept = slice(len(values) - rank, None)
            factor = scale[:, None] * vectors[:, kept] * np.sqrt(values[kept])
            yield from refine_step(posed, factor, lam, bits)


def _active_set(problem: MetricStep, rough: Solution) -> Array:
    """The multipliers of the pairs on their threshold; infinite for violated pairs, else zero."""
    excess, caps = _excess(problem, rough.x) / problem.violation_unit, problem.program.weights
    lam = np.asarray(rough.dual)
    inside = np.minimum(lam, caps - lam) > np.abs(excess) * np.minimum(caps, lam.max())
    violated = (lam > caps / 2) & (caps > 0)
    return np.where(inside & (np.abs(excess) < USABLE_GAP), lam, np.where(violated, np.inf, 0.0))
