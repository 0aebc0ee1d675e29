"""A conic proof checked in exact rationals, with nothing of the package's verified arithmetic."""

import numpy as np
from flint import arb, ctx, fmpq, fmpq_mat

ZERO, NONNEGATIVE, SECOND_ORDER, ROTATED, SEMIDEFINITE, EXPONENTIAL, POWER = range(7)


def exact(value):
    return fmpq(*float(value).as_integer_ratio())


def matrix(rows):
    return fmpq_mat([[exact(value) for value in row] for row in rows])


def is_psd(rows):
    """By elimination. A zero pivot must have a zero row."""
    while rows:
        (pivot, *first), *rest = rows
        if pivot < 0 or (pivot == 0 and any(first)):
            return False
        rows = [
            [v - (row[0] * f / pivot if pivot else 0) for v, f in zip(row[1:], first, strict=True)]
            for row in rest
        ]
    return True


def is_inside(kind, y, alpha=0.0, dual=True):
    if kind == ZERO:
        return dual or y[0] == 0
    if kind in (NONNEGATIVE, SECOND_ORDER):
        return y[0] >= 0 and y[0] ** 2 >= sum(v * v for v in y[1:])
    if kind == ROTATED:
        return min(y[:2]) >= 0 and 2 * y[0] * y[1] >= sum(v * v for v in y[2:])
    if kind == SEMIDEFINITE:
        side, entries = int((2 * len(y)) ** 0.5), iter(y)
        upper = {(i, j): next(entries) for i in range(side) for j in range(i, side)}
        entry = lambda i, j: upper[min(i, j), max(i, j)] / (2 if dual and i != j else 1)  # noqa: E731
        return is_psd([[entry(i, j) for j in range(side)] for i in range(side)])
    before, ctx.prec = ctx.prec, 400
    try:
        return (
            _is_in_exponential(*y, dual) if kind == EXPONENTIAL else _is_in_power(*y, alpha, dual)
        )
    finally:
        ctx.prec = before


def _is_in_exponential(u, v, w, dual):
    if dual:
        return min(v, w) >= 0 if u == 0 else u < 0 and -u * arb(v / u - 1).exp() <= w
    return u <= 0 <= w if v == 0 else v > 0 and v * arb(u / v).exp() <= w


def _is_in_power(u, v, w, alpha, dual):
    a, b = exact(alpha), 1 - exact(alpha)
    u, v = (u / a, v / b) if dual else (u, v)
    return min(u, v) >= 0 and (w == 0 or arb(u) ** arb(a) * arb(v) ** arb(b) >= abs(w))


def exact_data(program):
    """A, b, c and the offset, as dense rational matrices."""
    count = len(program.columns)
    *rows, cost = program.exact(np.arange(len(program.b.mid)), with_cost=True)
    A = fmpq_mat([[row.get(k, 0) for k in range(count)] for row in rows])
    b = fmpq_mat([[row.get(-1, 0)] for row in rows])
    return A, b, fmpq_mat([[cost.get(k, 0)] for k in range(count)]), cost.get(-1, 0)


def meeting(equations, right, proposal):
    """The proposal's vector after the least weighted change that meets its chosen equations."""
    start = matrix(proposal.vector[:, None]) + matrix(proposal.correction[:, None])
    chosen = proposal.equations.independent.tolist()
    if not chosen:
        return start
    rows, missing = equations.tolist(), (right - equations * start).tolist()
    # The kernel rounds each weight to a power of two.
    weights = [exact(w and 2.0 ** np.floor(np.log2(w))) for w in proposal.equations.weights]
    part = fmpq_mat([rows[k] for k in chosen])
    weighted = fmpq_mat(
        [[v * w * w for v, w in zip(rows[k], weights, strict=True)] for k in chosen]
    )
    shares = (part * weighted.transpose()).solve(fmpq_mat([missing[k] for k in chosen]))
    return start + weighted.transpose() * shares


def assert_inside(program, values, dual):
    rows = program.rows
    alphas = program.at_origin.mid[rows.alphas]
    for kind, start, size, alpha in zip(rows.kinds, rows.starts, rows.sizes, alphas, strict=True):
        assert is_inside(kind, values[start : start + size], alpha, dual), "outside the cone"


def proved_bound(checks, proposal, cost_factor=1):
    """The value of an exact dual near the proposal. It asserts that there is one.

    A residual is charged to its column's range, which other tests hold against feasible points.
    """
    program = checks.in_bases(proposal.bases).program
    A, b, c, offset = exact_data(program)
    c *= cost_factor
    y = meeting(A.transpose(), c, proposal)
    assert_inside(program, y.entries(), dual=True)
    value = offset * cost_factor - (b.transpose() * y)[0, 0]
    residuals = (c - A.transpose() * y).entries()
    for residual, lower, upper in zip(residuals, *checks.ranges(proposal.cutoff), strict=True):
        if residual:
            end = lower if residual > 0 else upper
            assert np.isfinite(end), "a free column has a residual"
            value += residual * exact(end)
    return value


def feasible_value(checks, proposal):
    """The objective of an exact point near the proposal. It asserts that the point is feasible."""
    program = checks.program
    A, b, c, offset = exact_data(program)
    x = meeting(A, -b, proposal)
    assert_inside(program, (A * x + b).entries(), dual=False)
    return offset + (c.transpose() * x)[0, 0]
