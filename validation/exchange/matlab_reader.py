"""The variables of a MATLAB file as a problem: SeDuMi's, or a quadratic program."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import sparse

from cvxmetric.datasets.account import Account
from cvxmetric.datasets.arrays import is_numeric, size_of
from cvxmetric.datasets.problem_files import Layout, own_names
from cvxmetric.formulations.checks import Array, Indices, as_floats
from cvxmetric.formulations.conic import ConicProblem
from cvxmetric.formulations.conic.variables import Variables
from cvxmetric.proof.conic.cones import Kind, triangle_places
from cvxmetric.validation.exchange.assembly import (
    Block,
    Objective,
    assembled,
    bounded_rows,
    refuse_hollow,
    refuse_large,
    starts,
    triangle_sizes,
    with_infinities,
)

INFINITE = 1e20  # how the published sets of quadratic programs write infinity
INTEGER_MARKS = ("intcon", "integrality", "K.int", "K.bin")
OBJECTIVE_NAMES = {Layout.OSQP: ("P", "q"), Layout.CUTEST: ("Q", "c"), Layout.QUADPROG: ("H", "f")}
SIZE_NAMES = ("m", "n")  # under which files repeat the shape of A


class Workspace:
    """A file's variables. Each is taken once, so that what no reader used is known."""

    def __init__(self, variables: dict[str, Any]) -> None:
        self.left = dict(own_names(variables))

    def is_blank(self, name: str) -> bool:
        """Whether it is absent, empty or all zero, which is how MATLAB programs say "none"."""
        value = self.left.get(name, np.empty(0))
        return is_numeric(value) and not (value != 0).sum()

    def which(self, *names: str) -> str:
        """The first of a variable's usual names that the file has."""
        return next((name for name in names if name in self.left), names[0])

    def _take(self, name: str) -> Any:
        value = self.left.pop(name, np.empty((0, 0)))
        if not is_numeric(value) or value.ndim > 2:
            raise ValueError(f"{name} is not a matrix of numbers")
        if value.dtype.kind == "c":
            raise ValueError(f"{name} is complex, and only real problems are read")
        return value

    def vector(self, name: str, size: int | None = None, default: float | None = None) -> Array:
        """`default` fills a vector that is absent or empty. Limits may be infinite."""
        value = self._take(name)
        length = math.prod(value.shape)
        refuse_large(length, f"entries in {name}")
        if not length and default is not None:
            return np.full(size or 0, default)
        if length not in (0, max(value.shape)) or size not in (None, length):
            wanted = "a vector" if size is None else f"a vector of length {size:,}"
            raise ValueError(f"{name} must be {wanted}, and it is {size_of(value)}")
        is_limit = default is not None and math.isinf(default)
        return as_floats(value, name, infinite=is_limit).ravel()

    def matrix(self, name: str, width: int, is_transposed: bool = False) -> sparse.csr_array:
        """An absent or empty matrix has no rows."""
        value = self._take(name)
        if 0 in value.shape:
            return sparse.csr_array((0, width))
        refuse_large(max(value.shape), f"rows or columns in {name}")
        matrix = sparse.csr_array(value.astype(np.float64).reshape(-1, value.shape[-1]))
        matrix = sparse.csr_array(matrix.T) if is_transposed else matrix
        if matrix.shape[1] != width:
            raise ValueError(f"{name} is {size_of(value)}, and there are {width:,} variables")
        if not np.isfinite(matrix.data).all():
            raise ValueError(f"{name} contains NaN or infinity")
        return matrix


def parse_matlab(variables: dict[str, Any], layout: Layout, account: Account) -> ConicProblem:
    space = Workspace(variables)
    for name in INTEGER_MARKS:
        if not space.is_blank(name):
            raise ValueError(f"{name} gives it integer variables, so it is not convex")
    if layout in (Layout.SDPT3, Layout.UNKNOWN):
        known = (Layout.SEDUMI, Layout.OSQP, Layout.CUTEST, Layout.QUADPROG)
        raise ValueError(f"it holds {layout}, which is not read; give {' or '.join(known)}")
    problem = _sedumi(space) if layout is Layout.SEDUMI else _quadratic(space, layout, account)
    for name in space.left:
        is_idle = space.is_blank(name) or name in SIZE_NAMES
        account.leave(name, "is not part of the problem", warn=not is_idle)
    return problem


