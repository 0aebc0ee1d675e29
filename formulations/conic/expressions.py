"""CVXPY's expressions as registers of a tape. Only the atoms listed here are taken.

Nothing is computed or simplified on the way, and no sign or bound is taken from CVXPY. A complex
expression is an array of complex numbers whose two parts are register numbers.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from fractions import Fraction
from functools import partial
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse

from cvxmetric.formulations.checks import Indices, TooLargeError
from cvxmetric.formulations.conic import functions
from cvxmetric.formulations.conic.quadratic import Deficit, quad_form
from cvxmetric.proof.ball import Ball, quietly
from cvxmetric.proof.conic.evaluation import evaluate
from cvxmetric.proof.conic.tape import HALF, ONE, ZERO, Tape, stacked
from cvxmetric.proof.deadline import checkpoint
from cvxmetric.proof.sparse import BallMatrix

MOST_ENTRIES = 50_000_000  # of one expression or product, each of which takes about 200 bytes

# These only move entries about, or fill in zeros, so they act on register numbers as on any.
MOVES = {
    *("index", "special_index", "reshape", "transpose", "Promote", "broadcast_to"),
    *("Hstack", "Vstack", "Concatenate", "diag_vec", "diag_mat", "upper_tri"),
    *("psd_wrap", "nsd_wrap", "symmetric_wrap", "skew_symmetric_wrap", "hermitian_wrap"),
    *("nonneg_wrap", "nonpos_wrap"),
}
SOLVED_FOR = {
    "PartialProblem": "partial_optimize",
    "PerspectiveAtom": "perspective",
    "SuppFuncAtom": "suppfunc",
}
RENAMED = {"huber": "HuberAtom", "perspective": "PerspectiveAtom"}  # since CVXPY 1.9
APPROXIMATED = ("quantum_rel_entr", "OpRelEntrConeQuad", "RelEntrConeQuad")
# A complex matrix's real embedding has each of its eigenvalues and singular values twice.
DOUBLED = ("lambda_sum_largest", "log_det", "MatrixFrac", "normNuc", "tr_inv", "von_neumann_entr")


class Rationals(cp.Constant):
    """An array of Fractions, of which CVXPY sees the floats."""

    def __init__(self, fractions: Any) -> None:
        super().__init__(fractions.astype(np.float64))
        self.fractions = fractions


def name_of(node: Any) -> str:
    """A user's own class is not CVXPY's, whatever it is called."""
    kind = type(node)
    if not kind.__module__.startswith("cvxpy."):
        return f"{kind.__module__}.{kind.__name__}"
    return RENAMED.get(kind.__name__, kind.__name__.removesuffix("Approx"))


def parts(registers: Any) -> tuple[Indices, Indices]:
    """The real and the imaginary part."""
    return np.real(registers).astype(np.intp), np.imag(registers).astype(np.intp)


def embedded(matrix: Any, tape: Tape) -> Indices:
    """[[Re, -Im], [Im, Re]], which is PSD just if a Hermitian matrix is."""
    real, imaginary = parts(matrix)
    return np.block([[real, tape.negative(imaginary)], [imaginary, real]])


def last_axis(registers: Any, axis: Any) -> Any:
    """The reduced axes as one last axis, in CVXPY's column-major order."""
    axes = list(range(registers.ndim) if axis is None else np.atleast_1d(axis))
    moved = np.moveaxis(registers, axes[::-1], range(-len(axes), 0))
    kept = moved.shape[: registers.ndim - len(axes)]
    return moved.reshape(*kept, math.prod(moved.shape[len(kept) :]))


def exponent(node: Any) -> Any:
    """As the user gave it."""
    given = node.original_p if name_of(node) == "Pnorm" else node._p_orig
    return given if isinstance(given, Fraction) else float(getattr(given, "value", given))


