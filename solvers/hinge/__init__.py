"""Solvers of the hinge template: HM3L's M-step and the comparison methods of that form."""

from collections.abc import Sequence

from cvxmetric.formulations.hinge.problem import HingeProblem
from cvxmetric.solvers.hinge.interior_point import InteriorPoint
from cvxmetric.solvers.hinge.pdhg import PDHG
from cvxmetric.solvers.hinge.subgradient import Subgradient
from cvxmetric.solvers.registry import register
from cvxmetric.solvers.solver import Solver

LOOSE_TOLERANCE = 1e-2  # first-order steps reach this soon
WIDE_SIDE = 200  # from here on, one Newton step costs hundreds of first-order ones


def auto(problem: HingeProblem, tol: float) -> Sequence[Solver]:
    """The interior-point method, unless a rough answer for a wide matrix will do."""
    if tol >= LOOSE_TOLERANCE and max(problem.sides) > WIDE_SIDE:
        return [PDHG(), InteriorPoint()]
    return [InteriorPoint(), PDHG()]


SOLVERS = Subgradient(), PDHG(), InteriorPoint()
register(HingeProblem, SOLVERS, auto)
