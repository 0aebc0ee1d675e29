"""Faces of the cones, for problems whose points or duals have no interior.

An unused variable, a term of weight zero or an equality written as two inequalities forces some
slacks or multipliers to the boundary, where no margin can prove them. They are then held at zero,
and the rest lie inside smaller cones (facial reduction; Borwein and Wolkowicz, 1981). A face may be
guessed, since the kernel checks what comes of it.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import linalg, sparse
from scipy.sparse import csgraph

from cvxmetric.formulations.checks import Array, Indices
from cvxmetric.formulations.conic.cones.cone import Cone, Zero
from cvxmetric.formulations.conic.cones.nonsymmetric import Exponential, Power
from cvxmetric.formulations.conic.cones.second_order import Rotated
from cvxmetric.formulations.conic.cones.semidefinite import Semidefinite
from cvxmetric.formulations.conic.form import ConicForm
from cvxmetric.formulations.conic.independence import systems
from cvxmetric.proof.conic.cones import Kind
from cvxmetric.proof.sparse import BallMatrix

LARGEST_DENOMINATOR = 64  # of the null vectors that a model's structure gives a PSD matrix
NEARLY_WHOLE = 1e-3
LARGEST_ENTRY = 2.0**25  # a larger one is no sign of structure


@dataclass(frozen=True, eq=False)
class Face:
    """A form whose row k is `signs[k]` times row `rows[k]` of the whole.

    A dual face leaves out the rows whose multipliers are zero. A primal one makes them equalities.
    """

    form: ConicForm
    rows: Indices
    signs: Array

    @classmethod
    def of(cls, whole: ConicForm, is_kept: Array, dual: bool) -> Face:
        """`is_kept` must be the `support` of a face."""
        is_kept = is_kept | whole.equalities
        signs = np.ones(len(is_kept))
        if is_kept.all():
            return cls(whole, np.arange(len(is_kept)), signs)
        sizes = np.add.reduceat(is_kept.astype(np.intp), whole.starts)
        is_split = (sizes < whole.sizes) & (whole.kinds != Kind.SEMIDEFINITE)
        signs[whole.starts[is_split & (whole.kinds == Kind.EXPONENTIAL)]] = -1
        copies = np.where(is_split, sizes, sizes > 0)
        held = np.flatnonzero(~is_kept & (not dual))
        rows = np.append(np.flatnonzero(is_kept), held)
        kinds = np.repeat(np.where(is_split, Kind.NONNEGATIVE, whole.kinds), copies)
        A = whole.A[rows]
        form = ConicForm(
            whole.c,
            whole.offset,
            A if (signs[rows] > 0).all() else sparse.diags_array(signs[rows]) @ A,
            signs[rows] * whole.b[rows],
            np.append(kinds, np.full(len(held), Kind.ZERO)).astype(np.intp),
            np.append(np.repeat(np.where(is_split, 1, sizes), copies), np.ones_like(held)),
            np.append(np.repeat(whole.alphas, copies), np.zeros(len(held))),
        )
        vars(form)["units"] = whole.units[0][rows], whole.units[1]
        return cls(form, rows, signs[rows])

    @classmethod
    def to_solve(cls, whole: ConicForm, is_kept: Array, dual: bool) -> Face:
        """`of`, with the dependent columns of a PSD cone's dual face left out."""
        face = cls.of(whole, is_kept, dual)
        is_smaller = dual and face.form is not whole
        has_matrix = (face.form.kinds == Kind.SEMIDEFINITE).any()
        return replace(face, form=_independent(face.form)) if is_smaller and has_matrix else face

    def restricted(self, v: Array) -> Array:
        return self.signs * v[self.rows]

    def extended(self, v: Array, count: int) -> Array:
        whole = np.zeros(count)
        whole[self.rows] = self.signs * v
        return whole


def _independent(form: ConicForm) -> ConicForm:
    """With zeros for the columns that a face has made dependent, as they spoil Newton's method."""
    first = next(systems(BallMatrix.exact(form.transposed), form.units[0]), None)
    if first is None or not len(first.proposal.implied):
        return form
    is_kept = np.ones(len(form.c))
    is_kept[first.proposal.implied] = 0
    A = sparse.csr_array(form.A.multiply(is_kept))
    A.eliminate_zeros()
    other = replace(form, A=A, c=form.c * is_kept)
    vars(other)["units"] = form.units
    return other


def support(form: ConicForm, is_large: Array, dual: bool) -> Array:
    """The rows of the smallest face, among those that are sets of rows, with the large entries."""
    return form.joined(_support(cone, is_large[cone.rows], dual) for cone in form.cones) > 0


