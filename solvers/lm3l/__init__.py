"""Solvers of LM3L: one alternation for each solver of its convex step."""

from cvxmetric.formulations.lm3l.problem import LM3LProblem
from cvxmetric.solvers.lm3l.alternating import Alternating
from cvxmetric.solvers.registry import register

STEP_SOLVERS = ("scs", "clarabel", "interior-point", "augmented-lagrangian")

register(
    LM3LProblem,
    [Alternating(name) for name in STEP_SOLVERS],
    lambda problem, tol: [Alternating(), Alternating("interior-point")],
)
