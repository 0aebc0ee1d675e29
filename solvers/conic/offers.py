"""Turning any solver's answer to a conic form into candidates that carry their own proofs."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from weakref import WeakKeyDictionary

import numpy as np

from cvxmetric.formulations.checks import Array
from cvxmetric.formulations.conic import ConicProblem
from cvxmetric.formulations.conic.repair import NO_EQUATIONS
from cvxmetric.proof.conic.bounds import Proposal
from cvxmetric.proof.conic.program import Program
from cvxmetric.proof.verdict import Witnessed
from cvxmetric.solvers.solver import Candidate

MARGIN_SHARE = 0.02  # of the tolerance, that each side's margins may cost
FEW_BITS = 24  # of an exact search that is made only for a feasible point
GRID = 2.0**-8  # without an interior, an answer has only about three right digits

INDEFINITE = (
    "no lower bound is proved: the matrix of a quad_form is semidefinite only to rounding, and the "
    "constraints do not bound its argument; bound it, or write the form as sum_squares of a factor"
)
NO_POINT = (
    "no point is proved feasible, and no conflict among the constraints: they may leave no "
    "interior, so write those that can only hold tightly as equalities"
)
UNPROVED_RAY = (
    "a point is proved feasible, but no bound can be proved: the objective seems to improve "
    "without limit along a direction that rounding hides; bound the variables"
)
NO_BOUND = (
    "a point is proved feasible, but no bound can be proved: the optimum may not be attained, or "
    "the objective may be nearly flat, as along a rounded copy of a column; bound the variables"
)
SHORT = "both bounds are proved, but float64 brings them no nearer on this problem"

_FEASIBLE: WeakKeyDictionary[Program, bool] = WeakKeyDictionary()


class Offers:
    """It notes which sides the kernel has accepted, so that a solver knows what is left to do."""

    def __init__(self, problem: ConicProblem, tol: float) -> None:
        self.problem, self.tol, self.repair = problem, tol, problem._repair
        self.lower, self.upper = -math.inf, math.inf  # of the conic form
        self.cutoff: float | None = None
        self.last: tuple[Array, Array] | None = None  # the last answer

    def budget(self, value: float) -> float:
        return MARGIN_SHARE * self.tol * self.unit(value)

    def unit(self, value: float) -> float:
        """What an error is relative to. There is no floor once the optimum is known not to be 0."""
        is_not_zero = self.lower > 0 or self.upper < 0
        return self.problem.form_unit(value, has_floor=not is_not_zero)

    def answer(self, x: Array, y: Array, steps: int = 0) -> Iterator[Candidate]:
        """The point and then the dual."""
        if not np.isfinite(x).all() or not np.isfinite(y).all():
            return
        form, self.last = self.problem.form, (x, y)
        value = form.c @ x + form.offset
        is_tight = self.upper <= value + 2 * self.budget(value)
        point = Candidate(None) if is_tight else self.point(x, y)
        is_tight = self.lower >= form.offset - form.b @ y - 2 * self.budget(value)
        yield replace(point, dual=None if is_tight else self.dual(y, x), steps=steps)

    def point(self, x: Array, y: Array | None, **face: Array) -> Candidate:
        form = self.problem.form
        x, proposal = self.repair.point(x, y, self.budget(form.c @ x + form.offset), **face)
        point = self.problem.variables.at(x)
        if proposal is None:
            return Candidate(point, steps=0)
        ceiling = self.repair.checks.upper(proposal)
        if ceiling.to_rounding and _is_found_feasible(self.problem):
            return Candidate(point, steps=0)
        self.upper = min(self.upper, ceiling.value)
        return Candidate(Witnessed(point, proposal), steps=0)

    def dual(self, y: Array, x: Array, **face: Array) -> Witnessed | None:
        form = self.repair.form
        value = form.c @ x + form.offset
        above = max(value, self.upper) if self.upper < math.inf else value
        if self.cutoff is None or self.cutoff < above:  # one cutoff serves a whole run
            self.cutoff = above + 0.01 * (abs(above - form.offset) + self.problem.form_unit(above))
        found = self.repair.dual(y, x, self.budget(value), self.cutoff, **face)
        if found is not None:
            self.lower = max(self.lower, self.repair.checks.lower(found.witness))
        return found

    def conflict(self, y: Array, steps: int = 0, **face: Array) -> Iterator[Candidate]:
        found = self.repair.farkas(y, **face) if np.isfinite(y).all() else None
        yield Candidate(None, found, steps)

    def rounded(self, x: Array, y: Array) -> Iterator[Candidate]:
        """Without an interior only an exact answer can be proved, and it often has few bits."""
        x, y = _shortened(x), _shortened(y)
        point = self.problem.variables.at(x)
        dual = Witnessed(y, Proposal(y, 0 * y, NO_EQUATIONS))
        self.lower = max(self.lower, self.repair.checks.lower(dual.witness))
        ceiling = self.repair.checks.upper(Proposal(x, 0 * x, NO_EQUATIONS))
        self.upper = min(self.upper, ceiling.upper_bound)
        yield Candidate(point if ceiling.upper_bound < math.inf else None, dual, steps=0)

    def between(self, x: Array, interior: Array, y: Array) -> Iterator[Candidate]:
        """The point on the way from x to an interior one that spends a share of the tolerance."""
        form = self.problem.form
        rise = abs(form.c @ (interior - x))
        share = min(10 * self.budget(form.c @ x + form.offset) / (rise or 1.0), 0.5)
        yield self.point(x + share * (interior - x), y)

    @property
    def is_closed(self) -> bool:
        return self.upper - self.lower <= self.tol * self.unit(self.upper) < math.inf

    def would_close(self, value: float) -> bool:
        """Whether a feasible point of this objective would be the first to close the gap."""
        return not self.is_closed and 0 <= value - self.lower <= self.tol * self.unit(value)

    def shortcoming(self, seems_unbounded: bool) -> str:
        """What is left unproved, and what to try."""
        if not self.problem.has_lower_bounds:
            return INDEFINITE
        if self.upper == math.inf:
            return NO_POINT
        if self.lower == -math.inf:
            return UNPROVED_RAY if seems_unbounded else NO_BOUND + self._local_bound()
        return SHORT

    def _local_bound(self) -> str:
        """What a dual proves even with its residual."""
        if self.last is None or self.problem.variables.is_logarithmic:
            return ""
        x, y = self.last
        size = 10.0 ** math.ceil(math.log10(2 * np.abs(x).max() or 1.0))
        bound = self.repair.checks.lower_within(self.repair.just_inside(y), size)
        if bound == -math.inf:
            return ""
        # Printing rounds, so the figure is first moved outwards by more than that.
        bound -= 1e-8 * abs(bound)
        side = f"above {-bound:.9g}" if self.problem.maximised else f"below {bound:.9g}"
        return f". No feasible point with variables and atoms up to {size:g} in size lies {side}"


def _is_found_feasible(problem: ConicProblem) -> bool:
    """Whether exact arithmetic finds a feasible point, which is tried on small models.

    Such a model must not pass to rounding, since a chain of rows can magnify a rounding at will.
    """
    # That package builds on this one.
    from cvxmetric.solvers.exact.conic import Search
    from cvxmetric.solvers.exact.model import ExactModel
    from cvxmetric.solvers.exact.work import is_small

    if problem.program not in _FEASIBLE and is_small(problem):
        with suppress(ValueError):  # the exact form is too large after all
            enclosures = Search(ExactModel(problem, "float").form).enclosures(FEW_BITS)
            _FEASIBLE[problem.program] = any(e.upper.witness is not None for e in enclosures)
    return _FEASIBLE.get(problem.program, False)


def _shortened(v: Array) -> Array:
    return np.rint(v / GRID) * GRID
