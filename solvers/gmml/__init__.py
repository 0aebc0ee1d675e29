"""Our solver for GMML, and for EMGMML, whose M_k are GMML's whatever the weights."""

from cvxmetric.formulations.gmml.problem import ScatterProblem
from cvxmetric.solvers.gmml.closed_form import ClosedForm
from cvxmetric.solvers.registry import register

register(ScatterProblem, [ClosedForm()])
