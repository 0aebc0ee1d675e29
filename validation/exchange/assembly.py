"""From the rows and cones that a reader found to a problem. Every format ends here."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from cvxmetric.datasets.account import Account
from cvxmetric.formulations.checks import Array, Indices, TooLargeError
from cvxmetric.formulations.conic import ConicProblem
from cvxmetric.formulations.conic.form import ConicForm
from cvxmetric.formulations.conic.variables import Variables
from cvxmetric.proof.conic.cones import Kind
from cvxmetric.proof.conic.equations import DENSE_SHARE, ldl

# A few bytes can declare any size, and a row or a variable takes up to 700 bytes of memory.
MOST_ROWS = 5_000_000  # this admits one PSD block of side 3,000
FREE_ROWS = 250_000  # so many cost little, however few numbers the file gives
ROWS_A_NUMBER = 2_000  # beyond those; enough for any block whose diagonal is given
CLEARLY_NEGATIVE = 1e-6  # an eigenvalue, beside the largest entry, that no rounding explains


class Block(NamedTuple):
    """A x + b lies in cones that take its rows in order. A linear cone may have any size.

    The other fields have one entry for each cone, or one for all.
    """

    A: Any
    b: Array
    kinds: Any
    sizes: Any
    owners: Any  # the cone's place among the constraints' names
    alphas: Any = 0.0


class Objective(NamedTuple):
    """x'Q x / 2 + c'x + offset, in the file's own sense."""

    c: Array
    offset: float = 0.0
    Q: Any = None
    maximised: bool = False


def refuse_large(count: float, what: str) -> None:
    """To be called with a size that a file declares, before anything of that size is made."""
    if count > MOST_ROWS:
        raise TooLargeError(f"it has {count:,.0f} {what}, and the limit is {MOST_ROWS:,}")


def refuse_hollow(rows: int, numbers: int) -> None:
    """A large size with almost no data is a mistake in the header, and a costly one."""
    if rows > max(FREE_ROWS, ROWS_A_NUMBER * numbers):
        raise TooLargeError(
            f"it declares {rows:,} rows or variables, but its coefficients number only "
            f"{numbers:,}; the limit is {FREE_ROWS:,}, or {ROWS_A_NUMBER:,} for each coefficient"
        )


def triangle_sizes(sides: Any) -> Any:
    return sides * (sides + 1) // 2


def starts(sizes: Indices) -> Indices:
    return np.cumsum(sizes) - sizes


def with_infinities(
    lower: Array, upper: Array, infinite: float, account: Account
) -> tuple[Array, Array]:
    """Limits without those that are a format's way to write infinity, of which a note is made."""
    is_low = np.isfinite(lower) & (lower <= -infinite)
    is_high = np.isfinite(upper) & (upper >= infinite)
    if is_low.any() or is_high.any():
        account.note(f"limits of {infinite:g} or more in size are read as infinite")
    return np.where(is_low, -np.inf, lower), np.where(is_high, np.inf, upper)


def bounded_rows(A: Any, lower: Array, upper: Array, owners: Indices) -> list[Block]:
    """lower <= A x <= upper, where a side may be infinite. Each row has an owner."""
    if (lower == np.inf).any() or (upper == -np.inf).any():
        raise ValueError("a row has a lower limit of +infinity or an upper limit of -infinity")
    A = sparse.csr_array(A)
    is_equality = lower == upper
    has_lower = np.isfinite(lower) & ~is_equality
    has_upper = np.isfinite(upper) & ~is_equality
    return [
        Block(A[is_equality], -lower[is_equality], Kind.ZERO, 1, owners[is_equality]),
        Block(A[has_lower], -lower[has_lower], Kind.NONNEGATIVE, 1, owners[has_lower]),
        Block(-A[has_upper], upper[has_upper], Kind.NONNEGATIVE, 1, owners[has_upper]),
    ]


def assembled(
    objective: Objective,
    blocks: Sequence[Block],
    names: Sequence[str],
    variables: Variables | None = None,
) -> ConicProblem:
    """The problem, with every number as it is given: only signs and factors of two are applied."""
    if not len(objective.c):
        raise ValueError("it has no variables")
    if variables and ((variables.lower == np.inf) | (variables.upper == -np.inf)).any():
        raise ValueError("a variable has a lower bound of +infinity or an upper bound of -infinity")
    sign = -1.0 if objective.maximised else 1.0
    form, owners = _form(sign * objective.c, sign * objective.offset, blocks)
    if objective.Q is None or not objective.Q.count_nonzero():
        return ConicProblem.of_form(form, names, owners, variables, None, objective.maximised)
    P = sparse.csr_array(sign / 2 * objective.Q)
    P.eliminate_zeros()
    cause = f"its quadratic objective is not {'concave' if objective.maximised else 'convex'}"
    if _is_clearly_indefinite(P):
        raise ValueError(cause)
    try:
        return ConicProblem.of_form(form, names, owners, variables, P, objective.maximised)
    except ValueError as error:
        if "not convex" not in str(error):
            raise
        raise ValueError(cause) from None  # the original advises on a CVXPY model


def _form(c: Array, offset: float, blocks: Sequence[Block]) -> tuple[ConicForm, Indices]:
    """The form, and each row's owner. Cones of one kind are adjacent, which is quicker to write."""
    fields = (np.broadcast_arrays(*map(np.atleast_1d, block[2:])) for block in blocks)
    kinds, sizes, owners, alphas = map(np.concatenate, zip(*fields, strict=True))
    kinds, sizes, owners = (part.astype(np.intp) for part in (kinds, sizes, owners))
    # The smallest cones only give their rows a sign.
    kinds[(sizes == 1 + (kinds == Kind.ROTATED)) & (kinds != Kind.ZERO)] = Kind.NONNEGATIVE
    rows = np.argsort(np.repeat(kinds, sizes), kind="stable")
    A = sparse.vstack([sparse.csr_array(block.A) for block in blocks], format="csr")[rows]
    A.eliminate_zeros()
    b = np.concatenate([block.b for block in blocks])[rows]

    is_linear = kinds <= Kind.NONNEGATIVE
    order = np.argsort(kinds, kind="stable")
    cones = np.repeat(order, np.where(is_linear, sizes, 1)[order])
    own_sizes = np.where(is_linear, 1, sizes)[cones]
    form = ConicForm(c, offset, A, b, kinds[cones], own_sizes, alphas[cones])
    return form, np.repeat(owners, sizes)[rows]


def _is_clearly_indefinite(P: sparse.csr_array) -> bool:
    """A sparse test. The exact one that follows it would make an indefinite matrix dense."""
    order = P.shape[0]
    if P.nnz > DENSE_SHARE * order**2:
        return False
    shift = CLEARLY_NEGATIVE * abs(P).max() * sparse.eye_array(order)
    try:
        _, pivots, _ = ldl(P + shift).factors()
    except np.linalg.LinAlgError:
        return True
    return bool((pivots < 0).any())
