"""A file in the Conic Benchmark Format as a problem.

Its scalar variables x and the rows A x + <F, X> + b lie in cones. Its matrix variables X and the
matrices sum_j x_j H_j + D are PSD. The columns of the form are x, and then each X's upper triangle.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse

from cvxmetric.formulations.checks import Array, Indices
from cvxmetric.formulations.conic import ConicProblem
from cvxmetric.formulations.conic.variables import Variables
from cvxmetric.proof.conic.cones import Kind, triangle_places
from cvxmetric.validation.exchange.assembly import (
    Block,
    Objective,
    assembled,
    starts,
    triangle_sizes,
)
from cvxmetric.validation.exchange.cbf_cones import ConeRows, with_derived_cones
from cvxmetric.validation.exchange.cbf_sections import Cone, Sections, read_sections
from cvxmetric.validation.exchange.text import Table, is_repeat

BOUNDS = {"L+": (0.0, np.inf), "L-": (-np.inf, 0.0), "L=": (0.0, 0.0), "F": (-np.inf, np.inf)}
NO_SIDES = np.empty(0, dtype=np.intp)


def parse_cbf(text: str) -> ConicProblem:
    """The constraints are CON's cones, the PSDCONs, VAR's nonlinear cones and the PSDVARs."""
    sections = read_sections(text)
    own_cones, row_cones = (sections.cones.get(keyword, []) for keyword in ("VAR", "CON"))
    own_sides, row_sides = (sections.sides.get(key, NO_SIDES) for key in ("PSDVAR", "PSDCON"))
    count = sum(cone.size for cone in own_cones)
    variables = _variables(own_cones, own_sides)
    if not len(variables):
        raise ValueError("it has no variables")
    identity = sparse.eye_array(len(variables), format="csr")
    origin = np.zeros(len(variables))

    names = [f"cone {k} of CON ({cone.name})" for k, cone in enumerate(row_cones)]
    A, b = _scalar_rows(sections, sum(cone.size for cone in row_cones), count, own_sides)
    stated = ConeRows(A, b, row_cones, first_owner=0)

    H, D = _matrix_rows(sections, row_sides, count, len(variables))
    inequalities = _semidefinite(H, D, row_sides, len(names))
    names += [f"PSDCON {k}" for k in range(len(row_sides))]

    is_conic = [cone.name not in BOUNDS for cone in own_cones]
    conic = np.flatnonzero(np.repeat(is_conic, [cone.size for cone in own_cones] or 0))
    nonlinear = {k: cone for k, cone in enumerate(own_cones) if is_conic[k]}
    domains = ConeRows(identity[conic], origin[conic], list(nonlinear.values()), len(names))
    names += [f"cone {k} of VAR ({cone.name})" for k, cone in nonlinear.items()]

    matrices = _semidefinite(identity[count:], origin[count:], own_sides, len(names))
    names += [f"PSDVAR {k}" for k in range(len(own_sides))]

    objective = Objective(
        _costs(sections, count, own_sides), sections.offset, maximised=sections.maximised
    )
    blocks = [stated.block(), inequalities, domains.block(), matrices]
    return with_derived_cones(assembled(objective, blocks, names, variables), [stated, domains])


def _variables(cones: list[Cone], sides: Indices) -> Variables:
    """The vector x, and the matrices X0, X1, ..."""
    sizes = triangle_sizes(sides)
    limits = [*(BOUNDS.get(cone.name, BOUNDS["F"]) for cone in cones), BOUNDS["F"]]
    lower, upper = np.repeat(limits, [*(cone.size for cone in cones), sizes.sum()], axis=0).T
    count = len(lower) - sizes.sum()
    matrices = {
        f"X{k}": count + first + triangle_places(side)
        for k, (side, first) in enumerate(zip(sides.tolist(), starts(sizes), strict=True))
    }
    vector = {"x": np.arange(count)} if count else {}
    return Variables(vector | matrices, dict.fromkeys(matrices, 1), lower.copy(), upper.copy())


def _semidefinite(A: Any, b: Array, sides: Indices, first_owner: int) -> Block:
    owners = first_owner + np.arange(len(sides))
    return Block(A, b, Kind.SEMIDEFINITE, triangle_sizes(sides), owners)


def _costs(sections: Sections, count: int, sides: Indices) -> Array:
    scalars, matrices = sections.table("OBJACOORD"), sections.table("OBJFCOORD")
    c = _vector(scalars, scalars.indices(0, count, "variables"), count)
    places = _places(matrices, 0, sides, "matrix variables")
    return np.append(c, _vector(_doubled(matrices), places, triangle_sizes(sides).sum()))


def _scalar_rows(sections: Sections, height: int, count: int, sides: Indices) -> tuple[Any, Array]:
    scalars, matrices, constants = map(sections.table, ("ACOORD", "FCOORD", "BCOORD"))
    rows = scalars.indices(0, height, "constraints")
    A = _matrix(scalars, rows, scalars.indices(1, count, "variables"), (height, count))
    rows = matrices.indices(0, height, "constraints")
    places = _places(matrices, 1, sides, "matrix variables")
    F = _matrix(_doubled(matrices), rows, places, (height, triangle_sizes(sides).sum()))
    b = _vector(constants, constants.indices(0, height, "constraints"), height)
    return sparse.hstack([A, F], format="csr"), b


def _matrix_rows(sections: Sections, sides: Indices, count: int, width: int) -> tuple[Any, Array]:
    slopes, constants = sections.table("HCOORD"), sections.table("DCOORD")
    height = triangle_sizes(sides).sum()
    rows = _places(slopes, 0, sides, "matrix constraints")
    H = _matrix(slopes, rows, slopes.indices(1, count, "variables"), (height, width))
    return H, _vector(constants, _places(constants, 0, sides, "matrix constraints"), height)


def _places(table: Table, column: int, sides: Indices, what: str) -> Indices:
    """Among all the matrices' triangles. An entry's row and column come just before its value."""
    matrices = table.indices(column, len(sides), what)
    within = table.triangle_places(table.values.shape[1] - 3, sides[matrices])
    return starts(triangle_sizes(sides))[matrices] + within


def _doubled(table: Table) -> Table:
    """An entry off the diagonal occurs twice in <F, X>."""
    values = table.values.copy()
    values[values[:, -3] != values[:, -2], -1] *= 2
    return Table(values, table.lines)


def _matrix(table: Table, rows: Indices, columns: Any, shape: tuple[int, int]) -> Any:
    # The format forbids a repeat, and a matrix's entry in both triangles is one.
    table.refuse(is_repeat(rows * shape[1] + columns), "an earlier line has the same entry")
    return sparse.csr_array((table.values[:, -1], (rows, columns)), shape)


def _vector(table: Table, places: Indices, size: int) -> Array:
    return _matrix(table, places, np.zeros_like(places), (size, 1)).toarray().ravel()
