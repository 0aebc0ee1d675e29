"""Check a cvxmetric proof file, with the standard library alone: python checker.py PROOF

The file holds a convex problem, a point, a dual point, and the claim lower <= optimum <= upper.
In a minimisation, a feasible point's objective is at least the optimum, and a feasible dual point's
value is at most it. So the checker tests that both are feasible, and works out the two values.

Exit status: 0 the claim is proved, 1 it is not, 2 the file is broken or past a size limit.

Part 1 is the mathematics. Part 2 reads the file. Part 3 holds the size limits, which can only
refuse a file: every line that calls `afford` may be skipped by a reader who checks the mathematics.
"""

from __future__ import annotations

import hashlib
import json
import re
import sys
from collections.abc import Iterator
from decimal import MAX_EMAX, MIN_EMIN, ROUND_CEILING, ROUND_FLOOR, Context
from fractions import Fraction
from math import inf, isqrt, lcm
from operator import mul, sub
from typing import Any, NamedTuple

Rows = list[list[Any]]
Value = Any  # a Fraction, or an infinity
NotProved = ArithmeticError  # a claim that does not follow; a broken file is a ValueError


def require(condition: object, message: str, error: type[Exception] = ValueError) -> None:
    if not condition:
        raise error(message)


def must_hold(condition: object, message: str) -> None:
    require(condition, message, NotProved)


# Part 1. The mathematics

# 1.1 Matrices of integers


class Scaled(NamedTuple):
    """A matrix of rationals, as integers over one denominator."""

    rows: Rows
    unit: int


def dot(left: Any, right: Any) -> Any:
    return sum(map(mul, left, right))


def joined(rows: Any) -> list[Any]:
    return [entry for row in rows for entry in row]


def cut(flat: list[Any], width: int) -> Rows:
    return [flat[start : start + width] for start in range(0, len(flat), width)]


def transposed(rows: Rows) -> Rows:
    return [list(column) for column in zip(*rows, strict=True)]


def times(left: Rows, right: Rows) -> Rows:
    count = len(left) * len(right[0])
    afford(count * (len(right) + 8), size(left, right), count)
    columns = transposed(right)
    return [[dot(row, column) for column in columns] for row in left]


