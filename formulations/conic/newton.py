"""The equations of a Newton step in a conic program.

With R the cones' scaling and dy = R'w, they are A'R'w = p and R A dx + w = q. An equality's row
has R = 1 and no term in w.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from scipy import sparse

from cvxmetric.formulations.checks import Array, Indices
from cvxmetric.formulations.conic.cones.cone import Scaling
from cvxmetric.formulations.conic.cones.semidefinite import Congruence
from cvxmetric.formulations.conic.factorisation import Block, Factorisation, refuse_dense
from cvxmetric.formulations.conic.form import ConicForm
from cvxmetric.formulations.conic.schur import SchurComplement, WideCone
from cvxmetric.proof.ball import UNIT

# The identity block is scaled to this, so that pivoting does not form the normal equations and
# square the condition number (Bjorck, 1967).
IDENTITY = 1e-4
COLUMN_SHIFT, EQUALITY_SHIFT = 1e-16, 1e-18  # for dependent columns and rows
REGULARISATION = 1e-9  # without pivoting, rounding errors grow like its inverse
MOST_REFINEMENTS = 8
# A solve is poor if it leaves this many times what is wanted, more than this share of p, and more
# of its first residual than rounding would.
POOR, FINE, ROUNDING = 100, 1e-7, 1e-13
REFINED = 1e-11  # of the first residual: if a regularised solve leaves more, pivoting is needed


class Step(NamedTuple):
    x: Array
    w: Array
    y: Array  # R'w


class NewtonSystem:
    """Raises LinAlgError unless s and y are strictly inside their cones."""

    def __init__(self, form: ConicForm, s: Array, y: Array, pivoting: bool = False) -> None:
        self.form, self.scalings = form, form.scalings(s, y)
        self.pivoting = pivoting  # it is turned on when a solve needs it
        self._build(by_qr=False)

    def _build(self, by_qr: bool) -> None:
        form = self.form
        count = len(form.c)
        factors, signs = [sparse.csr_array((0, count))], [np.empty(0)]
        wide: list[tuple[Congruence, WideCone]] = []
        for cone, scaling, cones in zip(form.cones, self.scalings, form.wide_cones, strict=True):
            if not (cones and isinstance(scaling, Congruence)):
                factor, sign = scaling.factor()
                factors.append(factor @ form.A[cone.rows.ravel()])
                signs.append(sign)
                continue
            for one in cones:
                if by_qr and one.suits_qr:
                    U = sparse.csr_array(one.schur.triangular_root(scaling.G[one.k]))
                    entries = U.data, one.columns[U.indices], U.indptr
                    factors.append(sparse.csr_array(entries, (U.shape[0], count)))
                    signs.append(np.ones(U.shape[0]))
                else:
                    wide.append((scaling, one))
        self.rows, self.signs = sparse.vstack(factors, format="csr"), np.concatenate(signs)
        # By a QR factor, if a solve is poor.
        self.may_improve = any(one.suits_qr for _, one in wide)
        self._factor(wide)

    def _factor(self, wide: list[tuple[Congruence, WideCone]]) -> None:
        """A PSD cone whose entries are variables is eliminated with them, if that leaves less."""
        count = len(self.form.c)
        shared = np.bincount(np.concatenate([[], *(w.columns for _, w in wide)]).astype(int)) > 1
        blocks: list[Block] = []
        self.variables: list[tuple[Congruence, int, Indices, sparse.csr_array]] = []
        is_kept = np.ones(count + len(self.signs), dtype=bool)
        for scaling, one in wide:
            columns, inverse = one.columns, one.inverse_transpose
            if inverse is not None and not shared[columns].any():
                border = self.rows[:, columns]
                touched = np.flatnonzero(np.diff(border.indptr))
                if len(touched) < len(columns):
                    refuse_dense(len(touched))
                    schur = SchurComplement(one.cone, inverse @ border[touched].T)
                    blocks.append((count + touched, -schur.at(scaling.inverse[one.k].T)))
                    self.variables.append((scaling, one.k, columns, inverse))
                    is_kept[columns] = False
                    continue
            refuse_dense(len(columns))
            blocks.append((columns, one.schur.at(scaling.G[one.k])))
        self.kept = np.flatnonzero(is_kept)
        self.unit = self._units(blocks, is_kept[:count])
        scaled = self.rows.multiply(self.unit[:count]).multiply(self.unit[count:, None])
        shifts = np.where(self.signs, self.signs * self.unit[count:] ** 2, EQUALITY_SHIFT)
        matrix = sparse.block_array([[None, scaled.T], [scaled, None]], format="csr")
        matrix += sparse.diags_array(np.concatenate([np.full(count, COLUMN_SHIFT), -shifts]))
        for where, block in blocks:
            block *= self.unit[where]
            block *= self.unit[where, None]
        on_rows = np.where(self.signs, 0.0, -REGULARISATION * IDENTITY)
        regularisation = np.concatenate([np.full(count, REGULARISATION / IDENTITY), on_rows])
        self.factorisation = Factorisation(
            matrix if is_kept.all() else matrix[self.kept][:, self.kept],
            [(np.searchsorted(self.kept, where), block) for where, block in blocks],
            regularisation[self.kept],
            self.pivoting,
        )

    def _units(self, blocks: list[Block], is_kept: Array) -> Array:
        """Scales that give the columns, and then the equalities, a length of 1."""
        count, squares, is_cone = len(is_kept), self.rows.power(2), self.signs != 0
        diagonal = np.concatenate([squares.T @ is_cone, np.zeros(len(is_cone))])
        for where, block in blocks:
            diagonal[where] += np.abs(np.diagonal(block))
        columns = _reciprocal(diagonal[:count]) * is_kept
        rows = _reciprocal(squares @ columns + diagonal[count:])
        # A column that only equalities hold takes its scale from them.
        lone = _reciprocal(squares.T @ rows)
        columns = np.where(columns > 0, columns, np.where(lone > 0, lone, self.form.units[1] ** 2))
        rows = _reciprocal(squares @ (columns * is_kept) + diagonal[count:])
        rows = np.where(is_cone, 1 / (1 + diagonal[count:] * IDENTITY), rows + (rows == 0))
        return np.sqrt(np.concatenate([columns / IDENTITY, rows * IDENTITY]))

    def _each(self, method: str, v: Array) -> Array:
        pairs = zip(self.form.cones, self.scalings, strict=True)
        return self.form.joined(getattr(scaling, method)(v[cone.rows]) for cone, scaling in pairs)

    def scaled(self, v: Array) -> Array:
        """R v."""
        return self._each("apply", v)

    def multipliers(self, w: Array) -> Array:
        """R'w."""
        return self._each("adjoint", w)

    def point(self) -> Array:
        """R s."""
        return self.form.joined(scaling.point for scaling in self.scalings)

    def target(self, mu: float, ds: Array, w: Array) -> Array:
        """The q of a step to the central path at mu, given a predictor step."""
        pairs: list[tuple[Indices, Scaling]] = [
            (cone.rows, scaling)
            for cone, scaling in zip(self.form.cones, self.scalings, strict=True)
        ]
        return self.form.joined(scaling.target(mu, ds[rows], w[rows]) for rows, scaling in pairs)

    def reach(self, v: Array, change: Array, scaled_change: Array, dual: bool) -> float:
        """How far the slacks or the multipliers v may move. PSD cones need only R's view of it."""
        lengths = [math.inf]
        for cone, scaling in zip(self.form.cones, self.scalings, strict=True):
            if isinstance(scaling, Congruence):
                lengths.append(scaling.reach(scaled_change[cone.rows]))
            else:
                lengths.append(cone.reach(v[cone.rows], change[cone.rows], dual))
        return min(lengths)

    def solve(self, p: Array, q: Array, accuracy: float = 0.0) -> Step:
        """It is refined while that helps, or until it leaves this share of p and the equalities."""
        form, exact, count = self.form, self.form.equalities, len(p)
        units = np.concatenate([self.unit[:count], self.unit[count:][self.signs == 0]])
        w = np.where(exact, 0.0, q)
        step, best = Step(np.zeros(count), w, self.multipliers(w)), math.inf
        residual = np.concatenate([form.transposed @ step.y - p, q[exact]])
        first = float(np.linalg.norm(units * residual))
        wanted = accuracy * np.linalg.norm(units * np.concatenate([p, q[exact]]))
        for _ in range(MOST_REFINEMENTS):
            change, free = self._solve_reduced(residual[:count], residual[count:])
            dx, w = step.x + change, step.w - np.where(exact, 0.0, self.scaled(form.A @ change))
            w[exact] -= free
            dy = self.multipliers(w)
            residual = np.concatenate([form.transposed @ dy - p, (q - form.A @ dx)[exact]])
            size = float(np.linalg.norm(units * residual))
            is_slow = not size < best / 2
            if size < best:
                step, best = Step(dx, w, dy), size
            if is_slow or best <= max(wanted, 10 * UNIT * first):
                break
        if self.factorisation.is_regularised and not best <= REFINED * first:
            self.pivoting = True
            self._build(by_qr=False)
            return self.solve(p, q, accuracy)
        enough = max(POOR * wanted, ROUNDING * first, FINE * np.linalg.norm(units[:count] * p))
        if self.may_improve and not best <= enough:
            self._build(by_qr=True)
            return self.solve(p, q, accuracy)
        if best == math.inf:
            raise np.linalg.LinAlgError("the Newton equations are singular")
        return step

    def _solve_reduced(self, first: Array, second: Array) -> tuple[Array, Array]:
        """(dx, v) with A'R'R A dx + E'v = first over the cones' rows, and E dx = second."""
        count, is_exact = len(first), self.signs == 0
        right = np.concatenate([first, -self.rows @ self._of_variables(first)])
        right[count:][is_exact] += second
        solved = np.zeros(len(right))
        solved[self.kept] = self.factorisation.solve((self.unit * right)[self.kept])
        solved *= self.unit
        dx = solved[:count] + self._of_variables(first - self.rows.T @ solved[count:])
        return dx, solved[count:][is_exact]

    def _of_variables(self, right: Array) -> Array:
        """(A'R'R A)^-1 right, in the eliminated variables."""
        result = np.zeros(len(right))
        for scaling, k, columns, part in self.variables:
            result[columns] = part.T @ scaling.unscaled(
                scaling.preimage(part @ right[columns], k), k
            )
        return result


def _reciprocal(values: Array) -> Array:
    return np.divide(1.0, values, out=np.zeros(len(values)), where=values > 0)
