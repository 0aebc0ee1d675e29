"""A verified lower bound on a conic program, from any guess at its multipliers.

A y that nearly meets A'y = c proves nothing. So the guess is moved towards these equations by
Newton steps in the barrier's metric, which keep it inside the cone. What is left of the residual
is enclosed, the change that would remove it exactly is bounded, and every y within that bound is
proved to lie in the dual cone.
"""

from __future__ import annotations

import hashlib
import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple, TypeVar

import numpy as np

from cvxmetric.formulations.checks import Array
from cvxmetric.formulations.conic.faces import Face, face_of
from cvxmetric.formulations.conic.form import ConicForm
from cvxmetric.formulations.conic.membership import in_dual_cone
from cvxmetric.formulations.conic.newton import NewtonSystem
from cvxmetric.formulations.conic.rank import Basis, basis_of
from cvxmetric.proof.ball import Ball
from cvxmetric.proof.sparse import affine

MOST_STEPS = 6  # a dual with an interior has needed no more, and one without never ends
CORRECTIONS = 2  # with one factorisation
DAMPING = 0.9
SHORTEST_STEP = 0.01
SHIFTS = 1e-11, 1e-9, 1e-7, 1e-5, 1e-3, 1e-1, 10.0  # of a guess towards the centre, relatively
REMEMBERED = 6  # proofs, and faces: the driver offers the same dual more than once

Kept = TypeVar("Kept")


class Proof(NamedTuple):
    """Some z in the enclosure has T'z exactly feasible, and `dual` is that to rounding."""

    dual: Array
    bound: float
    face: Face
    enclosure: Ball


class Prover:
    def __init__(self, form: ConicForm) -> None:
        self.form, self.whole = form, Face.whole(form)
        self._bases: dict[bytes, Basis] = {}
        self._proofs: dict[bytes, Proof | None] = {}

    def basis(self, face: Face) -> Basis:
        key = _digest(face.T.indptr, face.T.indices, face.T.data)
        return _remember(self._bases, key, self._bases.get(key) or basis_of(face.form))

    def prove(self, guess: Array) -> Proof | None:
        if (key := _digest(guess)) in self._proofs:
            return self._proofs[key]
        proof = None
        for face, y in self._starts(guess):
            with suppress(np.linalg.LinAlgError):
                proof = self._repaired(face, y)
            if proof is not None:
                _remember(self._proofs, _digest(proof.dual), proof)
                break
        return _remember(self._proofs, key, proof)

    def _starts(self, guess: Array) -> Iterator[tuple[Face, Array]]:
        """Points inside a cone that are near the guess: in its own face, and in the whole."""
        form = self.form
        if face := face_of(form, guess):
            yield face, face.inverse @ guess
        if _is_inside(form, guess):
            yield self.whole, guess
            return
        rows, columns = form.units
        size = np.abs(guess / rows).max(initial=0) or np.abs(form.c * columns).max()
        error = np.abs((form.transposed @ guess - form.c) * columns).max()
        shifted = (guess + t * size * form.centre() for t in SHIFTS if 100 * t * size >= error)
        inside = (y for y in shifted if _is_inside(form, y))
        for _, y in zip(range(2), inside, strict=False):
            yield self.whole, y

    def _repaired(self, face: Face, y: Array) -> Proof | None:
        if not _is_inside(face.form, y) or not (basis := self.basis(face)).is_complete:
            return None
        form, columns = face.form, basis.columns
        reduced = replace(form, c=form.c[columns], A=form.A[:, columns])
        for _ in range(MOST_STEPS):
            residual, change = affine(form.transposed, -y, form.c), Ball(np.zeros(len(y)))
            system = NewtonSystem(reduced, form.gradient(y), y) if len(columns) else None
            for _ in range(CORRECTIONS):
                if system is not None:
                    step = system.multipliers(system.solve(residual.mid[columns], 0 * y)[1])
                    residual, change = affine(form.transposed, -step, residual), change + step
                enclosure = change + y + Ball(0 * y, basis.correction(form, residual))
                if in_dual_cone(form, enclosure):
                    return self._proof(face, enclosure)
            length = min(DAMPING * form.reach(y, change.mid, dual=True), 1.0)
            if not length > SHORTEST_STEP:
                break
            y = y + length * change.mid
        return None

    def _proof(self, face: Face, enclosure: Ball) -> Proof | None:
        value = self.form.offset - (affine(face.T, self.form.b) * enclosure).sum()
        bound = float(value.lower)
        return (
            Proof(face.T.T @ enclosure.mid, bound, face, enclosure) if bound > -math.inf else None
        )


def _is_inside(form: ConicForm, y: Array) -> bool:
    try:
        form.scalings(form.gradient(y), y)
    except np.linalg.LinAlgError:
        return False
    return True


def _digest(*arrays: Array) -> bytes:
    return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).digest()


def _remember(memory: dict[bytes, Kept], key: bytes, value: Kept) -> Kept:
    memory.pop(key, None)
    memory[key] = value
    for old in list(memory)[:-REMEMBERED]:
        memory.pop(old, None)
    return value
