"""The checks of CVXPY models, given right and wrong proposals directly."""

import math
from fractions import Fraction

import numpy as np
import pytest
from enclosures import encloses
from flint import fmpq, fmpq_mat
from rational_judge import eigenvalues, exact, exp, inverse, log, pivots, sqrt
from scipy import sparse

from cvxmetric.proof.ball import Ball
from cvxmetric.proof.conic import equations
from cvxmetric.proof.conic.atoms import ATOMS
from cvxmetric.proof.conic.bounds import Bounds, Proposal
from cvxmetric.proof.conic.cones import Cones, Kind, contains, violations
from cvxmetric.proof.conic.equations import Equations, exact_rank, solution_radii
from cvxmetric.proof.conic.program import Model, Program
from cvxmetric.proof.conic.quadratic import deficit_bound, deficits
from cvxmetric.proof.conic.scoring import Scoring
from cvxmetric.proof.conic.tape import ONE, Tape
from cvxmetric.proof.sparse import BallMatrix
from cvxmetric.proof.verdict import Ceiling

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

INF = math.inf


def floats(values):
    return np.array(values, dtype=float)


def indices(values):
    return np.array(values, dtype=np.intp)


# A point on the boundary of each cone or its dual, and a direction that leads inside.
BOUNDARIES = [
    (Kind.NONNEGATIVE, False, [0], [1]),
    (Kind.SECOND_ORDER, False, [5, 3, -4], [1, 0, 0]),
    (Kind.ROTATED, False, [1, 12.5, -3, 4], [0, 1, 0, 0]),
    (Kind.SEMIDEFINITE, False, [1, -2, 4], [1, 0, 1]),
    (Kind.SEMIDEFINITE, True, [1, -4, 4], [1, 0, 1]),
    (Kind.POWER, False, [16, 81, -54], [0, 0, 1]),
    (Kind.POWER, True, [4, 60.75, 54], [0, 0, -1]),
    (Kind.EXPONENTIAL, False, [2, 2, 2 * math.e], [0, 0, 1]),
    (Kind.EXPONENTIAL, False, [0, 3, 3], [-1, 0, 0]),
    (Kind.EXPONENTIAL, True, [-2, -4, 2 * math.e], [0, 0, 1]),
    (Kind.EXPONENTIAL, True, [0, 0, 0], [0, 1, 1]),
]


@pytest.mark.parametrize(("kind", "dual", "edge", "inward"), BOUNDARIES)
def test_a_cone_holds_only_balls_that_are_wholly_inside(kind, dual, edge, inward):
    cones = Cones(kind, np.arange(len(edge))[None], Ball(floats([0.25]), np.zeros(1)))
    edge, inward = floats(edge), floats(inward)
    for depth, radius, is_inside in [
        (1, 0, True),
        (1, 0.3, True),
        (1, 1.1, False),
        (-1e-3, 0, False),
    ]:
        ball = Ball(edge + 1e-11 * depth * inward, 1e-11 * radius * np.abs(inward))
        assert contains(cones, ball, dual)[0] == is_inside
    assert not contains(cones, Ball(-edge - inward, 0 * edge), dual)[0]
    assert not contains(cones, Ball(edge + np.nan, 0 * edge), dual)[0]
    if not dual:
        outside = edge - 0.01 * inward
        (shift,) = violations(cones, Ball(outside, 0 * edge))
        centre = {Kind.ROTATED: [1, 1, 0, 0], Kind.POWER: [1, 1, 0], Kind.EXPONENTIAL: [-1, 1, 1]}
        moved = outside + 1.001 * shift * floats(centre.get(kind, inward))
        assert 0 < shift < 0.02
        assert contains(cones, Ball(moved, 0 * edge))[0]


def power(x, p):
    return exp(log(x) * p)


def p_norm(x, p):
    return power(sum(power(abs(v), p) for v in x), 1 / p)


