"""LM3L and its convex step."""

from cvxmetric.formulations.lm3l.problem import LM3LPoint, LM3LProblem
from cvxmetric.formulations.lm3l.step import LM3LStep

__all__ = ["LM3LPoint", "LM3LProblem", "LM3LStep"]
