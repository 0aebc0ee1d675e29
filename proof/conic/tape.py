"""A model as a straight-line program on numbered registers, each of which holds one real number.

A register is a constant, a variable, or the result of a step. An expression is an array of register
numbers, so indexing, stacking and transposing need no step at all. No step is computed while the
tape is written, and so nothing is rounded.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from cvxmetric.proof.ball import Array, Indices
from cvxmetric.proof.conic.cones import Kind

ZERO, ONE, MINUS_ONE, HALF = (np.array(register) for register in range(4))
FIRST_CONSTANTS = (0.0, 1.0, -1.0, 0.5)
SUM = "sum"  # the step outputs[rows[k]] += coefficients[k] * terms[k], with constant coefficients
NO_OWNER = -1


class Step(NamedTuple):
    """A sum, with the inputs (rows, coefficients, terms), or an atom.

    An atom's inputs and outputs have one line for each of its uses.
    """

    name: str
    inputs: tuple[Indices, ...]
    outputs: Indices


class Requirement(NamedTuple):
    """Each line of registers must lie in a cone of this kind."""

    kind: Kind
    registers: Indices
    alphas: Indices  # the register of each power cone's exponent
    owners: Indices  # the constraint that each line states
    is_implied: bool = False  # an atom's domain, which that atom's cones enforce anyway


class Tape:
    def __init__(self) -> None:
        self.count = 0
        self.numbers = np.zeros(64)  # the value of each given constant; NaN for other registers
        self.is_constant = np.zeros(64, dtype=bool)
        self.depths = np.zeros(64, dtype=np.intp)  # the longest chain of steps that leads to each
        self.fractions: dict[int, Fraction] = {}  # constants that no float holds
        self.has_float_factor = False  # some were worked out from floats that print otherwise
        self.steps: list[Step] = []
        self.requirements: list[Requirement] = []
        self.owner: Any = NO_OWNER  # of the requirements that follow, or of each of their lines
        first = self._new((len(FIRST_CONSTANTS),), is_constant=True)
        self.numbers[first] = FIRST_CONSTANTS

    def copy(self) -> Tape:
        twin = Tape()
        vars(twin).update({name: _copied(value) for name, value in vars(self).items()})
        return twin

    def _new(self, shape: tuple[int, ...], is_constant: Any = False, depth: int = 0) -> Indices:
        registers = np.arange(self.count, self.count + math.prod(shape))
        self.count += len(registers)
        if self.count > len(self.numbers):
            self.numbers = np.resize(self.numbers, 2 * self.count)
            self.is_constant = np.resize(self.is_constant, 2 * self.count)
            self.depths = np.resize(self.depths, 2 * self.count)
        self.numbers[registers] = np.nan
        self.is_constant[registers] = is_constant
        self.depths[registers] = depth
        return registers.reshape(shape)

    def variables(self, *shape: int) -> Indices:
        return self._new(shape)

    def constants(self, values: Any) -> Indices:
        values = np.asarray(values, dtype=np.float64)
        registers = np.where(values == 1, ONE, ZERO)
        is_other = (values != 0) & (values != 1)
        others = self._new((int(np.count_nonzero(is_other)),), is_constant=True)
        self.numbers[others] = values[is_other]
        registers[is_other] = others
        return registers

    def exact_constants(self, values: Sequence[Any]) -> Indices:
        """Of any rational numbers. A float stays one, so that it can still be read as written."""
        registers = self._new((len(values),), is_constant=True)
        for register, value in zip(registers.tolist(), values, strict=True):
            self.numbers[register] = value
            if not (isinstance(value, float) or prints_exactly(value)):
                self.fractions[register] = Fraction(value)
        return registers

    def number(self, value: Any) -> Indices:
        return self.exact_constants([value]).reshape(())

    def sums(self, shape: tuple[int, ...], rows: Any, coefficients: Any, terms: Any) -> Indices:
        """Each entry sums the products that have its flat number in `rows`.

        Of each product's two factors, one must be constant.
        """
        rows, left, right = (a.ravel() for a in np.broadcast_arrays(rows, coefficients, terms))
        is_needed = (left != ZERO) & (right != ZERO)
        if not is_needed.all():
            rows, left, right = rows[is_needed], left[is_needed], right[is_needed]
        in_order = self.is_constant[left]
        if not in_order.all():
            left, right = np.where(in_order, left, right), np.where(in_order, right, left)
            if not self.is_constant[left].all():
                raise NotConvexError("it multiplies two variables")
        varying = np.bincount(rows[~self.is_constant[right]], minlength=math.prod(shape))
        outputs = self._new(shape, varying == 0, self._depth_after(left, right))
        self.steps.append(Step(SUM, (rows, left, right), outputs.ravel()))
        return outputs

    def dot(self, coefficients: Any, terms: Any) -> Indices:
        """The sums of products along the last axis."""
        shape = np.broadcast_shapes(np.shape(coefficients), np.shape(terms))[:-1]
        rows = np.arange(math.prod(shape)).reshape(*shape, 1)
        return self.sums(shape, rows, coefficients, terms)

    def total(self, terms: Any) -> Indices:
        """Along the last axis."""
        return self.dot(ONE, terms)

    def multiply(self, left: Any, right: Any) -> Indices:
        return self.dot(np.asarray(left)[..., None], np.asarray(right)[..., None])

    def add(self, *terms: Any) -> Indices:
        return self.total(stacked(*terms))

    def subtract(self, left: Any, right: Any) -> Indices:
        return self.dot(stacked(ONE, MINUS_ONE), stacked(left, right))

    def negative(self, terms: Any) -> Indices:
        return self.multiply(MINUS_ONE, terms)

    def divide(self, terms: Any, divisors: Any) -> Indices:
        if not self.is_constant[divisors].all():
            raise NotConvexError("it divides by a variable")
        return self.multiply(self.elementwise("reciprocal", divisors), terms)

    def product(self, matrix: Any, terms: Indices) -> Indices:
        """A sparse matrix of numbers times a vector or a matrix of registers."""
        entries = sparse.coo_array(matrix)
        width = math.prod(terms.shape[1:])
        rows = entries.row.astype(np.intp)[:, None] * width + np.arange(width)
        gathered = terms.reshape(len(terms), width)[entries.col]
        shape = (entries.shape[0], *terms.shape[1:])
        return self.sums(shape, rows, self.constants(entries.data)[:, None], gathered)

    def symmetric_part(self, matrices: Indices) -> Indices:
        if np.array_equal(matrices, matrices.mT):
            return matrices
        i, j = np.triu_indices(matrices.shape[-1])
        upper, lower = matrices[..., i, j], matrices[..., j, i]
        differ = upper != lower
        upper[differ] = self.dot(HALF, stacked(upper[differ], lower[differ]))
        result = np.empty_like(matrices)
        result[..., i, j] = result[..., j, i] = upper
        return result

    def atom(self, name: str, *inputs: Indices, width: int | None = None) -> Indices:
        """Its value for each line of the inputs: one number, or `width` of them."""
        count = len(inputs[0])
        lines = [self.is_constant[part].reshape(count, -1).all(axis=1) for part in inputs if count]
        is_constant = np.repeat(np.all(lines, axis=0), width or 1) if count else False
        shape = (count,) if width is None else (count, width)
        outputs = self._new(shape, is_constant, self._depth_after(*inputs))
        if count:
            self.steps.append(Step(name, inputs, outputs))
        return outputs

    def elementwise(self, name: str, *inputs: Any) -> Indices:
        inputs = np.broadcast_arrays(*inputs)
        return self.atom(name, *(part.ravel() for part in inputs)).reshape(inputs[0].shape)

    def reducing(self, name: str, vectors: Indices, *numbers: Any) -> Indices:
        """An atom of the last axis, and of further inputs that have one number for each vector."""
        shape = vectors.shape[:-1]
        others = (np.broadcast_to(part, shape).ravel() for part in numbers)
        return self.atom(name, vectors.reshape(-1, vectors.shape[-1]), *others).reshape(shape)

    def _depth_after(self, *inputs: Indices) -> int:
        return 1 + max(int(self.depths[part].max(initial=0)) for part in inputs)

    def require(
        self, kind: Kind, registers: Any, alphas: Any = ZERO, implied: bool = False
    ) -> None:
        """Linear cones take an array of any shape, PSD cones matrices, and the others vectors."""
        registers = np.asarray(registers)
        if kind is Kind.SEMIDEFINITE:
            i, j = np.triu_indices(registers.shape[-1])
            registers = self.symmetric_part(registers)[..., i, j]
        size = 1 if kind <= Kind.NONNEGATIVE else registers.shape[-1]
        kind = Kind.NONNEGATIVE if kind and size == 1 else kind
        lines = registers.reshape(-1, size)
        alphas = np.broadcast_to(np.ravel(alphas), len(lines))
        owners = np.broadcast_to(self.owner, len(lines))
        self.requirements.append(Requirement(kind, lines, alphas, owners, implied))

    def at_least(self, larger: Any, smaller: Any) -> None:
        self.require(Kind.NONNEGATIVE, self.subtract(larger, smaller))

    def batched(self, steps: Sequence[Step]) -> list[Step]:
        """The same steps in the order of their depths, with all that are alike joined in one."""
        batches: dict[Any, list[Step]] = {}
        for step in steps:
            if step.outputs.size:
                shapes = tuple(part.shape[1:] for part in step.inputs)
                depth = int(self.depths[step.outputs.flat[0]])
                batches.setdefault((depth, step.name, shapes), []).append(step)
        return [_joined(batches[key]) for key in sorted(batches)]


class NotConvexError(ValueError):
    """A step that no convex model has."""


def prints_exactly(value: Any) -> bool:
    """Whether a float holds this number, and so do that float's first 15 digits."""
    return float(value) == value and Fraction(f"{float(value):.15g}") == value


def stacked(*parts: Any) -> Indices:
    """Along a new last axis."""
    return np.stack(np.broadcast_arrays(*parts), axis=-1)


def _joined(steps: list[Step]) -> Step:
    if len(steps) == 1:
        return steps[0]
    inputs = [np.concatenate(parts) for parts in zip(*(step.inputs for step in steps), strict=True)]
    if steps[0].name == SUM:
        counts = np.array([len(step.outputs) for step in steps])
        inputs[0] += np.repeat(np.cumsum(counts) - counts, [len(s.inputs[0]) for s in steps])
    return Step(steps[0].name, tuple(inputs), np.concatenate([step.outputs for step in steps]))


def _copied(value: Any) -> Array:
    return value.copy() if hasattr(value, "copy") else value