def largest_sum(x, k):
    return sum(v * min(max(k - n, 0), 1) for n, v in enumerate(sorted(x, reverse=True)))


VECTOR, MATRIX = [0.3, -1.7, 0.9], [[2.0, 0.3, -0.1], [0.3, 1.0, 0.2], [-0.1, 0.2, 0.7]]
WIDE = [[0.3, 1.0, -2.0], [0.7, 0.1, 0.4]]
DEFINITIONS = {
    "reciprocal": (lambda x: 1 / x, -0.3),
    "abs": (abs, -0.3),
    "exp": (exp, 0.3),
    "log": (log, 0.3),
    "log1p": (lambda x: log(1 + x), 0.3),
    "rel_entr": (lambda x, y: x * log(x / y), 0.37, 1.9),
    "xexp": (lambda x: x * exp(x), 0.3),
    "huber": (lambda x, M: 2 * M * abs(x) - M * M, -1.3, 0.4),
    "power": (lambda x, p: power(abs(x), p), -0.3, 2.7),
    "root": (lambda x, y: sqrt(x * y), 0.3, 1.9),
    "geo_mean": (lambda x, y, a: power(x, a) * power(y, 1 - a), 0.3, 1.9, 0.2),
    "max": (max, VECTOR),
    "cummax": (np.maximum.accumulate, VECTOR),
    "cumsum": (np.cumsum, VECTOR),
    "sum_largest": (largest_sum, VECTOR, 1.5),
    "log_sum_exp": (lambda x: log(sum(map(exp, x))), VECTOR),
    "norm": (lambda x: sqrt(x.dot(x)), VECTOR),
    "p_norm": (p_norm, VECTOR, 2.7),
    "concave_norm": (p_norm, np.abs(VECTOR), 0.3),
    "harmonic_norm": (p_norm, np.abs(VECTOR), -1.3),
    "quad_over_lin": (lambda x, y: x.dot(x) / y, VECTOR, 0.3),
    "quad_form": (lambda x, image, z, deficit: x.dot(image), VECTOR, MATRIX[0], VECTOR, 0.0),
    "lambda_max": (lambda X: eigenvalues(X)[-1], MATRIX),
    "lambda_sum_largest": (lambda X, k: largest_sum(eigenvalues(X), k), MATRIX, 2.0),
    "log_det": (lambda X: log(math.prod(pivots(X))), MATRIX),
    "matrix_frac": (lambda X, P: (X * inverse(P).dot(X)).sum(), np.transpose(WIDE), MATRIX),
    "nuclear_norm": (lambda X: sum(map(sqrt, eigenvalues(X.dot(X.T)))), WIDE),
    "von_neumann_entr": (lambda X: -sum(v * log(v) for v in eigenvalues(X)), MATRIX),
}


@pytest.mark.parametrize("name", ATOMS)
@pytest.mark.parametrize("width", [0.0, 2.0**-12])
def test_an_atom_encloses_its_definition_over_a_ball(name, width):
    definition, *inputs = DEFINITIONS[name]
    value = ATOMS[name].value(*(Ball(floats([x]), width + 0 * floats([x])) for x in inputs))[0]
    assert np.max(value.rad) < (1e-13 + 30 * width) * max(np.max(np.abs(value.mid)), 1)
    for signs in np.random.default_rng(0).choice([-1, 1], size=(8, len(inputs))).tolist():
        corner = (exact(x) + sign * Fraction(width) for x, sign in zip(inputs, signs, strict=True))
        assert encloses(value, definition(*corner))


def test_the_entropy_of_a_ball_includes_its_least_value():
    value = ATOMS["rel_entr"].value(Ball(floats([0.2]), 0.19), Ball(floats([1.0])))
    assert all(encloses(value, x * log(x)) for x in exact(floats([0.011, 1 / math.e, 0.389])))
    narrow = ATOMS["rel_entr"].value(Ball(floats([0.375]), 0.02), Ball(floats([1.0])))
    assert encloses(narrow, -exp(-1))


