"""An interior-point method for any conic form, whose iterates are deep enough to be verified."""

from __future__ import annotations

import math
from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from cvxmetric.formulations.checks import Array
from cvxmetric.formulations.conic import ConicProblem
from cvxmetric.formulations.conic.bound import Prover
from cvxmetric.formulations.conic.faces import Face
from cvxmetric.formulations.conic.form import ConicForm, Kind
from cvxmetric.formulations.problem import Point
from cvxmetric.solvers.conic.progress import Progress, Unit
from cvxmetric.solvers.solver import Candidate, Iterate, Request, Solver
from cvxmetric.solvers.threads import blas_threads_for

MARGIN = 0.3  # of the tolerance, at which the first point is offered
FINER = 1e-3  # of the tolerance: the error of the bound that a point with a violation waits for
FINEST = 1e-14
ROUNDING = 1e-12  # a larger violation, even within the tolerance, may be that of a conflict
SETTLED = 1e-8  # no second run would find a better bound than one this near
FACE_TOLERANCE = 1e-12  # the multipliers that vanish are then well apart from the others
MOST_REDUCTIONS = 3
CLEAR = 100  # times its error: phase one is so far below zero that the problem has an interior
THREADED_ORDER = 3000  # with fewer columns, dense factorisations are too short to share

UNBOUNDED = (
    "the problem is unbounded, as far as float64 shows: the objective improves without limit "
    "along a direction that keeps the constraints"
)
NO_BOUND = (
    "no bound can be proved: no multipliers were found that stay feasible under rounding, "
    "as where the optimum is infinite or is not attained"
)
DEPENDENT = (
    "no bound can be proved from multipliers: some variables act alike, but not exactly or not in "
    "the objective, as with a rounded copy of a column; drop, bound or penalise them"
)
DIVERGED = (
    "no bound can be proved that settles the problem, and no conflict: only ever larger points "
    "come near the constraints, so it may be infeasible, or its optimum not attained"
)
NO_POINT = "no feasible point was found, and no proof that there is none"
SHORT = "float64 takes the interior-point method no further on this problem"

Offers = Generator[Iterate, None, bool]


@dataclass(frozen=True)
class ConicInteriorPoint(Solver):
    """A homogeneous primal-dual method for linear, second-order, PSD, exponential and power cones.

    Where the dual has no interior, it finds the face that holds the dual and solves again there
    (facial reduction; Borwein and Wolkowicz, 1981).
    """

    solves = ConicProblem
    iteration_limit = 1000

    @property
    def name(self) -> str:
        return "interior-point"

    def threads(self, problem: ConicProblem) -> AbstractContextManager[object]:
        return blas_threads_for(math.inf if len(problem.form.c) > THREADED_ORDER else 0)

    def iterates(self, problem: ConicProblem, request: Request) -> Generator[Iterate, None, str]:
        tol, prover, bound = max(request.tol, FINEST), problem.prover, problem.prior_bound()

        def unit(objective: float, estimate: float) -> float:
            return problem.gap_unit(objective, max(estimate, problem.prior_bound()))

        def proved(y: Array) -> Array | None:
            nonlocal bound
            dual, value = problem.proved_bound(y)
            bound = max(bound, value)
            return dual

        with request.building():
            run, wanted = Progress(problem.form, prover.basis(prover.whole), unit), MARGIN * tol
        finer = max(FINER * tol, FINEST)
        on_a_face = _on_a_face(prover, proved, unit, finer)  # a generator, so it runs at most once
        is_on_face, may_ask = False, not run.has_line
        for error in run.until(finer):
            yield lambda: Candidate(_answer(problem, run).x, run.best.y)
            if error > wanted:
                continue
            if not (answer := _answer(problem, run)).violation:
                yield Candidate(answer.x, run.best.y, steps=0)
                wanted = error / 30
            # Where the dual has no interior, the path only crawls on from here.
            if may_ask and error > SETTLED:
                may_ask, is_on_face = False, proved(run.best.y) is None and (yield from on_a_face)
            if is_on_face and answer.violation:
                gap = abs(relative_gap(problem, answer.objective, bound))
                if max(gap, answer.violation) <= MARGIN * tol:
                    break

        answer = _answer(problem, run)
        if not answer.violation:
            yield Candidate(answer.x, steps=0)
        is_feasible = answer.violation <= max(tol, SETTLED) and not run.is_ray
        if not is_feasible or answer.violation > ROUNDING:
            is_feasible = not (yield from _refutations(problem)) or is_feasible
        if not (run.is_ray or run.has_line or is_on_face):
            yield from _first_proved(run.duals(), proved)
            enough = max(MARGIN * tol, SETTLED) * unit(answer.objective, bound)
            if is_feasible and not run.best.objective - bound <= enough:
                yield from on_a_face
        request.has_best_bound = True
        if answer.violation and run.diverged(tol) and not run.falls:
            return DIVERGED  # its violation is small only because it is so far away
        if answer.violation and answer.x is not None:
            yield Candidate(answer.x, steps=0)
        if not is_feasible:
            return NO_POINT
        if run.falls and bound == -math.inf:
            return UNBOUNDED
        if not run.basis.is_complete:
            return DEPENDENT
        return SHORT if bound > -math.inf else NO_BOUND


