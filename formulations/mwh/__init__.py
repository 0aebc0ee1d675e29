"""The multi-wing harmonium."""

from cvxmetric.formulations.mwh.problem import MWHProblem

__all__ = ["MWHProblem"]