@pytest.mark.parametrize(
    ("outer", "inner", "sign", "convex", "concave"),
    [
        ("exp", "abs", 1, True, False),
        ("exp", "abs", -1, False, False),
        ("exp", "log", 1, False, False),
        ("log", "log", 1, False, True),
        ("log", "exp", -1, False, True),
        ("log", "exp", 1, False, False),
        ("abs", "exp", 1, True, False),
        ("abs", "exp", -1, True, False),
        ("abs", "log", 1, False, False),
        ("abs", "log", -1, False, False),
    ],
)
def test_the_rules_of_composition(outer, inner, sign, convex, concave):
    tape = Tape()
    x = tape.variables(1)
    argument = tape.multiply(tape.constants([sign]), tape.elementwise(inner, x))
    (value,) = tape.elementwise(outer, argument)
    model = Model(tape, x, value, np.zeros(1))
    assert (model.curvature.convex[value], model.curvature.concave[value]) == (convex, concave)
    assert model.is_dcp == convex


@pytest.mark.parametrize(("is_implied", "is_dcp"), [(True, True), (False, False)])
def test_only_a_domain_may_ask_for_a_convex_function_to_be_nonnegative(is_implied, is_dcp):
    tape = Tape()
    x = tape.variables(1)
    tape.require(Kind.NONNEGATIVE, tape.elementwise("abs", x), implied=is_implied)
    assert Model(tape, x, x[0], np.zeros(1)).is_dcp == is_dcp
    tape.require(Kind.NONNEGATIVE, tape.subtract(tape.elementwise("abs", x), ONE), implied=True)
    assert not Model(tape, x, x[0], np.zeros(1)).is_dcp


@pytest.mark.parametrize("way", ["dense", "sparse", "preconditioned"])
@pytest.mark.parametrize("angle", [1.0, 1e-4])
def test_the_box_holds_a_solution_whatever_shift_is_proposed(way, angle, monkeypatch):
    if way == "sparse":
        monkeypatch.setattr(equations, "gram_matrix", lambda matrix: matrix @ matrix.T)
    G, residual = floats([[1, 3, 5], [1, 3 + angle, -7]]), floats([1e-9, -2e-9])
    solution = inverse(exact(G[:, :2])).dot(exact(residual))
    left = floats([[1, 0], [-1 / angle, 1 / angle]]) if way == "preconditioned" else None
    proved = 0
    for shift in 2.0 ** -np.arange(0, 50, 1.5):
        proposal = Equations(indices([0, 1]), floats([1, 2, 0]), shift, left)
        radii = solution_radii(BallMatrix.exact(G), Ball(residual), proposal)
        if radii is not None:
            assert radii[2] == 0
            assert (exact(radii[:2]) >= abs(solution)).all()
            proved += 1
        for dependent in (
            BallMatrix.exact(floats([[0.1, 0.3, 5], [0.2, 0.6, -7]])),
            BallMatrix(sparse.csr_array(G), sparse.csr_array(angle * np.eye(2, 3))),
        ):
            assert solution_radii(dependent, Ball(residual), proposal) is None
    assert proved


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("size", [6, 24])
def test_the_sparse_rank_is_that_of_the_dense_matrix(seed, size):
    rng = np.random.default_rng(seed)
    left, right = rng.integers(-2, 3, (2, size, size)) * (rng.random((2, size, size)) < 0.35)
    matrix = (left[:, :-2] @ right[:-2]).tolist()
    rows = [{k: fmpq(v) for k, v in enumerate(row) if v} for row in matrix]
    assert exact_rank(rows) == fmpq_mat(matrix).rank()


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("error", [0, 1e-3])
def test_the_deficits_make_up_for_any_factor(seed, error):
    rng = np.random.default_rng(seed)
    F = rng.normal(size=(2, 4)) * 10 ** rng.uniform(-3, 3, 4)
    P, signs = F.T @ F, rng.choice([-1, 1], 4)
    F *= 1 + error * rng.normal(size=F.shape) * (seed % 2)
    radii = error * np.abs(P) * (1 - seed % 2)
    e = deficits(BallMatrix(sparse.csr_array(P), sparse.csr_array(radii)), sparse.csr_array(F))
    corner = exact(P) - exact(radii * np.outer(signs, signs))
    assert pivots(corner - exact(F.T).dot(exact(F)) + exact(np.diag(e))) is not None
    assert (e <= (1e-13 + 30 * error) * np.diagonal(P)).all()