def _support(cone: Cone, large: Array, dual: bool) -> Array:
    if isinstance(cone, Zero):
        return np.ones_like(large)
    if isinstance(cone, Semidefinite):
        diagonal = large[:, np.diagonal(cone.places)]
        return diagonal[:, cone.triangle[0]] & diagonal[:, cone.triangle[1]]
    linear = np.zeros(large.shape[1], dtype=bool)  # the rows that keep a sign on the cone's edge
    if isinstance(cone, Exponential):
        linear[[int(dual), 2]] = True
        is_whole = large[:, 1 - dual] & large[:, 2]
    elif isinstance(cone, Rotated | Power):
        linear[:2] = True
        is_whole = large[:, 0] & large[:, 1]
    else:
        is_whole = large[:, 0]
    return is_whole[:, None] | (large & linear)


def constraining(form: ConicForm, is_stated: Array, variables: int) -> Array:
    """The rows that restrict the first columns, which are the model's variables.

    They are the stated rows, the cones of the atoms in them, and the other atoms' domains.
    """
    count = len(form.kinds)
    cone_of_row = np.repeat(np.arange(count), form.sizes)
    others = form.A[:, variables:].tocoo()
    order = count + others.shape[1]
    links = sparse.coo_array(
        (np.ones(others.nnz), (cone_of_row[others.row], count + others.col)), (order, order)
    )
    components = csgraph.connected_components(links, directed=False)[1][cone_of_row]
    is_linked = np.isin(components, components[is_stated])
    is_plain = np.bincount(others.row, minlength=len(form.b)) == 0
    domains = form.joined(_domain(cone, is_plain[cone.rows]) for cone in form.cones) > 0
    return is_linked | domains


def _domain(cone: Cone, is_plain: Array) -> Array:
    """Those of the plain rows that the cone gives a sign, or that make up a PSD block."""
    if isinstance(cone, Semidefinite):
        is_whole = is_plain[:, np.diagonal(cone.places)]
        block = is_whole[:, cone.triangle[0]] & is_whole[:, cone.triangle[1]]
        return block & (is_plain | ~block).all(axis=1, keepdims=True)
    is_signed = np.zeros(is_plain.shape[1], dtype=bool)
    if isinstance(cone, Exponential):
        is_signed[1:] = True
    elif isinstance(cone, Rotated | Power):
        is_signed[:2] = True
    return is_plain & is_signed


def bases_of(form: ConicForm, v: Array, floors: Array, dual: bool) -> dict[int, Array]:
    """For each singular PSD matrix in v, an integer basis in which its face is a set of rows.

    What is below its row's floor counts as zero. The keys are the cones' first rows.
    """
    bases = {}
    for cone in form.cones:
        for rows in cone.rows if isinstance(cone, Semidefinite) else ():
            basis = _basis(cone, v[rows], floors[rows[0]], dual)
            if basis is not None:
                bases[int(rows[0])] = basis
    return bases


def _basis(cone: Any, v: Array, floor: float, dual: bool) -> Array | None:
    """Some of its columns span the range of a multiplier, or the null space of a slack."""
    matrix = cone.matrices(v, 1 + dual)
    used = np.flatnonzero(np.diagonal(matrix) > floor)
    if len(used) < 2:
        return None
    values, vectors = np.linalg.eigh(matrix[np.ix_(used, used)])
    null = vectors[:, values <= floor].T
    if not 0 < len(null) < len(used):
        return None
    order = linalg.qr(null, mode="r", pivoting=True)[1]
    bound, free = order[: len(null)], np.sort(order[len(null) :])
    ratios = np.linalg.solve(null[:, bound], null[:, free])  # the null space is [I, ratios]
    for multiple in range(1, LARGEST_DENOMINATOR + 1):
        whole = np.rint(multiple * ratios)
        is_whole = np.abs(multiple * ratios - whole).max() < NEARLY_WHOLE
        if is_whole and 0 < np.abs(whole).max() < LARGEST_ENTRY:
            basis = np.eye(cone.side)
            if dual:
                basis[used[free], used[free]] = multiple
                basis[np.ix_(used[bound], used[free])] = -whole
            else:
                basis[used[bound], used[bound]] = multiple
                basis[np.ix_(used[free], used[bound])] = whole.T
            return basis
    return None


def changed(form: ConicForm, v: Array, bases: dict[int, Array], dual: bool, back: bool) -> Array:
    """Slacks or multipliers in these bases, or taken back from them: V'S V and V^-1 Y V^-T."""
    v = v.copy()
    for first, V in bases.items():
        size = len(V) * (len(V) + 1) // 2
        cone = Semidefinite(np.arange(size)[None], np.zeros(1))
        T = V if dual == back else np.linalg.inv(V)
        T = T if dual else T.T
        matrix = T @ cone.matrices(v[first : first + size], 1 + dual) @ T.T
        v[first : first + size] = cone.packed(matrix, 1 + dual)
    return v
