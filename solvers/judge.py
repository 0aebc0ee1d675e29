"""What a point is worth, its certificate, and the kernel's verdict on it in words."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy import linalg

from cvxmetric.formulations.checks import as_number
from cvxmetric.formulations.problem import (
    ACCURACY,
    Dual,
    Evaluation,
    Finding,
    Point,
    Problem,
    flatten,
)
from cvxmetric.proof.definite import Factored
from cvxmetric.proof.verdict import Ceiling, Figures, Floor, Outcome, Witnessed, relative
from cvxmetric.solvers.solution import Signed, Solution, Status

TOLERANCE = 1e-6  # wherever none is given
NOISE = 1e-12  # a finding this small, relatively, is rounding
PASSING = (Outcome.OPTIMAL, Outcome.NEARLY_FEASIBLE)


def floor_for(atol: float | None, tol: float) -> float | None:
    """The floor of the gap under which a difference of `atol` just passes at `tol`."""
    if atol is None:
        return None
    if as_number(atol, "atol") and not tol:
        raise ValueError("atol needs a positive tol, since the gap's floor is atol / tol")
    return atol and atol / tol


@dataclass(frozen=True, eq=False)
class Score:
    """A point moved into the domain, and what it is worth there."""

    x: Point
    objective: float
    rounding: float  # the exact objective is within this of `objective`
    violation: float  # the largest of a hard constraint, after the move
    relative_violation: float
    moved: float  # the length of the move
    repair: float  # the same, relative to the point
    ceiling: Ceiling

    @classmethod
    def of(cls, problem: Problem, source: Any, accuracy: float = ACCURACY) -> Score:
        given = source.x if isinstance(source, Witnessed) else source
        x = problem.project(given)
        worth = Evaluation(*problem.evaluate(x, accuracy))
        ceiling = problem._ceiling(x, worth, source)
        violation = math.inf if ceiling is None else worth.violation
        moved = 0.0 if isinstance(given, Factored) else _length(flatten(x) - flatten(given))
        return cls(
            x,
            worth.objective,
            worth.rounding,
            violation,
            math.inf if ceiling is None else problem.relative_violation(x, violation),
            moved,
            moved and moved / (max(_length(flatten(given)), problem.point_floor) or moved),
            ceiling or Ceiling(),
        )

    @classmethod
    def of_run(cls, problem: Problem, solution: Solution, as_given: bool) -> Score:
        """`as_given` holds the point's repair against it.

        That suits a user's solver, but not a conic reference, whose wrapper has the job of making
        its point PSD.
        """
        x, violation = solution.x, solution.violation
        worth = Evaluation(solution.objective, violation, solution.rounding)
        ceiling = Ceiling(solution.upper_bound)
        if violation and not problem._is_all_ours:
            ceiling = problem._ceiling(x, worth, x) or ceiling
        return cls(
            x,
            solution.objective,
            solution.rounding,
            violation,
            problem.relative_violation(x, violation),
            solution.repair * (max(_length(flatten(x)), problem.point_floor) or 1.0),
            solution.repair * as_given,
            ceiling,
        )


def _length(numbers: np.ndarray) -> float:
    """SciPy's norm, unlike NumPy's, does not overflow."""
    return float(linalg.norm(numbers, check_finite=False)) if numbers.size else 0.0


@dataclass(frozen=True, eq=False, repr=False)
class Certificate(Signed):
    """What is proved about one point, and lower_bound <= optimum <= upper_bound.

    It is true if the point passes at a tolerance of 1e-6, and `within` judges at any other.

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
    upper_bound : float
        Proved by a feasible point, which need not be `x`. Infinite if none is known.
    to_rounding : bool
        Whether linear constraints can be met only to within the rounding of their data.
    floor : float
        What the gap is relative to, if the objective is too near zero for that; otherwise 0.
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
    _ceiling: Ceiling = field(default=Ceiling(), repr=False)
    _floor: float | None = field(default=None, repr=False)  # in the place of the problem's
    _atol: float | None = field(default=None, repr=False)  # which sets that for each tolerance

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
        floor: float | None = None,
    ) -> Certificate:
        """The certificate of a scored point against a proved bound."""
        if not score.violation and score.objective < bound <= score.ceiling.value:
            bound = score.objective  # they differ by less than the objective's stated rounding
        certificate = cls(
            problem,
            score.x,
            dual,
            score.objective,
            bound,
            math.nan,
            max(score.violation, score.moved),
            score.repair,
            score.relative_violation,
            score.rounding,
            stationarity,
            own_dual,
            _ceiling=score.ceiling,
            _floor=floor,
        )
        return replace(certificate, gap=certificate.figures().gap)

    @classmethod
    def of_run(
        cls, problem: Problem, solution: Solution, dual: Dual | None, bound: float, as_given: bool
    ) -> Certificate:
        """The certificate of a run's point against a bound that may come from elsewhere.

        `as_given` holds the point's repair against it. That suits a user's solver, but not a
        conic reference, whose wrapper has the job of making its point PSD.
        """
        score = Score.of_run(problem, solution, as_given)
        stationarity = 0.0 if solution.status is Status.STATIONARY else math.inf
        has_own_proof = solution.status in (Status.INFEASIBLE, Status.UNBOUNDED)
        return cls.of(problem, score, dual, bound, stationarity, has_own_proof)

    def figures(self, tol: float = TOLERANCE) -> Figures:
        """What the kernel's verdict at this tolerance rests on."""
        size = self._floor if self._atol is None else floor_for(self._atol, tol)
        floor = (
            self.problem._floor(self.objective, self.lower_bound) if size is None else Floor(size)
        )
        return Figures(
            self.objective,
            self.rounding,
            self.excess,
            self.repair,
            self.lower_bound,
            self._ceiling,
            floor,
            self.stationarity,
            self.own_dual,
        )

    @property
    def upper_bound(self) -> float:
        """Proved by a feasible point."""
        return self._ceiling.upper_bound

    @property
    def to_rounding(self) -> bool:
        """Whether linear constraints can be met only to within the rounding of their data."""
        return self._ceiling.to_rounding

    @property
    def floor(self) -> float:
        """What the gap is relative to, if the objective is too near zero for that; otherwise 0."""
        return self.figures().floor.at(self.objective, self.lower_bound)

    @property
    def relative_rounding(self) -> float:
        """`rounding` in the units of `gap`."""
        return relative(self.rounding, self.floor or abs(self.objective))

    @property
    def infeasible(self) -> bool:
        """Whether the problem is proved to have no feasible point."""
        return self.lower_bound == math.inf

    def within(self, tol: float) -> bool:
        """Whether the given point is proved optimal and feasible to this tolerance."""
        return self.figures(tol).outcome(tol) in PASSING

    def __bool__(self) -> bool:
        return self.within(TOLERANCE)

    def findings(self) -> list[Finding]:
        """The optimality conditions that the point breaks, most telling first."""
        found = []
        if self.repair > NOISE:
            detail = "the point lies outside the domain (not PSD, say); its projection is scored"
            found.append(Finding("domain", self.repair, detail))
        if self.infeasible:
            return [*found, self.problem.explain_conflict(self.dual)]
        of_bounds = self._of_bounds()
        if self.dual is None and not self.problem._explains_points_alone:
            return found + of_bounds
        broken = self.problem.explain(self.x, self.dual)
        hard = [f for f in broken if f.condition in ("feasibility", "domain")]
        is_broken = self.excess > 1e3 * NOISE or not math.isfinite(self.objective)
        hard = hard if is_broken and self.problem._explains_points_alone else []
        # Where the bound is weak, the gap's parts say nothing about the point.
        rest = [] if of_bounds else [f for f in broken if f not in hard]
        noise = max(NOISE * abs(self.objective), 1e-3 * max((f.size for f in rest), default=0))
        telling = [f for f in rest if f.size > noise]
        return [*found, *_largest_first(hard), *of_bounds, *_largest_first(telling)]

    def _of_bounds(self) -> list[Finding]:
        """What we, and not the point, have left unproved."""
        if self.upper_bound == -math.inf:
            return [Finding("bound", math.inf, "the problem is unbounded")]
        if not self.message:
            return []
        return [Finding("bound", self.objective - self.lower_bound, self.message)]

    def explain(self) -> str:
        """`findings` in words, one a line."""
        return (
            "\n".join(map(str, self.findings())) or "no optimality condition is known to be broken"
        )