# SeDuMi


def _sedumi(space: Workspace) -> ConicProblem:
    """min c'x such that A x = b, and x is in K.

    In x, K.f free entries come first, then K.l nonnegative ones, the second-order cones K.q, the
    rotated cones K.r, and the PSD matrices K.s with all their entries.
    """
    free, nonnegative, quadratic, rotated, sides = (_sizes(space, f"K.{key}") for key in "flqrs")
    for name in space.left:
        if name.startswith("K.") and not space.is_blank(name):
            raise ValueError(f"it has {name}, and only the real cones K.f, l, q, r and s are read")
    if (rotated == 1).any():
        raise ValueError("a rotated cone of K.r cannot have the size 1")
    linear = free.sum() + nonnegative.sum()
    scalars = linear + quadratic.sum() + rotated.sum()
    refuse_large(scalars + triangle_sizes(1.0 * sides).sum(), "variables")
    length = int(scalars + (sides**2).sum())

    costs_and_rows = _sedumi_rows(space, length)
    refuse_hollow(scalars + triangle_sizes(sides).sum(), costs_and_rows.nnz)
    b = _zero_or_vector(space, "b", costs_and_rows.shape[0] - 1)
    places = [np.arange(scalars)]
    for side, first in zip(sides.tolist(), scalars + starts(triangle_sizes(sides)), strict=True):
        places.append(first + triangle_places(side).ravel())
    columns, ties = _shared_columns(costs_and_rows, np.concatenate(places))
    count = ties.shape[1]
    merging = sparse.csr_array((np.ones(length), (np.arange(length), columns)), (length, count))
    merged = costs_and_rows @ merging

    names = ["A x = b"]
    kinds = list[Kind]()
    for key, kind, listed in (
        ("q", Kind.SECOND_ORDER, quadratic),
        ("r", Kind.ROTATED, rotated),
        ("s", Kind.SEMIDEFINITE, sides),
    ):
        names += [f"cone {k + 1} of K.{key}" for k in range(len(listed))]
        kinds += [kind] * len(listed)
    sizes = np.concatenate([quadratic, rotated, triangle_sizes(sides)])
    in_cones = sparse.eye_array(sizes.sum(), count, k=linear)
    blocks = [
        Block(merged[1:], -b, Kind.ZERO, len(b), 0),
        Block(in_cones, np.zeros(sizes.sum()), kinds, sizes, 1 + np.arange(len(sizes))),
        Block(ties, np.zeros(ties.shape[0]), Kind.ZERO, ties.shape[0], -1),
    ]
    lower = np.full(count, -np.inf)
    lower[free.sum() : linear] = 0.0
    variables = Variables({"x": columns}, {}, lower, np.full(count, np.inf))
    return assembled(Objective(merged[:1].toarray().ravel()), blocks, names, variables)


def _sizes(space: Workspace, name: str) -> Indices:
    sizes = space.vector(name, default=0.0)
    if ((sizes < 0) | (sizes != np.rint(sizes))).any():
        raise ValueError(f"{name} must hold sizes, which are whole numbers and not negative")
    refuse_large(sizes.sum(), f"entries in {name}")
    return sizes[sizes > 0].astype(np.intp)


def _sedumi_rows(space: Workspace, length: int) -> sparse.csr_array:
    """c' above A. SeDuMi takes either shape under either name, so a name settles only a square."""
    name = space.which("A", "At")
    costs = space.which("c", "C")
    shape = getattr(space.left[name], "shape", None) or (0, 0)
    is_transposed = shape[0] == length and (shape[-1] != length or name == "At")
    A = space.matrix(name, length, is_transposed)
    if costs not in space.left:
        raise ValueError("it has A, b and K as SeDuMi's files have, but no c")
    c = _zero_or_vector(space, costs, length)
    return sparse.vstack([sparse.csr_array(c[None]), A], format="csr")


