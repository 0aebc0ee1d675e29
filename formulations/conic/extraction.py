"""The conic form that CVXPY makes of a problem, read through a solver that solves nothing."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
from cvxpy.constraints import PSD, SOC, ExpCone, NonNeg, PowCone3D, Zero
from cvxpy.reductions.solvers.conic_solvers.conic_solver import ConicSolver
from scipy import sparse

from cvxmetric.formulations.checks import Array, Indices
from cvxmetric.formulations.conic.form import ConicForm, Kind

KINDS = {
    Zero: Kind.ZERO,
    NonNeg: Kind.NONNEGATIVE,
    SOC: Kind.SECOND_ORDER,
    PSD: Kind.SEMIDEFINITE,
    ExpCone: Kind.EXPONENTIAL,
    PowCone3D: Kind.POWER,
}


class Reader(ConicSolver):
    """It takes PSD cones as whole matrices, so that no rounded sqrt(2) enters the data."""

    SUPPORTED_CONSTRAINTS = tuple(KINDS)
    EXP_CONE_ORDER = (0, 1, 2)

    def name(self) -> str:
        return "CVXMETRIC"

    def import_solver(self) -> None:
        """There is none."""

    def solve_via_data(self, *_: Any, **__: Any) -> None:
        raise NotImplementedError

    def cite(self, data: Any) -> str:
        return ""


class Extract(NamedTuple):
    form: ConicForm
    owners: Indices  # for each row, the number of the constraint that it states, or -1
    columns: list[Indices]  # of each variable, in its shape; -1 for an entry that is always zero
    watched: sparse.csr_array  # the watched expressions' entries, with constants in a last column


def extract(
    objective: Any,
    constraints: Sequence[Any],
    variables: Sequence[Any],
    watched: Sequence[Any] = (),
) -> Extract:
    """The variables take the first columns, in order, and each of them row by row."""
    # An expression's coefficients are read from a constraint on it, which is then left out.
    markers = [NonNeg(cp.vec(part, order="C")) for part in (*variables, *watched)]
    problem = cp.Problem(cp.Minimize(objective), [*constraints, *markers])
    data, _, inverse = problem.get_problem_data(Reader(), solver_opts={})
    ids = [constraint.id for constraint in problem.constraints]
    for renamed in (getattr(step, "cons_id_map", None) or {} for step in inverse):
        ids = [renamed.get(old, old) for old in ids]
    numbers = {id_: number for number, id_ in enumerate(ids)}

    whole = sparse.hstack([-data["A"], sparse.csc_array(data["b"][:, None])], format="csr")
    whole.eliminate_zeros()
    cones, marked, start = [], [np.empty(0, dtype=np.intp)] * len(markers), 0
    for constraint in data[cp.settings.PARAM_PROB].constraints:
        rows, number = start + np.arange(constraint.size), numbers.get(constraint.id, -1)
        start += constraint.size
        if number < len(constraints):
            cones.append((*_cones(constraint, rows), number))
        else:
            marked[number - len(constraints)] = rows
    columns, order = _columns(whole, marked[: len(variables)])
    whole = whole[:, order]
    form, owners = _form(whole, cones, data["c"][order[:-1]], float(inverse[-1]["offset"]))
    shaped = [c.reshape(variable.shape) for c, variable in zip(columns, variables, strict=True)]
    return Extract(form, owners, shaped, whole[_chained(marked[len(variables) :])])


def _cones(constraint: Any, rows: Indices) -> tuple[Indices, Indices, Kind, Array]:
    """The rows of each cone in a line, the rows to average them with, their kind and exponents."""
    kind, alphas = KINDS[type(constraint)], None
    if kind is Kind.SEMIDEFINITE:
        shape = constraint.args[0].shape
        matrices, (i, j) = rows.reshape(shape, order="F"), np.triu_indices(shape[-1])
        rows, mirrored = (matrices[..., a, b].reshape(-1, len(i)) for a, b in ((i, j), (j, i)))
    else:
        count = len(rows) if kind <= Kind.NONNEGATIVE else constraint.num_cones()
        rows = mirrored = rows.reshape(count, -1)
        alphas = np.ravel(constraint.alpha.value, order="F") if kind is Kind.POWER else None
    kind = Kind.NONNEGATIVE if kind and rows.shape[1] == 1 else kind
    return rows, mirrored, kind, np.broadcast_to(0.0 if alphas is None else alphas, len(rows))


def _columns(whole: sparse.csr_array, marked: list[Indices]) -> tuple[list[Indices], Indices]:
    """Each variable's new columns, and the old number of each new column."""
    old = [(whole[rows] @ (1.0 + np.arange(whole.shape[1]))).astype(np.intp) - 1 for rows in marked]
    met = _chained([*old, np.arange(whole.shape[1])])
    met = met[met >= 0]
    order = met[np.sort(np.unique(met, return_index=True)[1])]
    new = np.append(np.argsort(order), -1)
    return [new[columns] for columns in old], order


