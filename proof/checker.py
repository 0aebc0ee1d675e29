"""Check a cvxmetric proof file, with integers and their ratios alone: python checker.py PROOF

The file holds a convex problem, a point, a dual point, and the claim lower <= optimum <= upper.
A feasible point's objective is at least the optimum; a feasible dual point's value is at most it.
Exit status: 0 the claim is proved, 1 it is not, 2 the file is broken or past a limit below.
"""

import hashlib
import json
import re
import sys
from decimal import MAX_EMAX, MIN_EMIN, ROUND_CEILING, ROUND_FLOOR, Context
from fractions import Fraction
from math import lcm
from operator import mul, sub
from typing import Any

MOST_BYTES, MOST_VALUES = 1 << 27, 5_000_000  # in the file
MOST_WORK, MOST_BITS = 6 * 10**10, 1 << 33  # for one stage: about a minute, and 1 GiB
KEYS, NUMBER = "format version problem lower upper point dual", r"-?[0-9]+(/[1-9][0-9]*)?"
Rows = list[list[Any]]
Found = tuple[str, Fraction, Fraction | None]  # the problem, the dual's value, the point's value
NotProved = ArithmeticError  # a claim that does not follow; a broken file is a ValueError


def require(condition: object, message: str, error: type[Exception] = ValueError) -> None:
    if not condition:
        raise error(message)


