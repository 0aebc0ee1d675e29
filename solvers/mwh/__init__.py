"""Our solver for MWH."""

from cvxmetric.formulations.mwh.problem import MWHProblem
from cvxmetric.solvers.mwh.unconstrained import UnconstrainedMWH
from cvxmetric.solvers.registry import register

register(MWHProblem, [UnconstrainedMWH()])
