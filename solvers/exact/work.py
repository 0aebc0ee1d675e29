"""What a step in multi-precision arithmetic costs, and how much is allowed."""

from __future__ import annotations

from typing import Any

from cvxmetric.formulations.checks import TooLargeError
from cvxmetric.formulations.conic import ConicProblem
from cvxmetric.formulations.conic.form import ConicForm
from cvxmetric.formulations.group_lasso.problem import GroupLasso
from cvxmetric.formulations.hinge.metric_step import MetricStep
from cvxmetric.formulations.problem import Problem
from cvxmetric.proof.conic.cones import Kind, side_of
from cvxmetric.proof.conic.tape import SUM

MOST_ENTRIES = 12_000_000  # of all kernels, or of all pairs' differences: about 100 bytes each
LARGEST_SIDE = 100  # of M: an exact test that it is PSD then takes a second
MOST_COEFFICIENTS = 300_000  # of a conic form: a second or two to read as rationals
MOST_UNKNOWNS = 5000  # of its Newton system, whose matrix then takes 200 MB
WIDEST_CONE = 250
QUICK_WORK = 1e6  # multiplications in a step, at which a whole run takes a few seconds
QUICK_UNKNOWNS, QUICK_COEFFICIENTS = 200, 5000  # of a conic form, to the same end
MOST_CONIC_WORK = 2 * 10**9  # about half a minute a step; a conic form often needs only two
MOST_WORK = 3e8  # about ten seconds a step


def step_work(d: int, views: int, pairs: int) -> float:
    """About the multiplications in one step. One made from Python counts as ten."""
    entries = d * (d + 1) / 2
    system = min(pairs, entries)
    return system**2 * (pairs + entries) + 10 * pairs * (entries * (3 + views / 10) + 2 * d + 60)


def lasso_work(doublets: int, views: int) -> float:
    """About the multiplications in one step. One made from Python counts as ten."""
    return views * doublets * (2 * doublets**2 + 60 * doublets + 500)


def is_plain(problem: object) -> bool:
    """Whether this is one of the papers' two problems. A subclass may have changed its terms."""
    return type(problem) in (MetricStep, GroupLasso)


def is_small(problem: Any) -> bool:
    """Whether the exact form of a problem that is not plain exists, and takes only seconds."""
    conic = problem._bounded_by
    if not isinstance(conic, ConicProblem):
        return 0 < problem.reference_entries <= QUICK_COEFFICIENTS
    form = conic.form
    unknowns = len(form.c) + int(form.equalities.sum())
    if unknowns > QUICK_UNKNOWNS or form.A.nnz + 4 * len(form.b) > QUICK_COEFFICIENTS:
        return False
    steps = conic.model.tape.steps
    is_constant = conic.model.tape.is_constant
    functions = (s for s in steps if s.name not in (SUM, "reciprocal"))
    has_rational_data = not any(is_constant[step.outputs].any() for step in functions)
    return has_rational_data and conic.model.is_dcp and not conic.variables.is_logarithmic


def work(problem: Any) -> float:
    """About the multiplications in one step on the whole problem."""
    if isinstance(problem, MetricStep):
        return step_work(problem.d, len(problem.views), len(problem.pairs))
    return lasso_work(*problem.shape)


def refuse_large_form(problem: Any, form: ConicForm | None = None, entries: int = 0) -> None:
    """Before any number is converted. `entries` is an estimate for a form that is not yet made."""
    sizes = [("the number of coefficients", entries, MOST_COEFFICIENTS)]
    if form is not None:
        widest = side_of(int(form.sizes[form.kinds == Kind.SEMIDEFINITE].max(initial=0)))
        sizes = [
            ("the number of coefficients", form.A.nnz + len(form.b), MOST_COEFFICIENTS),
            ("a PSD cone's side", widest, WIDEST_CONE),
        ]
    _refuse(repr(problem) if isinstance(problem, Problem) else "the model", sizes)


def refuse_many_unknowns(count: int) -> None:
    _refuse("the problem", [("columns + equalities", count, MOST_UNKNOWNS)])


def refuse_long_steps(work: float) -> None:
    _refuse("the problem", [("a step's number of multiplications", int(work), MOST_CONIC_WORK)])


def refuse_large(problem: MetricStep | GroupLasso) -> None:
    """Before any number is converted."""
    if isinstance(problem, MetricStep):
        entries = len(problem.pairs) * len(problem.views) * problem.d
        sizes = [("d", problem.d, LARGEST_SIDE), ("pairs x views x d", entries, MOST_ENTRIES)]
    else:
        sizes = [("views x doublets^2", problem.shape[1] * problem.shape[0] ** 2, MOST_ENTRIES)]
    _refuse(repr(problem), sizes)


def _refuse(problem: str, sizes: list[tuple[str, int, int]]) -> None:
    for name, size, limit in sizes:
        if size > limit:
            raise TooLargeError(
                f"{problem} is too large for exact arithmetic: {name} is {size:,}, and the "
                f"limit is {limit:,}; solve and certify prove about 12 digits at any size"
            )
