"""Solvers of all of HM3L. The problem is not convex: they find stationary points."""

from cvxmetric.formulations.hierarchical.problem import HierarchicalMetric
from cvxmetric.formulations.hinge.metric_step import MetricStep
from cvxmetric.solvers import hinge
from cvxmetric.solvers.hierarchical.algorithm1 import Algorithm1
from cvxmetric.solvers.hierarchical.alternating import Alternating
from cvxmetric.solvers.hierarchical.direct import Direct
from cvxmetric.solvers.reference import Reference, installed_references
from cvxmetric.solvers.registry import SolverLike, register
from cvxmetric.solvers.solver import Solver
from cvxmetric.solvers.stochastic import StochasticSubgradient

SOLVERS = Algorithm1(), Alternating(), Direct()
register(HierarchicalMetric, SOLVERS, lambda problem, tol: [Direct()])


def for_whole_problem(solver: SolverLike) -> SolverLike:
    """The solver itself, or, if it can only do the M-step, `Alternating` around it.

    The stochastic method is too rough for that, and becomes Algorithm 1 in batches.
    """
    if isinstance(solver, StochasticSubgradient):
        return Algorithm1(batch=solver.batch, seed=solver.seed)
    if isinstance(solver, str):
        name = solver.lower().replace("_", "-")
        own = ["auto", *(known.name for known in SOLVERS)]
        if name in own:
            return solver
        if name == StochasticSubgradient.name:
            return for_whole_problem(StochasticSubgradient())
        in_step = [known.name for known in hinge.SOLVERS if known.name not in own]
        if name in in_step:
            return Alternating(m_solver=solver)
        if solver.lower() not in installed_references():
            known = ", ".join([*own, StochasticSubgradient.name, *in_step, *installed_references()])
            raise ValueError(f"unknown solver {solver!r} for HM3L; known: {known}")
        solver = Reference(solver.lower())
    if isinstance(solver, Reference):
        return Alternating(m_solver=solver, p_solver=solver.name)
    if isinstance(solver, Solver) and not issubclass(HierarchicalMetric, solver.solves):
        return Alternating(m_solver=solver) if issubclass(MetricStep, solver.solves) else solver
    return solver