class Expressions:
    """Call it on an expression. A node that is met twice is written once."""

    def __init__(self, tape: Tape) -> None:
        self.tape = tape
        self.deficits: list[Deficit] = []
        self.known: dict[int, Any] = {}  # by id, with the variables put in beforehand
        self._nodes: list[Any] = []  # kept alive, so that no id is used again

    def __call__(self, root: Any) -> Any:
        stack = [root]  # a model may be nested deeper than Python's own stack
        while stack:
            node = stack[-1]
            if id(node) in self.known:
                stack.pop()
                continue
            waiting = [part for part in self._inputs(node) if id(part) not in self.known]
            stack += waiting
            if not waiting:
                checkpoint()
                _refuse_large(node.size)
                written = np.asarray(self.written(node))
                self.known[id(node)] = np.reshape(written, node.shape)
                self._nodes.append(node)
        return self.known[id(root)]

    def _inputs(self, node: Any) -> list[Any]:
        """A sparse constant is left to the product that takes it."""
        name = name_of(node)
        if name in SOLVED_FOR:
            raise ValueError(
                f"{SOLVED_FOR[name]} holds a model of its own, whose value cannot be verified: "
                "write its variables and constraints in the model"
            )
        if name in APPROXIMATED or getattr(node, "quad_approx", None):
            raise ValueError(f"CVXPY only approximates {name} here, so no bound on it would hold")
        if name == "indicator":
            return []
        is_product = name in ("MulExpression", "multiply", "QuadForm")
        return [part for part in node.args if not (is_product and _sparse_value(part) is not None)]

    def written(self, node: Any) -> Any:
        name = name_of(node)
        if isinstance(node, Rationals):
            return self.tape.exact_constants(node.fractions.ravel().tolist())
        if isinstance(node, cp.Constant | cp.Parameter):
            return self.constants(node.value)
        if name in ("MulExpression", "multiply", "QuadForm"):
            return getattr(self, f"_{name.lower()}")(node)
        arguments = [self(argument) for argument in node.args]
        if name in MOVES:
            moved = np.asarray(node.numeric(arguments))
            return moved if np.iscomplexobj(moved) else moved.astype(np.intp, copy=False)
        if name in functions.FUNCTIONS and name != "cumsum":
            return self._atom(node, name, arguments)
        return self._affine(node, name, arguments)

    def constants(self, values: Any) -> Any:
        values = values.toarray() if sparse.issparse(values) else np.asarray(values)
        if np.iscomplexobj(values) and np.any(values.imag):
            return self.tape.constants(values.real) + 1j * self.tape.constants(values.imag)
        return self.tape.constants(values.real)

    def linear(self, function: Callable[..., Indices], *arguments: Any) -> Any:
        """A real linear function, of arguments that may be complex."""
        if not any(map(np.iscomplexobj, arguments)):
            return function(*arguments)
        real, imaginary = zip(*map(parts, arguments), strict=True)
        return function(*real) + 1j * function(*imaginary)

    def _bilinear(self, function: Callable[..., Indices], left: Any, right: Any) -> Any:
        if not np.iscomplexobj(left):
            return self.linear(partial(function, left), right)
        (a, b), (c, d), tape = parts(left), parts(right), self.tape
        real = tape.subtract(function(a, c), function(b, d))
        return real + 1j * tape.add(function(a, d), function(b, c))

    def conjugate(self, registers: Any) -> Any:
        real, imaginary = parts(registers)
        return real + 1j * self.tape.negative(imaginary) if imaginary.any() else real

    def hermitian_part(self, matrices: Any) -> Any:
        """Its lower triangle has the negatives of the upper one's imaginary registers."""
        real, imaginary = parts(matrices)
        upper = np.triu(self.tape.multiply(HALF, self.tape.subtract(imaginary, imaginary.mT)), 1)
        skew = upper + np.tril(self.tape.negative(upper.mT), -1)
        real = self.tape.symmetric_part(real)
        return np.block([[real, skew.mT], [skew, real]])

    def _affine(self, node: Any, name: str, arguments: list[Any]) -> Any:
        tape, first = self.tape, arguments[0] if arguments else None
        match name:
            case "AddExpression":
                _refuse_large(node.size * len(arguments))
                return self.linear(tape.add, *arguments)
            case "NegExpression":
                return self.linear(tape.negative, first)
            case "Sum":
                return self.linear(tape.total, last_axis(first, node.axis))
            case "Trace":
                return self.linear(tape.total, np.diagonal(np.asarray(first), 0, -2, -1))
            case "cumsum":
                return self.linear(partial(self.along, functions.cumsum, node.axis), first)
            case "DivExpression":
                return self._quotient(*arguments)
            case "kron":
                return self._bilinear(self._kron, *arguments)
            case "conv" | "convolve":
                return self._bilinear(self._convolution, *arguments)
            case "real" | "imag":
                return parts(first)[name == "imag"]
            case "conj":
                return self.conjugate(first)
        raise ValueError(f"the atom {name} cannot be verified: write it in other atoms")

    def along(self, function: Callable[..., Indices], axis: int | None, x: Indices) -> Indices:
        if axis is None or x.ndim < 2:
            return function(self.tape, x.ravel())
        return np.moveaxis(function(self.tape, np.moveaxis(x, axis, -1)), -1, axis)

    def _quotient(self, above: Any, below: Any) -> Any:
        if np.iscomplexobj(below):
            above = self._bilinear(self.tape.multiply, above, self.conjugate(below))
            below = self.tape.dot(stacked(*parts(below)), stacked(*parts(below)))
        return self.linear(lambda part: self.tape.divide(part, below), above)

    def _kron(self, left: Indices, right: Indices) -> Indices:
        left, right = np.kron(left, np.ones_like(right)), np.kron(np.ones_like(left), right)
        return self.tape.multiply(left, right)

    def _convolution(self, left: Indices, right: Indices) -> Indices:
        _refuse_large(left.size * right.size)
        rows = np.add.outer(np.arange(left.size), np.arange(right.size))
        return self.tape.sums(
            (left.size + right.size - 1,), rows, left.reshape(-1, 1), right.ravel()
        )

    def _multiply(self, node: Any) -> Any:
        for given, other in (node.args, node.args[::-1]):
            matrix = _sparse_value(given)
            if matrix is not None and matrix.shape == other.shape:
                entries = sparse.coo_array(matrix)
                products = self._bilinear(
                    self.tape.multiply, self.constants(entries.data), self(other)[entries.coords]
                )
                result = np.zeros(node.shape, products.dtype)
                result[entries.coords] = products
                return result
        return self._bilinear(self.tape.multiply, *map(self, node.args))

    def _mulexpression(self, node: Any) -> Any:
        left, right = node.args
        if not (left.shape and right.shape):
            return self._bilinear(self.tape.multiply, self(left), self(right))
        if _sparse_value(left) is not None and right.ndim <= 2:
            return self.linear(partial(self.tape.product, _sparse_value(left)), self(right))
        if _sparse_value(right) is not None and left.ndim <= 2:
            return self.linear(partial(self.tape.product, _sparse_value(right).T), self(left).T).T
        return self._bilinear(self._matmul, self(left), self(right))

    def _matmul(self, left: Indices, right: Indices) -> Indices:
        left, right = np.atleast_2d(left), right[:, None] if right.ndim == 1 else right
        if left.ndim > 2 or right.ndim > 2:
            _refuse_large(left.size * right.shape[-1])
            return self.tape.dot(left[..., :, None, :], right.mT[..., None, :, :])
        if np.count_nonzero(right) * len(left) < np.count_nonzero(left) * right.shape[1]:
            return self._matmul(right.T, left.T).T  # so that the zeros are left out at once
        (i, k), width = np.nonzero(left), right.shape[1]
        _refuse_large(len(i) * width)
        rows = i[:, None] * width + np.arange(width)
        return self.tape.sums((len(left), width), rows, left[i, k][:, None], right[k])

    def _quadform(self, node: Any) -> Indices:
        x, matrix = self(node.args[0]).ravel(), _sparse_value(node.args[1])
        if matrix is not None and not np.iscomplexobj(x):
            image = partial(self.tape.product, matrix, x)
            return quad_form(self.tape, x, BallMatrix.exact(matrix), image, self.deficits)
        P = self(node.args[1]).reshape(len(x), len(x))
        if np.iscomplexobj(x) or np.iscomplexobj(P):
            x, P = np.concatenate(parts(x)), embedded(P, self.tape)
        if self.tape.is_constant[x].all():
            return self.tape.dot(x, self._matmul(P, x).ravel())
        values = self._values(P)
        matrix = BallMatrix(sparse.csr_array(values.mid), sparse.csr_array(values.radii))
        return quad_form(self.tape, x, matrix, lambda: self._matmul(P, x).ravel(), self.deficits)

    @quietly
    def _values(self, constants: Indices) -> Ball:
        tape = self.tape
        if np.isnan(tape.numbers[constants]).any():
            return evaluate(tape, tape.batched(tape.steps), ZERO, Ball(0.0))[constants]
        return Ball(tape.numbers[constants])

    def _atom(self, node: Any, name: str, arguments: list[Any]) -> Indices:
        function, (x, *others) = functions.FUNCTIONS[name], arguments
        if name in functions.CUMULATIVE:
            return self.along(function, node.axis, x)
        settings = _settings(node, name)
        if name in functions.REDUCING:
            x = last_axis(x, node.axis)
            x = x[..., node._keep] if name == "GeoMean" else x
        if not any(map(np.iscomplexobj, arguments)):
            return function(self.tape, x, *others, *settings)
        if name in ("abs", "norm1", "norm_inf") or (name == "Pnorm" and settings != [2]):
            moduli = self.tape.reducing("norm", stacked(*parts(x)))
            return moduli if name == "abs" else function(self.tape, moduli, *settings)
        if name in ("Pnorm", "quad_over_lin"):
            others = [parts(y)[0] for y in others]
            return function(self.tape, np.concatenate(parts(x), axis=-1), *others, *settings)
        if name not in functions.OF_MATRICES:
            raise ValueError(f"the atom {name} takes no complex argument")
        matrices = [embedded(X if X.ndim > 1 else X[:, None], self.tape) for X in arguments]
        value = function(self.tape, *matrices, *(2 * k for k in settings))
        return self.tape.multiply(HALF if name in DOUBLED else ONE, value)


