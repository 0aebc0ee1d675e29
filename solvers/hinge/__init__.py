"""Solvers of the hinge template: HM3L's M-step, LMNN, HMML, MKE and LM3L's step."""

from collections.abc import Sequence

from cvxmetric.formulations.hinge.problem import HingeProblem
from cvxmetric.formulations.lm3l import LM3LStep
from cvxmetric.formulations.triplets import TripletProblem
from cvxmetric.solvers.hinge.interior_point import InteriorPoint
from cvxmetric.solvers.hinge.multipliers import AugmentedLagrangian
from cvxmetric.solvers.hinge.pdhg import PDHG
from cvxmetric.solvers.hinge.subgradient import Subgradient
from cvxmetric.solvers.linalg import packed_size
from cvxmetric.solvers.registry import register
from cvxmetric.solvers.solver import Solver

# Up to both sizes, an interior-point step takes milliseconds.
NEWTON_ENTRIES = 250
NEWTON_HINGES = 500_000


def _auto(problem: HingeProblem, tol: float) -> Sequence[Solver]:
    return [InteriorPoint(), PDHG()]


def _auto_of_methods(problem: HingeProblem, tol: float) -> Sequence[Solver]:
    """Thin factors alone first, unless the blocks are so small that Newton steps cost no more."""
    if packed_size(problem.sides) <= NEWTON_ENTRIES and len(problem.program) <= NEWTON_HINGES:
        return [InteriorPoint(), AugmentedLagrangian()]
    return [AugmentedLagrangian(), InteriorPoint()]


SOLVERS = Subgradient(), PDHG(), InteriorPoint()
register(HingeProblem, SOLVERS, _auto)
for _kind in (TripletProblem, LM3LStep):
    register(_kind, [*SOLVERS, AugmentedLagrangian()], _auto_of_methods)
