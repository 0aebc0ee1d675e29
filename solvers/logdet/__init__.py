"""Our solvers for ITML, PMML and LDML."""

from cvxmetric.formulations.logdet.problem import LogDetProblem
from cvxmetric.solvers.logdet.interior_point import LogDetInteriorPoint
from cvxmetric.solvers.logdet.relative import RelativeLBFGS
from cvxmetric.solvers.registry import register
from cvxmetric.solvers.solver import Solver

SOLVERS = (RelativeLBFGS(), LogDetInteriorPoint())


def _auto(problem: LogDetProblem, tol: float) -> list[Solver]:
    """L-BFGS has the cheaper steps; the interior-point method does not mind stiff losses."""
    return [solver for solver in SOLVERS if solver.accepts(problem)]


register(LogDetProblem, SOLVERS, _auto)