def _settings(node: Any, name: str) -> list[Any]:
    match name:
        case "HuberAtom":
            return [float(node.M.value)]
        case "sum_largest" | "lambda_sum_largest":
            return [float(node.k)]
        case "Pnorm":
            return [exponent(node)]
        case "GeoMean":
            return [[w if isinstance(w, Fraction) else float(w) for w in node.p]]
        case "Power":
            p = exponent(node)
            # CVXPY gives the powers of two the whole line, and unless it approximates, all even p.
            is_two = p > 1 and math.frexp(p)[0] == 0.5
            return [p, is_two or (type(node).__name__ == "Power" and p > 1 and p % 2 == 0)]
    return []


def _sparse_value(node: Any) -> Any:
    """The matrix of a real sparse constant, or None."""
    while name_of(node) in ("psd_wrap", "nsd_wrap", "symmetric_wrap"):
        node = node.args[0]
    is_sparse = isinstance(node, cp.Constant) and sparse.issparse(node.value) and node.ndim == 2
    return node.value.astype(np.float64) if is_sparse and not np.iscomplexobj(node.value) else None


def _refuse_large(entries: int) -> None:
    if entries > MOST_ENTRIES:
        raise TooLargeError(
            f"an expression has {entries:,} entries or products, and the limit is {MOST_ENTRIES:,}"
        )