def _form(
    whole: sparse.csr_array, cones: list[Any], c: Array, offset: float
) -> tuple[ConicForm, Indices]:
    rows, mirrored = (_chained([cone[k].ravel() for cone in cones]) for k in (0, 1))
    counts = [len(cone[0]) for cone in cones]
    kinds = np.repeat([cone[2] for cone in cones], counts).astype(np.intp)
    sizes = np.repeat([cone[0].shape[1] for cone in cones], counts).astype(np.intp)
    owners = np.repeat([cone[4] for cone in cones], counts).astype(np.intp)
    alphas = np.concatenate([np.empty(0), *(cone[3] for cone in cones)])

    # CVXPY's PSD constraint is on the symmetric part.
    matrix = whole[rows]
    if (rows != mirrored).any() and (matrix != whole[mirrored]).nnz:
        matrix = (matrix + whole[mirrored]) / 2
    A, b = matrix[:, :-1], matrix[:, [-1]].toarray().ravel()
    # A bound of infinity says 1 >= 0 or -1 >= 0.
    is_void = np.isinf(b) & np.repeat(kinds == Kind.NONNEGATIVE, sizes)
    A, b = sparse.diags_array(1.0 * ~is_void) @ A, np.where(is_void, np.sign(b), b)
    if not all(np.isfinite(part).all() for part in (A.data, b, c, offset)):
        raise ValueError("the problem's constants or parameters contain NaN or infinity")
    A, b = _rotated(A.tocsr(), b, kinds, sizes)
    A.eliminate_zeros()
    A.sort_indices()
    return ConicForm(c, offset, A, b, kinds, sizes, alphas), np.repeat(owners, sizes)


def _rotated(A: Any, b: Array, kinds: Indices, sizes: Indices) -> tuple[Any, Array]:
    """Turn each (v + u, v - u, 2 x), as which CVXPY writes x'x <= u v, into (u, v / 2, x).

    This is exact where u and v share no term. It changes `kinds` in place.
    """
    chosen = np.flatnonzero(kinds == Kind.SECOND_ORDER)
    first = (np.cumsum(sizes) - sizes)[chosen]
    is_alike = abs(abs(A[first]) - abs(A[first + 1])).sum(axis=1) == 0
    is_alike &= np.abs(b[first]) == np.abs(b[first + 1])
    kinds[chosen[is_alike]], first = Kind.ROTATED, first[is_alike]
    diagonal = np.where(np.repeat(kinds == Kind.ROTATED, sizes), 0.5, 1.0)
    above, below = np.zeros((2, len(b)))
    diagonal[first + 1], above[first], below[first] = 0.25, -0.5, 0.25
    if not len(first):
        return A, b
    turn = sparse.diags_array([below[:-1], diagonal, above[:-1]], offsets=[-1, 0, 1], format="csr")
    return turn @ A, turn @ b


def _chained(parts: list[Indices]) -> Indices:
    return np.concatenate([np.empty(0, dtype=np.intp), *parts])
