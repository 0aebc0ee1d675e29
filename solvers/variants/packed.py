"""Symmetric matrices as vectors of the same length, and the Jacobians as matrices on those."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np

from cvxmetric.formulations.checks import Array, Indices
from cvxmetric.proof.deadline import chunks
from cvxmetric.solvers.variants.jacobians import RowJacobian, SpectralJacobian


@cache
def triangle(side: int) -> tuple[Indices, Array, Indices]:
    """The upper triangle's flat positions, weights that keep lengths, and each entry's place."""
    i, j = np.triu_indices(side)
    places = np.empty((side, side), dtype=np.intp)
    places[i, j] = places[j, i] = np.arange(len(i))
    return i * side + j, np.where(i == j, 1.0, np.sqrt(2)), places


def pack(matrices: Array) -> Array:
    positions, weights, _ = triangle(matrices.shape[-1])
    return matrices.reshape(*matrices.shape[:-2], -1).take(positions, axis=-1) * weights


def unpack(packed: Array, side: int) -> Array:
    _, weights, places = triangle(side)
    return (packed / weights).take(places, axis=-1)


def packed_hessian(jacobian: Any, basis: Array) -> Array:
    """The matrix of the quadratic form D -> <E, J(E)>, where E = basis D basis'."""
    if isinstance(jacobian, np.ndarray):
        return _entrywise_hessian(jacobian, basis)
    if isinstance(jacobian, SpectralJacobian):
        return _entrywise_hessian(jacobian.ratios, jacobian.vectors.T @ basis)
    if isinstance(jacobian, RowJacobian):
        outers = basis[:, :, None] * (jacobian.outer @ basis)[:, None]
        along = pack(outers + outers.mT) / 2
        return _entrywise_hessian(jacobian.diagonal, basis) - along.T @ along
    side = len(basis)
    hessian = np.eye(side * (side + 1) // 2)
    for part in chunks(len(hessian), side * side):
        images = basis @ unpack(hessian[part], side) @ basis.T
        images = basis.T @ jacobian(images) @ basis
        hessian[part] = pack(images + images.mT) / 2
    return hessian


def _entrywise_hessian(curvatures: Array, basis: Array) -> Array:
    """Of sum_ab curvature_ab E_ab^2, from the rows of the symmetric Kronecker product."""
    positions, weights, _ = triangle(len(basis))
    i, j = np.divmod(positions, len(basis))
    roots = np.sqrt((curvatures + curvatures.T)[i, j] / 2) * weights
    used = np.flatnonzero(roots)
    first, second = basis[:, i] * (weights / 2), basis[:, j]
    rows = first[i[used]] * second[j[used]]
    rows += second[i[used]] * first[j[used]]
    rows *= roots[used, None]
    return rows.T @ rows
