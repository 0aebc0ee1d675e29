"""Our interior-point method for any conic form: min c'x such that A x + b lies in the cones.

It follows the central path of the homogeneous self-dual embedding: see `central_path.py`. Where the
points or the duals have no interior, a further run finds the face that holds them, and the problem
is solved again on that face (facial reduction; Borwein and Wolkowicz, 1981).
"""

from __future__ import annotations

import math
from collections.abc import Generator, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from cvxmetric.formulations.checks import Array
from cvxmetric.formulations.conic import ConicProblem, faces
from cvxmetric.formulations.conic.faces import Face
from cvxmetric.formulations.conic.form import ConicForm
from cvxmetric.formulations.conic.repair import Repair
from cvxmetric.proof.conic.cones import Kind, triangle_places
from cvxmetric.solvers.conic.central_path import Iterate as PathIterate
from cvxmetric.solvers.conic.offers import Offers
from cvxmetric.solvers.conic.progress import Progress
from cvxmetric.solvers.solver import Candidate, Iterate, Request, Solver
from cvxmetric.solvers.threads import blas_threads_for

MARGIN = 0.3  # of the tolerance, at which the first answer is offered
EARLIER_SHARES = (1.0, MARGIN)  # of the tolerance, at which an iterate is kept in reserve
FINEST = 1e-14
FACE_TOLERANCE = 1e-12  # the entries that vanish are then well apart from the others
MOST_REDUCTIONS = 3
CLEAR = 100  # times its error: phase one is so far below zero that the problem has an interior
THREADED_ORDER = 3000  # with fewer columns, dense factorisations are too short to share


@dataclass(frozen=True)
class ConicInteriorPoint(Solver):
    """A primal-dual method for linear, second-order, PSD, exponential and power cones."""

    solves = ConicProblem
    iteration_limit = 1000

    @property
    def name(self) -> str:
        return "interior-point"

    def threads(self, problem: ConicProblem) -> AbstractContextManager[object]:
        return blas_threads_for(math.inf if len(problem.form.c) > THREADED_ORDER else 0)

    def iterates(self, problem: ConicProblem, request: Request) -> Generator[Iterate, None, str]:
        offers = Offers(problem, max(request.tol, FINEST))
        run = Progress(problem.form, problem.form_unit)
        on_the_dual_face = _on_a_face(offers, dual=True)  # runs once, when it is first needed
        yield from _along_the_path(offers, run, on_the_dual_face)
        if run.iterates and not run.is_ray:
            yield from offers.rounded(run.best.x, run.best.y)
        if offers.upper == math.inf:
            yield from _feasibility(offers, run)
        if not (run.falls or offers.is_closed):
            yield from on_the_dual_face
        if run.iterates and offers.lower == -math.inf:
            yield Candidate(None, steps=0, ray=run.best.x)
        if offers.upper == math.inf and not run.is_ray:
            yield from _on_a_face(offers, dual=False)
        return offers.shortcoming(run.falls)


def _along_the_path(
    offers: Offers, run: Progress, on_the_dual_face: Iterator[Iterate]
) -> Iterator[Iterate]:
    """The last iterates are the most accurate, but earlier ones are easier to prove."""
    problem, wanted, is_offered = offers.problem, MARGIN * offers.tol, False
    earlier: dict[float, PathIterate] = {}
    for error in run.until(FINEST):
        yield lambda: Candidate(problem.variables.at(run.best.x), run.best.y)
        if run.diverges:
            # Repairing this path's duals would take long and fail, so only its points are of use.
            yield from on_the_dual_face
            if offers.would_close(run.best.objective):
                yield offers.point(run.best.x, run.best.y)
        is_offered = error <= wanted
        if is_offered:
            yield from _answers(offers, [run.best, *reversed(earlier.values())])
            earlier.clear()
            wanted = error / 30
            if offers.upper - offers.lower == math.inf:
                break  # without an interior, the path only crawls on from here
        elif wanted == MARGIN * offers.tol:
            unit = max(abs(run.best.objective), problem.gap_floor)
            for share in EARLIER_SHARES:
                if run.best.error <= share * offers.tol * unit:
                    earlier.setdefault(share, run.best)
    if run.iterates and not run.is_ray:
        left = [] if is_offered else [run.best]
        yield from _answers(offers, [*left, *reversed(earlier.values())])


