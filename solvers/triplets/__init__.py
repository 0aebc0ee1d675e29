"""Solvers of LMNN, HMML, MKE and LM3L's step: the hinge template's, and one for their sizes."""

from collections.abc import Sequence

from cvxmetric.formulations.hinge.problem import HingeProblem
from cvxmetric.formulations.lm3l import LM3LStep
from cvxmetric.formulations.triplets import TripletProblem
from cvxmetric.solvers import hinge
from cvxmetric.solvers.hinge.interior_point import InteriorPoint
from cvxmetric.solvers.hinge.newton_system import packed_size
from cvxmetric.solvers.registry import register
from cvxmetric.solvers.solver import Solver
from cvxmetric.solvers.triplets.augmented import AugmentedLagrangian

SOLVERS = (*hinge.SOLVERS, AugmentedLagrangian())
# Up to both sizes, a Newton step takes milliseconds.
NEWTON_ENTRIES, NEWTON_HINGES = 250, 500_000


def auto(problem: HingeProblem, tol: float) -> Sequence[Solver]:
    """Thin factors first, unless the blocks are so small that Newton steps cost no more."""
    program = problem.program
    entries = packed_size(program.operator.sides)
    if entries <= NEWTON_ENTRIES and len(program.offsets) <= NEWTON_HINGES:
        return [InteriorPoint(), AugmentedLagrangian()]
    return [AugmentedLagrangian(), InteriorPoint()]


register(TripletProblem, SOLVERS, auto)
register(LM3LStep, SOLVERS, auto)
