"""What the conformance suite returns."""

from __future__ import annotations

import textwrap
from dataclasses import dataclass, field
from pathlib import Path

from cvxmetric.formulations.problem import Problem
from cvxmetric.validation.tables import Cell, Number, Table, Tabular

HEADER = ("group", "case", "gap", "iters", "verdict")


@dataclass(frozen=True, eq=False)
class Result:
    """One case of the suite.

    Attributes
    ----------
    group, name : str
        Which case it is.
    problem : Problem
        Its instance.
    fault : str
        "error", "domain", "feasibility", "proof", "gap" or "bound"; empty unless it failed.
    reason : str
        Why it failed or was skipped.
    gap : float
        Against the best proved bound; NaN if the solver gave no point.
    iterations : int
        How many the solver made.
    shrunk : Problem or None
        For the first failure of each kind, the smallest instance found that fails alike.
    shrunk_reason : str
        Why that one fails.
    path : Path or None
        Where `shrunk` is saved.
    skipped : bool
        Whether no verdict could be given, as when our own solver cannot prove the case.
    slow : bool
        Whether a limit ended a run that was still making progress. It is then not shrunk.
    """

    group: str
    name: str
    problem: Problem = field(repr=False)
    fault: str
    reason: str
    gap: float
    iterations: int
    shrunk: Problem | None = None
    shrunk_reason: str = field(default="", repr=False)
    path: Path | None = None
    skipped: bool = False
    slow: bool = False

    @property
    def passed(self) -> bool:
        """Whether the solver's answer is proved to be within the tolerance."""
        return not (self.fault or self.skipped)

    @property
    def verdict(self) -> str:
        """The word in the table: "passed", "skipped", or "FAILED" with the fault."""
        if self.fault:
            return f"FAILED ({self.fault}{', may only be slow' * self.slow})"
        return "skipped" if self.skipped else "passed"

    def explain(self) -> str:
        """The case, the reason, and how to get the shrunk instance back."""
        lines = [f"{self.group}, {self.name}: {self.problem!r}", _indented(self.reason)]
        if self.shrunk is not None and self.shrunk is not self.problem:
            lines += [f"shrunk to {self.shrunk!r}", _indented(self.shrunk_reason)]
        if self.path is not None:
            lines.append(f"to get it back: cvxmetric.load_problem({str(self.path)!r})")
        return "\n".join(lines)

    def _cells(self) -> list[Cell]:
        figures = Number.of(self.gap, ".1e"), Number.of(self.iterations, "d")
        return [self.group, self.name, *figures, self.verdict, self.reason]


@dataclass(frozen=True, eq=False, repr=False)
class Conformance(Tabular):
    """The verdict on one solver. It prints as a table and the first failure of each kind.

    It has `to_frame`, `to_csv` and `to_latex`.

    Attributes
    ----------
    solver : str
        Its name.
    tol : float
        The gap that it had to reach.
    rows : tuple of Result
        One for each case that was run.
    """

    solver: str
    tol: float
    rows: tuple[Result, ...]

    @property
    def failures(self) -> list[Result]:
        """The cases that the solver failed."""
        return [row for row in self.rows if row.fault]

    @property
    def passed(self) -> bool:
        """Whether some case passed and none failed."""
        return not self.failures and any(row.passed for row in self.rows)

    def _table(self) -> Table:
        rows = [row._cells() for row in self.rows]
        return Table([*HEADER, "reason"], rows, ("group", "case"), notes=self._notes())

    def _printed(self) -> list[Table]:
        return [self._chosen(HEADER)]

    def _notes(self) -> list[str]:
        notes = [row.explain() for row in self.rows if row.shrunk is not None or row.skipped]
        failed = len(self.failures)
        skipped = sum(row.skipped for row in self.rows)
        verdict = f"passed {len(self.rows) - skipped} of" if skipped else "passed all"
        verdict = f"failed {failed} of" if failed else verdict
        summary = f"{self.solver} {verdict} {len(self.rows)} cases at tol {self.tol:g}"
        summary += f"; {skipped} skipped" if skipped else ""
        return [f"\n{note}" for note in (*notes, summary)]


def _indented(text: str) -> str:
    return textwrap.indent(text, "    ")
