"""Our solver for any conic form."""

from cvxmetric.formulations.conic import ConicProblem
from cvxmetric.solvers.conic.interior_point import ConicInteriorPoint
from cvxmetric.solvers.registry import register

register(ConicProblem, [ConicInteriorPoint()])
