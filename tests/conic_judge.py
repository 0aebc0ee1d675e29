"""A conic proof checked in exact rationals, with nothing of the package's verified arithmetic."""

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


def proved_bound(form, proof):
    """The value of an exactly feasible dual near the proof's. It asserts that there is one."""
    A, T, c = matrix(form.A.toarray()), matrix(proof.face.T.toarray()), matrix(form.c[:, None])
    z, equations = matrix(proof.enclosure.mid[:, None]), (T * A).transpose()
    # The least change, measured in the enclosure's radii, that meets the equations.
    count, radii = len(form.c), [exact(r) for r in proof.enclosure.radii]
    weighted = fmpq_mat(
        [[v * r * r for v in row] for row, r in zip((T * A).tolist(), radii, strict=True)]
    )
    system = zip((equations * weighted).tolist(), (c - equations * z).tolist(), strict=True)
    echelon, rank = fmpq_mat([left + right for left, right in system]).rref()
    step = fmpq_mat(count, 1)
    for row in echelon.tolist()[:rank]:
        pivot = next(k for k, value in enumerate(row) if value)
        assert pivot < count, "A'y = c has no solution"
        step[pivot, 0] = row[-1]
    y = T.transpose() * (z + weighted * step)
    assert A.transpose() * y == c
    for kind, start, size, alpha in zip(
        form.kinds, form.starts, form.sizes, form.alphas, strict=True
    ):
        assert is_inside(kind, y.entries()[start : start + size], alpha), "outside the dual cone"
    return exact(form.offset) - (matrix([form.b]) * y)[0, 0]