def _answers(offers: Offers, iterates: list[PathIterate]) -> Iterator[Iterate]:
    """Each iterate once, since a repair is costly."""
    for here in dict.fromkeys(iterates):
        yield from offers.answer(here.x, here.y)


def _counted(errors: Iterator[float]) -> Iterator[Iterate]:
    return (lambda: Candidate(None) for _ in errors)


def _feasibility(offers: Offers, main: Progress) -> Iterator[Iterate]:
    """A proof of infeasibility or else a feasible point, from the problem of phase one."""
    form = offers.problem.form
    if main.is_ray and form.b @ main.best.y < 0:
        yield from offers.conflict(main.best.y)
    run = Progress(_phase_one(form))
    for _ in run.until(FACE_TOLERANCE):
        yield lambda: Candidate(None)
        if run.best.objective < -CLEAR * run.best.error:
            break
    if run.iterates and (run.is_ray or run.best.objective > run.best.error):
        yield from offers.conflict(run.best.y[:-1])
        yield from _conflict_on_its_face(offers, run.best.y[:-1], run.floors(dual=True)[:-1])
    elif run.iterates:
        yield offers.point(run.best.x[:-1], 0 * form.b)
        if main.iterates and not main.is_ray:
            yield from offers.between(main.best.x, run.best.x[:-1], main.best.y)


def _conflict_on_its_face(offers: Offers, y: Array, floors: Array) -> Iterator[Iterate]:
    """For a proof of infeasibility whose PSD multipliers must be singular."""
    is_kept, repair = _smallest_face(offers.repair, y, floors, dual=True)
    y = faces.changed(repair.form, y, repair.bases, dual=True, back=False)
    yield Candidate(None, repair.farkas(y, is_kept), steps=0)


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


def _on_a_face(offers: Offers, dual: bool) -> Iterator[Iterate]:
    """With b = 0 the path ends inside the duals' smallest face, and with c = 0 the points'."""
    whole = offers.repair
    repair, is_kept = whole, np.ones(len(whole.form.b), dtype=bool)
    for _ in range(MOST_REDUCTIONS):
        face = Face.to_solve(repair.form, is_kept, dual)
        form = face.form
        run = Progress(replace(form, b=0 * form.b) if dual else replace(form, c=0 * form.c))
        yield from _counted(run.until(FACE_TOLERANCE))
        if not run.iterates or run.is_ray:
            return
        count = len(is_kept)
        v = face.extended(run.best.y if dual else run.best.s, count)
        floors = np.abs(face.extended(run.floors(dual), count))
        smaller, repair = _smallest_face(repair, v, floors, dual)
        if smaller.sum() >= is_kept.sum():
            return
        is_kept = smaller
        face = Face.to_solve(repair.form, is_kept, dual)
        run = Progress(face.form, offers.problem.form_unit)
        yield from _counted(run.until(0.1 * MARGIN * offers.tol))
        if not run.iterates or run.is_ray:
            return
        x, y = run.best.x, face.extended(run.best.y, count)
        offers.repair = repair
        if dual:
            yield Candidate(None, offers.dual(y, x, is_kept=is_kept), steps=0)
        else:
            yield offers.point(x, y, is_kept=is_kept)
        offers.repair = whole
        if offers.is_closed or (dual and offers.would_close(run.best.objective)):
            return


def _smallest_face(repair: Repair, v: Array, floors: Array, dual: bool) -> tuple[Array, Repair]:
    """Its rows, in the bases of the repair that comes with them."""
    found = faces.bases_of(repair.form, v, floors, dual)
    if found:
        v = faces.changed(repair.form, v, found, dual, back=False)
        bases = {k: repair.bases.get(k, np.eye(len(V))) @ V for k, V in found.items()}
        repair = Repair(repair.checks, repair.bases | bases)
    is_large = np.abs(v) > floors
    for first, V in found.items():
        # The basis has unit vectors for the range of a slack, and for the rest of a multiplier.
        is_unit = (np.count_nonzero(V, axis=0) == 1) & (np.diagonal(V) == 1)
        diagonal = first + np.diagonal(triangle_places(len(V)))
        is_large[diagonal] &= is_large[diagonal] if dual else is_unit
    return faces.support(repair.form, is_large, dual), repair