class _Answer(NamedTuple):
    violation: float  # relative
    objective: float
    x: Point | None


def _answer(problem: ConicProblem, run: Progress) -> _Answer:
    """The run's most feasible point, in the user's variables."""
    best = _Answer(math.inf, math.inf, None)
    for entries in run.points():
        x = problem.project(problem.variables.point(entries))
        objective, violation, _ = problem.evaluate(x)
        size = problem.relative_violation(x, violation)
        if objective < math.inf and size < best.violation:
            best = _Answer(size, objective, x)
        if not best.violation:
            break
    return best


def _counted(errors: Iterator[float]) -> Iterator[Iterate]:
    return (lambda: Candidate(None) for _ in errors)


def _first_proved(guesses: Iterator[Array], proved: Callable[[Array], Array | None]) -> Offers:
    dual = next((dual for dual in map(proved, guesses) if dual is not None), None)
    if dual is not None:
        yield Candidate(None, dual, steps=0)
    return dual is not None


def _on_a_face(
    prover: Prover, proved: Callable[[Array], Array | None], unit: Unit | None, tol: float
) -> Offers:
    """With b = 0, the path ends inside the smallest face that holds every feasible dual."""
    face = prover.whole
    for _ in range(MOST_REDUCTIONS):
        run = Progress(replace(face.form, b=0 * face.form.b), prover.basis(face))
        yield from _counted(run.until(FACE_TOLERANCE))
        if not run.iterates or run.is_ray or (inner := run.face()) is None:
            break
        T = inner.T @ face.T
        face = Face(replace(inner.form, b=T @ prover.form.b), T, inner.inverse @ face.inverse)
        run = Progress(face.form, prover.basis(face), unit)
        yield from _counted(run.until(tol))
        if (yield from _first_proved((T.T @ y for y in run.duals()), proved)):
            return True
    return False


def _refutations(problem: ConicProblem) -> Offers:
    """Offer proofs of infeasibility. False if the problem seems to be feasible after all."""

    def proved(y: Array) -> Array | None:
        return problem.infeasibility_proof(y[:-1])

    prover = Prover(_phase_one(problem.form))
    run = Progress(prover.form, prover.basis(prover.whole))
    for _ in run.until(FACE_TOLERANCE):
        yield lambda: Candidate(None)
        if run.best.objective < -CLEAR * run.best.error:
            break
    if not run.iterates:
        return True
    if not run.is_ray and run.best.objective <= run.best.error:
        return False
    # The limit's own face has only the constraints that conflict.
    if face := run.face():
        yield from _first_proved(iter([face.T.T @ (face.inverse @ run.best.y)]), proved)
    yield from _first_proved(run.duals(), proved)
    yield from _on_a_face(prover, proved, None, FACE_TOLERANCE)
    return True


def _phase_one(form: ConicForm) -> ConicForm:
    """min t with A x + b + t e in the cones, for a central e, and t not too far below zero."""
    limit = np.abs(form.b * form.units[0]).max(initial=0) or 1.0
    e = sparse.csr_array(form.gradient(form.centre())[:, None])
    return ConicForm(
        c=np.append(0 * form.c, 1.0),
        offset=0.0,
        A=sparse.block_array([[form.A, e], [None, sparse.eye_array(1)]], format="csr"),
        b=np.append(form.b, limit),
        kinds=np.append(form.kinds, Kind.NONNEGATIVE),
        sizes=np.append(form.sizes, 1),
        alphas=np.append(form.alphas, 0.0),
    )
