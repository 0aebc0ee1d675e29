"""From a CVXPY problem to arrays. Nothing of the user's is changed, and nothing of it is kept."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse

from cvxmetric.formulations.checks import Array, Indices
from cvxmetric.formulations.conic import atoms
from cvxmetric.formulations.conic.extraction import Extract, extract
from cvxmetric.formulations.conic.form import Kind
from cvxmetric.formulations.conic.model import Model, Step
from cvxmetric.formulations.conic.quadratic import square_root
from cvxmetric.formulations.conic.variables import Variables

NAME_WIDTH = 60
SOLVED_FOR = {
    "PartialProblem": "partial_optimize",
    "PerspectiveAtom": "perspective",
    "perspective": "perspective",  # its class in older versions of CVXPY
    "SuppFuncAtom": "suppfunc",
}
APPROXIMATED = ("quantum_rel_entr", "OpRelEntrConeQuad", "RelEntrConeQuad")
PARAMETERS: dict[str, Callable[[Any], Any]] = {
    "HuberAtom": lambda atom: atom.M.value,
    "lambda_sum_largest": lambda atom: atom.k,
    "Pnorm": lambda atom: atom.p,
    "Power": lambda atom: atom.p_used,
    "sum_largest": lambda atom: atom.k,
}


def compiled(problem: cp.Problem) -> dict[str, Any]:
    """The arguments of a `ConicProblem`."""
    names = [_named(number, constraint) for number, constraint in enumerate(problem.constraints)]
    _refuse_unfit(problem, names)
    maximised, variables = isinstance(problem.objective, cp.Maximize), problem.variables()
    fixed = _Fixing()
    objective = fixed(-problem.objective.expr if maximised else problem.objective.expr)
    constraints = [fixed(constraint) for constraint in problem.constraints]
    factored = _Factoring()
    inner = outer = extract(factored(objective), [*map(factored, constraints)], variables)

    split = _Splitting()
    linear, stated = split(objective), [split(constraint) for constraint in constraints]
    if split.steps or split.domain:
        stated += [constraint for constraint, _ in split.domain]
        outer = extract(linear, stated, [*variables, *split.values], split.inputs)
    if len(outer.form.c) > max(columns.max(initial=-1) for columns in outer.columns) + 1:
        raise ValueError("the model needs variables that are not its own to judge a point")
    outputs = outer.columns[len(variables) :]
    steps = (step._replace(outputs=c.ravel()) for step, c in zip(split.steps, outputs, strict=True))
    return {
        "form": inner.form,
        "model": Model(outer.form, outer.watched, tuple(steps)),
        "variables": _variables(variables, outer),
        "constraints": (*names, *(name for _, name in split.domain)),
        "owners": inner.owners,
        "outer_owners": outer.owners,
        "maximised": maximised,
        "nonnegative": bool(objective.is_nonneg()),
    }


def distinct_names(variables: list[Any]) -> list[str]:
    """A second x is x_2, unless that is taken too."""
    taken, seen, names = {variable.name() for variable in variables}, Counter[str](), []
    for name in (variable.name() for variable in variables):
        seen[name] += 1
        while seen[name] > 1 and f"{name}_{seen[name]}" in taken:
            seen[name] += 1
        names.append(name + (f"_{seen[name]}" if seen[name] > 1 else ""))
    return names


def _named(number: int, constraint: Any) -> str:
    return f"constraint {number} ({getattr(constraint, 'label', None) or _shown(constraint)})"


def _shown(node: Any) -> str:
    text = " ".join(str(node).split())
    half = NAME_WIDTH // 2
    return text if len(text) <= NAME_WIDTH else f"{text[:half]} ... {text[-half:]}"


def _refuse_unfit(problem: cp.Problem, names: list[str]) -> None:
    if not any(variable.size for variable in problem.variables()):
        raise ValueError("the problem has no variables")
    for variable in problem.variables():
        if variable.attributes["boolean"] or variable.attributes["integer"]:
            kind = "boolean" if variable.attributes["boolean"] else "integer"
            raise ValueError(
                f"the variable {variable.name()} is {kind}, so the model is not convex"
            )
    for leaf in (*problem.variables(), *problem.parameters(), *problem.constants()):
        if leaf.is_complex():
            raise ValueError(f"{_shown(leaf)} is complex: write its real and imaginary parts")
    for parameter in problem.parameters():
        if parameter.value is None:
            raise ValueError(f"the parameter {parameter.name()} has no value")
    for name, part in zip(
        ["the objective", *names], [problem.objective, *problem.constraints], strict=True
    ):
        if isinstance(part, cp.FiniteSet):
            raise ValueError(f"{name} is an integer constraint, so the model is not convex")
        if not part.is_dcp():
            advice = "; write this geometric program in its logarithms" * problem.is_dgp()
            raise ValueError(f"{name} is not convex by CVXPY's rules (DCP): {_shown(part)}{advice}")


class _Rewriting:
    """A copy of a tree, in which a node that is met twice is still one node."""

    def __init__(self) -> None:
        self.done: dict[int, tuple[Any, Any]] = {}

    def __call__(self, node: Any) -> Any:
        if id(node) not in self.done:
            self.done[id(node)] = node, self.rewritten(node)
        return self.done[id(node)][1]

    def rewritten(self, node: Any) -> Any:
        arguments = [self(argument) for argument in node.args]
        is_same = all(new is old for new, old in zip(arguments, node.args, strict=True))
        return node if is_same else node.copy(arguments)


class _Fixing(_Rewriting):
    """Parameters become their values, and a power that CVXPY would round becomes exact."""

    def rewritten(self, node: Any) -> Any:
        name = type(node).__name__
        if name in SOLVED_FOR:
            raise ValueError(
                f"{SOLVED_FOR[name]} holds a model of its own, whose value cannot be verified: "
                "write its variables and constraints in the model"
            )
        if name in APPROXIMATED or getattr(node, "quad_approx", None):
            raise ValueError(f"CVXPY only approximates {name} here, so no bound on it would hold")
        if isinstance(node, cp.Parameter):
            return cp.Constant(node.value)
        if name == "PowerApprox" and float(node.p_used) != node.p.value:
            return cp.power(self(node.args[0]), float(node.p.value), approx=False)
        return super().rewritten(node)


class _Factoring(_Rewriting):
    """A quadratic form becomes a sum of squares."""

    def rewritten(self, node: Any) -> Any:
        if type(node).__name__ != "QuadForm" or node.is_constant():
            return super().rewritten(node)
        (x, P), sign = node.args, -1 if node.is_atom_concave() else 1
        F = square_root(sign * P.value)
        if not (x.is_affine() and F.shape[0]):  # F x need not follow CVXPY's rules
            return super().rewritten(node)
        return cp.reshape(sign * cp.sum_squares(F @ cp.vec(x, order="C")), node.shape, order="C")


class _Splitting(_Rewriting):
    """Each nonlinear atom becomes a variable, and a step that computes it."""

    def __init__(self) -> None:
        super().__init__()
        self.steps: list[Step] = []
        self.values: list[Any] = []
        self.inputs: list[Any] = []
        self.domain: list[tuple[Any, str]] = []
        self.count = 0  # of the inputs' entries

    def rewritten(self, node: Any) -> Any:
        name = type(node).__name__.removesuffix("Approx")
        if name == "indicator":
            self._restrict(node, node.args)
            return cp.Constant(0.0)
        if name == "PowConeND":
            W, z = node.args
            weights, rows = (
                np.moveaxis(a, node.axis, -1) for a in (node.alpha.value, self._rows(W))
            )
            self._restrict(node, [W >= 0])
            return self(cp.abs(z)) <= self._step("GeoMean", weights, [rows], z.shape)
        if isinstance(node, cp.Constraint) or node.is_constant() or not node.args:
            return super().rewritten(node)
        if node.is_atom_affine() and name != "cumsum":  # for which CVXPY adds variables
            return super().rewritten(node)
        if name == "QuadForm":  # with x as a variable, P x keeps P's own numbers and sparsity
            x, P = node.args
            own = self._step("identity", np.array(0.0), [self._rows(x)], x.shape)
            return self._step(name, np.array(0.0), [*map(self._rows, (own, P @ own))], node.shape)
        rows = [self._rows(argument) for argument in node.args]
        is_even = type(node).__name__ == "Power" and node.p_used > 1 and node.p_used % 2 == 0
        self._restrict(node, [] if is_even else node._domain())
        return self._atom(node, name, rows)

    def _atom(self, node: Any, name: str, rows: list[Indices]) -> Any:
        parameter = np.array(float(PARAMETERS[name](node) if name in PARAMETERS else 0))
        if name in atoms.ELEMENTWISE:
            rows = [np.broadcast_to(part, node.shape).copy() for part in rows]
        elif name.startswith("cum"):
            axis = node.axis if node.ndim > 1 else 0
            along = np.moveaxis(rows[0], axis, -1) if node.ndim > 1 else rows[0].ravel()
            value = self._step(name, parameter, [along], along.shape)
            return (
                cp.moveaxis(value, [-1 % node.ndim], [axis % node.ndim]) if node.ndim > 1 else value
            )
        elif name in atoms.ALONG_AN_AXIS:
            rows = [_last(rows[0], node.axis), *(part.ravel() for part in rows[1:])]
            if name == "GeoMean":
                rows, parameter = [rows[0][..., node._keep]], np.array(node.w, dtype=np.float64)
        elif name not in atoms.ATOMS:
            raise ValueError(f"the atom {name} cannot be verified: write it in other atoms")
        return self._step(name, parameter, rows, node.shape)

    def _rows(self, argument: Any) -> Indices:
        self.inputs.append(self(argument))
        self.count += argument.size
        return np.arange(self.count - argument.size, self.count).reshape(argument.shape)

    def _step(self, atom: str, parameter: Array, rows: list[Indices], shape: Any) -> Any:
        self.steps.append(Step(atom, parameter, tuple(rows), np.empty(0, dtype=np.intp)))
        self.values.append(cp.Variable(shape))
        return self.values[-1]

    def _restrict(self, node: Any, constraints: list[Any]) -> None:
        for constraint in constraints:
            stated = self(constraint)
            self.domain.append((stated, f"the domain of {_shown(node)}"))


def _last(rows: Indices, axis: Any) -> Indices:
    """The reduced axes as one last axis, in CVXPY's column-major order."""
    axes = list(range(rows.ndim) if axis is None else np.atleast_1d(axis))
    moved = np.moveaxis(rows, axes[::-1], range(-len(axes), 0))
    return moved.reshape(*moved.shape[: rows.ndim - len(axes)], -1)


def _variables(variables: list[Any], outer: Extract) -> Variables:
    """Their bounds are read from the rows that no constraint owns."""
    names = distinct_names(variables)
    columns = dict(zip(names, outer.columns, strict=False))
    form, count = outer.form, max(c.max(initial=-1) for c in columns.values()) + 1
    is_bound = (outer.owners < 0) & np.repeat(form.kinds == Kind.NONNEGATIVE, form.sizes)
    rows = np.flatnonzero(is_bound & (np.diff(form.A.indptr) == 1))
    entries = sparse.coo_array(form.A[rows])
    limits, is_lower = -form.b[rows] / entries.data + 0.0, entries.data > 0
    lower, upper = np.full(count, -np.inf), np.full(count, np.inf)
    np.maximum.at(lower, entries.col[is_lower], limits[is_lower])
    np.minimum.at(upper, entries.col[~is_lower], limits[~is_lower])
    signs = (int(bool(v.attributes["PSD"])) - int(bool(v.attributes["NSD"])) for v in variables)
    definite = {name: sign for name, sign in zip(names, signs, strict=True) if sign}
    return Variables(columns, definite, lower, upper)