def checks_of(cost, *constraints):
    """For min cost'(x, 1), where each constraint is a cone's kind and its rows in (x, 1)."""
    tape = Tape()
    x = tape.variables(len(cost) - 1)
    terms = np.append(x, tape.constants([1.0]))
    for kind, rows in constraints:
        tape.require(kind, tape.dot(tape.constants(rows), terms))
    objective = int(tape.dot(tape.constants(cost), terms))
    return Bounds(Program.of(Model(tape, x, objective, np.zeros(len(x)))))


def proposal(vector, solved=(), weights=None, implied=(), **options):
    weights = np.ones(len(vector)) if weights is None else floats(weights)
    own = Equations(indices(solved), weights, 1e-4, None, indices(implied), indices(solved))
    return Proposal(floats(vector), np.zeros(len(vector)), own, **options)


def nonnegative(*rows):
    return Kind.NONNEGATIVE, rows


def zero(*rows):
    return Kind.ZERO, rows


def test_a_dual_must_be_in_its_cone_and_its_residual_be_solved_or_paid_for():
    free = checks_of([1, 7], nonnegative([3, -1], [1, 0]), nonnegative([1, 5]))  # x >= 1/3
    optimum = Fraction(22, 3)
    assert optimum - 1e-13 < free.lower(proposal([1 / 3, 0, 0], [0], [1, 0, 0])) <= optimum
    assert 7 < free.lower(proposal([0.33, 0, 0])) <= optimum
    assert free.lower(proposal([0.34, 0, 0])) == -INF  # x has no upper bound to charge
    assert 7 < free.lower(proposal([0.34, 0, 0], cutoff=8.0)) <= optimum
    assert free.lower(proposal([0.33, 0, 0], cutoff=7.1)) <= 7.1
    assert free.lower(proposal([1, -2, 0])) == -INF
    assert free.lower(proposal([0.34, 0, 0], [0], [0, 1, 0])) == -INF  # its box leaves the cone
    assert free.lower(proposal([0.34, 0, 0], implied=[0])) == -INF


@pytest.mark.parametrize(("cost", "is_flat"), [(0.1, True), (math.nextafter(0.1, 1), False)])
def test_a_column_is_implied_only_if_it_is_so_exactly(cost, is_flat):
    checks = checks_of([1, cost, 0], nonnegative([1, 0.1, -2]))
    bound = checks.lower(proposal([1.0], [0], implied=[1]))
    assert 2 - 1e-13 < bound <= 2 if is_flat else bound == -INF


def test_a_row_with_one_entry_can_keep_a_column_from_being_implied():
    checks = checks_of([1, 1, 0], nonnegative([1, 1, -2], [0, 1, -5]))  # the optimum is 2
    assert checks.lower(proposal([1, 0], [0], [1, 0], implied=[1])) > 1.9
    assert checks.lower(proposal([1, 1], [0], [1, 0], implied=[1])) == -INF


def test_a_tape_multiplies_by_a_matrix_and_keeps_a_fraction_exact():
    tape, matrix = Tape(), floats([[1, 2], [3, 0], [0, -1]])
    x = tape.variables(2, 2)
    product = tape.product(matrix, x)
    fractions = [Fraction(1, 3), Fraction(1, 10)]  # one is rounded down, and one up
    constants = tape.exact_constants(fractions)
    values = Model(tape, x.ravel(), 0, np.zeros(4)).values(Ball(floats([1, 2, 3, 4])))
    assert np.array_equal(values[product].mid, matrix @ [[1, 2], [3, 4]])
    assert encloses(values[constants], np.array(fractions))


