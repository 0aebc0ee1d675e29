"""Faces of the dual cone, for duals that have no interior.

An unused variable, a term of weight zero or a free variable split in two forces some multipliers
to the boundary, where no margin can prove them. But each face is the dual cone of a relaxation,
T (A x + b) in smaller cones, and a relaxation's bounds hold. So a face may be guessed.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import linalg, sparse

from cvxmetric.formulations.checks import Array
from cvxmetric.formulations.conic.cones.cone import Cone, Zero
from cvxmetric.formulations.conic.cones.nonsymmetric import Exponential, Power
from cvxmetric.formulations.conic.cones.second_order import Rotated
from cvxmetric.formulations.conic.cones.semidefinite import Semidefinite
from cvxmetric.formulations.conic.form import ConicForm, Kind
from cvxmetric.proof.sparse import exact_product

NOISE = 1e-14  # an eigenvalue this small, relatively, may be a zero
LARGEST_DENOMINATOR = 64  # of the null vectors that a model's structure gives a PSD multiplier
NEARLY_WHOLE = 1e-3
EXACT = 2.0**25  # a sum of two products of smaller integers is a float


@dataclass(frozen=True, eq=False)
class Face:
    """Multipliers z of the relaxation are the multipliers T'z of the whole."""

    form: ConicForm  # its A is exact, and its b may be rounded
    T: sparse.csr_array
    inverse: sparse.csr_array  # takes T'z back to z

    @classmethod
    def whole(cls, form: ConicForm) -> Face:
        identity = sparse.eye_array(len(form.b), format="csr")
        return cls(form, identity, identity)


def face_of(form: ConicForm, y: Array, floor: Array | float = 0.0) -> Face | None:
    """The face that y lies in, if it is a proper one. What is below its row's floor is zero."""
    is_kept, floors = np.abs(y) > floor, np.broadcast_to(floor, y.shape)
    bases: dict[int, Array] = {}
    for cone in form.cones:
        is_kept[cone.rows] = _support(cone, is_kept[cone.rows])
        for rows in cone.rows if isinstance(cone, Semidefinite) else ():
            basis = _range(cone, y[rows], is_kept[rows], floors[rows[0]])
            if basis is not None:
                bases[rows[0]] = basis
    if is_kept.all() and not bases:
        return None
    return _relaxed(form, is_kept, bases) or _relaxed(form, is_kept, {})


def _support(cone: Cone, large: Array) -> Array:
    """The rows of the smallest face, among those that are sets of rows, with the large entries."""
    if isinstance(cone, Zero):
        return np.ones_like(large)
    if isinstance(cone, Semidefinite):
        diagonal = large[:, np.diagonal(cone.places)]
        return diagonal[:, cone.triangle[0]] & diagonal[:, cone.triangle[1]]
    linear = np.zeros(large.shape[1], dtype=bool)  # rows that the cone keeps from being negative
    if isinstance(cone, Exponential):
        linear[1:], is_whole = True, large[:, 0] & large[:, 2]
    elif isinstance(cone, Rotated | Power):
        linear[:2], is_whole = True, large[:, 0] & large[:, 1]
    else:
        is_whole = large[:, 0]
    return is_whole[:, None] | (large & linear)


def _range(cone: Any, y: Array, is_kept: Array, floor: float) -> Array | None:
    """Integer columns that span a singular Y, if it has such and they are not unit vectors."""
    used = np.flatnonzero(is_kept[np.diagonal(cone.places)])
    if len(used) < 2:
        return None
    values, vectors = np.linalg.eigh(cone.matrices(y, 2)[np.ix_(used, used)])
    null = vectors[:, values <= max(floor, NOISE * values[-1])].T
    if not 0 < len(null) < len(used):
        return None
    order = linalg.qr(null, mode="r", pivoting=True)[1]
    bound, free = order[: len(null)], np.sort(order[len(null) :])
    ratios = -np.linalg.solve(null[:, bound], null[:, free])
    for multiple in range(1, LARGEST_DENOMINATOR + 1):
        whole = np.rint(multiple * ratios)
        if np.abs(multiple * ratios - whole).max() < NEARLY_WHOLE and 0 < abs(whole).max() < EXACT:
            basis = np.zeros((cone.side, len(free)))
            basis[used[free], np.arange(len(free))], basis[used[bound]] = multiple, whole
            return basis
    return None


def _relaxed(form: ConicForm, is_kept: Array, bases: dict[int, Array]) -> Face | None:
    """The kept rows, and then V'S V for each PSD cone that has a basis V."""
    is_kept, identity = is_kept.copy(), sparse.eye_array(len(form.b), format="csr")
    maps, inverses = [], []
    for start, basis in bases.items():
        rows = start + np.arange(len(basis) * (len(basis) + 1) // 2)
        is_kept[rows] = False
        forward, backward = _congruence(basis)
        maps.append(forward @ identity[rows])
        inverses.append(backward @ identity[rows])
    sizes = np.add.reduceat(is_kept.astype(np.intp), form.starts)
    is_split = (sizes < form.sizes) & (form.kinds != Kind.SEMIDEFINITE)
    copies = np.where(is_split, sizes, sizes > 0)
    kinds = np.repeat(np.where(is_split, Kind.NONNEGATIVE, form.kinds), copies)
    sizes = np.repeat(np.where(is_split, 1, sizes), copies)
    selection = identity[np.flatnonzero(is_kept)]
    T, inverse = (sparse.vstack([selection, *more], format="csr") for more in (maps, inverses))
    A = exact_product(T, form.A) if bases else form.A[np.flatnonzero(is_kept)]
    if A is None or not (bases or len(T.data) < len(form.b)):
        return None
    cones = (
        np.append(kinds, [Kind.SEMIDEFINITE] * len(maps)).astype(np.intp),
        np.append(sizes, [part.shape[0] for part in maps]).astype(np.intp),
        np.append(np.repeat(form.alphas, copies), [0.0] * len(maps)),
    )
    return Face(ConicForm(form.c, form.offset, A, T @ form.b, *cones), T, inverse)


def _congruence(basis: Array) -> tuple[Any, Any]:
    """S -> V'S V on triangles, and V Z V' -> Z for multipliers."""
    side, rank = basis.shape
    (i, j), (a, b), V = np.triu_indices(side), np.triu_indices(rank), sparse.csr_array(basis.T)
    full = sparse.kron(V, V, format="csr")[a * rank + b]
    forward = full[:, i * side + j] + full[:, j * side + i] @ sparse.diags_array(1.0 * (i != j))
    # Each column of V has a row that holds nothing else, and these rows of V Z V' are Z's.
    is_lone = (np.count_nonzero(basis, axis=1) == 1)[:, None] & (basis != 0)
    lone = is_lone.argmax(axis=0)
    p, q, entries = (
        np.minimum(lone[a], lone[b]),
        np.maximum(lone[a], lone[b]),
        basis[lone, range(rank)],
    )
    places = np.arange(len(a)), p * side - p * (p + 1) // 2 + q
    return forward, sparse.csr_array((1 / (entries[a] * entries[b]), places), forward.shape)
