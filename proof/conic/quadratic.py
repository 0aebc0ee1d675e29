"""Quadratic forms x'P x, which a conic form can only hold through a factor of P.

A rounded factor F gives another function. So the kernel proves x'P x >= |F x|^2 - sum_i e_i x_i^2,
and keeps the form's own value for scoring points. For a definite P the e_i can be zero. Otherwise
their sum must be bounded by the constraints.
"""

from __future__ import annotations

import math

import numpy as np
from scipy import sparse

from cvxmetric.proof.ball import OUTWARD, TINY, Array, Ball, Indices, gamma, quietly
from cvxmetric.proof.conic.equations import gram_matrix
from cvxmetric.proof.conic.program import Model, Program
from cvxmetric.proof.conic.ranges import column_ranges
from cvxmetric.proof.conic.tape import ZERO
from cvxmetric.proof.sparse import BallMatrix, magnified


@quietly
def deficits(P: BallMatrix, F: sparse.csr_array) -> Array:
    """An e >= 0 that makes P - F'F + diag(e) diagonally dominant once scaled, so PSD (lemma 6)."""
    scale = np.sqrt(np.abs(P.mid.diagonal()))
    scale[scale == 0] = scale.max() or 1.0
    terms = int(np.bincount(F.indices).max(initial=0))
    remainder = P.mid - sparse.csr_array(gram_matrix(F.T.tocsr()))
    # Its rounding is within gamma |F|'|F|, and one more for the subtraction (lemma 2).
    errors = gamma(terms + 2) * magnified(abs(F).T, magnified(abs(F), 1 / scale))
    errors += magnified(P.rad + P.rad.T, 1 / scale) + gamma(2) * magnified(
        abs(remainder), 1 / scale
    )
    off_diagonal = abs(remainder - sparse.diags_array(remainder.diagonal()))
    spread = errors + magnified(off_diagonal + off_diagonal.T, 0.5 / scale)
    underflow = (terms + 4) * TINY * scale * np.sum(1 / scale)
    shortfall = Ball(scale * spread * OUTWARD + underflow) - remainder.diagonal()
    return np.maximum(shortfall.upper, 0)


@quietly
def deficit_bound(model: Model, x: Indices, e: Array) -> float:
    """The most that sum_i e_i x_i^2 can be at a feasible point."""
    program = Program.of(model, lambda s: s.name == "quad_form" and (s.inputs[3] != ZERO).any())
    sizes = magnified(program.coefficients(x).largest, column_ranges(program).largest)
    largest = Ball(sizes) + program.at_origin[x].largest
    bound = float((largest * largest * e)[e > 0].sum().upper)
    return bound if bound < math.inf else math.inf
