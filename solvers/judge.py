"""A point's certificate, and the one judge of whether it passes at a tolerance."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from enum import StrEnum

import numpy as np

from cvxmetric.formulations.problem import Dual, Finding, Point, Problem, flatten
from cvxmetric.solvers.score import Score, relative_gap
from cvxmetric.solvers.solution import Signed, Solution, Status

ROUNDING = 1e-12  # findings this small, relatively, are noise
UNSTATED_ROUNDING = 1e-9  # by which a user's own bound may pass their own objective, relatively
REPAIR_ALLOWANCE = 10  # times tol: first-order methods stop with eigenvalues this far below zero


@dataclass(frozen=True, eq=False, repr=False)
class Certificate(Signed):
    """What is proved about one point: lower_bound <= optimum, and if the point has no violation,
    optimum <= objective + rounding.

    Attributes
    ----------
    problem : Problem
        The problem that was posed.
    x : point
        The given point, moved into the domain (the PSD cone, say).
    dual : dual point or None
        A feasible one that proves `lower_bound`; if `infeasible`, the proof of that.
    objective, lower_bound : float
        Recomputed from the problem's data. The bound is infinite if no point is feasible.
    gap : float
        (objective - lower_bound) / abs(objective). Only a point that breaks a constraint can have
        a negative one.
    violation : float
        Of the given point: that of a hard constraint, or its distance from the domain.
    repair : float
        Its distance from the domain, relative to its size.
    excess : float
        The hard constraints' violation, relative to their size, as it is held against a tolerance.
    rounding : float
        The exact objective of `x` is within this of `objective`.
    stationarity : float
        Of a non-convex problem, a relative residual that vanishes at stationary points.
    own_dual : bool
        Whether the bound comes from the answer's own dual.
    message : str
        Why the search for a bound ended, which matters if it found none.
    value, bound : float
        `objective` and `lower_bound` in the user's own sign: see `Solution`.
    """

    problem: Problem = field(repr=False)
    x: Point = field(repr=False)
    dual: Dual | None = field(repr=False)
    objective: float
    lower_bound: float
    gap: float
    violation: float
    repair: float
    excess: float = field(repr=False)
    rounding: float = field(default=0.0, repr=False)
    stationarity: float = field(default=math.inf, repr=False)
    own_dual: bool = field(default=True, repr=False)
    message: str = field(default="", repr=False)

    @property
    def maximised(self) -> bool:
        """Whether `objective` is minus what the user maximises."""
        return self.problem.maximised

    @classmethod
    def of(
        cls,
        problem: Problem,
        score: Score,
        dual: Dual | None,
        bound: float,
        stationarity: float = math.inf,
        own_dual: bool = True,
    ) -> Certificate:
        """The certificate of a scored point against a proved bound."""
        gap = math.inf if bound == math.inf else relative_gap(problem, score.objective, bound)
        if gap < 0 and not score.excess and not contradicts(problem, score, bound):
            bound, gap = score.objective, 0.0  # they differ by rounding, and a lower bound is safe
        violation = max(score.excess, score.moved)
        excess = problem.relative_violation(score.x, score.excess)
        figures = score.objective, bound, gap, violation, score.repair, excess, score.rounding
        return cls(problem, score.x, dual, *figures, stationarity, own_dual)

    @classmethod
    def of_run(
        cls, problem: Problem, solution: Solution, dual: Dual | None, bound: float, as_given: bool
    ) -> Certificate:
        """The certificate of a run's point against a bound that may come from elsewhere.

        `as_given` holds the point's repair against it. That suits a user's solver, but not a
        conic reference, whose wrapper has the job of making its point PSD.
        """
        s = solution
        moved = s.repair * (max(float(np.linalg.norm(flatten(s.x))), problem.point_floor) or 1.0)
        score = Score(s.x, s.objective, s.violation, moved, s.repair * as_given, s.rounding)
        stationarity = 0.0 if s.status is Status.STATIONARY else math.inf
        return cls.of(problem, score, dual, bound, stationarity, s.status is Status.INFEASIBLE)

    @property
    def relative_rounding(self) -> float:
        """`rounding` in the units of `gap`."""
        unit = self.problem.gap_unit(self.objective, self.lower_bound)
        return self.rounding and (self.rounding / unit if unit else math.inf)

    @property
    def infeasible(self) -> bool:
        """Whether the problem is proved to have no feasible point."""
        return self.lower_bound == math.inf

    def within(self, tol: float) -> bool:
        """Whether the given point is proved optimal and feasible to this tolerance."""
        return judge(self, tol).outcome in (Outcome.OPTIMAL, Outcome.NEARLY_FEASIBLE)

    def findings(self) -> list[Finding]:
        """The optimality conditions that the point breaks, most telling first."""
        found = []
        if self.repair > ROUNDING:
            detail = "the point lies outside the domain (not PSD, say); its projection is scored"
            found.append(Finding("domain", self.repair, detail))
        if self.infeasible:
            return [*found, self.problem.explain_conflict(self.dual)]
        if self.problem._conic and self.lower_bound == -math.inf:
            found.append(Finding("bound", math.inf, self.message or "none is proved"))
        if self.dual is not None or self.problem._conic:
            broken = self.problem.explain(self.x, self.dual)
            noise = max(
                ROUNDING * abs(self.objective), 1e-3 * max((f.size for f in broken), default=0)
            )
            telling = (f for f in broken if f.size > noise or self._is_hard(f))
            found += sorted(telling, key=lambda f: (not self._is_hard(f), -f.size))
        return found

    def _is_hard(self, finding: Finding) -> bool:
        """A declared constraint has its own units, which no share of the gap outweighs."""
        is_declared = bool(self.problem._conic) and finding.condition in ("feasibility", "domain")
        return is_declared and (self.excess > UNSTATED_ROUNDING or finding.size == math.inf)

    def explain(self) -> str:
        """`findings` in words, one a line."""
        return (
            "\n".join(map(str, self.findings())) or "no optimality condition is known to be broken"
        )


def contradicts(problem: Problem, feasible: Score, bound: float) -> bool:
    """Whether a feasible point shows the bound to be wrong."""
    return relative_gap(problem, feasible.ceiling, bound) < -UNSTATED_ROUNDING


class Outcome(StrEnum):
    # These pass.
    OPTIMAL = "optimal"
    NEARLY_FEASIBLE = "nearly-feasible"  # within tol, but below the optimum by breaking constraints
    STATIONARY = "stationary"
    INFEASIBLE = "infeasible"  # and the answer's own dual proves it
    # These name the fault.
    PROOF = "proof"
    FEASIBILITY = "feasibility"
    DOMAIN = "domain"
    GAP = "gap"
    BOUND = "bound"  # the fault is the problem's, not the answer's


@dataclass(frozen=True)
class Verdict:
    outcome: Outcome
    reason: str = ""  # why it did not pass

    @property
    def passed(self) -> bool:
        return not self.reason


def judge(certificate: Certificate, tol: float) -> Verdict:
    """Decide for the driver, the cross-check, conformance, sweeps and the `certify` command."""
    c = certificate
    if c.infeasible:
        if c.own_dual:
            return Verdict(Outcome.INFEASIBLE)
        reason = "the problem is proved infeasible, but this answer gave no proof"
        return Verdict(Outcome.PROOF, reason)
    breaks = f"it breaks a hard constraint by {c.excess * c.problem.violation_unit:.2g}"
    if c.problem._conic is c.problem:
        breaks += " of its size"
    if not c.excess <= tol:
        return Verdict(Outcome.FEASIBILITY, breaks)
    if not c.repair <= REPAIR_ALLOWANCE * tol:
        reason = f"its point is outside the domain (not PSD, say) by {c.repair:.2g} of its size"
        return Verdict(Outcome.DOMAIN, reason)
    if c.gap < 0 and not c.excess:
        reason = f"the bound {c.lower_bound:.9g} is wrong: a feasible point has {c.objective:.9g}"
        return Verdict(Outcome.BOUND, reason)
    if abs(c.gap) + c.relative_rounding <= tol:
        return Verdict(Outcome.OPTIMAL if c.gap >= 0 else Outcome.NEARLY_FEASIBLE)
    if c.gap < 0:
        return Verdict(Outcome.FEASIBILITY, f"{breaks}, and undercuts the optimum by {-c.gap:.2g}")
    if c.stationarity <= tol:
        return Verdict(Outcome.STATIONARY)
    if not c.problem.convex:
        return Verdict(Outcome.GAP, "it reached no stationary point")
    if c.gap <= tol:
        reason = f"rounding leaves its objective uncertain by {c.relative_rounding:.2g}"
        return Verdict(Outcome.GAP, reason)
    return Verdict(
        Outcome.GAP,
        f"its gap {c.gap:.2g} is above the tolerance {tol:g} "
        f"(objective {c.objective:.9g}, bound {c.lower_bound:.9g})",
    )
