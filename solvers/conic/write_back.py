"""Putting a solution into a CVXPY problem, as one of its own solvers would."""

from __future__ import annotations

import math
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.problems.problem import SolverStats
from cvxpy.reductions.solution import Solution as CvxpySolution

from cvxmetric.formulations.conic.compilation import distinct_names
from cvxmetric.solvers.solution import Solution, Status


def write_back(problem: cp.Problem, solution: Solution) -> None:
    """A run that proves too little has the status `user_limit`, with its best point."""
    variables, values = problem.variables(), {}
    status = str(solution.status) if solution.converged else cp.USER_LIMIT
    value = solution.value
    if solution.status in (Status.INFEASIBLE, Status.UNBOUNDED):
        is_high = (solution.status is Status.INFEASIBLE) != solution.maximised
        value = math.inf if is_high else -math.inf
    else:
        for name, variable in zip(distinct_names(variables), variables, strict=True):
            x = solution.x[name] if len(variables) > 1 else solution.x
            values[variable.id] = x if variable.sparse_idx is None else x[variable.sparse_idx]
    problem.unpack(CvxpySolution(status, value, values, {}, {}))
    multipliers = solution.multipliers or [None] * len(problem.constraints)
    for constraint, given in zip(problem.constraints, multipliers, strict=True):
        write_duals(constraint.dual_variables, given)
    problem._solver_stats = SolverStats(
        "CVXMETRIC", solution.seconds, solution.build_seconds, solution.iterations, solution
    )


def write_duals(variables: list[Any], given: Any) -> None:
    arrays = given if isinstance(given, list) else [given] * len(variables)
    for variable, array in zip(variables, arrays, strict=True):
        variable.save_value(None if array is None else np.asarray(array))
