"""The stochastic subgradient method, for the M-step and its variants."""

from cvxmetric.formulations.hinge.metric_step import MetricStep, StepVariant
from cvxmetric.solvers import hinge, variants  # noqa: F401  (their families come first)
from cvxmetric.solvers.registry import add_solver
from cvxmetric.solvers.stochastic.solver import StochasticSubgradient

for _kind in (MetricStep, StepVariant):
    add_solver(_kind, StochasticSubgradient())
