"""The conic solvers that CVXPY can call: which suit a problem, and what their options are named."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import cvxpy as cp

Options = dict[str, Any]

LOOSEST = 1e-5  # a backend that fails even here is not failing for want of precision


@dataclass(frozen=True)
class Backend:
    """The defaults suit an interior-point method, whose last few digits cost little."""

    tolerances: tuple[str, ...] = ()
    iterations: str = ""
    seconds: str = ""
    fixed: Options = field(default_factory=dict)
    limits_in: str = ""  # the option that holds the two limits, if they are not options themselves
    # A backend's residuals understate the proved gap. So it is asked for tol over each of these.
    ratios: tuple[float, ...] = (1e3, 1e5, 1e7)
    remedies: tuple[Options, ...] = ()  # other settings, one for each ratio
    tightest: float = 1e-13  # none reaches less in float64
    most_iterations: int = 300  # a run that converges takes well under 100
    resumes: bool = False  # from where it stopped

    def tightening(self, tol: float) -> Iterator[Options]:
        for k, ratio in enumerate(self.ratios if self.tolerances else [1.0]):
            yield self._at(tol / ratio) | (self.remedies[k] if self.remedies else {})

    def loosening(self, tol: float) -> Iterator[Options]:
        """For a backend that gave no answer at the first of those."""
        first = max(tol / self.ratios[0], self.tightest)
        steps = round(math.log10(LOOSEST / first)) if self.tolerances else 0
        return (self._at(first * 10**k) for k in range(1, steps + 1))

    def options(
        self, settings: Options, iterations: float, seconds: float, own: Mapping[str, Any]
    ) -> Options:
        """Ours, overridden by the user's `own`."""
        limits: Options = {self.iterations: int(min(iterations, self.most_iterations))}
        if math.isfinite(seconds):
            limits[self.seconds] = max(seconds, 1e-3)  # to SCS, zero means no limit
        limits.pop("", None)
        if self.limits_in:
            return (
                self.fixed
                | settings
                | {**own, self.limits_in: limits | own.get(self.limits_in, {})}
            )
        return self.fixed | settings | limits | dict(own)

    def _at(self, tolerance: float) -> Options:
        return dict.fromkeys(self.tolerances, max(tolerance, self.tightest))


BACKENDS = {
    "scs": Backend(
        ("eps_abs", "eps_rel"),
        "max_iters",
        "time_limit_secs",
        ratios=tuple(10.0**k for k in range(7)),  # first-order, so each digit is dear
        most_iterations=1_000_000,
        resumes=True,
    ),
    "clarabel": Backend(
        ("tol_gap_abs", "tol_gap_rel", "tol_feas"),
        "max_iter",
        "time_limit",
        # It stops short of its tolerances when its own regularisation spoils the last steps.
        remedies=(
            {"dynamic_regularization_enable": False},
            {},
            {"static_regularization_constant": 1e-6},
        ),
    ),
    "cvxopt": Backend(
        ("abstol", "reltol", "feastol"),
        "max_iters",
        # On second-order cones its gap closes long after its residuals have stopped falling.
        ratios=(1e3, 1e2, 1e1, 1e5),
        remedies=({}, {"feastol": 1e-7}, {"feastol": 1e-7}, {}),
    ),
    "osqp": Backend(
        ("eps_abs", "eps_rel"),
        "max_iter",
        "time_limit",
        ratios=tuple(10.0**k for k in range(5)),  # first-order, like SCS
        most_iterations=200_000,
        resumes=True,
    ),
    "highs": Backend(
        ("primal_feasibility_tolerance", "dual_feasibility_tolerance"),
        seconds="time_limit",
        ratios=(1e1, 1e4),
        tightest=1e-10,  # it refuses less
    ),
    "ecos": Backend(("abstol", "reltol", "feastol"), "max_iters"),
    "qoco": Backend(("abstol", "reltol"), "max_iters"),
    "sdpa": Backend(
        ("epsilonStar", "epsilonDash"),
        "maxIteration",
        fixed={"lowerBound": -1e25, "upperBound": 1e25},  # it takes 1e5 for unbounded otherwise
    ),
    "mosek": Backend(
        ("eps",),
        "MSK_IPAR_INTPNT_MAX_ITERATIONS",
        "MSK_DPAR_OPTIMIZER_MAX_TIME",
        fixed={"accept_unknown": True},  # or CVXPY drops the point at which a limit stops it
        limits_in="mosek_params",
        ratios=(1e2, 1e4),
        tightest=1e-9,  # `eps` also sets tolerances that MOSEK refuses below this
    ),
}


def installed_conic() -> dict[str, Any]:
    """CVXPY's interface to each solver that is installed, by its name in lower case."""
    from cvxpy.reductions.solvers.defines import SOLVER_MAP_CONIC, SOLVER_MAP_QP

    every = SOLVER_MAP_QP | SOLVER_MAP_CONIC
    return {name.lower(): each for name, each in every.items() if each.is_installed()}


def installed_references(declared: cp.Problem | None = None) -> list[str]:
    """Those that have the cones of this problem, by default an SDP."""
    import cvxpy as cp
    from cvxpy.problems.problem_form import ProblemForm
    from cvxpy.reductions.solvers.defines import SOLVER_MAP_QP

    if declared is None:
        M = cp.Variable((2, 2), symmetric=True)
        declared = cp.Problem(cp.Minimize(cp.norm(M, "fro")), [M >> 0])
    if not declared.is_dcp():  # a geometric program's cones are known only once it is compiled
        return list(installed_conic())
    form = ProblemForm(declared)
    return [
        name
        for name, solver in installed_conic().items()
        if solver.can_solve(form) or SOLVER_MAP_QP.get(name.upper(), solver).can_solve(form)
    ]