def test_the_graph_of_a_running_maximum_holds_just_its_values_and_those_above():
    tape = Tape()
    x = tape.variables(1, 3)
    t = tape.atom("cummax", x, width=3)
    program = Program.of(Model(tape, x.ravel(), t[0, 0], np.zeros(3)))
    for values, holds in (([1, 5, 5], True), ([1, 5, 4], False), ([0, 5, 5], False)):
        slacks = program.A.times(floats([1, 5, 2, *values]), program.b)
        assert (slacks.lower >= 0).all() == holds


@pytest.mark.parametrize(("inner", "is_convex"), [("log", True), ("exp", False)])
def test_a_falling_atom_is_convex_only_of_a_concave_argument(inner, is_convex):
    tape = Tape()
    x = tape.variables(1)
    (value,) = tape.elementwise("rel_entr", ONE, tape.elementwise(inner, x))
    assert Model(tape, x, value, np.zeros(1)).is_dcp == is_convex


def test_only_a_maximum_of_nonpositive_terms_is_nonpositive():
    tape = Tape()
    x = tape.variables(3)
    values = [tape.reducing(name, x[part]) for name in ("max", "norm") for part in ([0, 1], [1, 2])]
    curvature = Model(tape, x, 0, floats([-1, -1, 0])).curvature
    assert curvature.nonpositive[values].tolist() == [True, False, False, False]


def test_the_graph_of_a_matrix_fraction_takes_a_tall_matrix():
    tape = Tape()
    X = tape.variables(1, 3, 2)
    (value,) = tape.atom("matrix_frac", X, tape.constants([MATRIX]))
    assert Program.of(Model(tape, X.ravel(), value, np.zeros(6))).rows.sizes.tolist() == [1, 15]


def test_a_dual_in_another_basis_counts_only_if_that_basis_is_invertible():
    checks = checks_of([1, 0], (Kind.SEMIDEFINITE, [[[1, 0], [0, 1]], [[0, 1], [1, 0]]]))  # x >= 1

    def lower(V):
        return checks.lower(proposal([0.5, 0, 0], [0], [1, 0, 0], bases={0: floats(V)}))

    assert 1 - 1e-13 < lower([[1, 1], [-1, 1]]) <= 1
    assert lower([[1, 1], [-1, -1]]) == lower([[1, 0, 0], [-1, 1, 0]]) == -INF


def test_a_deficit_is_charged_at_the_ends_of_its_variables_ranges():
    model = checks_of([0, 0, 0], nonnegative([1, 0, 3], [-1, 0, 2], [0, 1, 0])).program.model
    assert 4.5 <= deficit_bound(model, model.variables, floats([0.5, 0])) < 4.5 + 1e-12
    assert deficit_bound(model, model.variables, floats([0.5, 1e-300])) == INF


@pytest.mark.parametrize(("maximised", "truth"), [(False, exp(2)), (True, -exp(-2))])
def test_a_geometric_programs_bound_is_given_in_its_own_units(maximised, truth):
    scoring = Scoring(checks_of([1, 0], nonnegative([1, -2])), True, maximised)
    assert truth - 1e-13 < scoring.bound(2.0) <= truth <= scoring.ceiling(proposal([2])).value
    assert scoring.ceiling(proposal([2])).value < truth + 1e-13
    assert scoring.bound(-INF) == (-INF if maximised else 0)


def test_a_refutation_needs_a_positive_value():
    for limit, is_infeasible in ((0.5, True), (1.0, False)):
        checks = checks_of([1, 1, 0], nonnegative([1, 1, -1], [-1, -1, limit]))
        assert checks.refutes(proposal([1, 1])) == is_infeasible
        assert not checks.refutes(proposal([1, 0.4]))
        assert not checks.refutes(proposal([-1, -1]))


