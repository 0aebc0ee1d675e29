"""Each kind of variant's form as a sum of terms."""

from __future__ import annotations

from cvxmetric.formulations.group_lasso.problem import LassoVariant
from cvxmetric.formulations.hinge.metric_step import StepVariant
from cvxmetric.solvers.solver import Request
from cvxmetric.solvers.variants.composite import Composite
from cvxmetric.solvers.variants.lasso_form import LassoForm
from cvxmetric.solvers.variants.step_form import StepForm


def form_of(problem: StepVariant | LassoVariant, request: Request, newton: bool) -> Composite:
    with request.building():
        if isinstance(problem, StepVariant):
            return StepForm(problem, request.x, request.dual)
        return LassoForm(problem, request, working_set=newton)
