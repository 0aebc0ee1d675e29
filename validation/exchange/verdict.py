"""What `cvxmetric certify` says about an answer."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from cvxmetric.formulations.checks import as_number
from cvxmetric.formulations.problem import Dual, Finding, Point, Problem
from cvxmetric.proof.verdict import Outcome
from cvxmetric.solvers.best import Best
from cvxmetric.solvers.driver import best_provable, certify
from cvxmetric.solvers.judge import Certificate, judge
from cvxmetric.solvers.registry import has_exact_solver
from cvxmetric.validation.tables import json_ready


# A diverged answer overflows, and then fails on its infinite objective.
@np.errstate(over="ignore", invalid="ignore")
def assess(problem: Problem, x: Point, dual: Dual | None, tol: float) -> Assessment:
    """The verdict is on the point: where its own dual proves too little, we look for a better."""
    tol = as_number(tol, "tol")
    first = certify(problem, x, dual)
    # `certify` may overstate the error twofold, which near the tolerance would decide the verdict.
    is_short = first.figures(tol).outcome(tol) in (Outcome.GAP, Outcome.UPPER)
    if is_short and (dual is not None or first.gap <= 2 * tol) and has_exact_solver(problem):
        best = Best(problem, 0.0)
        score = best.offer_point(x)
        best.add_run(best_provable(problem, tol=tol))
        if best.fault:
            raise ValueError(best.fault)
        better = best.certificate(score, own_dual=False)
        if better.figures(tol).width < first.figures(tol).width:
            return Assessment(better, tol)
    return Assessment(first, tol)


@dataclass(frozen=True)
class Assessment:
    certificate: Certificate
    tol: float

    @cached_property
    @np.errstate(over="ignore", invalid="ignore")
    def findings(self) -> list[Finding]:
        return [] if self.passed else self.certificate.findings()

    @property
    def passed(self) -> bool:
        return judge(self.certificate, self.tol).passed

    @property
    def status(self) -> str:
        if self.certificate.infeasible:
            return "infeasible"
        return str(judge(self.certificate, self.tol).outcome) if self.passed else "missed"

    def to_dict(self) -> dict[str, Any]:
        """Plain values; a number that is not finite becomes None."""
        document = {
            "problem": repr(self.certificate.problem),
            "passed": self.passed,
            "status": self.status,
            "tol": self.tol,
            **self._figures(),
            "to_rounding": self.certificate.to_rounding,
            "bound_from": "answer" if self.certificate.own_dual else "cvxmetric",
            "findings": [vars(finding) for finding in self.findings],
        }
        c = self.certificate
        if c.maximised:
            document |= {"maximised": True, "value": c.value, "bound": c.bound}
        return json_ready(document)

    def __str__(self) -> str:
        c = self.certificate
        lines = [repr(c.problem)]
        if c.maximised:
            lines.append(
                f"your objective is {c.value:.12g}, and its maximum at most {c.bound:.12g}"
            )
        for name, figure in self._figures().items():
            digits = 12 if name in ("objective", "lower_bound", "upper_bound") else 3
            lines.append(f"{name.replace('_', ' '):<14}{figure:.{digits}g}")
            if name == "lower_bound" and self.certificate.own_dual:
                lines[-1] += " (from the answer's dual)"
        lines.append(self._conclusion())
        lines += map(str, self.findings)
        return "\n".join(lines)

    def _figures(self) -> dict[str, float]:
        names = ["objective", "lower_bound", "upper_bound", "gap", "violation"]
        names += ["floor"] if self.certificate.floor else []
        names += [] if self.certificate.problem.convex else ["stationarity"]
        return {name: getattr(self.certificate, name) for name in names}

    def _conclusion(self) -> str:
        wanted = "proved optimal" if self.certificate.problem.convex else "stationary"
        note = ", with linear constraints met to rounding" if self.certificate.to_rounding else ""
        conclusions = {
            "optimal": f"proved optimal to {self.tol:g}",
            "nearly-feasible": f"within {self.tol:g} of feasible, and of the optimum from below",
            "stationary": f"stationary to {self.tol:g}, which does not prove it optimal",
            "infeasible": "the problem is proved infeasible",
            "missed": f"not {wanted} to {self.tol:g}",
        }
        return ("PASSED: " if self.passed else "FAILED: ") + conclusions[self.status] + note
