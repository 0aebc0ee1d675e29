"""A cross-check's result, as a table, as JSON and as a plot."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, fields
from enum import StrEnum
from typing import TYPE_CHECKING, Any

import numpy as np

from cvxmetric.formulations.problem import Problem, flatten
from cvxmetric.solvers.solution import Solution, Status
from cvxmetric.validation import plots, tables
from cvxmetric.validation.files import PathLike

if TYPE_CHECKING:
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
)
HEADER = [heading for heading, _, _ in COLUMNS]


class Grade(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    SKIPPED = "skipped"  # the problem is too large for this solver


@dataclass(frozen=True, eq=False)
class Row:
    """One solver's answer. Numbers are NaN where it gave none."""

    solver: str
    verdict: Grade
    tolerance: float
    reason: str = ""  # why it did not pass
    status: Status | None = None  # how its own run ended
    objective: float = math.nan
    gap: float = math.nan  # against the best bound of all rows
    distance: float = math.nan  # to the reference's point, relative to that point
    violation: float = math.nan
    iterations: int = 0
    build_seconds: float = math.nan
    solve_seconds: float = math.nan
    solution: Solution | None = field(default=None, repr=False)

    @property
    def passed(self) -> bool:
        return self.verdict is Grade.PASSED

    def cells(self) -> list[str]:
        values = ((getattr(self, name), style) for _, name, style in COLUMNS)
        return ["0" if v == 0 else tables.number(v, s) if s else v or "-" for v, s in values]


@dataclass(frozen=True, eq=False)
class Report:
    """What `cross_check` returns."""

    problem: Problem
    tol: float
    lower_bound: float  # infinite if the problem is proved infeasible
    reference: str | None  # the row that distances are measured to
    rows: tuple[Row, ...]

    @property
    def passed(self) -> bool:
        """Whether some solver ran and none failed."""
        verdicts = {row.verdict for row in self.rows}
        return Grade.PASSED in verdicts and Grade.FAILED not in verdicts

    @property
    def conflict(self) -> list[int]:
        """The constraints in the shortest proof of infeasibility, heaviest first."""
        proofs = [
            flatten(row.solution.dual)
            for row in self.rows
            if row.solution and row.status is Status.INFEASIBLE
        ]
        weights = min(proofs, key=np.count_nonzero, default=np.zeros(0))
        return np.argsort(-weights)[: np.count_nonzero(weights)].tolist()

    def to_dict(self) -> dict[str, Any]:
        """Plain values; a number that is not finite becomes None."""
        names = ["passed", *(f.name for f in fields(Row) if f.name != "solution")]
        document = {
            "problem": repr(self.problem),
            "passed": self.passed,
            "tol": self.tol,
            "lower_bound": self.lower_bound,
            "infeasible": self.lower_bound == math.inf,
            "conflict": self.conflict,
            "reference": self.reference,
            "rows": [{name: getattr(row, name) for name in names} for row in self.rows],
        }
        return tables.json_ready(document)

    def to_json(self) -> str:
        return tables.json_text(self.to_dict())

    def plot(self, path: PathLike | None = None) -> Figure:
        """Each solver's own proved gap against time and iterations; saved if a path is given."""
        return plot_reports([self], path)

    def _notes(self) -> list[str]:
        proved = f"the optimum is at least {self.lower_bound:.9g}"
        if self.lower_bound == math.inf:
            proved = "the problem is proved infeasible"
        if conflict := self.conflict:
            listed = ", ".join(map(str, conflict[:8])) + (", ..." if conflict[8:] else "")
            proved += f"; {len(conflict)} of the pairs conflict: {listed}"
        distances = f"; distances are to {self.reference}'s point" if self.reference else ""
        reasons = [f"{row.solver} {row.verdict}: {row.reason}" for row in self.rows if row.reason]
        return [*reasons, f"{'PASSED' if self.passed else 'FAILED'}: {proved}{distances}"]

    def __repr__(self) -> str:
        align = "".join(">" if style else "<" for _, _, style in COLUMNS)
        table = tables.plain_text(HEADER, map(Row.cells, self.rows), align)
        return "\n".join([repr(self.problem), table, *self._notes()])

    def _repr_html_(self) -> str:
        cells = map(Row.cells, self.rows)
        return tables.html_text(HEADER, cells, repr(self.problem), self._notes())


def plot_reports(reports: list[Report], path: PathLike | None = None) -> Figure:
    figure = plots.new_figure(10, 3.8 * len(reports))
    panels = figure.subfigures(len(reports), 1, squeeze=False)[:, 0]
    for report, panel in zip(reports, panels, strict=True):
        histories = {row.solver: row.solution.history for row in report.rows if row.solution}
        by_time, by_iteration = panel.subplots(1, 2)
        plots.draw_gaps(by_time, by_iteration, histories, report.tol)
        panel.suptitle(plots.literal(repr(report.problem)), fontsize="medium")
    if path is not None:
        plots.save_figure(figure, path)
    return figure
