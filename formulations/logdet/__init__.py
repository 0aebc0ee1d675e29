"""ITML, PMML and LDML: a loss on each pair, near the Euclidean metric."""

from cvxmetric.formulations.logdet.methods import ITMLProblem, LDMLProblem, PMMLProblem
from cvxmetric.formulations.logdet.problem import LogDetProblem

__all__ = ["ITMLProblem", "LDMLProblem", "LogDetProblem", "PMMLProblem"]
