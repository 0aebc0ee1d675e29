"""Convex problems in the Conic Benchmark Format. Its indices count from 0."""

from __future__ import annotations

from decimal import MAX_PREC, Context, Decimal
from typing import IO, TYPE_CHECKING, Any

import numpy as np

from cvxmetric.formulations.conic.form import ConicForm
from cvxmetric.formulations.problem import Problem
from cvxmetric.proof.conic.cones import Kind
from cvxmetric.validation.exchange.conic_form import form_of, sides, triangles, write_lines
from cvxmetric.validation.files import PathLike, atomic

if TYPE_CHECKING:
    import cvxpy as cp

NAMES = {
    Kind.ZERO: "L=",
    Kind.NONNEGATIVE: "L+",
    Kind.SECOND_ORDER: "Q",
    Kind.ROTATED: "QR",
    Kind.EXPONENTIAL: "EXP",
    Kind.POWER: "@{}:POW",
}
VERSIONS = {Kind.EXPONENTIAL: 2, Kind.POWER: 3}  # the first that has each cone


def write_cbf(problem: Problem | cp.Problem, path: PathLike) -> None:
    """Write a convex problem as a .cbf file with the same optimum.

    Parameters
    ----------
    problem : Problem or cvxpy.Problem
        The file's variables begin with the problem's own, row by row, and of a symmetric matrix
        the upper triangle. A maximisation stays one.
    path : str or path
        A failure leaves it as it was. The version is the lowest that has the cones.

    Raises
    ------
    ValueError
        If the problem is not convex, or is a geometric program.
    """
    form, maximised, caveats = form_of(problem)
    count = len(form.c)
    sign = -1.0 if maximised else 1.0
    version = max([1, *(since for kind, since in VERSIONS.items() if kind in form.kinds)])
    is_psd = form.kinds == Kind.SEMIDEFINITE
    cone, i, j = triangles(form)
    rows = np.flatnonzero(~is_psd[cone])
    matrix_rows = np.flatnonzero(is_psd[cone])
    first = np.searchsorted(rows, form.starts[form.kinds == Kind.EXPONENTIAL])
    rows[first], rows[first + 2] = rows[first + 2], rows[first]  # CBF's has the bound first
    alphas = np.unique(form.alphas[form.kinds == Kind.POWER])
    with atomic(path) as scratch, scratch.open("w", newline="\n") as stream:
        stream.writelines(f"# {caveat}\n" for caveat in caveats)
        stream.write(f"VER\n{version}\n")
        if len(alphas):
            stream.write(f"\nPOWCONES\n{len(alphas)} {2 * len(alphas)}\n")
            stream.writelines(f"2\n{alpha}\n{_complement(alpha)}\n" for alpha in alphas.tolist())
        stream.write(f"\nOBJSENSE\n{'MAX' if maximised else 'MIN'}\n\nVAR\n{count} 1\nF {count}\n")
        _section(stream, "PSDCON", sides(form)[is_psd])
        if cones := _cones(form, alphas):
            stream.write(f"\nCON\n{len(rows)} {len(cones)}\n")
            stream.writelines(f"{name} {size}\n" for name, size in cones)
        costed = np.flatnonzero(form.c)
        _section(stream, "OBJACOORD", costed, sign * form.c[costed])
        if form.offset:
            stream.write(f"\nOBJBCOORD\n{sign * form.offset}\n")
        A, b = form.A[rows].tocoo(), form.b[rows]
        _section(stream, "ACOORD", A.row, A.col, A.data)
        _section(stream, "BCOORD", np.flatnonzero(b), b[b != 0])
        # A matrix is given by its lower triangle.
        block = (np.cumsum(is_psd) - 1)[cone]
        H = form.A[matrix_rows].tocoo()
        at = matrix_rows[H.row]
        _section(stream, "HCOORD", block[at], H.col, j[at], i[at], H.data)
        at = matrix_rows[form.b[matrix_rows] != 0]
        _section(stream, "DCOORD", block[at], j[at], i[at], form.b[at])


def _complement(alpha: float) -> Decimal:
    """1 - alpha in decimals, so that the two weights sum to exactly 1 as they are written."""
    return Context(prec=MAX_PREC).subtract(1, Decimal(repr(alpha)))


def _cones(form: ConicForm, alphas: Any) -> list[tuple[str, int]]:
    """All but the PSD cones, with each run of linear rows as one."""
    kept = form.kinds != Kind.SEMIDEFINITE
    kinds = form.kinds[kept]
    exponents = np.searchsorted(alphas, form.alphas[kept])
    first = np.flatnonzero((kinds > Kind.NONNEGATIVE) | (np.diff(kinds, prepend=-1) != 0))
    sizes = np.add.reduceat(form.sizes[kept], first)
    return [(NAMES[kinds[k]].format(exponents[k]), n) for k, n in zip(first, sizes, strict=True)]


def _section(stream: IO[str], keyword: str, *columns: Any) -> None:
    if count := np.broadcast(*columns).size:
        stream.write(f"\n{keyword}\n{count}\n")
        write_lines(stream, *columns)