def is_psd(matrix: Rows) -> bool:
    """Whether a matrix of integers is symmetric and positive semidefinite."""
    if matrix != transposed(matrix):
        return False
    used = [i for i, row in enumerate(matrix) if any(row)]
    if not used:
        return True
    matrix = [[matrix[i][j] for j in used] for i in used]

    # Magnify it, so that rounding a factor to integers loses little.
    bits = size(matrix) + 128
    afford(len(matrix) ** 3 // 6, 2 * bits)
    T = [[entry << bits for entry in row] for row in matrix]
    root = isqrt(max(map(abs, joined(T))))
    shift = 8 * len(T) * root

    # If T - shift I = L L' + R, then shift I + R is diagonally dominant, and so T is PSD.
    if has_rounded_factor(T, -shift):
        return True
    # If T were PSD, T + shift I - R would be definite, and so would have a factor.
    if not has_rounded_factor(T, shift):
        return False
    return has_no_negative_pivot(matrix)


def has_rounded_factor(T: Rows, shift: int) -> bool:
    """Cholesky's method, rounded down to integers: T + shift I = L L' + R.

    Each R[i][j] is the remainder of a division or a root, so it lies from 0 to 2 L[j][j].
    """
    L: Rows = []
    for i, given in enumerate(T):
        row: list[int] = []
        for j, earlier in enumerate(L):
            row.append((given[j] - dot(row, earlier)) // earlier[j])
        pivot = given[i] + shift - dot(row, row)
        if pivot <= 0:
            return False
        L.append([*row, isqrt(pivot)])
    return True


def has_no_negative_pivot(matrix: Rows) -> bool:
    """Bareiss's elimination: each pivot is a principal minor, and each division is exact."""
    rows = [row[i:] for i, row in enumerate(matrix)]  # the upper triangle
    previous = 1
    while rows:
        pivot, *edge = rows.pop(0)
        if pivot < 0:
            return False
        if pivot == 0:
            if any(edge):
                return False
            continue
        afford(len(matrix) * len(rows) ** 2 // 2, 2 * pivot.bit_length())
        for i, row in enumerate(rows):
            rows[i] = [(pivot * a - edge[i] * edge[j]) // previous for j, a in enumerate(row, i)]
        previous = pivot
    return True


# 1.2 Cones


class Cone(NamedTuple):
    kind: str
    size: int
    alpha: Any = None  # a power cone's exponent


def in_cone(cone: Cone, v: list[Any]) -> bool:
    if cone.kind == "zero":
        return not any(v)
    if cone.kind == "nonnegative":
        return min(v) >= 0
    if cone.kind == "second-order":
        return v[0] >= 0 and v[0] * v[0] >= dot(v[1:], v[1:])
    if cone.kind == "rotated":
        return min(v[:2]) >= 0 and 2 * v[0] * v[1] >= dot(v[2:], v[2:])
    if cone.kind == "semidefinite":
        return is_psd(symmetric_matrix(v, diagonal=1))
    if cone.kind == "exponential":
        return in_exponential_cone(*v)
    return in_power_cone(cone.alpha, *v)


def in_dual_cone(cone: Cone, v: list[Any]) -> bool:
    """Whether v has a nonnegative product with all of the cone."""
    if cone.kind == "zero":
        return True
    if cone.kind == "semidefinite":  # an entry off the diagonal stands for two
        return is_psd(symmetric_matrix(v, diagonal=2))
    if cone.kind == "exponential":
        return in_exponential_cone(v[0] - v[1], -v[0], v[2])
    if cone.kind == "power":
        return in_power_cone(cone.alpha, v[0] / cone.alpha, v[1] / (1 - cone.alpha), v[2])
    return in_cone(cone, v)


def symmetric_matrix(triangle: list[Any], diagonal: int) -> Rows:
    """A positive multiple of the matrix with this upper triangle, its diagonal times `diagonal`."""
    side = isqrt(2 * len(triangle))
    unit = common_denominator({int(entry.denominator) for entry in triangle}, len(triangle))
    whole = (int(entry.numerator) * (unit // int(entry.denominator)) for entry in triangle)
    matrix = [[0] * side for _ in range(side)]
    for i in range(side):
        for j in range(i, side):
            matrix[i][j] = matrix[j][i] = next(whole)
        matrix[i][i] *= diagonal
    return matrix


def in_exponential_cone(x: Any, y: Any, z: Any) -> bool:
    """y exp(x / y) <= z with y > 0, or a limit of such points."""
    if y == 0:
        return x <= 0 and z >= 0
    return y > 0 and z > 0 and logarithms_reach([(y, z / y)], x)


def in_power_cone(alpha: Any, x: Any, y: Any, z: Any) -> bool:
    """x^alpha y^(1 - alpha) >= |z| with x, y >= 0."""
    if x <= 0 or y <= 0 or z == 0:
        return x >= 0 and y >= 0 and z == 0
    x = x / abs(z)
    y = y / abs(z)
    if alpha.denominator <= 100:  # whole powers also decide a point on the boundary
        afford(1, int(alpha.denominator) * length([x, y]))
        return x ** int(alpha.numerator) * y ** int((1 - alpha).numerator) >= 1
    return logarithms_reach([(alpha, x), (1 - alpha, y)], 0)


def logarithms_reach(terms: list[tuple[Any, Any]], target: Any) -> bool:
    """Whether the sum of weight ln(number) is shown to be at least the target. Weights are > 0."""
    exact = [(fraction(weight), fraction(number)) for weight, number in terms]
    most = 100 + length([target, *joined(terms)])
    digits = 50
    while digits <= 2 * most:
        afford(digits, 14 * digits)
        lower = sum(weight * logarithm_below(number, digits) for weight, number in exact)
        if lower >= fraction(target):
            return True
        upper = sum(-weight * logarithm_below(1 / number, digits) for weight, number in exact)
        if upper < fraction(target):
            return False
        digits *= 2
    return False


def logarithm_below(number: Fraction, digits: int) -> Fraction:
    """`decimal` rounds ln correctly, so the number before its result is below the true value."""
    context = Context(digits, ROUND_FLOOR, MIN_EMIN, MAX_EMAX)
    below = context.divide(number.numerator, number.denominator)
    if below == 1:
        return Fraction(0)
    return Fraction(context.next_minus(context.ln(below)))


def fraction(number: Any) -> Fraction:
    return Fraction(int(number.numerator), int(number.denominator))


# 1.3 A conic problem


class Conic(NamedTuple):
    """min cost'x + offset such that A x + b lies in the cones, which take its rows in order."""

    cost: list[Any]
    offset: Any
    A: list[dict[int, Any]]  # each row's entries, by column
    b: list[Any]
    cones: list[Cone]


def by_cone(problem: Conic, v: list[Any]) -> Iterator[tuple[Cone, list[Any]]]:
    start = 0
    for cone in problem.cones:
        yield cone, v[start : start + cone.size]
        start += cone.size


def point_value(problem: Conic, x: list[Any]) -> Any:
    """The objective of a feasible point."""
    slack = []
    for row, constant in zip(problem.A, problem.b, strict=True):
        slack.append(constant + sum(entry * x[column] for column, entry in row.items()))
    for cone, part in by_cone(problem, slack):
        must_hold(in_cone(cone, part), f"the point is outside a {cone.kind} cone")
    return dot(problem.cost, x) + problem.offset


def dual_value(problem: Conic, y: list[Any]) -> Any:
    """With A'y = cost and y in the dual cones, a feasible x has cost'x + b'y = (Ax + b)'y >= 0."""
    image = [0] * len(problem.cost)
    for row, multiplier in zip(problem.A, y, strict=True):
        for column, entry in row.items():
            image[column] += entry * multiplier
    must_hold(image == problem.cost, "the dual does not meet its equalities")
    for cone, part in by_cone(problem, y):
        must_hold(in_dual_cone(cone, part), f"the dual is outside a {cone.kind} cone")
    return problem.offset - dot(problem.b, y)


def check_conflict(problem: Conic, y: list[Any]) -> None:
    """If a cost of zero has a bound above zero, no point is feasible (Farkas)."""
    costless = problem._replace(cost=[0] * len(problem.cost), offset=0)
    must_hold(dual_value(costless, y) > 0, "the dual shows no conflict")


def check_ray(problem: Conic, ray: list[Any]) -> None:
    """A feasible point stays so along a ray with A ray in the cones. The objective must fall."""
    homogeneous = problem._replace(b=[0] * len(problem.b), offset=0)
    must_hold(point_value(homogeneous, ray) < 0, "the objective does not improve along the ray")


# 1.4 HM3L's M-step


class Step(NamedTuple):
    """min tr M + sum_p c_p [y_p (<A_p, M> - b_p)]+ over PSD M.

    A_p is the mean over the views of u u', where u is the difference of pair p's two samples.
    """

    samples: Scaled  # one a row, with its views side by side
    views: int
    d: int
    pairs: Rows
    labels: list[int]  # y
    thresholds: dict[int, Fraction]  # b, by label
    weights: dict[int, Fraction] | None  # c, by label; None if no hinge may be positive


def step_point_value(step: Step, L: Scaled, N: Scaled) -> Fraction:
    """The objective of M = L N L'."""
    must_hold(is_psd(N.rows), "the core is not symmetric and PSD")
    LN = times(L.rows, N.rows)
    unit = L.unit**2 * N.unit
    value = Fraction(dot(joined(L.rows), joined(LN)), unit)

    # <A_p, M> = squares[p] / scale
    X = cut(joined(step.samples.rows), step.d)
    width = step.views * len(N.rows)
    Z = cut(joined(times(X, L.rows)), width)
    Y = cut(joined(times(X, LN)), width)
    afford(3 * len(step.pairs) * width, size(Z, Y), len(step.pairs))
    squares = [dot(map(sub, Z[i], Z[j]), map(sub, Y[i], Y[j])) for i, j in step.pairs]
    scale = step.views * step.samples.unit**2 * unit

    for label, threshold in step.thresholds.items():
        top, bottom = (threshold * scale).as_integer_ratio()
        afford(len(squares), size([squares, [top]], [[bottom]]))
        own = [square for square, y in zip(squares, step.labels, strict=True) if y == label]
        hinges = sum(max(label * (square * bottom - top), 0) for square in own)
        if step.weights is None:
            must_hold(hinges == 0, "the point breaks a hard constraint")
        else:
            value += step.weights[label] * Fraction(hinges, bottom * scale)
    return value


def step_dual_value(step: Step, dual: Scaled, is_conflict: bool) -> Value:
    """The dual is max -sum_p y_p b_p lam_p over 0 <= lam <= c, with I + sum_p y_p lam_p A_p PSD.

    If the sum is PSD without I and lam has no cap, every multiple of lam is feasible too.
    """
    [lam] = dual.rows
    value = Fraction(0)
    for label, threshold in step.thresholds.items():
        own = [multiplier for multiplier, y in zip(lam, step.labels, strict=True) if y == label]
        must_hold(min(own, default=0) >= 0, "a multiplier is negative")
        if step.weights is not None:
            cap = step.weights[label] * dual.unit
            must_hold(max(own, default=0) <= cap, "a multiplier is above its weight")
        value -= label * threshold * Fraction(sum(own), dual.unit)

    # With u = x_i - x_j, u u' = x_i u' + x_j (-u)'. So gather what each sample is multiplied by.
    samples = step.samples.rows
    X = cut(joined(samples), step.d)
    afford(6 * len(lam) * step.views * step.d, size(X, [lam]), len(X) * step.d)
    sums = [[0] * len(sample) for sample in samples]
    for (i, j), weight in zip(step.pairs, map(mul, step.labels, lam), strict=True):
        if weight:
            u = [weight * entry for entry in map(sub, samples[i], samples[j])]
            sums[i] = [total + entry for total, entry in zip(sums[i], u, strict=True)]
            sums[j] = [total - entry for total, entry in zip(sums[j], u, strict=True)]
    slack = times(transposed(X), cut(joined(sums), step.d))

    if not is_conflict:
        for i in range(step.d):
            slack[i][i] += step.views * step.samples.unit**2 * dual.unit
    must_hold(is_psd(slack), "the dual slack is not PSD")
    if is_conflict:
        must_hold(step.weights is None and value > 0, "the dual shows no conflict")
        return inf
    return value


# 1.5 MT-SRML's group lasso


class Lasso(NamedTuple):
    """min sum_m |z - K_m a_m|^2 + lam sum_n |a^n|, over A with the columns a_m and the rows a^n."""

    kernels: list[Rows]
    unit: int  # of the kernels
    z: Scaled
    lam: Fraction


def doublet_kernels(samples: Rows, widths: list[int], pairs: Rows) -> list[Rows]:
    """K_m[i][j] = (u_i'u_j)^2, where u_i is the difference of doublet i's samples in view m."""
    count = len(pairs)
    kept = count * (count * len(widths) + sum(widths))
    afford(count**2 * (sum(widths) + 8 * len(widths)), 3 * size(samples), kept)
    differences = [list(map(sub, samples[i], samples[j])) for i, j in pairs]
    kernels = []
    start = 0
    for width in widths:
        U = [row[start : start + width] for row in differences]
        kernels.append([[dot(u, v) ** 2 for v in U] for u in U])
        start += width
    return kernels


def lasso_point_value(lasso: Lasso, A: Scaled, norms: Scaled) -> Fraction:
    """The objective, with a rational that is at least each row's length in its place."""
    [z] = lasso.z.rows
    [t] = norms.rows
    for row, norm in zip(A.rows, t, strict=True):
        is_short = norm >= 0 and dot(row, row) * norms.unit**2 <= (norm * A.unit) ** 2
        must_hold(is_short, "a row of A is longer than its norm")
    scale = lasso.unit * A.unit
    loss = 0
    for K, a in zip(lasso.kernels, transposed(A.rows), strict=True):
        for row, target in zip(K, z, strict=True):
            loss += (target * scale - dot(row, a) * lasso.z.unit) ** 2
    return Fraction(loss, (scale * lasso.z.unit) ** 2) + lasso.lam * Fraction(sum(t), norms.unit)


def lasso_dual_value(lasso: Lasso, theta: Scaled) -> Fraction:
    """The dual is max sum_m z'theta_m - |theta|^2 / 4, with no row of [K_m' theta_m] beyond lam."""
    correlations = []
    for K, column in zip(lasso.kernels, transposed(theta.rows), strict=True):
        correlations.append([dot(row, column) for row in transposed(K)])
    longest = max(dot(row, row) for row in transposed(correlations))
    limit = lasso.lam * lasso.unit * theta.unit
    must_hold(longest <= limit**2, "the dual breaks its constraint")
    [z] = lasso.z.rows
    linear = Fraction(dot(z, map(sum, theta.rows)), lasso.z.unit * theta.unit)
    entries = joined(theta.rows)
    return linear - Fraction(dot(entries, entries), 4 * theta.unit**2)


# 1.6 The claim


class Found(NamedTuple):
    """What a file's point and dual show: lower <= optimum <= upper."""

    name: str
    lower: Value
    upper: Value
    is_maximum: bool = False


def check_claim(found: Found, lower: Value, upper: Value) -> None:
    must_hold(lower <= found.lower, "the optimum is not shown to be at least lower")
    must_hold(found.upper <= upper, "the optimum is not shown to be at most upper")


# Part 2. The file

NUMBER = re.compile(r"-?[0-9]+(/[1-9][0-9]*)?")
KEYS = "format version problem lower upper point dual"
LEAST_SIZES = {"zero": 1, "nonnegative": 1, "second-order": 1, "rotated": 2, "semidefinite": 1}

# 2.1 Numbers and tables


def fields(value: Any, name: str, keys: str) -> list[Any]:
    require(type(value) is dict and set(value) == set(keys.split()), f"{name} must hold: {keys}")
    return [value[key] for key in keys.split()]


def listed(value: Any, name: str, count: int | None = None) -> list[Any]:
    require(type(value) is list, f"{name} must be a list")
    if count is None:
        require(value, f"{name} must not be empty")
    else:
        require(len(value) == count, f"{name} must be a list of length {count}")
    return value


def is_index(value: Any, count: int) -> bool:
    return type(value) is int and 0 <= value < count


def integer(text: str) -> int:
    """In halves, as int() refuses long text."""
    if text.startswith("-"):
        return -integer(text[1:])
    half = len(text) // 2
    if half < 300:
        return int(text)
    return integer(text[:-half]) * 10**half + integer(text[-half:])


def ratios(texts: list[Any], name: str) -> list[tuple[str, str]]:
    """Each number's numerator and denominator, still as text."""
    legible = all(type(text) is str and NUMBER.fullmatch(text) for text in texts)
    require(legible, f'each number in {name} must be text such as "12" or "-3/8"')
    parts = (text.partition("/") for text in texts)
    return [(top, bottom or "1") for top, _, bottom in parts]


def common_denominator(denominators: Any, count: int) -> int:
    unit = 1
    for denominator in denominators:
        unit = lcm(unit, denominator)
        afford(count, 2 * unit.bit_length(), count)
    return unit


def table(value: Any, name: str, height: int, width: int) -> Scaled:
    texts = joined(listed(row, f"each row of {name}", width) for row in listed(value, name, height))
    parts = ratios(texts, name)
    afford(len(texts), 7 * max(map(len, texts)))
    bottoms = {bottom for _, bottom in parts}
    unit = common_denominator(map(integer, bottoms), len(texts))
    factors = {bottom: unit // integer(bottom) for bottom in bottoms}
    return Scaled(cut([integer(top) * factors[bottom] for top, bottom in parts], width), unit)


def vector(value: Any, name: str, count: int) -> list[Fraction]:
    parts = ratios(listed(value, name, count), name)
    afford_each([7 * len(text) for text in value])
    return [Fraction(integer(top), integer(bottom)) for top, bottom in parts]


def number(value: Any, name: str) -> Fraction:
    return vector([value], name, 1)[0]


def nonnegative(value: Any, name: str) -> Fraction:
    read = number(value, name)
    require(read >= 0, f"{name} must not be negative")
    return read


# 2.2 Version 1: an M-step or a group lasso


def read_views(views: Any, pairs: Any) -> tuple[Scaled, list[int], Rows]:
    """The samples that some pair uses, with their views side by side; the widths; the pairs."""
    count = len(listed(listed(views, "views")[0], "a view"))
    widths = [len(listed(listed(view, "a view", count)[0], "a view's row")) for view in views]
    for view, width in zip(views, widths, strict=True):
        ratios(joined(listed(row, "a view's row", width) for row in view), "views")
    ends = joined(listed(pair, "a pair", 2) for pair in listed(pairs, "pairs"))
    require(all(is_index(i, count) for i in ends), "a pair must hold row numbers")
    places = {i: place for place, i in enumerate(set(ends))}
    rows = [joined(view[i] for view in views) for i in places]
    samples = table(rows, "views", len(rows), sum(widths))
    return samples, widths, cut([places[i] for i in ends], 2)


def read_step(problem: Any) -> Step:
    fields(problem, "problem", "kind views pairs labels mu beta C alpha")
    samples, widths, pairs = read_views(problem["views"], problem["pairs"])
    require(len(set(widths)) == 1, "the views' widths differ")
    afford(widths[0] ** 3 // 12, 16 * widths[0])
    labels = listed(problem["labels"], "labels", len(pairs))
    require(all(type(y) is int and y in (1, -1) for y in labels), "labels are 1 or -1")
    thresholds = {1: nonnegative(problem["mu"], "mu"), -1: nonnegative(problem["beta"], "beta")}
    alpha = nonnegative(problem["alpha"], "alpha")
    require(alpha <= 1, "alpha is above 1")
    weights = None
    if problem["C"] != "inf":
        C = nonnegative(problem["C"], "C")
        weights = {1: alpha * C, -1: (1 - alpha) * C}
    return Step(samples, len(widths), widths[0], pairs, labels, thresholds, weights)


def check_step(document: Any) -> Found:
    step = read_step(document["problem"])
    upper: Value = inf
    if document["point"] is not None:
        factor, core = fields(document["point"], "point", "factor core")
        rank = len(listed(core, "core"))
        L = table(factor, "factor", step.d, rank)
        N = table(core, "core", rank, rank)
        upper = step_point_value(step, L, N)
    dual = table([document["dual"]], "dual", 1, len(step.pairs))
    lower = step_dual_value(step, dual, is_conflict=document["lower"] == "inf")
    equation = 3 if step.weights is None else 4
    sizes = f"{step.views} views, d={step.d}, {len(step.pairs)} pairs"
    return Found(f"MetricStep (eq. {equation}; {sizes})", lower, upper)


def read_lasso(problem: Any) -> Lasso:
    source = "kernels" if "kernels" in problem else "views pairs"
    fields(problem, "problem", f"kind z lam {source}")
    count = len(listed(problem["z"], "z"))
    if source == "kernels":
        rows = joined(listed(K, "a kernel", count) for K in listed(problem["kernels"], "kernels"))
        stacked, unit = table(rows, "kernels", len(rows), count)
        kernels = cut(stacked, count)
    else:
        given = listed(problem["pairs"], "pairs", count)
        samples, widths, pairs = read_views(problem["views"], given)
        kernels = doublet_kernels(samples.rows, widths, pairs)
        unit = samples.unit**4
    z = table([problem["z"]], "z", 1, count)
    return Lasso(kernels, unit, z, nonnegative(problem["lam"], "lam"))


def check_lasso(document: Any) -> Found:
    lasso = read_lasso(document["problem"])
    views = len(lasso.kernels)
    count = len(lasso.kernels[0])
    fields(document["point"], "point", "A norms")
    A = table(document["point"]["A"], "A", count, views)
    norms = table([document["point"]["norms"]], "norms", 1, count)
    theta = table(document["dual"], "dual", count, views)
    afford_lasso(lasso, A, norms, theta)
    upper = lasso_point_value(lasso, A, norms)
    lower = lasso_dual_value(lasso, theta)
    return Found(f"GroupLasso ({views} views, {count} doublets)", lower, upper)


# 2.3 Version 2: any conic problem


def read_cone(value: Any) -> Cone:
    """[kind, rows], or ["power", 3, exponent]."""
    kind = listed(value, "a cone")[0]
    rows = listed(value, "a cone", 3 if kind == "power" else 2)[1]
    require(type(kind) is str and type(rows) is int, "a cone must give its kind and its rows")
    if kind in ("exponential", "power"):
        require(rows == 3, f"each {kind} cone has 3 rows")
    else:
        require(kind in LEAST_SIZES, "a cone is of an unknown kind")
        require(rows >= LEAST_SIZES[kind], f"a {kind} cone has too few rows")
    if kind == "semidefinite":
        side = isqrt(2 * rows)
        require(side * (side + 1) == 2 * rows, "a semidefinite cone must hold a triangle")
    if kind != "power":
        return Cone(kind, rows)
    alpha = number(value[2], "a cone")
    require(0 < alpha < 1, "a power cone's exponent must lie between 0 and 1")
    return Cone(kind, rows, alpha)


def read_conic(problem: Any) -> Conic:
    """A maximum is read as the minimum of minus its objective."""
    fields(problem, "problem", "kind goal constants cost offset cones A b")
    require(problem["goal"] in ("minimum", "maximum"), "the goal must be minimum or maximum")
    require(problem["constants"] in ("float", "written"), "constants must be float or written")
    sign = 1 if problem["goal"] == "minimum" else -1
    columns = len(listed(problem["cost"], "cost"))
    cost = [sign * entry for entry in vector(problem["cost"], "cost", columns)]
    offset = sign * number(problem["offset"], "offset")

    require(type(problem["cones"]) is type(problem["A"]) is list, "cones and A must be lists")
    cones = [read_cone(cone) for cone in problem["cones"]]
    b = vector(problem["b"], "b", sum(cone.size for cone in cones))
    entries = [listed(entry, "an entry of A", 3) for entry in problem["A"]]
    values = vector([value for _, _, value in entries], "A", len(entries))
    A: list[dict[int, Any]] = [{} for _ in b]
    for (row, column, _), value in zip(entries, values, strict=True):
        require(is_index(row, len(b)) and is_index(column, columns), "an entry lies outside A")
        require(column not in A[row], "an entry of A occurs twice")
        A[row][column] = value
    return Conic(cost, offset, A, b, cones)


def check_conic(document: Any) -> Found:
    problem = read_conic(document["problem"])
    is_maximum = document["problem"]["goal"] == "maximum"
    columns = len(problem.cost)
    rows = len(problem.b)
    given = {}
    for name, count in (("point", columns), ("ray", columns), ("dual", rows)):
        if document[name] is not None:
            given[name] = vector(document[name], name, count)
            afford_conic(problem, given[name], is_dual=name == "dual")

    lower: Value = -inf
    upper: Value = inf
    if "point" in given:
        upper = point_value(problem, given["point"])
    if "ray" in given:
        must_hold("point" in given, "a ray proves nothing without a feasible point")
        check_ray(problem, given["ray"])
        upper = -inf
    claims_conflict = document["upper"] == "-inf" if is_maximum else document["lower"] == "inf"
    if "dual" in given and claims_conflict:
        check_conflict(problem, given["dual"])
        lower = inf
    elif "dual" in given:
        lower = dual_value(problem, given["dual"])

    kinds = ", ".join(dict.fromkeys(cone.kind for cone in problem.cones)) or "none"
    goal = document["problem"]["goal"]
    name = f"a conic {goal} ({columns} columns, {rows} rows; cones: {kinds})"
    return Found(name, -upper, -lower, True) if is_maximum else Found(name, lower, upper)


# 2.4 The whole


def unique(items: list[tuple[str, Any]]) -> dict[str, Any]:
    require(len(dict(items)) == len(items), "a key occurs twice")
    return dict(items)


def read_document(content: bytes) -> dict[str, Any]:
    afford_file(content)
    document = json.loads(content, object_pairs_hook=unique)
    require(type(document) is dict and document.get("format") == "cvxmetric-proof", "not a proof")
    version = repr(document.get("version"))
    require(version in ("1", "2"), "the version must be the integer 1 or 2")
    fields(document, "the file", KEYS if version == "1" else KEYS + " ray")
    kinds = ("MetricStep", "GroupLasso") if version == "1" else ("Conic",)
    problem = document["problem"]
    is_known = type(problem) is dict and problem.get("kind") in kinds
    require(is_known, f"in version {version}, the kind must be {' or '.join(kinds)}")
    return document


def read_bound(text: Any, version: int) -> Value:
    if text == "inf":
        return inf
    if version == 1:
        return nonnegative(text, "a bound")
    return -inf if text == "-inf" else number(text, "a bound")


def shown(bound: Value, digits: int, rounding: str) -> str:
    if bound in (inf, -inf):
        return str(bound)
    context = Context(digits, rounding, MIN_EMIN, MAX_EMAX)
    return str(context.divide(bound.numerator, bound.denominator))


def in_words(lower: Value, upper: Value, is_maximum: bool) -> str:
    """Bounds are rounded outwards, to a few digits more than they share."""
    if lower == inf or upper == -inf:
        is_infeasible = (upper == -inf) if is_maximum else (lower == inf)
        return "no point is feasible" if is_infeasible else "the objective is unbounded"
    digits = 36
    if -inf < lower < upper < inf and lower and upper:
        closeness = int(max(abs(lower), abs(upper)) / (upper - lower))
        digits = 6 + closeness.bit_length() * 3 // 10
    return (
        f"{shown(lower, digits, ROUND_FLOOR)} <= optimum <= {shown(upper, digits, ROUND_CEILING)}"
    )


def fingerprint(problem: Any) -> str:
    text = json.dumps(problem, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()


def check(content: bytes) -> dict[str, str]:
    """What a file proves. It raises NotProved, ValueError or, on deep nesting, RecursionError."""
    document = read_document(content)
    problem = document["problem"]
    lower = read_bound(document["lower"], document["version"])
    upper = read_bound(document["upper"], document["version"])
    checks = {"MetricStep": check_step, "GroupLasso": check_lasso, "Conic": check_conic}
    found = checks[problem["kind"]](document)
    check_claim(found, lower, upper)
    report = {
        "problem": found.name,
        "sha256": fingerprint(problem),
        "proved": in_words(lower, upper, found.is_maximum),
    }
    if document["version"] == 2:
        report["constants"] = problem["constants"]
        if lower == upper:
            report["optimum"] = document["lower"]
    return report


def main(path: str) -> int:
    try:
        with open(path, "rb") as file:
            report = check(file.read(MOST_BYTES + 1))
    except NotProved as error:
        print("NOT PROVED:", error)
        return 1
    except (ValueError, RecursionError, OSError) as error:
        print("unreadable:", error)
        return 2
    for name, text in report.items():
        print(f"{name}: {text}")
    return 0


# Part 3. Size limits

MOST_BYTES = 1 << 27  # of the file
MOST_VALUES = 5_000_000  # in the file
MOST_WORK = 6 * 10**10  # of one stage: about a minute
MOST_BITS = 1 << 33  # that one stage keeps: 1 GiB


def size(*tables: Rows) -> int:
    """The bits of the largest product of one integer from each table."""
    return sum(max(n.bit_length() for row in rows for n in row) for rows in tables)


def length(numbers: Any) -> int:
    """The bits of all these rationals together."""
    return sum(int(n.numerator).bit_length() + int(n.denominator).bit_length() for n in numbers)


def work_of(bits: int) -> int:
    """Of one product with a result of this size."""
    return 50 + (bits // 60) ** 2


def afford(products: int, bits: int, kept: int = 0) -> None:
    """Refuse too many products with results of this size, or too many kept, before making any."""
    require((products + 100) * work_of(bits) <= MOST_WORK, "the proof is too large to check")
    require(kept * (bits + 300) <= MOST_BITS, "the proof is too large to check")


def afford_each(sizes: list[int]) -> None:
    afford(0, max(sizes, default=0))
    require(sum(map(work_of, sizes)) <= MOST_WORK, "the proof is too large to check")


def afford_file(content: bytes) -> None:
    is_small = len(content) <= MOST_BYTES and sum(map(content.count, b",[{")) <= MOST_VALUES
    limits = f"{MOST_BYTES:,} bytes or {MOST_VALUES:,} values"
    require(is_small, f"the file is past the limit of {limits}")


def afford_lasso(lasso: Lasso, A: Scaled, norms: Scaled, theta: Scaled) -> None:
    rows = joined(lasso.kernels)
    numbers = [*lasso.z.rows, *norms.rows, *A.rows, *theta.rows]
    units = [[lasso.unit * A.unit, lasso.z.unit, norms.unit]]
    afford(len(rows) * (len(A.rows) + 30), size(rows, numbers, units), len(rows))


def afford_conic(problem: Conic, v: list[Fraction], is_dual: bool) -> None:
    """No sum of products is longer than its longest numerators and the common denominators."""
    sums = [[*row.values(), constant] for row, constant in zip(problem.A, problem.b, strict=True)]
    if is_dual:
        sums = [[entry] for entry in problem.cost]
        for row in problem.A:
            for column, entry in row.items():
                sums[column].append(entry)
    sums.append(problem.b if is_dual else problem.cost)
    own = common_length(v)
    afford_each(joined([2 * (own + common_length(terms))] * len(terms) for terms in sums))
    for cone, rows in by_cone(problem, [[n] for n in v] if is_dual else sums):
        if cone.kind in ("second-order", "rotated"):
            afford(cone.size, 4 * (own + common_length(joined(rows))))


def common_length(numbers: list[Fraction]) -> int:
    unit = common_denominator({n.denominator for n in numbers}, 0)
    return unit.bit_length() + max((n.numerator.bit_length() for n in numbers), default=0)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]) if len(sys.argv) == 2 else __doc__)
