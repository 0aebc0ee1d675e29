"""Proving an answer from its own multipliers, without solving the problem again.

CVXPY gives the multipliers of a model's constraints, but not those of its atoms' cones. At a point
where an atom is smooth, its cone's multiplier is a multiple of the boundary's normal there. The
multiples, and the multipliers of the variables' attributes, are fitted to A'y = c.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from cvxmetric.formulations.checks import Array, TooLargeError
from cvxmetric.formulations.conic import ConicProblem
from cvxmetric.formulations.conic.newton import NewtonSystem
from cvxmetric.formulations.conic.repair import TYPICAL_SHARE, typical_size
from cvxmetric.formulations.problem import Point
from cvxmetric.proof.ball import Ball, quietly
from cvxmetric.proof.conic.evaluation import evaluate
from cvxmetric.solvers.conic.offers import Offers
from cvxmetric.solvers.solver import Candidate

FINEST = 1e-9  # of the tolerances that the proofs' margins are chosen for
MARGIN = 1e-8  # within which a slack counts as being on its cone's boundary
LARGEST_MISFIT = 1e-6  # of the objective: multipliers that leave a larger gap are not worth a proof


def completed(problem: ConicProblem, point: Point, dual: Any) -> Iterator[Candidate]:
    """What the point and the multipliers prove, if the multipliers can be completed."""
    if dual is None:
        return
    form, y = problem.form, problem.by_row(dual)
    x, is_missing = _lifted(problem, point), np.isnan(y)
    if not is_missing.any():
        if problem.infeasibility_proof(y) is not None or not np.isfinite(x).all():
            yield Candidate(None, y)
            return
    elif not np.isfinite(x).all():
        return
    with suppress(np.linalg.LinAlgError, TooLargeError):
        y = _fitted(problem, x, y) if is_missing.any() else y
        value = form.c @ x + form.offset
        misfit = abs(form.c @ x + form.b @ y) / problem.form_unit(value)
        if misfit <= LARGEST_MISFIT or not is_missing.any():
            # The margins add about a fifth to the gap of a whole dual. A fitted one is rougher.
            tol = LARGEST_MISFIT if is_missing.any() else np.clip(10 * misfit, FINEST, 1e-6)
            yield from Offers(problem, tol).answer(x, y)


@quietly
def _lifted(problem: ConicProblem, point: Point) -> Array:
    """The columns of the conic form: NaN for the further variables of some atoms' graphs."""
    program, entries = problem.program, problem.variables.entries(point)
    entries = np.log(entries) if problem.variables.is_logarithmic else entries
    if len(program.columns) == len(entries):
        return entries
    if program.columns.max() < problem.model.tape.count:
        return problem._values(point).registers.mid[program.columns]
    values = evaluate(program.tape, program.steps, problem.model.variables, Ball(entries))
    return values.mid[program.columns]


@quietly
def _fitted(problem: ConicProblem, x: Array, y: Array) -> Array:
    """The least change in the metric of the barrier at x, which only frees the active normals."""
    form, is_missing = problem.form, np.isnan(y)
    s = form.A @ x + form.b
    floor = TYPICAL_SHARE * typical_size(form.b * form.units[0], s * form.units[0])
    margins = [np.full(len(cone.rows), MARGIN) for cone in form.cones]
    centre = form.moved_inside(s, floor, margins, dual=False)
    system = NewtonSystem(form, centre, form.conjugate(centre))
    y = np.where(is_missing, 0.0, y)
    return y + system.solve(form.c - form.transposed @ y, 0 * y).y
