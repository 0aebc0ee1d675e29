"""Which solvers a problem has, by its class, and what their names are."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from cvxmetric.formulations.checks import TooLargeError
from cvxmetric.formulations.conic import ConicProblem
from cvxmetric.formulations.problem import Problem, refuse_large_reference
from cvxmetric.solvers.backends import installed_conic, installed_references
from cvxmetric.solvers.reference import Reference
from cvxmetric.solvers.solver import Solver
from cvxmetric.solvers.user import UserSolver

SolverLike = str | Solver | Callable[[Any], Any]

Choice = Callable[[Any, float], Sequence[Solver]]  # (problem, tol) -> solvers to try in turn

REFERENCES = ("scs", "clarabel")


@dataclass(frozen=True)
class Family:
    """Our solvers for one kind of problem."""

    solvers: tuple[Solver, ...]  # with default settings
    auto: Choice


_FAMILIES: dict[type, Family] = {}


def register(kind: type, solvers: Sequence[Solver], auto: Choice | None = None) -> None:
    """Give a problem class and its subclasses these solvers. By default `auto` tries each."""
    _FAMILIES[kind] = Family(tuple(solvers), auto or (lambda problem, tol: solvers))


def add_solver(kind: type, solver: Solver) -> None:
    """Give one more solver to a class that has its own or inherits them."""
    family = _inherited(kind)
    register(kind, [*family.solvers, solver], family.auto)


def _inherited(kind: type) -> Family:
    return next(_FAMILIES[base] for base in kind.__mro__ if base in _FAMILIES)


def amend_auto(kind: type, amend: Callable[[Any, Sequence[Solver]], Sequence[Solver]]) -> None:
    """Let `amend(problem, stages)` change what `auto` runs on a class that has its solvers."""
    family = _inherited(kind)
    register(kind, family.solvers, lambda problem, tol: amend(problem, family.auto(problem, tol)))


def require_problem(problem: object) -> None:
    if not isinstance(problem, Problem):
        raise ValueError(f"expected a cvxmetric problem, not {type(problem).__name__}")


def family_of(problem: Problem) -> Family | None:
    """Our solvers for this problem, or None for a problem defined elsewhere."""
    return next(
        (_FAMILIES[kind] for kind in type(problem._posed).__mro__ if kind in _FAMILIES), None
    )


def own_solvers(problem: Problem) -> dict[str, Solver]:
    family = family_of(problem)
    return {solver.name: solver for solver in family.solvers} if family else {}


def has_reference(problem: Problem) -> bool:
    return problem.convex and type(problem._posed).to_cvxpy is not Problem.to_cvxpy


def solver_names(problem: Problem) -> list[str]:
    """The names that solve this problem, besides `auto` and other installed conic solvers."""
    require_problem(problem)
    return [*(REFERENCES if has_reference(problem) else ()), *own_solvers(problem)]


def default_solvers(problem: Problem) -> list[str]:
    """Those that a cross-check or a sweep runs when it is given none."""
    own = own_solvers(problem).items()
    left_out = {name for name, s in own if not (s._by_default and s.accepts(problem))}
    return [name for name in solver_names(problem) if name not in left_out]


def has_exact_solver(problem: Problem) -> bool:
    """Whether `auto` can prove a tight bound. A user's problem may come with no solver."""
    return problem.convex and bool(solver_names(problem))


def resolve(solver: SolverLike, problem: Problem, tol: float) -> Sequence[Solver]:
    """The solvers to run in turn: several for `auto`, otherwise one."""
    require_problem(problem)
    if isinstance(solver, str):
        return _by_name(solver, problem, tol)
    if isinstance(solver, type) and issubclass(solver, Solver):
        solver = solver()
    if isinstance(solver, Solver):
        problem = problem._posed
        if not isinstance(problem, solver.solves):
            raise ValueError(
                f"{solver.name} does not solve {_called(problem)}; "
                f"these do: {', '.join(['auto', *solver_names(problem)])}"
            )
        return [solver]
    if callable(solver):
        return [UserSolver(solver)]
    raise ValueError(f"solver must be a name, a settings object or a function, not {solver!r}")


def _by_name(given: str, problem: Problem, tol: float) -> Sequence[Solver]:
    name = given.lower().replace("_", "-")
    own = own_solvers(problem)
    if name == "auto":
        family = family_of(problem)
        return family.auto(problem, tol) if family else [Reference("clarabel"), Reference("scs")]
    if name in own:
        return [own[name]]
    references = []
    if has_reference(problem):
        references = [name] if name in REFERENCES else _suitable_references(problem)
    if given.lower() in references:
        return [Reference(given.lower())]
    known = ", ".join(["auto", *own, *references])
    kind = _called(problem)
    if references and given.lower() in installed_conic():
        raise ValueError(f"{given} lacks a cone that {kind} needs; these solve it: {known}")
    raise ValueError(f"unknown solver {given!r} for {kind}; known: {known}")


def _called(problem: Problem) -> str:
    return "this CVXPY model" if isinstance(problem, ConicProblem) else type(problem).__name__


def _suitable_references(problem: Problem) -> list[str]:
    try:
        refuse_large_reference(problem)
        written = problem.as_written() if isinstance(problem, ConicProblem) else None
        return installed_references(written or problem.to_cvxpy())
    except TooLargeError:  # whichever is asked for will say so when it runs
        return list(installed_conic())
