"""Conic solvers through CVXPY, on the problem's literal declaration."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from cvxmetric.formulations.problem import Problem, refuse_large_reference
from cvxmetric.solvers.solver import Candidate, Request, Solver, SolverError

if TYPE_CHECKING:
    import cvxpy as cp

TIGHTEST = 1e-13  # no backend reaches less in float64

# A backend's names for its tolerances, its iteration limit and its time limit.
OPTION_NAMES = {
    "scs": (("eps_abs", "eps_rel"), "max_iters", "time_limit_secs"),
    "clarabel": (("tol_gap_abs", "tol_gap_rel", "tol_feas"), "max_iter", "time_limit"),
    "cvxopt": (("abstol", "reltol", "feastol"), "max_iters", None),
    "ecos": (("abstol", "reltol", "feastol"), "max_iters", None),
}
# Clarabel stops short of its tolerances when its own regularisation spoils the last steps.
CLARABEL_REGULARISATION: tuple[dict[str, Any], ...] = (
    {"dynamic_regularization_enable": False},
    {},
    {"static_regularization_constant": 1e-6},
)


def installed_references() -> list[str]:
    """The names of the conic solvers that CVXPY can call here."""
    from cvxpy.reductions.solvers import defines

    installed = defines.installed_solvers()
    conic = defines.SOLVER_MAP_CONIC
    return [
        name.lower()
        for name in installed
        if name in conic and any(c.__name__ == "SOC" for c in conic[name].SUPPORTED_CONSTRAINTS)
    ]


@dataclass(frozen=True)
class Reference(Solver):
    """Solve `to_cvxpy()` of the rescaled problem, tighter each time the recomputed gap misses.

    `options` go to the backend and override ours. `declare` replaces `to_cvxpy`; a path uses
    it to hand over one compiled declaration again and again.
    """

    backend: str = "clarabel"
    options: Mapping[str, Any] = field(default_factory=dict)
    declare: Callable[[Problem], cp.Problem] | None = field(default=None, repr=False)

    iteration_limit = 200_000

    @property
    def name(self) -> str:
        return self.backend.lower()

    def iterates(self, problem: Problem, request: Request) -> Iterator[Candidate]:
        with request.building():
            refuse_large_reference(problem, f"use solver={request.instead!r}")
            rescaled = problem.rescaled()
            declared = (self.declare or type(rescaled.problem).to_cvxpy)(rescaled.problem)
        failure, answered = None, False
        for settings in self._attempts(request.tol):
            try:
                resumes = self.name == "scs" and (answered or self.declare is not None)
                self._call(declared, settings, request, warm=resumes)
            except SolverError as error:
                failure = failure or error
                continue
            answered = True
            x, dual = rescaled.restore(*rescaled.problem.from_cvxpy(declared))
            yield Candidate(x, dual, steps=declared.solver_stats.num_iters or 0)
        if failure and not answered:
            raise failure

    def _attempts(self, tol: float) -> list[dict[str, Any]]:
        """SCS resumes where it stopped. The others start afresh, and more steps cost little."""
        if self.name not in OPTION_NAMES:
            return [{}]
        ratios = [10.0**k for k in range(7)] if self.name == "scs" else [1e3, 1e5, 1e7]
        names = OPTION_NAMES[self.name][0]
        attempts = [dict.fromkeys(names, max(tol / ratio, TIGHTEST)) for ratio in ratios]
        if self.name == "clarabel":
            return [a | b for a, b in zip(attempts, CLARABEL_REGULARISATION, strict=True)]
        return attempts

    def _call(
        self, declared: cp.Problem, settings: dict[str, Any], request: Request, warm: bool
    ) -> None:
        _, iterations, seconds = OPTION_NAMES.get(self.name, ((), None, None))
        options = dict(settings)
        if iterations:
            most = 1_000_000 if self.name == "scs" else 300
            options[iterations] = int(min(request.iterations_left, most))
        options.update(self.options)
        try:
            with request.building():
                data, chain, inverse = declared.get_problem_data(
                    self.backend.upper(), solver_opts={}
                )
            if seconds and math.isfinite(request.seconds_left):
                options.setdefault(seconds, max(request.seconds_left, 1e-3))
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Solution may be inaccurate")
                raw = chain.solve_via_data(declared, data, warm_start=warm, solver_opts=options)
                declared.unpack_results(raw, chain, inverse)
        except Exception as error:
            raise SolverError(f"{self.name} failed: {error}") from error