def test_a_point_bounds_the_optimum_only_if_its_whole_box_is_feasible():
    def upper(repeated, least, *arguments, **options):
        checks = checks_of([1, 0], zero([3, -1], repeated), nonnegative([1, -least]))
        return checks.upper(proposal(*arguments, **options))

    found = upper([6, -2], 0, [1 / 3], [0], implied=[1])
    assert Fraction(1, 3) <= found.upper_bound < 1 / 3 + 1e-13
    assert upper([6, -2], 0, [0.333], [0], implied=[1]).upper_bound >= Fraction(1, 3)
    assert upper([6, -2], 0, [1 / 3]) == upper([6, -2], 0, [1 / 3], [0, 1]) == Ceiling()
    assert upper([6, -2], 0.375, [0.4], [0], implied=[1]) == Ceiling()
    assert upper([6, -2 - 2**-40], 0, [1 / 3], [0], implied=[1]) == Ceiling()


@pytest.mark.parametrize(
    ("least", "most", "is_excused"),
    [(0.1 + 0.2, 0.3, True), (0.3 + 1e-14, 0.3, False), (1 + 2**-44, 1, False)],
)
def test_only_the_rounding_of_rounded_data_is_excused(least, most, is_excused):
    found = checks_of([1, 0], nonnegative([1, -least], [-1, most])).upper(proposal([most]))
    assert (found.to_rounding, found.upper_bound) == (is_excused, INF)


@pytest.mark.parametrize("big", [1e16 / 3, 1e20, 1e30])
def test_the_rounding_of_a_big_m_excuses_nothing(big):
    checks = checks_of([-1, 0, 0], nonnegative([-1, 0, 5], [-1, -big, big], [0, 1, -1]))
    assert checks.upper(proposal([5, 1])) == Ceiling()
    assert checks.upper(proposal([0, 1])) == Ceiling(0.0)


def test_a_ray_must_keep_the_cones_and_lower_the_cost():
    checks = checks_of([-1, 0.5, 0], nonnegative([-1, 1, 3], [0, 1, -1]))
    assert checks.is_ray(proposal([1, 1]))
    for direction in ([1, 1 - 1e-16], [1, 2], [-1, -1], [0, 0]):
        assert not checks.is_ray(proposal(direction))


@pytest.mark.parametrize(
    ("constraint", "lower", "upper"),
    [
        (zero([2, -3]), 1.5, 1.5),
        (nonnegative([-2, 3], [4, 1]), -0.25, 1.5),
        ((Kind.SECOND_ORDER, [[0, 3], [2, -1]]), -1, 2),
        ((Kind.ROTATED, [[0, 1], [0, 8], [2, 0]]), -2, 2),
        ((Kind.EXPONENTIAL, [[0, -1], [1, -2], [0, 9]]), 2, INF),
        ((Kind.EXPONENTIAL, [[1, 0], [0, 1], [0, 9]]), -INF, 9),
    ],
)
def test_a_cone_bounds_its_columns(constraint, lower, upper):
    ranges = checks_of([0, 0], constraint).ranges()
    assert lower - 1e-12 <= ranges.lower[0] <= lower
    assert upper <= ranges.upper[0] <= upper + 1e-12


def test_a_product_that_underflows_does_not_narrow_a_range():
    checks = checks_of([0, 1, 0], nonnegative([1, 0, 0], [-1, 0, 1e-200], [1e-200, -1e-305, 0]))
    assert checks.ranges().upper[1] >= 1e-95
    mirrored = nonnegative([-1, 0, 0], [1, 0, 1e-200], [-1e-200, -1e-305, 0])
    assert checks_of([0, 1, 0], mirrored).ranges().upper[1] >= 1e-95
