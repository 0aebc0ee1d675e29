"""Conic solvers through CVXPY, on the problem's literal declaration."""

from __future__ import annotations

from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from scipy import sparse

from cvxmetric.formulations.conic import ConicProblem
from cvxmetric.formulations.problem import Problem, refuse_large_reference
from cvxmetric.solvers.backends import (
    BACKENDS,
    Backend,
    Options,
    installed_references,
)
from cvxmetric.solvers.interrupts import solve_via_data
from cvxmetric.solvers.solver import Candidate, Request, Solver, SolverError

if TYPE_CHECKING:
    import cvxpy as cp

__all__ = ["Reference", "installed_references"]

COMPILER_OPTIONS = ("canon_backend", "enforce_dpp", "ignore_dpp")
NO_OPTIMUM = ("infeasible", "unbounded")  # how CVXPY's statuses begin that come without a point


@dataclass(frozen=True)
class Reference(Solver):
    """A conic solver on a CVXPY model as it was written, or on `to_cvxpy()` of one of ours.

    It is run again at tighter settings each time the recomputed gap misses the tolerance, and at
    looser ones if it fails without any answer.

    Parameters
    ----------
    backend : str
        The name of a solver that CVXPY has installed.
    options : mapping
        Keywords as for `cvxpy.Problem.solve`: the backend's own, which override ours, or
        `verbose`, `warm_start`, `use_quad_obj`, `canon_backend`, `enforce_dpp` and `ignore_dpp`.
    declare : callable, optional
        Replaces `to_cvxpy`. A path uses it to hand over one compiled declaration again and again.
    """

    backend: str = "clarabel"
    options: Mapping[str, Any] = field(default_factory=dict)
    declare: Callable[[Problem], cp.Problem] | None = field(default=None, repr=False)

    iteration_limit = 200_000  # SCS often needs tens of thousands
    _defaults_first: ClassVar[bool] = False

    @property
    def name(self) -> str:
        return self.backend.lower()

    def iterates(self, problem: Problem, request: Request) -> Generator[Candidate, None, str]:
        with request.building():
            refuse_large_reference(problem, f"use solver={request.instead!r}")
            rescaled = problem.rescaled()
            written = problem.as_written() if isinstance(problem, ConicProblem) else None
            declared = written or (self.declare or type(rescaled.problem).to_cvxpy)(
                rescaled.problem
            )
        backend = BACKENDS.get(self.name, Backend())

        def attempt(settings: Options, resumes: bool) -> Candidate:
            warm = backend.resumes and (resumes or self.declare is not None)
            steps, answer = self._call(declared, backend, settings, request, warm)
            if answer is None:
                return Candidate(None, steps=steps)
            if written:  # the user's variables are left as they are
                return Candidate(_point_of(written, answer), steps=steps)
            declared.unpack(answer)
            return Candidate(*rescaled.restore(*rescaled.problem.from_cvxpy(declared)), steps)

        failure, answered = None, False
        if self._defaults_first:
            yield attempt({}, resumes=False)
            answered = True
            if request.claim.startswith(NO_OPTIMUM):
                return f"it claimed that the problem is {request.claim}"
        for tightens, ladder in ((True, backend.tightening), (False, backend.loosening)):
            for settings in ladder(request.tol):
                try:
                    candidate = attempt(settings, resumes=answered)
                except SolverError as error:
                    failure = failure or error
                    if tightens and not backend.remedies:
                        break
                    continue
                answered = True
                yield candidate
                if not tightens:
                    break
            if request.claim.startswith(NO_OPTIMUM):
                return f"it claimed that the problem is {request.claim}"
            if answered:
                return f"{failure}, at a tighter setting" if failure else ""
        raise failure or SolverError(f"{self.name} gave no answer")

    def _call(
        self,
        declared: cp.Problem,
        backend: Backend,
        settings: Options,
        request: Request,
        warm: bool,
    ) -> tuple[int, Any]:
        """Solve; give the iterations, and CVXPY's record of the answer if there is one.

        `Problem.solve` would warn of inaccuracy, which the driver measures for itself, and a
        warning cannot be silenced for one thread alone.
        """
        from cvxpy.problems.problem import SolverStats

        own = dict(self.options)
        verbose, warm = own.pop("verbose", False), own.pop("warm_start", warm)
        compiler = {name: own.pop(name) for name in COMPILER_OPTIONS if name in own}
        try:
            with request.building():
                data, chain, inverse = declared.get_problem_data(
                    self.backend.upper(),
                    gp=not declared.is_dcp(),
                    solver_opts=dict(own),
                    **compiler,
                )
            own.pop("use_quad_obj", None)
            options = backend.options(settings, request.iterations_left, request.seconds_left, own)
            result = solve_via_data(declared, chain, data, warm, verbose, options)
            solution = chain.invert(result, inverse)
            declared._solver_stats = SolverStats.from_dict(solution.attr, chain.solver.name())
        except Exception as error:
            raise SolverError(f"{self.name} failed: {str(error) or repr(error)}") from error
        answer = None if solution.status == "solver_error" else solution
        request.claim = request.claim if answer is None else solution.status
        # At their iteration limit CVXOPT and SDPA may give neither a point nor a count.
        steps, limit = declared.solver_stats.num_iters, request.iterations_left
        finished = solution.status in ("optimal", "infeasible", "unbounded")
        if (
            backend.iterations
            and not finished
            and limit <= (backend.most_iterations if steps is None else steps)
        ):
            return int(limit), answer
        if answer is None:
            raise SolverError(f"{self.name} failed: it met numerical trouble")
        return steps or 0, answer


class AsTheUserWould(Reference):
    """It begins with the backend's default settings, and a failure there is final."""

    _defaults_first = True


def _point_of(declared: cp.Problem, answer: Any) -> dict[str, Any] | None:
    from cvxmetric.formulations.conic.compilation import distinct_names

    point, variables = {}, declared.variables()
    for name, variable in zip(distinct_names(variables), variables, strict=True):
        value = (answer.primal_vars or {}).get(variable.id)
        if value is None:
            return None
        if variable.sparse_idx is not None and np.shape(value) != variable.shape:
            value = sparse.coo_array((value, variable.sparse_idx), variable.shape)
        point[name] = value if sparse.issparse(value) else np.reshape(value, variable.shape)
    return point
