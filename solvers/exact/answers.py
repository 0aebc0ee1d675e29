"""The exact enclosure that someone else's point and dual give."""

from __future__ import annotations

import math
from fractions import Fraction
from numbers import Rational
from typing import Any

import numpy as np

from cvxmetric.formulations.checks import as_floats
from cvxmetric.proof.rational import fmpq
from cvxmetric.solvers.driver import run
from cvxmetric.solvers.exact import arithmetic as exact
from cvxmetric.solvers.exact.arithmetic import Exact
from cvxmetric.solvers.exact.enclosure import Bound, Enclosure
from cvxmetric.solvers.exact.lasso import ExactLasso
from cvxmetric.solvers.exact.optimum import ExactProblem, enclose
from cvxmetric.solvers.exact.step import ExactStep, Factored
from cvxmetric.solvers.exact.work import QUICK_WORK, work

FLOAT_BITS = 80  # of a bound beside which a float answer's own error shows in full
ROUNDING_BITS = 48  # an eigenvalue this far below the trace is negative only by rounding
NEARLY_FEASIBLE = 1e-4  # of the larger threshold: a point that is further off is not repaired
MARGINS = (1e-2, 1e-4, 1e-7)  # by which the thresholds are tightened to find an inner point


def enclose_answer(posed: ExactProblem, x: Any, dual: Any) -> Enclosure:
    """The objective of x, moved into the feasible set; the bound of the dual, or of our own."""
    point, bits = _read(x, "x", posed.shape)
    if dual is None:
        lower = enclose(posed, bits, search=work(posed.problem) <= QUICK_WORK).lower
    elif isinstance(posed, ExactStep):
        guess, own_bits = _read(dual, "dual", (len(posed.pairs),))
        lower = posed.as_ray(guess) or posed.ray(guess) or posed.lower(guess, max(bits, own_bits))
    else:
        guess, own_bits = _read(dual, "dual", posed.shape)
        lower = posed.lower(guess, max(bits, own_bits))
    if isinstance(posed, ExactLasso):
        return Enclosure(lower, posed.upper(point, bits))
    if lower.value == math.inf:
        return Enclosure(lower)
    return Enclosure(lower, _feasible(posed, Factored.of_matrix(_psd(posed, point, bits))))


def objective_of(posed: ExactProblem, x: Any, bits: int) -> Fraction:
    """The objective of a float point as it stands, whatever constraints it breaks."""
    point = exact.rationals(x)
    if isinstance(posed, ExactLasso):
        return Fraction(posed.upper(point, bits).value)
    if posed.hard:
        return exact.fraction(np.trace(point))
    return Fraction(posed.upper(Factored.of_matrix(point)).value)


def _read(values: Any, name: str, shape: tuple[int, ...]) -> tuple[Exact, int]:
    """Exact numbers, and the bits to which a bound beside them is worth working out."""
    rounded = as_floats(values, name, shape=shape)
    given = np.asarray(values)
    if given.dtype != object or not all(isinstance(v, Rational | float) for v in given.flat):
        return exact.rationals(rounded), FLOAT_BITS
    numbers = exact.rationals(np.frompyfunc(Fraction, 1, 1)(given))
    return numbers, max(FLOAT_BITS, *(int(v.p.bit_length()) + 16 for v in numbers.flat))


def _psd(step: ExactStep, given: Exact, bits: int) -> Exact:
    M, one = (given + given.T) / 2, exact.identity(step.d)
    if exact.is_psd(M):
        return M
    diagonal = one * np.abs(np.diagonal(M))
    if not exact.is_psd(M + diagonal * exact.power_of_two(-ROUNDING_BITS)):
        M = exact.rationals(step.problem.project(exact.floats(M)))
        return M if exact.is_psd(M) else M * 0  # a proof rests on no float code
    share = exact.least(lambda t: exact.is_psd(M + diagonal * t), -2 * bits, -ROUNDING_BITS, 0)
    return M + diagonal * share


def _feasible(step: ExactStep, point: Factored) -> Bound:
    """A point that barely breaks eq. 3 moves towards a strictly feasible one, until it holds."""
    upper, problem = step.upper(point), step.problem
    if upper.value < math.inf:
        return upper
    excess = step.excess(point)
    if excess.max() > exact.rational(NEARLY_FEASIBLE * problem.violation_unit):
        return upper
    for margin in MARGINS:
        thresholds = {"mu": problem.mu * (1 - margin), "beta": problem.beta * (1 + margin)}
        tighter = problem.from_arguments(**problem.arguments() | thresholds)
        inner = Factored.of_matrix(exact.rationals(run(tighter, tol=margin / 10).x))
        room, broken = -step.excess(inner), excess > 0
        if (room >= 0).all() and (room[broken] > 0).all() and exact.is_psd(inner.core):
            least = (excess[broken] / (excess + room)[broken]).max()
            share = min(exact.root_above(least**2, 8), fmpq(1))
            return step.upper(Factored.of_matrix(point.core + (inner.core - point.core) * share))
    return upper
