"""What the first-order solvers share: a count of their work, and a dual from a point."""

from __future__ import annotations

import math
from contextlib import AbstractContextManager

from cvxmetric.formulations.checks import Array
from cvxmetric.formulations.hinge.problem import HingeProblem
from cvxmetric.solvers.hinge.primal_dual import PrimalDual
from cvxmetric.solvers.hinge.space import Program
from cvxmetric.solvers.solver import Request
from cvxmetric.solvers.threads import FLOPS_AN_ENTRY, blas_threads_for

STEP_OVERHEAD = 2000  # hinges that take as long as the fixed part of a step
CERTIFICATE_SPACING = 40  # passes between routine certificates, each of which costs about five
LEAST_RECOVERY = 100 * STEP_OVERHEAD  # hinges visited: so small a cost is not worth saving
SPARE = 0.9  # of tol, so that an estimate which passes also passes as a proof
IN_VAIN = 0.1  # of the usual effort, once a better point shows that no bound will prove tol
SHARP = 0.3  # a bound is sharp once its own error is this share of the point's


def first_order_threads(problem: HingeProblem) -> AbstractContextManager[object]:
    """A step's largest product is that of about `STEP_OVERHEAD` hinges, however many there are."""
    entries = sum(side**2 for side in problem.sides)
    return blas_threads_for(FLOPS_AN_ENTRY * STEP_OVERHEAD * entries, only_numpy=True)


class Work:
    """Counts the method's passes over the hinges, so that proving costs no more than stepping."""

    def __init__(self, request: Request, hinges: int) -> None:
        self.request = request
        self.hinges = hinges
        self._visits = self._judged_at = 0.0
        request.passes = request.passes if request.passes > 0 else 0.0

    def add(self, passes: float) -> None:
        """For one step."""
        self.request.passes += passes
        self._visits += passes * self.hinges + STEP_OVERHEAD

    def pays_for_certificate(self) -> bool:
        """True once for each stretch of work."""
        if self._visits - self._judged_at < CERTIFICATE_SPACING * self.hinges:
            return False
        self._judged_at = self._visits
        return True

    def affordable_steps(self, hinges: int, share: float = 1.0) -> int:
        """Steps on this many hinges that cost this share of the method's work so far."""
        return math.ceil(max(share * self._visits, LEAST_RECOVERY) / (hinges + STEP_OVERHEAD))


def recovered_dual(program: Program, factors: list[Array], move: float, work: Work) -> Array:
    """Multipliers for a point whose hinges are within about `move` of the optimum's.

    The clear hinges keep their slopes. Primal-dual steps from the point fit the others to the
    optimality conditions, until the bound proves `tol` or shows that the point misses it. They
    belong to the certificate, so their passes are not counted.
    """
    run = PrimalDual(program, factors, move=move)
    request = work.request
    ours = program.objective(factors, run.band.residuals)
    best = None
    for _ in run.iterate():
        theirs, bound = run.estimates()
        if best is None or bound > best[0]:
            best = bound, run.part, run.lam
        is_enough = ours - bound <= SPARE * request.tol * ours
        is_sharp = theirs - bound <= SHARP * (ours - theirs)
        share = IN_VAIN if ours - theirs > request.tol * ours else 1.0
        if is_enough or is_sharp or run.steps >= work.affordable_steps(len(run.part.rows), share):
            break
    assert best is not None
    return best[1].spread(best[2])
