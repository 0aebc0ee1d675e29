"""From a CVXPY problem to a model of the kernel's. Nothing of the user's is changed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse

from cvxmetric.formulations.checks import Array, Indices
from cvxmetric.formulations.conic import functions
from cvxmetric.formulations.conic.expressions import Expressions, embedded, name_of, parts
from cvxmetric.formulations.conic.geometric import Logarithms
from cvxmetric.formulations.conic.multipliers import Layout, Part
from cvxmetric.formulations.conic.problem import ConicProblem, finished_model
from cvxmetric.formulations.conic.variables import Variables
from cvxmetric.proof.conic.cones import Kind, triangle_places
from cvxmetric.proof.conic.tape import HALF, MINUS_ONE, ONE, NotConvexError, Tape, stacked

NAME_WIDTH = 60
MOST_SHOWN = 100  # entries of a constant: CVXPY takes long to print a larger one


def compiled(problem: cp.Problem) -> ConicProblem:
    """A model is convex by the kernel's rules or by CVXPY's. No bound rests on the latter."""
    _refuse_unfit(problem)
    try:
        ours = _Writer(problem, Expressions).problem()
        if ours.program.model.is_dcp or problem.is_dcp():
            return ours
    except ValueError:
        if problem.is_dcp():
            raise
    if problem.is_dgp():
        return _Writer(problem, Logarithms).problem()
    names = ["the objective", *Names(problem.constraints)]
    for name, part in zip(names, [problem.objective, *problem.constraints], strict=True):
        if not part.is_dcp():
            has_matrix = any(atom.__name__ == "QuadForm" for atom in part.atoms())
            advice = "; write a quad_form as sum_squares of a factor" * has_matrix
            raise ValueError(f"{name} is not convex by CVXPY's rules (DCP): {_shown(part)}{advice}")
    raise NotConvexError("the model is not convex")


def distinct_names(variables: list[Any]) -> list[str]:
    """A second x is x_2, unless that is taken too."""
    taken, seen, names = {variable.name() for variable in variables}, Counter[str](), []
    for name in (variable.name() for variable in variables):
        seen[name] += 1
        while seen[name] > 1 and f"{name}_{seen[name]}" in taken:
            seen[name] += 1
        names.append(name + (f"_{seen[name]}" if seen[name] > 1 else ""))
    return names


class Names(Sequence[str]):
    """Of constraints, and then of the atoms whose domains are further ones. Printed on demand."""

    def __init__(self, constraints: Sequence[Any]) -> None:
        self.count_stated, self.nodes = len(constraints), list(constraints)

    def __len__(self) -> int:
        return len(self.nodes)

    def __getitem__(self, number: Any) -> Any:
        node = self.nodes[number]
        if number >= self.count_stated:
            return f"the domain of {_shown(node)}"
        return f"constraint {number} ({getattr(node, 'label', None) or _shown(node)})"


def _shown(node: Any) -> str:
    if any(constant.size > MOST_SHOWN for constant in node.constants()):
        text = "on " + ", ".join(variable.name() for variable in node.variables())
    else:
        text = " ".join(str(node).split())
    half = NAME_WIDTH // 2
    return text if len(text) <= NAME_WIDTH else f"{text[:half]} ... {text[-half:]}"


def _refuse_unfit(problem: cp.Problem) -> None:
    if not any(variable.size for variable in problem.variables()):
        raise ValueError("the problem has no variables")
    for variable in problem.variables():
        for kind in ("boolean", "integer"):
            if variable.attributes[kind]:
                name = variable.name()
                raise ValueError(f"the variable {name} is {kind}, so the model is not convex")
    for parameter in problem.parameters():
        if parameter.value is None:
            raise ValueError(f"the parameter {parameter.name()} has no value")
    for number, constraint in enumerate(problem.constraints):
        if isinstance(constraint, cp.FiniteSet):
            name = Names(problem.constraints)[number]
            raise ValueError(f"{name} is an integer constraint, so the model is not convex")


class _Writer:
    def __init__(self, source: cp.Problem, language: type[Expressions]) -> None:
        self.source, self.tape, self.names = source, Tape(), Names(source.constraints)
        self.is_logarithmic = language is Logarithms
        self.registers = language(self.tape)
        # Each atom owns the requirements that it makes, which are its domain.
        self._written, self.registers.written = self.registers.written, self._node  # type: ignore[method-assign]

    def problem(self) -> ConicProblem:
        source, tape = self.source, self.tape
        variables, columns = self._variables(source.variables())
        is_maximum = isinstance(source.objective, cp.Maximize)
        objective = parts(self.registers(source.objective.expr))[0].reshape(())
        objective = tape.negative(objective) if is_maximum else objective
        layout = []
        for number, constraint in enumerate(source.constraints):
            with self._owned_by(number):
                layout.append(self._constraint(constraint))
        model, is_bounded = finished_model(
            tape, columns, objective, variables, self.registers.deficits
        )
        return ConicProblem(
            model=model,
            variables=variables,
            constraints=self.names,
            layout=Layout.of(layout),
            maximised=is_maximum,
            has_lower_bounds=is_bounded,
            _source=source,
            _parameters=[np.copy(parameter.value) for parameter in source.parameters()],
        )

    @contextmanager
    def _owned_by(self, owner: int) -> Iterator[None]:
        before, self.tape.owner = self.tape.owner, owner
        yield
        self.tape.owner = before

    def _node(self, node: Any) -> Any:
        name = name_of(node)
        if name not in functions.FUNCTIONS and name != "indicator" and not self.is_logarithmic:
            return self._written(node)
        self.names.nodes.append(node)
        with self._owned_by(len(self.names) - 1):
            if name != "indicator":
                return self._written(node)
            for constraint in node.args:
                self._constraint(constraint)
            return self.tape.constants(0.0)

    def _variables(self, variables: list[Any]) -> tuple[Variables, Indices]:
        tape, first = self.tape, self.tape.count
        named = dict(zip(distinct_names(variables), variables, strict=True))
        entries = {name: _entries(tape, variable) for name, variable in named.items()}
        columns = np.arange(first, tape.count)
        lower, upper = np.full(len(columns), -np.inf), np.full(len(columns), np.inf)
        definite, imaginary = {}, {}
        for name, variable in named.items():
            real, signed = entries[name]
            registers: Any = real
            if variable.is_complex():
                imaginary[name] = np.sign(signed) * (np.abs(signed) - first + 1)
                flipped = np.where(signed < 0, tape.negative(np.abs(signed)), signed)
                registers = real + 1j * flipped
            self.registers.known[id(variable)] = registers
            least, most = self._bounds(variable)
            np.maximum.at(lower, real[real > 0] - first, least[real > 0])
            np.minimum.at(upper, real[real > 0] - first, most[real > 0])
            sign = int(bool(variable.attributes["PSD"])) - int(bool(variable.attributes["NSD"]))
            if sign:
                definite[name] = sign
                matrix = embedded(registers, tape) if variable.is_complex() else registers
                tape.require(Kind.SEMIDEFINITE, matrix if sign > 0 else tape.negative(matrix))
        places = {name: np.where(real > 0, real - first, -1) for name, (real, _) in entries.items()}
        found = Variables(places, definite, lower, upper, imaginary, self.is_logarithmic)
        found.require_bounds(tape, columns)
        return found, columns

    def _bounds(self, variable: Any) -> tuple[Array, Array]:
        attributes, ends = variable.attributes, []
        for end in variable.bounds if attributes["bounds"] is not None else (-np.inf, np.inf):
            if isinstance(end, cp.Expression) and not isinstance(end, cp.Constant | cp.Parameter):
                raise ValueError(f"write the bounds of {variable.name()} as constraints")
            value: Any = getattr(end, "value", end)
            ends.append(
                np.broadcast_to(
                    value.toarray() if sparse.issparse(value) else value, variable.shape
                )
            )
        lower, upper = ends
        if attributes["nonneg"] or attributes["pos"]:
            lower = np.maximum(lower, 0.0)
        if attributes["nonpos"] or attributes["neg"]:
            upper = np.minimum(upper, 0.0)
        return np.asarray(lower), np.asarray(upper)

    def _constraint(self, constraint: Any) -> list[Part]:
        """Write it, and give the parts of its `dual_value`."""
        name = name_of(constraint)
        self.registers._inputs(constraint)  # refuses the cones that CVXPY approximates
        arguments = [self.registers(argument) for argument in constraint.args]
        if name in ("Equality", "Zero"):
            return self._equality(*arguments)
        if name == "PSD":
            return self._semidefinite(arguments[0])
        if any(map(np.iscomplexobj, arguments)) and name != "SOC":
            raise ValueError(f"{_shown(constraint)} compares complex numbers")
        if name in ("Inequality", "NonPos", "NonNeg"):
            zero = self.tape.constants(0.0)
            smaller, larger = (zero, *arguments) if name == "NonNeg" else (*arguments, zero)[:2]
            return self._inequality(constraint, smaller, larger)
        if self.is_logarithmic or name not in ("SOC", "RSOC", "ExpCone", "PowCone3D", "PowConeND"):
            raise ValueError(f"the constraint {name} cannot be verified: write it in other cones")
        # Fresh registers, by which each row's multiplier is found.
        arguments = [self.registers.linear(self._copy, argument) for argument in arguments]
        self._cone(constraint, name, arguments)
        return [_part(argument) for argument in arguments]

    def _copy(self, registers: Indices) -> Indices:
        return self.tape.multiply(ONE, registers)

    def _equality(self, left: Any, right: Any = 0) -> list[Part]:
        difference = self.registers.linear(self.tape.subtract, np.asarray(right), left)
        self.tape.require(Kind.ZERO, _part(difference).registers)
        return [_part(difference)]

    def _inequality(self, constraint: Any, smaller: Indices, larger: Indices) -> list[Part]:
        slacks = self.tape.subtract(larger, smaller)
        sides = (-1, 1) if len(constraint.args) > 1 else ()
        for sign, side, registers in zip(sides, constraint.args, (smaller, larger), strict=False):
            if self.tape.is_constant[registers].all():  # a bound of infinity says 1 >= 0 or -1 >= 0
                value: Any = self.tape.numbers[registers]
                if np.isnan(value).any() and side.is_constant():
                    value = side.value
                value = sign * (value.toarray() if sparse.issparse(value) else value)
                slacks = np.where(np.isinf(value), np.where(value > 0, ONE, MINUS_ONE), slacks)
        self.tape.require(Kind.NONNEGATIVE, slacks)
        return [_part(slacks)]

    def _semidefinite(self, matrix: Any) -> list[Part]:
        """CVXPY's constraint is on the symmetric or the Hermitian part."""
        is_complex = np.iscomplexobj(matrix)
        matrix = (
            self.registers.hermitian_part(matrix)
            if is_complex
            else self.tape.symmetric_part(matrix)
        )
        side = matrix.shape[-1]
        i, j = np.triu_indices(side)
        S = self._copy(matrix[..., i, j])[..., triangle_places(side)]
        self.tape.require(Kind.SEMIDEFINITE, S)
        halves = np.broadcast_to(0.5 + 0.5 * np.eye(side), S.shape)
        if not is_complex:
            return [Part(S[None], halves[None])]
        top, bottom = slice(side // 2), slice(side // 2, None)
        blocks = [(top, top, 1), (bottom, bottom, 1), (bottom, top, 1j), (top, bottom, -1j)]
        registers = np.stack([S[..., a, b] for a, b, _ in blocks])
        return [Part(registers, np.stack([f * halves[..., a, b] for a, b, f in blocks]))]

    def _cone(self, constraint: Any, name: str, arguments: list[Any]) -> None:
        tape = self.tape

        def lines(matrix: Any) -> Indices:
            """One vector for each cone."""
            vectors = (
                matrix.T if constraint.axis == 0 and matrix.ndim == 2 else np.atleast_2d(matrix)
            )
            return np.concatenate(parts(vectors), axis=1) if np.iscomplexobj(vectors) else vectors

        if name == "SOC":
            t, X = arguments
            tape.require(Kind.SECOND_ORDER, np.column_stack([parts(t)[0].ravel(), lines(X)]))
        elif name == "RSOC":
            u, v, X = arguments
            tape.require(Kind.ROTATED, np.column_stack([u.ravel(), v.ravel(), lines(X)]))
        elif name == "ExpCone":
            tape.require(Kind.EXPONENTIAL, stacked(*arguments))
        elif name == "PowCone3D":
            alphas = np.broadcast_to(constraint.alpha.value, arguments[0].shape or (1,))
            tape.require(Kind.POWER, stacked(*arguments), tape.constants(alphas))
        else:
            W, z = arguments
            weights = lines(tape.constants(constraint.alpha.value))
            left, right, alphas = functions.halves_of_mean(tape, lines(W), weights)
            tape.require(
                Kind.POWER, stacked(left, right, z.ravel()), HALF if alphas is None else alphas
            )


def _part(registers: Any) -> Part:
    if not np.iscomplexobj(registers):
        return Part(registers[None], np.ones(1))
    return Part(np.stack(parts(registers)), np.array([1, 1j]).reshape(2, *[1] * registers.ndim))


def _entries(tape: Tape, variable: Any) -> tuple[Indices, Indices]:
    """The registers of the real parts, and those of the imaginary parts times their signs."""
    attributes, shape = variable.attributes, variable.shape
    is_symmetric = any(attributes[name] for name in ("symmetric", "PSD", "NSD", "hermitian"))
    is_free = np.ones(shape, dtype=bool)
    if attributes["diag"]:
        is_free = np.eye(shape[0], dtype=bool)
    elif variable.sparse_idx is not None:
        is_free = np.zeros(shape, dtype=bool)
        is_free[tuple(variable.sparse_idx)] = True
    elif is_symmetric:
        is_free = np.triu(is_free)
    real, imaginary = np.zeros(shape, dtype=np.intp), np.zeros(shape, dtype=np.intp)
    if not attributes["imag"]:
        real[is_free] = tape.variables(int(is_free.sum()))
    if variable.is_complex():
        is_free = np.triu(is_free, 1) if is_symmetric else is_free
        imaginary[is_free] = tape.variables(int(is_free.sum()))
    if is_symmetric:
        return np.maximum(real, real.mT), imaginary - imaginary.mT
    return real, imaginary
