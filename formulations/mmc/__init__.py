"""Xing's metric learning for clustering."""

from cvxmetric.formulations.mmc.problem import MMCProblem

__all__ = ["MMCProblem"]
