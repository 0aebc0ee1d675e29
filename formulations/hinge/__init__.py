"""A linear cost plus hinges over PSD blocks, and HM3L's M-step, which has that form."""

from cvxmetric.formulations.hinge.metric_step import MetricStep
from cvxmetric.formulations.hinge.problem import HingeProblem
from cvxmetric.formulations.hinge.program import HingeProgram

__all__ = ["HingeProblem", "HingeProgram", "MetricStep"]
