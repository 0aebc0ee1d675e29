"""A model, and its conic form: min c'x + offset such that A x + b lies in a product of cones.

The form has a column for each of the model's variables, for each atom's value, and for the further
variables of the atoms' graphs. Every feasible point of the model is part of a feasible point of the
form with the same objective. So a lower bound on the form holds for the model as it was written.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from cvxmetric.proof import rational
from cvxmetric.proof.ball import Array, Ball, Indices, quietly
from cvxmetric.proof.conic.atoms import ATOMS
from cvxmetric.proof.conic.cones import Cones, Kind, side_of, triangle_places, violations
from cvxmetric.proof.conic.evaluation import Curvature, evaluate
from cvxmetric.proof.conic.folding import ExactRow, exact_rows, folded, rows_of
from cvxmetric.proof.conic.tape import NO_OWNER, SUM, Requirement, Step, Tape
from cvxmetric.proof.sparse import BallMatrix


@dataclass(frozen=True, eq=False)
class Model:
    """min objective, subject to the tape's requirements."""

    tape: Tape
    variables: Indices
    objective: int
    signs: Array  # +1 or -1 for a variable that a requirement gives that sign

    @cached_property
    def steps(self) -> list[Step]:
        return self.tape.batched(self.tape.steps)

    def values(self, point: Ball, known: tuple[Indices, Ball] | None = None) -> Ball:
        return evaluate(self.tape, self.steps, self.variables, point, known)

    @cached_property
    def _stated(self) -> Rows:
        return Rows(self.tape.requirements)

    def violations(self, values: Ball) -> Array:
        """For each register of each requirement, in order, that of its cone."""
        rows = self._stated
        slacks, sizes = values[rows.registers], np.zeros(len(rows.registers))
        for cones in rows.cones(values):
            sizes[cones.rows] = violations(cones, slacks)[:, None]
        return sizes

    @property
    def registers(self) -> Indices:
        """Those of the requirements, in order."""
        return self._stated.registers

    @property
    def owners(self) -> Indices:
        return self._stated.owners

    @cached_property
    @quietly
    def curvature(self) -> Curvature:
        signs = np.zeros(self.tape.count)
        signs[self.variables] = self.signs
        steps = _without_columns(self.tape, self.steps)
        constants = evaluate(self.tape, steps, self.variables, Ball(0.0))
        return Curvature.of(self.tape, self.steps, constants, signs)

    @cached_property
    def is_dcp(self) -> bool:
        allowed = map(self.curvature.allows, self.tape.requirements)
        return bool(self.curvature.convex[self.objective]) and all(allowed)


class Rows:
    """The registers of some requirements, one after another."""

    def __init__(self, requirements: list[Requirement]) -> None:
        counts = [len(each.registers) for each in requirements]
        self.registers = _chained([each.registers.ravel() for each in requirements])
        self.alphas = _chained([each.alphas for each in requirements])
        self.kinds = np.repeat(_chained([[each.kind for each in requirements]]), counts)
        self.sizes = np.repeat(_chained([[r.registers.shape[1] for r in requirements]]), counts)
        self.owners = np.repeat(_chained([each.owners for each in requirements]), self.sizes)
        self.starts = np.cumsum(self.sizes) - self.sizes

    def cones(self, constants: Ball) -> list[Cones]:
        """Those of one kind and size together."""
        groups, keys = [], self.sizes * len(Kind) + self.kinds
        for key in np.unique(keys).tolist():
            size, kind = divmod(key, len(Kind))
            rows = self.starts[keys == key, None] + np.arange(size)
            groups.append(Cones(Kind(kind), rows, constants[self.alphas[keys == key]]))
        return groups