def afford(products: int, bits: int, kept: int = 0) -> None:
    """Refuse too many products with results of this size, or too many kept, before making any."""
    work, memory = (products + 100) * (50 + (bits // 60) ** 2), kept * (bits + 300)
    require(work <= MOST_WORK and memory <= MOST_BITS, "the proof is too large to check")


def size(*tables: Rows) -> int:  # the bits of the largest product of one entry from each table
    return sum(max(n.bit_length() for row in rows for n in row) for rows in tables)


def cut(flat: list[Any], width: int) -> Rows:
    return [flat[start : start + width] for start in range(0, len(flat), width)]


def joined(rows: Any) -> list[Any]:
    return [entry for row in rows for entry in row]


def flip(rows: Rows) -> Rows:  # the transpose
    return [list(column) for column in zip(*rows, strict=True)]


def dot(left: Any, right: Any) -> int:
    return sum(map(mul, left, right))


def times(left: Rows, right: Rows) -> Rows:
    count, columns = len(left) * len(right[0]), flip(right)
    afford(count * (len(right) + 8), size(left, right), count)
    return [[dot(row, column) for column in columns] for row in left]


def is_psd(matrix: Rows) -> bool:
    """Bareiss's elimination: each pivot is a principal minor, and each division is exact."""
    afford(len(matrix) ** 3 // 12, 2 * len(matrix) * (size(matrix) + 8))
    rows, previous = [row[i:] for i, row in enumerate(matrix)], 1  # the upper triangle
    while rows:
        (pivot, *edge), *rows = rows
        if pivot < 0 or (pivot == 0 and any(edge)):
            return False
        for i, row in enumerate(rows if pivot else []):
            rows[i] = [(pivot * a - edge[i] * edge[j]) // previous for j, a in enumerate(row, i)]
        previous = pivot or previous
    return matrix == flip(matrix)


def fields(value: Any, name: str, keys: str) -> list[Any]:
    require(type(value) is dict and set(value) == set(keys.split()), f"{name} must hold: {keys}")
    return [value[key] for key in keys.split()]


def listed(value: Any, name: str, count: int | None = None) -> list[Any]:
    fits = type(value) is list and len(value) == (count or len(value) or 1)
    require(fits, f"{name} must be a list of length {count or '1 or more'}")
    return value


def integer(text: str) -> int:  # in halves, as int() refuses long text
    if (half := len(text) // 2) < 300:
        return int(text)
    return integer(text[:-half]) * 10**half + integer("-" * (text[0] == "-") + text[-half:])


def table(value: Any, name: str, height: int, width: int) -> tuple[Rows, int]:
    """Rows of numbers, as integers over their common denominator."""
    texts = joined(listed(row, f"each row of {name}", width) for row in listed(value, name, height))
    legible = all(type(text) is str and re.fullmatch(NUMBER, text) for text in texts)
    require(legible, f'each number in {name} must be text such as "12" or "-3/8"')
    afford(len(texts), 7 * max(map(len, texts)))
    ratios = [(top, bottom or "1") for top, _, bottom in (text.partition("/") for text in texts)]
    bottoms, unit = {bottom for _, bottom in ratios}, 1
    for bottom in bottoms:
        afford(len(texts), 2 * (unit := lcm(unit, integer(bottom))).bit_length(), len(texts))
    factors = {bottom: unit // integer(bottom) for bottom in bottoms}
    return cut([integer(top) * factors[bottom] for top, bottom in ratios], width), unit


def number(value: Any, name: str) -> Fraction:
    [[top]], unit = table([[value]], name, 1, 1)
    require(top >= 0, f"{name} must not be negative")
    return Fraction(top, unit)


def read_views(views: Any, pairs: Any) -> tuple[Rows, int, list[int], Rows]:
    """(The rows that pairs use, their views side by side; denominator; widths; pairs in those.)"""
    n = len(listed(listed(views, "views")[0], "a view"))
    ends = joined(listed(pair, "a pair", 2) for pair in listed(pairs, "pairs"))
    require(all(type(i) is int and 0 <= i < n for i in ends), "a pair must hold row numbers")
    place = {i: rank for rank, i in enumerate(set(ends))}
    shaped = [(view, len(listed(listed(view, "a view", n)[ends[0]], "a row"))) for view in views]
    rows = [joined(listed(view[i], "a view's row", width) for view, width in shaped) for i in place]
    X, unit = table(rows, "views", len(rows), len(rows[0]))
    return X, unit, [width for _, width in shaped], cut([place[i] for i in ends], 2)


def check_step(problem: Any, point: Any, dual: Any, ray: bool) -> Found:
    """min tr M + sum c_p [y_p (<A_p, M> - b_p)]+ over PSD M; A_p is the views' mean of u_p u_p'."""
    _, views, pairs, y, *_ = fields(problem, "problem", "kind views pairs labels mu beta C alpha")
    (samples, unit, widths, pairs), hard = read_views(views, pairs), problem["C"] == "inf"
    mu, beta, alpha = (number(problem[name], name) for name in ("mu", "beta", "alpha"))
    C, K, d, P = 0 if hard else number(problem["C"], "C"), len(widths), widths[0], len(pairs)
    require(all(type(s) is int and s**2 == 1 for s in listed(y, "labels", P)), "labels are 1 or -1")
    require(set(widths) == {d} and alpha <= 1, "the views' widths differ, or alpha is above 1")
    afford(d**3 // 12, 16 * d)  # the least that the slack's test can cost
    classes, X = [(1, mu, alpha * C), (-1, beta, (1 - alpha) * C)], cut(joined(samples), d)
    lower, upper = Fraction(0), None
    if point is not None:  # M = L N L'
        L, N = fields(point, "point", "factor core")
        r = len(listed(N, "core"))
        (L, l_unit), (N, n_unit) = table(L, "factor", d, r), table(N, "core", r, r)
        require(is_psd(N), "the core is not symmetric and PSD", NotProved)
        LN, m_unit = times(L, N), l_unit**2 * n_unit
        Z, Y = (cut(joined(times(X, F)), K * r) for F in (L, LN))
        upper, scale = Fraction(dot(joined(L), joined(LN)), m_unit), K * unit**2 * m_unit
        afford(3 * P * K * r, size(Z, Y), P)
        squares = [dot(map(sub, Z[i], Z[j]), map(sub, Y[i], Y[j])) for i, j in pairs]
        for sign, b, c in classes:
            top, bottom = (b * scale).as_integer_ratio()  # <A_p, M> is squares[p] / scale
            afford(P, size([squares, [top]], [[bottom]]))
            over = sum(max(sign * (squares[p] * bottom - top), 0) for p in range(P) if y[p] == sign)
            require(not (hard and over), "the point breaks a hard constraint", NotProved)
            upper += c * Fraction(over, bottom * scale)
    # The dual: max -sum y_p b_p lam_p over 0 <= lam <= c with I + sum y_p lam_p A_p PSD.
    ([lam], lam_unit), sums = table([dual], "dual", 1, P), [[0] * (K * d) for _ in samples]
    for sign, b, c in classes:
        own = [0, *(lam[p] for p in range(P) if y[p] == sign)]
        inside = min(own) >= 0 and (hard or max(own) <= c * lam_unit)
        require(inside, "a multiplier is negative, or above its weight", NotProved)
        lower -= sign * b * Fraction(sum(own), lam_unit)
    afford(6 * P * K * d, size(X, [lam]), len(X) * d)
    for (i, j), weight in zip(pairs, map(mul, y, lam), strict=True):
        for a, e in ((i, j), (j, i)) if weight else ():  # u u' = x_i u' - x_j u'
            u = map(sub, samples[a], samples[e])
            sums[a] = [total + weight * entry for total, entry in zip(sums[a], u, strict=True)]
    slack = times(flip(X), cut(joined(sums), d))
    for i in range(0 if ray else d):  # without I, every multiple of lam is feasible too
        slack[i][i] += K * unit**2 * lam_unit
    require(is_psd(slack), "the dual slack is not PSD", NotProved)
    require(not ray or (hard and lower > 0), "the dual shows no conflict", NotProved)
    return f"MetricStep (eq. {3 if hard else 4}; {K} views, d={d}, {P} pairs)", lower, upper


def check_lasso(problem: Any, point: Any, dual: Any, ray: bool) -> Found:
    """min sum_m |z - K_m a_m|^2 + lam sum_n |a^n|. From doublets, K_m[i, j] = (u_mi' u_mj)^2."""
    require(not ray, "a group lasso is never infeasible", NotProved)
    source = "kernels" if "kernels" in problem else "views pairs"
    _, z, lam, given, *pairs = fields(problem, "problem", f"kind z lam {source}")
    N, V, lam = len(listed(z, "z")), len(listed(given, source.split()[0])), number(lam, "lam")
    (A, norms), ([z], z_unit) = fields(point, "point", "A norms"), table([z], "z", 1, N)
    (A, a_unit), ([t], t_unit) = table(A, "A", N, V), table([norms], "norms", 1, N)
    if source == "kernels":
        rows, unit = table(joined(listed(K, "a kernel", N) for K in given), "kernels", V * N, N)
    else:
        X, root, widths, pairs = read_views(given, listed(pairs[0], "pairs", N))
        afford(N * N * (sum(widths) + 8 * V), 3 * size(X), N * (N * V + sum(widths)))
        columns = iter(flip([list(map(sub, X[i], X[j])) for i, j in pairs]))
        blocks = (flip([next(columns) for _ in range(width)]) for width in widths)
        rows, unit = [[dot(u, v) ** 2 for v in U] for U in blocks for u in U], root**4
    (theta, d_unit), Ks, scale = table(dual, "dual", N, V), cut(rows, N), unit * a_unit
    afford(V * N * (N + 30), size(rows, [z, t, *A, *theta], [[scale, z_unit, t_unit]]), V * N)
    short = (t[n] >= 0 and (t[n] * a_unit) ** 2 >= dot(a, a) * t_unit**2 for n, a in enumerate(A))
    require(all(short), "a row of A is longer than its norm", NotProved)
    fits = joined([dot(row, a) for row in Ks[m]] for m, a in enumerate(flip(A)))
    loss = sum((z[i % N] * scale - fit * z_unit) ** 2 for i, fit in enumerate(fits))
    upper = Fraction(loss, (scale * z_unit) ** 2) + lam * Fraction(sum(t), t_unit)
    # The dual: max sum_m <theta_m, z> - |theta|^2 / 4 with no row of [K_m' theta_m] beyond lam.
    reach = flip([[dot(column, v) for column in flip(Ks[m])] for m, v in enumerate(flip(theta))])
    inside = max(dot(row, row) for row in reach) <= (lam * unit * d_unit) ** 2
    require(inside, "the dual breaks its constraint", NotProved)
    lower = Fraction(dot(z, map(sum, theta)), z_unit * d_unit)
    lower -= Fraction(dot(joined(theta), joined(theta)), 4 * d_unit**2)
    return f"GroupLasso ({V} views, {N} doublets)", lower, upper


def unique(items: list[tuple[str, Any]]) -> dict[str, Any]:
    require(len(dict(items)) == len(items), "a key occurs twice")
    return dict(items)


def shown(bound: Fraction | None, digits: int, rounding: str) -> str:
    context = Context(digits, rounding, MIN_EMIN, MAX_EMAX)
    return "inf" if bound is None else str(context.divide(bound.numerator, bound.denominator))


def check(content: bytes) -> dict[str, str]:
    """What a file proves. It raises NotProved, ValueError or, on deep nesting, RecursionError."""
    small = len(content) <= MOST_BYTES and sum(map(content.count, b",[{")) <= MOST_VALUES
    require(small, f"the file is past the limit of {MOST_BYTES:,} bytes or {MOST_VALUES:,} values")
    document = json.loads(content, object_pairs_hook=unique)
    require(type(document) is dict and document.get("format") == "cvxmetric-proof", "not a proof")
    require(repr(document.get("version")) == "1", "the version must be the integer 1")
    *_, problem, low, high, point, dual = fields(document, "the file", KEYS)
    kind = type(problem) is dict and problem.get("kind")
    require(kind in ("MetricStep", "GroupLasso"), "the kind must be MetricStep or GroupLasso")
    lower, upper = (None if text == "inf" else number(text, "a bound") for text in (low, high))
    check_kind = check_step if kind == "MetricStep" else check_lasso
    name, at_dual, at_point = check_kind(problem, point, dual, ray=lower is None)
    require(lower is None or lower <= at_dual, "the dual's value is below lower", NotProved)
    attained = upper is None or (at_point is not None and at_point <= upper)
    require(attained, "the point's objective is above upper", NotProved)
    closeness = int(upper / (upper - lower)) if upper and lower and upper > lower else 1 << 99
    digits = 6 + closeness.bit_length() * 3 // 10  # printed, rounded outwards
    claim = shown(lower, digits, ROUND_FLOOR), shown(upper, digits, ROUND_CEILING)
    proved = " <= optimum <= ".join(claim) if lower is not None else "no point is feasible"
    data = json.dumps(problem, sort_keys=True, separators=(",", ":")).encode()
    return {"problem": name, "sha256": hashlib.sha256(data).hexdigest(), "proved": proved}


def main(path: str) -> int:
    try:
        with open(path, "rb") as file:
            print(*(f"{k}: {v}" for k, v in check(file.read(MOST_BYTES + 1)).items()), sep="\n")
    except (NotProved, ValueError, RecursionError, OSError) as error:
        print("NOT PROVED:" if isinstance(error, NotProved) else "unreadable:", error)
        return 1 if isinstance(error, NotProved) else 2
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]) if len(sys.argv) == 2 else __doc__)