def _zero_or_vector(space: Workspace, name: str, size: int) -> Array:
    """SeDuMi takes a lone 0 for a vector of zeros."""
    if space.is_blank(name) and math.prod(space.left[name].shape) <= 1:
        return np.zeros(size)
    return space.vector(name, size)


def _shared_columns(rows: sparse.csr_array, places: Indices) -> tuple[Indices, Any]:
    """Each entry's column, and equalities between columns.

    A matrix's two mirrored entries have one place, and share a column whose coefficients are the
    sums of theirs. Where a sum would be rounded, they have two columns that are tied instead.
    """
    _, firsts = np.unique(places, return_index=True)
    seconds = np.flatnonzero(firsts[places] != np.arange(len(places)))
    one, other = rows[:, firsts[places[seconds]]], rows[:, seconds]
    total = one + other
    # Taking the larger term from a sum of two floats is exact.
    is_rounded = (total - one != other) + (total - other != one)
    apart = seconds[np.unique(is_rounded.indices)]
    columns = places.copy()
    count = len(firsts) + len(apart)
    columns[apart] = np.arange(len(firsts), count)
    identity = sparse.eye_array(count, format="csr")
    return columns, identity[places[apart]] - identity[columns[apart]]


# Quadratic programs


def _quadratic(space: Workspace, layout: Layout, account: Account) -> ConicProblem:
    """min x'Q x / 2 + c'x + r, with bounds on x and on the rows of each matrix."""
    hessian, costs = OBJECTIVE_NAMES[layout]
    c = space.vector(costs)
    Q = _hessian(space, hessian, len(c), layout)
    offset = space.vector("r", 1, 0.0).item() if layout is Layout.OSQP else 0.0

    names: list[str] = []
    blocks: list[Block] = []
    for matrix, lower_name, upper_name in _constraint_names(space, layout):
        A = space.matrix(matrix, len(c))
        count = A.shape[0]
        if layout is Layout.QUADPROG and count and upper_name not in space.left:
            raise ValueError(f"it has {matrix}, but no {upper_name}")
        upper = space.vector(upper_name, count, np.inf)
        lower = upper if lower_name == upper_name else space.vector(lower_name, count, -np.inf)
        limits = with_infinities(lower, upper, INFINITE, account)
        blocks += bounded_rows(A, *limits, len(names) + np.arange(count))
        names += [f"row {k + 1} of {matrix}" for k in range(count)]
    bounds = space.vector("lb", len(c), -np.inf), space.vector("ub", len(c), np.inf)
    variables = Variables.vector(*with_infinities(*bounds, INFINITE, account))
    return assembled(Objective(c, offset, Q), blocks, names, variables)


def _hessian(space: Workspace, name: str, count: int, layout: Layout) -> sparse.csr_array:
    Q = space.matrix(name, count)
    if Q.shape[0] not in (0, count):
        raise ValueError(f"{name} must be square, and it is {size_of(Q)}")
    above, below = sparse.triu(Q, 1), sparse.tril(Q, -1)
    if layout is Layout.OSQP and not below.count_nonzero():
        return Q + above.T if Q.shape[0] else Q  # OSQP reads only the upper triangle
    if bool(above.count_nonzero()) != bool(below.count_nonzero()):
        raise ValueError(
            f"{name} is triangular, which programs read in two ways: make it symmetric"
        )
    return Q


def _constraint_names(space: Workspace, layout: Layout) -> list[tuple[str, str, str]]:
    """Of each matrix, and of the lower and the upper limits of its rows."""
    if layout is Layout.QUADPROG:
        return [(space.which("A", "Aineq"), "", space.which("b", "bineq")), ("Aeq", "beq", "beq")]
    return [("A", "l", "u") if layout is Layout.OSQP else ("A", "rl", "ru")]