@dataclass(frozen=True, eq=False)
class Program:
    model: Model
    tape: Tape  # the model's, and then the atoms' graphs
    columns: Indices  # the register of each
    rows: Rows
    firsts: Indices  # the first row of each of the model's requirements, or -1 if it is implied

    @classmethod
    def of(cls, model: Model, without: Callable[[Step], bool] = lambda step: False) -> Program:
        """Leaving out the graphs of some atoms only relaxes it further."""
        tape, done = model.tape.copy(), 0
        tape.owner = NO_OWNER
        while done < len(tape.steps):
            pending, done = tape.batched(tape.steps[done:]), len(tape.steps)
            for step in pending:
                if step.name != SUM and not without(step):
                    _add_graph(tape, step)
        return cls._on(model, tape)

    @classmethod
    def _on(cls, model: Model, tape: Tape) -> Program:
        is_column = ~tape.is_constant[: tape.count]
        is_column[model.variables] = False
        for step in tape.steps:
            is_column[step.outputs] &= step.name != SUM
        columns = np.concatenate([model.variables, np.flatnonzero(is_column)])
        listed = tape.requirements
        order = sorted(
            (k for k, each in enumerate(listed) if not each.is_implied),
            key=lambda k: listed[k].kind,
        )
        sizes = _chained([[listed[k].registers.size for k in order]])
        firsts = np.full(len(listed), -1)
        firsts[order] = np.cumsum(sizes) - sizes
        rows = Rows([listed[k] for k in order])
        return cls(model, tape, columns, rows, firsts[: len(model.tape.requirements)])

    @cached_property
    def steps(self) -> list[Step]:
        return self.tape.batched(self.tape.steps)

    @cached_property
    @quietly
    def at_origin(self) -> Ball:
        """The value of each register where every column is zero."""
        return self.at(np.zeros(len(self.columns)))

    @quietly
    def at(self, x: Array) -> Ball:
        """The value of each register where the columns are x."""
        return evaluate(self.tape, self._affine_steps, self.columns, Ball(x))

    @cached_property
    def _affine_steps(self) -> list[Step]:
        return _without_columns(self.tape, self.steps)

    @quietly
    def coefficients(self, registers: Indices) -> BallMatrix:
        return folded(self.tape, self.steps, self.columns, self.at_origin, registers)

    @cached_property
    def _whole(self) -> BallMatrix:
        return self.coefficients(np.append(self.rows.registers, self.model.objective))

    @cached_property
    def A(self) -> BallMatrix:
        return self._whole[:-1]

    @cached_property
    def b(self) -> Ball:
        return self.at_origin[self.rows.registers]

    @cached_property
    def c(self) -> Ball:
        last = self._whole[-1:]
        return Ball(last.mid.toarray()[0], last.rad.toarray()[0])

    @property
    def offset(self) -> Ball:
        return self.at_origin[self.model.objective]

    @cached_property
    def cones(self) -> list[Cones]:
        return self.rows.cones(self.at_origin)

    @cached_property
    def is_linear(self) -> Array:
        """For each row, whether its cone is linear."""
        return np.repeat(self.rows.kinds <= Kind.NONNEGATIVE, self.rows.sizes)

    @cached_property
    def is_affine(self) -> Array:
        """For each row, whether the equalities make it a function of the model's variables."""
        curvature, count = self.model.curvature, self.model.tape.count
        is_plain = np.append(curvature.convex & curvature.concave, False)
        is_other = ~is_plain[np.minimum(self.columns, count)]
        return self.A.largest @ (1.0 * is_other) == 0

    def exact(self, rows: Indices, with_cost: bool = False) -> list[ExactRow]:
        """These rows, and then the objective, in exact rationals."""
        rows = np.append(rows, len(self.rows.registers)) if with_cost else rows
        registers = np.append(self.rows.registers, self.model.objective)[rows]
        part, constants = self._whole[rows], self.at_origin[registers]
        if part.rad.nnz or constants.rad.any():
            return exact_rows(self.tape, self.steps, self.columns, registers)
        return rows_of(part.mid, constants.mid)

    def in_bases(self, bases: Mapping[int, Array]) -> Program | None:
        """The same program with V'S V in the place of each PSD cone S whose first row is a key.

        That shows a face of the cone as a set of rows. None unless each V is proved invertible.
        """
        if not bases:
            return self
        tape, registers = self.tape.copy(), self.rows.registers.copy()
        for first, V in bases.items():
            cone = np.searchsorted(self.rows.starts, first)
            size = self.rows.sizes[cone]
            is_psd_cone = self.rows.kinds[cone] == Kind.SEMIDEFINITE
            if not (is_psd_cone and self.rows.starts[cone] == first and _is_invertible(V, size)):
                return None
            S = registers[first : first + size][triangle_places(len(V))]
            changed = tape.product(V.T, tape.product(V.T, S).T)
            registers[first : first + size] = changed[np.triu_indices(len(V))]
        rows: Any = object.__new__(Rows)
        vars(rows).update(vars(self.rows), registers=registers)
        return replace(self, model=self._model_on(tape, registers), tape=tape, rows=rows)

    def _model_on(self, tape: Tape, registers: Indices) -> Model:
        """The model with its requirements' registers taken from these rows."""
        own = tape.copy()
        own.steps = [*self.model.tape.steps, *tape.steps[len(self.tape.steps) :]]
        own.requirements = []
        for first, each in zip(self.firsts, self.model.tape.requirements, strict=True):
            lines = each.registers if first < 0 else registers[first : first + each.registers.size]
            own.requirements.append(each._replace(registers=lines.reshape(each.registers.shape)))
        return _InBases(
            own, self.model.variables, self.model.objective, self.model.signs, self.model
        )


@dataclass(frozen=True, eq=False)
class _InBases(Model):
    """Its tape also numbers the graphs' registers, of which nothing is known."""

    original: Model

    @cached_property
    def curvature(self) -> Curvature:
        extra = self.tape.count - self.original.tape.count
        return Curvature(*(np.pad(table, (0, extra)) for table in self.original.curvature))

    @cached_property
    def is_dcp(self) -> bool:
        return self.original.is_dcp


def _add_graph(tape: Tape, step: Step) -> None:
    varying = ~tape.is_constant[step.outputs].reshape(len(step.outputs), -1).all(axis=1)
    graph = ATOMS[step.name].graph
    if varying.any() and graph is not None:
        graph(tape, step.outputs[varying], *(part[varying] for part in step.inputs))


def _without_columns(tape: Tape, steps: list[Step]) -> list[Step]:
    """The sums, and the atoms of constants. The value of any other atom is a column."""
    kept = []
    for step in steps:
        fixed = tape.is_constant[step.outputs].reshape(len(step.outputs), -1).all(axis=1)
        if step.name == SUM:
            kept.append(step)
        elif fixed.any():
            inputs = tuple(part[fixed] for part in step.inputs)
            kept.append(Step(step.name, inputs, step.outputs[fixed]))
    return kept


def _is_invertible(V: Array, size: int) -> bool:
    is_square = V.shape == (side_of(size),) * 2 and np.isfinite(V).all()
    return bool(is_square and rational.matrix(V).rank() == len(V))


def _chained(parts: list[Any]) -> Indices:
    return np.concatenate([np.empty(0), *parts]).astype(np.intp)
