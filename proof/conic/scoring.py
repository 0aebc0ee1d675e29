"""What a point of a model is worth, in the model's own variables and units."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from cvxmetric.proof.ball import Array, Ball, quietly
from cvxmetric.proof.conic.bounds import Bounds
from cvxmetric.proof.conic.program import Rows
from cvxmetric.proof.sparse import BallMatrix
from cvxmetric.proof.verdict import Ceiling

LARGEST_TERM = 100  # times the data's size: a point cannot buy more tolerance by being huge


class Values(NamedTuple):
    objective: Ball
    violations: Array  # one for each register of the model's requirements
    registers: Ball


@dataclass(frozen=True, eq=False)
class Scoring:
    """A geometric program's tape holds logarithms: of its variables, and of its objective."""

    bounds: Bounds
    is_logarithmic: bool
    maximised: bool
    _last: dict[bytes, Values] = field(default_factory=dict)

    def at(self, entries: Array) -> Values:
        """The last point is remembered, since several figures are asked of each."""
        key, model = entries.tobytes(), self.bounds.program.model
        values = self._last.get(key)
        if values is None:
            registers = model.values(Ball(entries).log() if self.is_logarithmic else Ball(entries))
            objective = self._in_own_units(registers[model.objective])
            objective = objective if np.isfinite(objective.rad) else Ball(np.inf)
            values = Values(objective, model.violations(registers), registers)
            self._last.clear()
            self._last[key] = values
        return values

    def _in_own_units(self, value: Ball) -> Ball:
        """A function that rises with the tape's objective."""
        if not self.is_logarithmic:
            return value
        return -(-value).monotone(np.exp) if self.maximised else value.monotone(np.exp)

    @quietly
    def bound(self, of_form: float) -> float:
        if of_form == -math.inf and self.is_logarithmic and not self.maximised:
            return 0.0
        return float(self._in_own_units(Ball.of(of_form)).lower)

    @quietly
    def ceiling(self, witness: Any) -> Ceiling:
        found = self.bounds.upper(witness)
        return found._replace(value=float(self._in_own_units(Ball.of(found.value)).upper))

    @cached_property
    def _stated(self) -> tuple[Rows, BallMatrix, Array]:
        """The requirements' rows, their coefficients, and the least of these in each row."""
        program = self.bounds.program
        rows = Rows(program.model.tape.requirements)
        matrix = program.coefficients(rows.registers)
        least = np.full(len(rows.registers), np.inf)
        entries = abs(matrix.mid).tocoo()
        np.minimum.at(least, entries.row, entries.data)
        return rows, matrix, np.where(np.isfinite(least), least, 0.0)

    @quietly
    def relative_violation(self, values: Values) -> float:
        """The largest violation of a cone, over the largest size of one of its rows.

        A row's size is the sum of its terms' absolute values at the point. Since those of x >= 0
        vanish with x, the size is at least the row's smallest coefficient times the data's size.
        """
        (rows, matrix, least), program = self._stated, self.bounds.program
        own = program.columns[program.columns < len(values.registers.mid)]
        magnitudes = np.zeros(len(program.columns))
        largest = LARGEST_TERM * max(self.bounds.data_size, 1.0)
        magnitudes[: len(own)] = np.fmin(np.abs(values.registers.mid[own]), largest)
        sizes = np.abs(program.at_origin.mid[rows.registers]) + abs(matrix.mid) @ magnitudes
        sizes = np.maximum(sizes, min(self.bounds.data_size, 1.0) * least)
        sizes = np.repeat(np.maximum.reduceat(sizes, rows.starts), rows.sizes)
        return float((values.violations / sizes).max(where=values.violations > 0, initial=0))