def _largest_first(findings: list[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda finding: -finding.size)


@dataclass(frozen=True)
class Verdict:
    outcome: Outcome
    reason: str = ""  # why it did not pass

    @property
    def passed(self) -> bool:
        return not self.reason


def judge(certificate: Certificate, tol: float) -> Verdict:
    """Decide for the driver, the cross-check, conformance, sweeps and the `certify` command."""
    figures = certificate.figures(tol)
    outcome = figures.outcome(tol)
    return Verdict(outcome, _reason(certificate, figures, outcome, tol))


def _reason(c: Certificate, figures: Figures, outcome: Outcome, tol: float) -> str:
    breaks = f"it breaks a hard constraint by {c.excess:.2g} of its size"
    match outcome:
        case Outcome.PROOF:
            state = "infeasible" if c.infeasible else "unbounded"
            return f"the problem is proved {state}, but this answer gave no proof"
        case Outcome.BOUND:
            return (
                f"the bound {c.lower_bound:.9g} is wrong: a feasible point has {c.upper_bound:.9g}"
            )
        case Outcome.FEASIBILITY if c.excess <= tol:
            return f"{breaks}, and undercuts the optimum by {-figures.gap:.2g}"
        case Outcome.FEASIBILITY:
            return breaks
        case Outcome.DOMAIN:
            return f"its point is outside the domain (not PSD, say) by {c.repair:.2g} of its size"
        case Outcome.UPPER:
            return f"{breaks}, and no feasible point is proved to have an objective near its own"
        case Outcome.GAP if not c.problem.convex:
            return "it reached no stationary point"
        case Outcome.GAP if figures.gap <= tol:
            return f"rounding leaves its objective uncertain by {c.relative_rounding:.2g}"
        case Outcome.GAP:
            return (
                f"its gap {figures.gap:.2g} is above the tolerance {tol:g} "
                f"(objective {c.objective:.9g}, bound {c.lower_bound:.9g})"
            )
    return ""
