"""Our solver for MMC."""

from cvxmetric.formulations.mmc.problem import MMCProblem
from cvxmetric.solvers.mmc.factored import FactoredMMC
from cvxmetric.solvers.registry import register

register(MMCProblem, [FactoredMMC()])
