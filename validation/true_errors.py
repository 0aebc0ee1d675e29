"""A cross-check's answers, measured against the exact optimum."""

from __future__ import annotations

import math
import time
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from cvxmetric.solvers.exact import arithmetic as exact
from cvxmetric.solvers.exact.answers import objective_of
from cvxmetric.solvers.exact.optimum import ExactProblem, enclose, exactly
from cvxmetric.solvers.exact.work import refuse_large
from cvxmetric.validation import tables
from cvxmetric.validation.cross_check_report import Report, Row
from cvxmetric.validation.proofs.proof import Proof, bits_for
from cvxmetric.validation.tables import Cell, Number, Table, Tabular

HEADER = ("solver", "proved gap", "true error", "distance")


def require_exact(problems: Iterable[Any], digits: int) -> None:
    """Refuse what `TrueErrors` would, before any solver has run."""
    bits_for(digits)
    for problem in problems:
        refuse_large(problem)


@dataclass(frozen=True)
class TrueError:
    """One solver's figures, which are NaN if it gave no point or the optimum is unknown."""

    solver: str
    gap: float  # as the cross-check proved it
    error: float = math.nan  # (objective - optimum) / optimum: negative below a hard constraint
    distance: float = math.nan  # to the exact point, relative to that point


@dataclass(frozen=True, eq=False, repr=False)
class TrueErrors(Tabular):
    proof: Proof
    digits: int  # that were asked for
    rows: tuple[TrueError, ...]

    @classmethod
    def of(cls, report: Report, digits: int, max_time: float | None = None) -> TrueErrors:
        posed = exactly(report.problem)
        bits = bits_for(digits)
        ends = math.inf if max_time is None else time.perf_counter() + max_time
        proof = Proof(posed.problem, enclose(posed, bits, ends))
        return cls(proof, digits, tuple(_measured(posed, proof, row, bits) for row in report.rows))

    def to_dict(self) -> dict[str, Any]:
        """The bounds are decimal text, rounded outwards, as JSON's numbers would lose digits."""
        lower, upper = self.proof.decimals(self.digits + 2)
        document = {
            "lower": lower,
            "upper": upper,
            "digits": min(self.proof.digits, self.digits),
            "infeasible": self.proof.infeasible,
            "rows": [asdict(row) for row in self.rows],
        }
        return tables.json_ready(document)

    def _table(self) -> Table:
        rows: list[list[Cell]] = [
            [row.solver, *(Number.of(value, ".1e") for value in (row.gap, row.error, row.distance))]
            for row in self.rows
        ]
        return Table(HEADER, rows, ("solver",), title=self._optimum())

    def _optimum(self) -> str:
        if self.proof.infeasible:
            return "In exact arithmetic, no point is feasible."
        reached = int(min(self.proof.digits, self.digits))
        lower, upper = self.proof.decimals(reached + 2)
        count = f"{reached}" if reached == self.digits else f"only {reached} of {self.digits}"
        return f"The exact optimum, to {count} digits:\n  at least {lower}\n  at most  {upper}"

    def __repr__(self) -> str:
        return self._optimum() if self.proof.infeasible else super().__repr__()


def _measured(posed: ExactProblem, proof: Proof, row: Row, bits: int) -> TrueError:
    if row.solution is None or proof.x is None or not np.isfinite(row.solution.x).all():
        return TrueError(row.solver, row.gap)
    x, optimum = row.solution.x, Fraction(proof.upper)
    excess = objective_of(posed, x, bits) - optimum
    error = float(exact.floats([excess / (optimum or 1)])[0])
    # An error within the enclosure's own width is not known.
    if proof.gap and abs(error) < 10 * proof.gap and excess:
        return TrueError(row.solver, row.gap)
    distance = np.linalg.norm(x - proof.x) / (np.linalg.norm(proof.x) or 1.0)
    return TrueError(row.solver, row.gap, error, float(distance))
