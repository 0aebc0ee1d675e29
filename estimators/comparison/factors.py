"""From the answer of a hinge problem to the factors of its metrics."""

from __future__ import annotations

from collections.abc import Sequence

from cvxmetric.estimators.inputs import warn
from cvxmetric.formulations.checks import Array
from cvxmetric.formulations.operators.psd import signed_factors
from cvxmetric.solvers.solution import Solution


def hinge_factors(solution: Solution, blocks: Sequence[Array], remedy: str) -> list[Array]:
    """F_k with F_k F_k' = M_k, largest direction first. Warns if no direction pays its cost."""
    factors = [signed_factors(M)[0][:, ::-1] for M in blocks]
    if solution.converged and not any(F.size for F in factors):
        warn(f"the best metric is zero, so all samples coincide: {remedy}")
    return factors
