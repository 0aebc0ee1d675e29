"""A cross-check's result, as a table, as JSON and as a plot."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from enum import StrEnum
from typing import TYPE_CHECKING, Any

from cvxmetric.formulations.conic import ConicProblem
from cvxmetric.formulations.problem import Problem
from cvxmetric.solvers.solution import Solution, Status
from cvxmetric.validation import curves, plots, tables
from cvxmetric.validation.files import PathLike
from cvxmetric.validation.labels import for_matplotlib
from cvxmetric.validation.tables import Cell, Number, Table, Tabular

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# heading, attribute of Row, format
COLUMNS = (
    ("solver", "solver", ""),
    ("verdict", "verdict", ""),
    ("status", "status", ""),
    ("objective", "objective", ".9g"),
    ("gap", "gap", ".1e"),
    ("tol", "tolerance", ".0e"),
    ("distance", "distance", ".0e"),
    ("violation", "violation", ".0e"),
    ("iters", "iterations", "d"),
    ("build s", "build_seconds", ".2f"),
    ("solve s", "solve_seconds", ".2f"),
    ("judge s", "judging_seconds", ".2f"),
)
HEADER = [heading for heading, _, _ in COLUMNS]
RACED = ("iterations", "solve_seconds")  # the least among the rows that passed is the best


class Grade(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    SKIPPED = "skipped"  # the problem is too large for this solver
    UNJUDGED = "unjudged"  # the problem is at fault


@dataclass(frozen=True, eq=False)
class Row:
    """One solver's answer. Numbers are NaN where it gave none.

    Attributes
    ----------
    solver : str
        The row's name.
    verdict : str
        "passed", "failed", "skipped" (the problem is too large for this solver) or "unjudged"
        (a fault of the problem's own leaves it in doubt).
    tolerance : float
        The largest gap that passes.
    reason : str
        Why it did not pass.
    status : Status or None
        How its own run ended.
    objective, violation : float
        Of its point, recomputed from the data.
    gap : float
        Against the report's bound.
    distance : float
        To the reference's point, relative to that point.
    iterations : int
        How many it made.
    build_seconds, solve_seconds : float
        Its set-up, and the rest of its run.
    solution : Solution or None
        The run itself.
    judging_seconds : float
        Spent on judging its iterates, which is not part of `solve_seconds`.
    claim : str
        The status that a backend gave its own answer, in CVXPY's words. Other solvers give none.
    claim_verdict : str
        Whether the proved bounds leave that claim "confirmed", "refuted" or "open".
    floor : float
        What the gap is relative to, if the objective is too near zero for that; otherwise 0.
    """

    solver: str
    verdict: Grade
    tolerance: float
    reason: str = ""
    status: Status | None = None
    objective: float = math.nan
    gap: float = math.nan
    distance: float = math.nan
    violation: float = math.nan
    iterations: int = 0
    build_seconds: float = math.nan
    solve_seconds: float = math.nan
    solution: Solution | None = field(default=None, repr=False)
    judging_seconds: float = math.nan
    claim: str = ""
    claim_verdict: str = ""
    floor: float = 0.0

    @property
    def passed(self) -> bool:
        """Whether the answer is proved to be within the tolerance."""
        return self.verdict is Grade.PASSED

    def cells(self) -> list[str]:
        """The row as the table shows it."""
        return [cell.text if isinstance(cell, Number) else cell or "-" for cell in self._cells()]

    def _claimed(self) -> str:
        return self.claim and f"{self.claim}: {self.claim_verdict}"

    def _cells(self) -> list[Cell]:
        cells: list[Cell] = []
        for _, name, style in COLUMNS:
            value = getattr(self, name)
            if not style:
                cells.append(value and str(value))
                continue
            cell = Number.of(value, style, "lowest" if self.passed and name in RACED else None)
            cells.append(replace(cell, text="0") if value == 0 else cell)
        return cells


@dataclass(frozen=True, eq=False, repr=False)
class Report(Tabular):
    """What `cross_check` returns. It prints as a table, and has `to_frame` and `to_latex`.

    Attributes
    ----------
    problem : Problem
        What was solved.
    tol : float
        The tolerance of the rows that have none of their own.
    lower_bound : float
        The best that was proved; infinite if the problem is infeasible.
    reference : str or None
        The row that distances are measured to.
    rows : tuple of Row
        One for each solver.
    faults : tuple of str
        What is wrong with the problem's own bound or declaration.
    judging_seconds : float
        The time spent after the last row, on a better bound and on checking the declaration.
    upper_bound : float
        The best that a feasible point proves; minus infinity if the problem is unbounded.
    to_rounding : bool
        Whether linear constraints can be met only to within the rounding of their data.
    """

    problem: Problem
    tol: float
    lower_bound: float
    reference: str | None
    rows: tuple[Row, ...]
    faults: tuple[str, ...] = ()
    judging_seconds: float = 0.0
    upper_bound: float = math.inf
    to_rounding: bool = False

    @property
    def passed(self) -> bool:
        """Whether some solver passed, none failed, and the problem has no fault."""
        grades = {row.verdict for row in self.rows}
        return Grade.PASSED in grades and Grade.FAILED not in grades and not self.faults

    @property
    def conflict(self) -> list[int]:
        """The numbers of the constraints, or of the pairs, that are proved to conflict."""
        refuter = self._refuter()
        return list(refuter.conflict) if refuter else []

    def _refuter(self) -> Solution | None:
        """The run with the shortest proof of infeasibility."""
        runs = [r.solution for r in self.rows if r.solution and r.status is Status.INFEASIBLE]
        return min(runs, key=lambda solution: len(solution.conflict), default=None)

    def to_dict(self) -> dict[str, Any]:
        """Plain values; a number that is not finite becomes None."""
        names = ["passed", *(f.name for f in fields(Row) if f.name != "solution")]
        document = {
            "problem": repr(self.problem),
            "passed": self.passed,
            "tol": self.tol,
            "lower_bound": self.lower_bound,
            "upper_bound": self.upper_bound,
            "to_rounding": self.to_rounding,
            "infeasible": self.lower_bound == math.inf,
            "unbounded": self.upper_bound == -math.inf,
            "conflict": self.conflict,
            "reference": self.reference,
            "faults": self.faults,
            "judging_seconds": self.judging_seconds,
            "rows": [{name: getattr(row, name) for name in names} for row in self.rows],
        }
        return tables.json_ready(document)

    def to_json(self) -> str:
        """The text of `to_dict`."""
        return tables.json_text(self.to_dict())

    def plot(
        self,
        path: PathLike | None = None,
        *,
        raw: bool = True,
        rates: Sequence[float] = (),
        own_bounds: bool = False,
        against: str | None = None,
        ax: Axes | None = None,
    ) -> Figure:
        """Each solver's gap against time, iterations and, where they are counted, passes.

        Parameters
        ----------
        path : str or path, optional
            Where to save it, as .png, .pdf or .svg.
        raw : bool
            Draw the judged iterates faintly, behind the best so far.
        rates : sequence of float
            For each p, draw a line that falls as 1 / k**p.
        own_bounds : bool
            Draw the gap that each solver had proved by then, not that to the report's bound.
        against : {"seconds", "iterations", "passes"}, optional
            Draw only this panel, at the width of one column of a paper.
        ax : matplotlib.axes.Axes, optional
            Draw the panel here. It is against seconds by default.

        Returns
        -------
        matplotlib.figure.Figure
        """
        if against is None and ax is None:
            return plot_reports([self], path, raw, rates, own_bounds)
        with plots.panel(ax, path) as axes:
            curves.draw_panel(axes, self._curves(own_bounds), against or "seconds", raw, rates)
        return plots.figure_of(axes)

    def _curves(self, own_bounds: bool) -> list[curves.Curve]:
        bound = None if own_bounds else self.lower_bound
        return [
            curves.Curve(
                row.solver,
                curves.style(k),
                row.solution.history,
                row.solution.trace,
                bound,
                row.floor,
                row.tolerance,
                row.passed,
            )
            for k, row in enumerate(self.rows)
            if row.solution
        ]

    def _proved(self) -> str:
        if self.lower_bound == math.inf:
            return "the problem is proved infeasible" + self._conflict_in_words()
        if self.upper_bound == -math.inf:
            return "the problem is proved unbounded"
        if self.lower_bound == -math.inf:
            return "no bound is proved"
        subject = "minus the maximum" if self.problem.maximised else "the optimum"
        lower, upper = tables.outwards(self.lower_bound, self.upper_bound)
        proved = f"{subject} is at least {lower}"
        if self.to_rounding:
            return f"{proved}, with linear constraints met to rounding"
        return proved + f" and at most {upper}" * (self.upper_bound < math.inf)

    def _conflict_in_words(self) -> str:
        refuter, conflict = self._refuter(), self.conflict
        if refuter is None:
            return ""
        if not hasattr(self.problem, "pairs") or isinstance(self.problem._bounded_by, ConicProblem):
            return f": {refuter.message}"
        listed = ", ".join(map(str, conflict[:8])) + (", ..." if conflict[8:] else "")
        return f"; {len(conflict)} of the pairs conflict: {listed}"

    def _at_its_defaults(self, row: Row) -> str:
        """A note on a backend whose first answer to the user's model did not pass."""
        answers = row.solution.trace if row.solution and row.claim else ()
        if not (isinstance(self.problem, ConicProblem) and row.passed and answers[1:]):
            return ""
        first = answers[0].objective
        return f"{row.solver} passed only at tighter settings; its first answer had {first:.9g}"

    def _notes(self) -> list[str]:
        distances = f"; distances are to {self.reference}'s point" if self.reference else ""
        reasons = [f"{row.solver} {row.verdict}: {row.reason}" for row in self.rows if row.reason]
        reasons += [f"fault of the problem: {fault}" for fault in self.faults]
        reasons += filter(None, map(self._at_its_defaults, self.rows))
        floors = dict.fromkeys(f"{row.floor:.2g}" for row in self.rows if row.floor)
        if floors and math.isfinite(self.lower_bound):
            reasons.append(f"gaps near an optimum of zero are relative to {' or '.join(floors)}")
        if self.judging_seconds >= 0.005:  # the table's resolution
            reasons.append(f"judging took {self.judging_seconds:.2f} s more")
        return [*reasons, f"{'PASSED' if self.passed else 'FAILED'}: {self._proved()}{distances}"]

    def _table(self) -> Table:
        rows = [
            [*row._cells(), row._claimed(), Number.of(row.floor, ".2g"), row.reason]
            for row in self.rows
        ]
        header = [*HEADER, "claim", "floor", "reason"]
        return Table(header, rows, ("solver",), title=repr(self.problem), notes=self._notes())

    def _printed(self) -> list[Table]:
        """Claims are shown where backends solved the user's own model."""
        has_claims = isinstance(self.problem, ConicProblem) and any(r.claim for r in self.rows)
        return [self._chosen(HEADER + ["claim"] * has_claims)]

    def _compared(self, column: str | None) -> Table:
        column = column or "solve s"
        problem = repr(self.problem)
        rows = [[problem, row[0], row[-1]] for row in self._chosen([column]).rows]
        notes = [f"{row.solver} {row.verdict} on {problem}" for row in self.rows if not row.passed]
        return Table(["problem", "solver", column], rows, ("solver",), ("problem",), column, notes)


def plot_reports(
    reports: list[Report],
    path: PathLike | None = None,
    raw: bool = True,
    rates: Sequence[float] = (),
    own_bounds: bool = False,
) -> Figure:
    drawn = [report._curves(own_bounds) for report in reports]
    figure = plots.new_figure(max(map(curves.width, drawn)), 3.9 * len(reports))
    panels = figure.subfigures(len(reports), 1, squeeze=False)[:, 0]
    for report, panel, own in zip(reports, panels, drawn, strict=True):
        curves.draw(panel, own, raw, rates)
        panel.suptitle(for_matplotlib(repr(report.problem)), fontsize="medium")
    plots.save_figure(figure, path)
    return figure
