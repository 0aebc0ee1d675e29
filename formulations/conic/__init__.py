"""Any convex CVXPY problem, with a verified lower bound that is derived from its conic form."""

from cvxmetric.formulations.conic.entry import as_problem, from_cvxpy
from cvxmetric.formulations.conic.problem import ConicProblem

__all__ = ["ConicProblem", "as_problem", "from_cvxpy"]
