"""From what a user hands over to what the driver and the tools work on."""

from __future__ import annotations

import copy
import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from cvxmetric.formulations.conic.problem import ConicProblem
from cvxmetric.formulations.problem import Point, Problem

if TYPE_CHECKING:
    import cvxpy as cp


def from_cvxpy(problem: cp.Problem) -> ConicProblem:
    """Any convex CVXPY problem, as one that can be solved, certified, cross-checked and saved.

    `solve`, `certify`, `cross_check` and `sweep` call this themselves. The lower bound is verified
    for the conic form that CVXPY makes: see docs/own-problem.md.

    Parameters
    ----------
    problem : cvxpy.Problem
        It must follow CVXPY's rules (DCP), with real, continuous variables. Its parameters are
        read now. It is left as it was, and so are its variables' values.

    Returns
    -------
    Problem
        Its x is an array, or a dict by name if there are several variables. A maximisation
        becomes the minimisation of the negative, and has `maximised` set.
    """
    if not is_cvxpy(problem):
        raise ValueError(f"expected a cvxpy.Problem, not {type(problem).__name__}")
    from cvxmetric.formulations.conic.compilation import compiled

    return ConicProblem(**compiled(problem))


def as_problem(given: Any) -> Problem:
    """A problem with no `dual_bound` is copied and given its declaration.

    That is compiled afresh each time, because its data may have changed.
    """
    if is_cvxpy(given):
        return from_cvxpy(given)
    kind = type(given)
    if not isinstance(given, Problem):
        raise ValueError(f"expected a cvxmetric problem or a cvxpy.Problem, not {kind.__name__}")
    has_bound = getattr(given.dual_bound, "__func__", None) is not Problem.dual_bound
    if has_bound or not given.convex:
        return given
    if kind.to_cvxpy is Problem.to_cvxpy:
        raise ValueError(f"{kind.__name__} must define `to_cvxpy` or `dual_bound`")
    twin, conic = copy.copy(given), from_cvxpy(given.to_cvxpy())
    vars(twin).update(_conic=conic, _has_declared_x=_has_declared_x(given, conic))
    return twin


def _has_declared_x(problem: Problem, conic: ConicProblem) -> bool:
    """Whether its x is the declaration's variables, and not something made of them."""
    x, kind = problem.initial_point(), type(problem)
    if kind.from_cvxpy is not Problem.from_cvxpy:
        return isinstance(x, Mapping) and len(x) > 1 and x.keys() == conic.variables.columns.keys()
    try:
        conic.variables.entries(x)
    except ValueError as error:
        raise ValueError(
            f"{kind.__name__} must define `from_cvxpy`, as its initial point does not fit the "
            f"variables of `to_cvxpy`: {error}"
        ) from None
    return True


def named_point(given: Any, x: Point | None) -> Point:
    """For a CVXPY problem, None stands for its variables' values, and they may be x's keys."""
    if not is_cvxpy(given):
        return x
    from cvxmetric.formulations.conic.compilation import distinct_names

    variables = given.variables()
    names = dict(zip(map(id, variables), distinct_names(variables), strict=True))
    if x is None:
        if empty := [names[id(v)] for v in variables if v.value is None]:
            raise ValueError(f"the variable {empty[0]} has no value: solve the problem, or give x")
        return {names[id(variable)]: variable.value for variable in variables}
    return {names.get(id(key), key): x[key] for key in x} if isinstance(x, Mapping) else x


def is_cvxpy(given: Any) -> bool:
    """Without importing CVXPY."""
    return isinstance(given, getattr(sys.modules.get("cvxpy"), "Problem", ()))


def held_multipliers(p):
    return None
