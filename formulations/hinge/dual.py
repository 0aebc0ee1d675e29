"""Shrinking a hinge program's multipliers until every slack C_k + G_k(lam) is PSD."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy import linalg

from cvxmetric.formulations.checks import Array
from cvxmetric.formulations.hinge.program import HingeProgram
from cvxmetric.formulations.operators.psd import EPSILON, whitener

NEGLIGIBLE = 1e-11  # a relative loss of the bound that is not worth another attempt


def feasible_multipliers(program: HingeProgram, lam: Array) -> Array:
    """The better of two repairs of 0 <= lam <= c, each with room for rounding.

    One scales all of lam. The other scales only the part that pushes (b_p < 0), and loses far
    less where the two parts nearly cancel and dwarf C.
    """
    pushing = np.where(program.offsets < 0, lam, 0.0)
    pulling = lam - pushing
    costs, pulls, pushes = [], [], []
    sums = zip(_sums(program, pulling), _sums(program, pushing), strict=True)
    for T, C, (pull, push) in zip(program.cost_whiteners, program.costs, sums, strict=True):
        costs.append(T.T @ C @ T)
        pulls.append(T.T @ pull @ T)
        pushes.append(T.T @ push @ T)

    noises = [_noise(pull) + _noise(push) for pull, push in zip(pulls, pushes, strict=True)]
    lowest = (np.linalg.eigvalsh(pull + push)[0] for pull, push in zip(pulls, pushes, strict=True))
    overshoot = max(noise - low for noise, low in zip(noises, lowest, strict=True))
    repairs = [lam / max(overshoot, 1.0)]
    if overshoot > 1 + NEGLIGIBLE and pulling.any():
        repairs.append(pulling + _push_fraction(costs, pulls, pushes) * pushing)
    if overshoot > 1 + NEGLIGIBLE and max(noises) > NEGLIGIBLE:
        # Rounding hides the answer. A congruence keeps it, and evens out the scales.
        sizes = zip(program.costs, program.operator.magnitude(lam), strict=True)
        even = program.congruent([whitener(C + size) for C, size in sizes])
        fraction = _push_fraction(even.costs, _sums(even, pulling), _sums(even, pushing))
        repairs.append(pulling + fraction * pushing)
    return min(repairs, key=lambda repaired: float(program.offsets @ repaired))


def _sums(program: HingeProgram, lam: Array) -> list[Array]:
    return program.operator.adjoint(lam) if lam.any() else [0 * C for C in program.costs]


def _noise(matrix: Array) -> float:
    return 8 * len(matrix) * EPSILON * float(np.linalg.norm(matrix))


def _push_fraction(
    costs: Sequence[Array], pulls: Sequence[Array], pushes: Sequence[Array]
) -> float:
    """A t <= 1, close to the largest, with every C + pull + t push verified PSD; else 0.

    With t = 0 no multiplier raises the bound, so that repair is never the better one.
    """
    bases = [C + pull for C, pull in zip(costs, pulls, strict=True)]
    blocks = list(zip(bases, pushes, strict=True))
    if all(_clearly_psd(base, push) for base, push in blocks):
        return 1.0
    largest = 1.0
    for base, push in blocks:
        identity = np.eye(len(base))
        try:
            ratios = linalg.eigvalsh(
                2 * _noise(push) * identity - push, base - 2 * _noise(base) * identity
            )
        except linalg.LinAlgError:
            return 0.0
        largest = max(largest, ratios[-1])
    return 1 / largest if all(_clearly_psd(base, push / largest) for base, push in blocks) else 0.0


def _clearly_psd(base: Array, push: Array) -> bool:
    margin = (_noise(base) + _noise(push)) * np.eye(len(base))
    return not linalg.lapack.dpotrf(base + push - margin)[1]
