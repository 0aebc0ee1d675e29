"""What the conformance suite returns."""

from __future__ import annotations

import textwrap
from dataclasses import dataclass, field
from pathlib import Path

from cvxmetric.formulations.problem import Problem
from cvxmetric.validation import tables


@dataclass(frozen=True, eq=False)
class Result:
    """One case. The first failure of each kind has `shrunk`, a small instance that fails too."""

    group: str
    name: str
    problem: Problem = field(repr=False)
    fault: str  # "error", "domain", "feasibility", "proof" or "gap"; empty for a pass
    reason: str
    gap: float
    iterations: int
    shrunk: Problem | None = None
    shrunk_reason: str = field(default="", repr=False)
    path: Path | None = None  # where `shrunk` is saved

    @property
    def passed(self) -> bool:
        return not self.fault

    def _cells(self) -> list[tables.Cell]:
        verdict = f"FAILED ({self.fault})" if self.fault else "passed"
        return [self.group, self.name, tables.number(self.gap, ".1e"), self.iterations, verdict]

    def explain(self) -> str:
        lines = [f"{self.group}, {self.name}: {self.problem!r}", _indented(self.reason)]
        if self.shrunk is not None and self.shrunk is not self.problem:
            lines += [f"shrunk to {self.shrunk!r}", _indented(self.shrunk_reason)]
        if self.path is not None:
            lines.append(f"to get it back: cvxmetric.load_problem({str(self.path)!r})")
        return "\n".join(lines)


@dataclass(frozen=True, eq=False)
class Conformance:
    """The verdict on one solver. It prints as a table and the first failure of each kind."""

    solver: str
    tol: float
    rows: tuple[Result, ...]

    @property
    def failures(self) -> list[Result]:
        return [row for row in self.rows if not row.passed]

    @property
    def passed(self) -> bool:
        return not self.failures

    def __repr__(self) -> str:
        header = ("group", "case", "gap", "iters", "verdict")
        lines = [tables.plain_text(header, map(Result._cells, self.rows), align="<<>>")]
        lines += [f"\n{row.explain()}" for row in self.rows if row.shrunk is not None]
        verdict = f"failed {len(self.failures)} of" if self.failures else "passed all"
        lines.append(f"\n{self.solver} {verdict} {len(self.rows)} cases at tol {self.tol:g}")
        return "\n".join(lines)


def _indented(text: str) -> str:
    return textwrap.indent(text, "    ")
