"""Each family's checks, given right and wrong proposals directly, with no repair in between."""

import math
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from enclosures import encloses
from rational_judge import eigenvalues, exact, forms, negative_entropy, positive, scatter, sqrt
from rational_variants import loss_conjugate, loss_value, penalty_conjugate, penalty_value

import cvxmetric as cm
from cvxmetric.proof import ball, rational, terms, triplets
from cvxmetric.proof.ball import Ball
from cvxmetric.proof.doublets import FreeColumns, ViewMetric, column_lengths
from cvxmetric.proof.gmml import over_view_weights
from cvxmetric.proof.hierarchical import Hierarchical, Line, lowest_point
from cvxmetric.proof.kernels import DoubletKernel, GivenKernel
from cvxmetric.proof.lasso import Absorber, Lasso
from cvxmetric.proof.lm3l import LM3L, sum_to_one, view_prices
from cvxmetric.proof.logdet import LogDet, LogisticLoss, MarginLoss, RatioLoss
from cvxmetric.proof.mmc import MMC
from cvxmetric.proof.mwh import MWH
from cvxmetric.proof.pairs import Pairs, Precision
from cvxmetric.proof.step import Step
from cvxmetric.proof.triplets import Triplets

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

INF, PLAIN = math.inf, Precision.PLAIN
JUST_OVER = 1 + 2.0**-52
A = np.array

# On a line: a similar pair at the squared distance M, and a dissimilar one at 4 M.
LINE, PAIRS, LABELS = A([[0.0], [1.0], [2.0]]), A([[0, 1], [0, 2]]), A([1.0, -1.0])
STEP = Step(Pairs([LINE], PAIRS), LABELS, 0.5, 1.5, 1.0, 0.25, cm.losses.Hinge(), (), None, None)
HARD = replace(STEP, C=INF)


def is_just_below(bound, truth):
    return truth - 1e-9 * abs(truth) <= bound <= truth


def step_bound(step, lam, precision=PLAIN, factor=1.0, Zs=(), far_only=False):
    dual = step.dual(A(lam), precision)
    return dual.completed(list(map(A, Zs))).bound(factor, far_only).value if dual else -INF


@pytest.mark.parametrize("precision", Precision)
def test_the_m_step_takes_a_dual_only_within_its_caps_and_its_cone(precision):
    assert is_just_below(step_bound(STEP, [0.25, 0.25], precision), 0.25)
    assert is_just_below(step_bound(STEP, [0.25, 0.5], precision, 0.5), Fraction(5, 16))
    assert is_just_below(step_bound(STEP, [0.25, 0.5], precision, 0.5, far_only=True), 0.25)
    assert is_just_below(step_bound(HARD, [8.0, 2.0], precision), -1)
    for lam in ([0.25 * JUST_OVER, 0.25], [-1e-300, 0.1], [0, 0.25 * JUST_OVER], [0, math.nan]):
        assert step_bound(STEP, lam, precision) == -INF
    for factor in (-0.5, 1.5, math.nan):
        assert step_bound(STEP, [0.0, 0.1], precision, factor) == -INF
    assert step_bound(HARD, [INF, 1.0], precision) == -INF
    assert step_bound(replace(STEP, weights=A([1.0, 0.2])), [0, 0.16], precision) == -INF
    assert step_bound(replace(HARD, weights=A([1.0, 0.0])), [0, 0.1], precision) == -INF


@pytest.mark.parametrize("precision", Precision)
def test_a_penalty_enters_the_slack_and_is_paid_for(precision):
    step = replace(STEP, pairs=Pairs([LINE, LINE], PAIRS), penalties=[cm.penalties.Frobenius(2.0)])
    assert is_just_below(step_bound(step, [0, 0.5], precision, Zs=[[[1.5]]]), Fraction(3, 16))
    assert is_just_below(step_bound(step, [0, 0.5], precision, 0.5, [[[1.0]]]), Fraction(5, 16))
    assert step_bound(step, [0, 0.5], precision, Zs=[[[1 - 1e-16]]]) == -INF


@pytest.mark.parametrize("seed", range(4))
def test_a_wide_slack_is_judged_on_the_rows_as_it_would_be_in_full(seed):
    rng = np.random.default_rng(seed)
    pairs = Pairs(list(rng.normal(size=(2, 3, 9))), PAIRS)
    near, far = (rational.enclosure(pairs.scatter(w, Precision.EXACT)).mid for w in np.eye(2))
    edge = 2 / np.linalg.eigvalsh(far - near / 2)[-1]
    step = replace(HARD, pairs=pairs)
    assert step_bound(step, edge * (1 - 1e-9) * A([0.5, 1])) > 0
    assert step_bound(step, edge * (1 + 1e-14) * A([0.5, 1])) == -INF


@pytest.mark.parametrize("precision", Precision)
def test_a_ray_must_gain_and_have_a_psd_sum(precision):
    tight = replace(HARD, mu=0.25)  # M <= 1/4 and M >= 3/8
    assert tight.refutes(A([5.0, 1.0]), precision)
    for lam in ([4 - 1e-15, 1], [6, 1], [0, 0], [-5, -1], [-1, 0]):
        assert not tight.refutes(A(lam, dtype=float), precision)
    assert not HARD.refutes(A([5.0, 1.0]), precision)
    assert not replace(tight, C=100.0).refutes(A([5.0, 1.0]), precision)


@pytest.mark.parametrize("cap", [cm.penalties.SpectralCap, cm.penalties.DiagonalCap])
@pytest.mark.parametrize("Z", [0.0, 3.0, 4.0])
def test_a_cap_refutes_only_if_it_is_too_low(cap, Z):
    lam, Zs = A([0.0, 1.0]), [A([[Z]])]
    assert replace(HARD, penalties=[cap(0.374)]).refutes_with_caps(lam, Zs)
    assert not replace(HARD, penalties=[cap(0.375)]).refutes_with_caps(lam, Zs)
    assert not replace(STEP, C=9.0, penalties=[cap(0.3)]).refutes_with_caps(lam, Zs)


def test_an_exact_point_must_be_psd_and_meet_the_pairs():
    def upper(step, core):
        return step.exact_upper_bound(rational.matrix(A([[2.0]])), rational.matrix(A([[core]])))

    assert 0.375 <= upper(HARD, 0.375 / 4) < 0.375 + 1e-15
    assert upper(HARD, 0.375 / 4 / JUST_OVER) == upper(HARD, 0.125 * JUST_OVER) == INF
    assert upper(STEP, 0.1) == upper(replace(HARD, penalties=[cm.penalties.L1(1)]), 0.1) == INF
    assert upper(replace(HARD, weights=A([1.0, 0.0])), -1.0) == INF


LOSSES = [cm.losses.Hinge(), cm.losses.SquaredHinge(), cm.losses.Huber(0.3), cm.losses.Logistic()]
PENALTIES = [
    cm.penalties.Frobenius(0.7, np.full((3, 3), 0.1)),
    cm.penalties.L1(0.7),
    cm.penalties.RowNorms(0.7),
    cm.penalties.SpectralCap(0.7),
    cm.penalties.DiagonalCap(0.7),
]


@pytest.mark.parametrize("loss", LOSSES, ids=repr)
def test_a_loss_and_its_conjugate_are_enclosed(loss):
    r, s = A([-30, -0.1, 0, 1e-170, 0.1, 0.3, 7.7]), A([0, 1e-170, 0.1, 0.7, 1])
    assert encloses(loss.enclosure(Ball(r)), A([loss_value(loss, v) for v in exact(r)]))
    for end in (-1, 1):
        moved = exact(r) + end * Fraction(1, 64)
        assert encloses(loss.enclosure(Ball(r, 1 / 64)), A([loss_value(loss, v) for v in moved]))
        moved = np.clip(exact(s) + end * Fraction(1, 64), 0, 1)
        assert all(
            loss.conjugate_ceiling(Ball(s, 1 / 64)) >= [loss_conjugate(loss, v) for v in moved]
        )
    errors = exact(loss.conjugate_ceiling(Ball(s))) - [loss_conjugate(loss, v) for v in exact(s)]
    assert 0 <= min(errors) <= max(errors) < 1e-13


@pytest.mark.parametrize("h", PENALTIES, ids=lambda h: h.name)
@pytest.mark.parametrize("size", [0.1, 0.4, 2.0])
def test_a_penalty_and_its_conjugate_are_enclosed(h, size):
    F, Z = size * np.random.default_rng(0).normal(size=(2, 3, 3))
    value = penalty_value(h, exact(F @ F.T))
    assert (h.violation(F @ F.T) > 0) == (value is None)
    assert encloses(h.enclosure(F @ F.T), value or 0)
    np.fill_diagonal(Z, np.abs(np.diagonal(Z)))
    conjugate, ceiling = penalty_conjugate(h, exact(Z)), h.conjugate_ceiling(Ball(Z))
    assert ceiling == INF if conjugate is None else conjugate <= ceiling <= conjugate + 1e-12


def test_a_users_conjugate_is_bounded_over_a_whole_ball():
    class Quartic(terms.Penalty):
        value = None

        def conjugate(self, z):
            return z.sum() ** 4 - 1

    z = Ball(np.zeros((2, 2)), A([[0.5, 0.5], [0.5, 0.0]]))
    assert 1.5**4 - 1 <= Quartic().conjugate_ceiling(z) < 16
    assert -1 < Quartic().conjugate_ceiling(Ball(z.mid)) < -1 + 1e-12
    assert 1 - 1e-12 < terms.least_penalty([Quartic()], (2, 2)) < 1


# min |z - K a|^2 + |a_0| + |a_1|, with K = diag(1, 2) and z = (3, 1).
LASSO = Lasso([GivenKernel(np.diag([1.0, 2.0]))], [], A([3.0, 1.0]), 1.0, None, (), False)


def lasso_bound(lasso, theta, precision=PLAIN, **how):
    return lasso.bound(lasso.correlations(A(theta)[:, None], precision), **how).value


@pytest.mark.parametrize("precision", Precision)
def test_the_lasso_takes_a_dual_only_within_its_limits(precision):
    assert is_just_below(lasso_bound(LASSO, [0.5, 0.25], precision), Fraction(107, 64))
    for theta in ([JUST_OVER, 0], [0, -0.5 * JUST_OVER], [math.nan, 0]):
        assert lasso_bound(LASSO, theta, precision) == -INF
    weighted = replace(LASSO, weights=A([0.5, INF]))
    assert is_just_below(lasso_bound(weighted, [0.25, 2], precision), Fraction(111, 64))
    assert lasso_bound(weighted, [0.5 * JUST_OVER, 0], precision) == -INF
    assert weighted.violation(A([[5.0], [-0.25]]), []) == 0.25
    assert encloses(weighted.objective(A([[1.0], [0.0]]), precision), Fraction(11, 2))


def test_a_lasso_penalty_takes_up_a_long_row_and_is_paid_for():
    lasso, Z = replace(LASSO, penalties=[cm.penalties.Frobenius(0.5)]), A([[0.5], [0.0]])
    assert is_just_below(lasso_bound(lasso, [1.25, 0], Zs=[Z]), Fraction(199, 64))
    assert lasso_bound(lasso, [2.0, 0], Zs=[Z]) == lasso_bound(lasso, [0.5, 0]) == -INF
    for target, bound in ((0.5, Fraction(11, 4)), (JUST_OVER, -INF)):
        absorber = Absorber(0, A([0]), A([[target]]))
        found = lasso_bound(lasso, [2.0, 0], Zs=[Z], absorber=absorber)
        assert found == bound or is_just_below(found, bound)


def test_a_free_row_is_charged_for_and_needs_its_own_whitened_columns():
    lasso = replace(LASSO, weights=A([0.0, 1.0]))  # the optimum is 7/16
    bare = FreeColumns.of(lasso.kernels[0], A([0]), 2)
    whitened = replace(bare, whitener=np.eye(1))
    assert lasso_bound(lasso, [1e-9, 0.499], free_columns=[whitened]) > 0.43
    for theta in (1e-9, 1e-3, 1.0, 6.0):
        assert lasso_bound(lasso, [theta, 0.499], free_columns=[whitened]) <= 7 / 16
    other = replace(FreeColumns.of(lasso.kernels[0], A([1]), 2), whitener=np.eye(1) / 2)
    for columns in (None, [bare], [other], [replace(bare, whitener=0.7 * np.eye(1))]):
        assert lasso_bound(lasso, [1e-9, 0.499], free_columns=columns) == -INF


def test_the_charge_covers_a_fit_that_other_rows_pay_for():
    """The free row cancels the other's fit, so its own is 1,000 times the length of z."""
    kernel = GivenKernel(A([[1.0, -1000.0], [0.0, 1.0]]))
    lasso = replace(LASSO, kernels=[kernel], z=A([0.0, 1.0]), weights=A([0.0, 1.0]))
    bare = FreeColumns.of(kernel, A([0]), 2)
    columns = [replace(bare, whitener=0.71 * np.eye(1))]
    assert columns[0].price(Ball(A([3.0]))).upper >= 3
    for theta in (1e-9, 1e-6, 1e-4, 9e-4):
        bound = lasso_bound(lasso, [theta, 0.999 + 1000 * theta], free_columns=columns)
        assert -INF < bound <= 0.75


@pytest.mark.parametrize(("width", "rank"), [(2, 3), (3, 4)])
def test_a_whitener_must_have_the_rank_of_the_free_doublets(width, rank):
    view = np.random.default_rng(0).integers(-9, 9, (6, width)) * 1.0
    kernel = DoubletKernel(view, A([[0, 1], [0, 2], [0, 3], [4, 5], [1, 0]]))
    bare = FreeColumns.of(kernel, np.arange(5), 5)
    _, lengths, right = np.linalg.svd(bare.columns.mid)
    for kept in range(rank + 1):
        whitener = right[:kept].T / lengths[:kept]
        assert replace(bare, whitener=whitener).is_whitened == (kept == rank)


def test_scaled_correlations_are_refused_where_their_radii_would_not_hold():
    theta = A([[1.0], [1e-300]])
    assert LASSO.correlations(theta, PLAIN).scaled(1e-10) is None
    assert LASSO.correlations(theta, Precision.EXACT).scaled(0.3) is None
    once = LASSO.correlations(theta, PLAIN).scaled(0.3)
    assert encloses(once.values, exact(once.theta) * [[1], [2]])
    assert once.scaled(0.3) is None


def test_a_singular_metric_is_proved_psd_only_with_a_basis_of_its_whole_span():
    view = A([[0.0, 0, 0], [1, 1, 0], [2, 2, 0], [0, 1e-9, 1e-9]])
    metric, along = ViewMetric(view, A([[0, 1], [0, 2], [0, 3]])), A([[1.0], [1.0], [0.0]])
    assert metric.violation(A([-3.0, 1, 0]), along) == metric.violation(A([1.0, 0, 1]), None) == 0
    assert metric.violation(A([-3.0, 1, 0]), None) > 0
    assert metric.violation(A([-5.0, 1, 0]), along) >= 2 / 9
    assert metric.violation(A([-3.0, 1, -1]), along) > 0


def test_the_lengths_of_a_kernels_columns_are_rounded_up():
    K = A([[1.0, 4.0], [4.0, 16.0]])
    for kernel in (GivenKernel(K), DoubletKernel(LINE, PAIRS)):
        assert all(map(is_just_below, [sqrt(17), sqrt(272)], column_lengths(kernel)))


def test_a_triplet_dual_must_be_in_order_within_its_price_and_in_the_cone():
    view, impostors = A([[0.0], [1.0], [2.0], [0.5]]), A([[0, 2], [0, 3]])
    checks = Triplets([view], A([[0, 1]]), impostors, 2, Fraction(1, 2), Fraction(1, 2), 0.25)

    def bound(numbers, lam):
        dual = checks.dual(A(numbers), A(lam), PLAIN)
        return dual.bound(1.0).value if dual else -INF

    assert is_just_below(bound([0, 1], [0.25, 0.5]), 0.75)
    assert is_just_below(bound([0], [0.249]), 0.249)
    assert bound([0], [0.25 * JUST_OVER]) == bound([1], [0.5 * JUST_OVER]) == -INF
    assert bound([1, 1], [0.5, 0.5]) == bound([-1], [0.1]) == bound([1], [-0.1]) == -INF
    assert bound([2], [0.1]) == -INF
    assert encloses(checks.objective([np.eye(1)], PLAIN), Fraction(13, 8))


@pytest.mark.parametrize(("offset", "unit"), [(0, 1), (1e5, 1), (1e8, 1), (0, 1e-161)])
@pytest.mark.parametrize("is_listed", [False, True])
def test_the_triplets_hinges_are_enclosed_far_from_the_median_too(offset, unit, is_listed):
    rng, classes = np.random.default_rng(0), np.arange(9) % 2
    view = unit * rng.normal(size=(9, 2)) + offset * (np.arange(9) >= 5)[:, None]
    neighbours = np.column_stack([np.arange(7), np.arange(7) + 2])
    impostors = np.argwhere(classes[:, None] != classes)
    every = A([(i, j, k) for i, j in neighbours for k in range(9) if classes[k] != classes[i]])
    M, given = A([[2.0, 0.3], [0.3, 1.0]]), impostors if is_listed else classes
    checks = Triplets([view], neighbours, given, len(every), Fraction(1), Fraction(0), 0.0)
    assert np.array_equal(checks.listed(np.arange(len(every))), every)
    hinges = positive(1 + forms(view, every[:, [0, 1]], M) - forms(view, every[:, [0, 2]], M))
    for precision in Precision:
        assert encloses(checks.objective([M], precision), hinges.sum())
    ((rows, table, errors),) = triplets._distance_tables([view], [M], np.arange(9))
    distances = forms(view, np.argwhere(np.ones((9, 9))), M).reshape(9, 9)
    assert encloses(Ball(table, errors[rows, None] + errors), distances)


@pytest.mark.parametrize("w", [[0.75, 0.25, 0], [3.0, 1, 0], [0.2, 0.3, 0.5]])
def test_emgmmls_least_weighted_loss_is_enclosed_from_any_guess(w):
    found = over_view_weights(Ball(A([1.0, 2.0, 9.0])), 1.0, A(w))
    assert encloses(found, Fraction(15, 8))
    assert found.rad < 1e-14 or w[0] != 0.75
    assert over_view_weights(Ball(A([1.0, 2.0])), 1.0, A([2.0, -1.0])).rad == INF


def test_the_entropy_is_enclosed_tightly():
    a = A([0, 1e-300, 1e-9, 0.3, 1 - 1e-16, 1])
    assert encloses(ball.negative_entropy(a), A([negative_entropy(v) for v in exact(a)]))
    assert ball.negative_entropy(a).rad.max() < 1e-14


@pytest.mark.parametrize("width", [2, 7])
def test_a_line_under_hm3ls_hinges_has_its_exact_height_and_a_safe_price(width):
    rng = np.random.default_rng(width)
    views, labels = list(1e3 + rng.normal(size=(2, 4, width))), A([1.0, -1, -1, -1])
    pairs, lam = A([[0, 1], [0, 2], [1, 3], [2, 3]]), A([0.5, 1.5, 0.1, 0])
    checks = Hierarchical(views, pairs, labels, 1.0, mu=0.5, beta=1.5, C=2.0, alpha=0.25)
    height = Fraction(3, 2) * sum(exact(lam[1:])) - Fraction(1, 4)
    price = -min(eigenvalues(scatter(X, pairs, exact(labels * lam) / 2))[0] for X in views)
    for line in (checks.line(lam), checks.weak_line(lam)):
        assert is_just_below(line.height, height)
        assert price <= line.price < 100 * price
    assert is_just_below(price, checks.line(lam).price)
    for wrong in ([0.5 * JUST_OVER, 0, 0, 0], [0, 1.5 * JUST_OVER, 0, 0], [0, -0.1, 0, 0]):
        assert checks.weak_line(A(wrong)).height == checks.line(A(wrong)).height == -INF


def test_lm3l_caps_each_multiplier_and_holds_its_weights_to_their_sum():
    checks = LM3L([LINE], PAIRS, LABELS, mu=1.0, tau=0.5, eta=0.0, ridge=2.0)
    prices = A([1.0])
    assert is_just_below(checks.dual(A([0.5, 0.5]), prices, PLAIN).bound(1.0).value, 0.5)
    assert checks.dual(A([0.5 * JUST_OVER, 0]), prices, PLAIN) is None
    assert checks.dual(A([-1e-9, 0]), prices, PLAIN) is None
    assert checks.dual(A([0, 0.5 * JUST_OVER]), 2 * prices, PLAIN).bound(1.0).value == -INF
    weights = A([0.1, 0.2, 0.7 + 3e-16])
    assert sum_to_one(weights)
    assert not sum_to_one(weights * (1 - 1e-14))
    assert encloses(view_prices(weights, 60), (3 * exact(weights) / sum(exact(weights))) ** 60 / 3)


@pytest.mark.parametrize("precision", Precision)
@pytest.mark.parametrize(
    ("loss", "admitted", "refused"),
    [
        (RatioLoss(LABELS, A([0.5, 8.0]), 1.0), [1.9, 0.1], [[2, 0.1], [-0.1, 0], [0, 0.25]]),
        (MarginLoss(LABELS, 1.0, 0.5, 0.125), [0.125, 0.1], [[0.125 * JUST_OVER, 0], [-0.1, 0]]),
        (
            LogisticLoss(LABELS),
            [0.3, 0.3],
            [[0.3, 0.3 * JUST_OVER], [0.3 * JUST_OVER, 0.3], [0.34, 0.34], [-0.1, -0.1]],
        ),
    ],
)
def test_a_logdet_dual_must_lie_in_both_domains(loss, admitted, refused, precision):
    checks = LogDet([Pairs([LINE], PAIRS)], Fraction(1), loss)
    assert np.isfinite(checks.dual_value(A(admitted), precision).lower)
    for a in refused:
        value = checks.dual_value(A(a, dtype=float), precision)
        assert value is None or value.lower == -INF
    assert checks.objective([-np.eye(1)], precision, lambda d: (0.0, 1.0)) is None


@pytest.mark.parametrize("bracket", [(2.5, 0.0), (2.4, 0.2), (2.4, 0.05), (9.0, 1e-9), (2.6, 0.2)])
def test_the_logistic_loss_is_enclosed_whatever_bias_is_proposed(bracket):
    least = 2 * loss_value(cm.losses.Logistic(), Fraction(-3, 2))
    assert encloses(LogisticLoss(LABELS).enclosure(Ball(A([1.0, 4.0])), bracket), least)


def test_mmc_takes_only_positive_weights_and_a_step_that_keeps_the_cone():
    checks = MMC(Pairs([LINE], PAIRS[:1]), Pairs([LINE], PAIRS[1:]), ridge=3.0)  # the optimum is -1
    for precision in Precision:
        dual = checks.dual(A([2.0]), precision)
        assert is_just_below(dual.bound(0.125), -2)
        assert dual.bound(0.5 * JUST_OVER) == dual.bound(0.0) == dual.bound(-1.0) == -INF
        assert checks.dual(A([0.0]), precision) is checks.dual(A([INF]), precision) is None
        assert encloses(checks.spent(np.eye(1), precision), 4)


def test_mwh_takes_only_slopes_of_its_hinge_and_points_of_its_domain():
    checks = MWH(Pairs([LINE], PAIRS[:1]), Pairs([LINE], PAIRS[1:]), 1, 1.0, 1.0, 1.0, 0.01)
    assert checks.bound(A([JUST_OVER])) == checks.bound(A([-1e-300])) == -INF
    assert checks.bound(A([0.3])) <= checks.objective(A([[0.5]])).lower
    assert checks.objective(np.eye(1)) is None


@pytest.mark.parametrize(
    ("lines", "gamma", "least"),
    [
        ([Line(8.0, 2.0)], 1.0, 4),
        ([Line(8.0, 2.0)], 9.0, 8),
        ([Line(8.0, 4.0), Line(5.0, 1.0), Line(math.nan, 1.0)], 1.0, 2 * sqrt(5)),
        ([Line(8.0, 4.0), Line(4.25, 0.25)], 1.0, 6),
    ],
)
def test_the_lowest_point_under_hm3ls_lines(lines, gamma, least):
    assert is_just_below(lowest_point(lines, gamma)[1], least)


def test_a_corner_that_underflows_or_overflows_is_not_missed():
    assert lowest_point([Line(1e-30, 1e300)], 1.0)[1] <= 2e-165
    assert lowest_point([Line(1e200, 1e-120)], 1.0)[1] <= 2e160


def test_a_fraction_beyond_the_floats_is_still_rounded_down():
    assert rational.rounded_down(Fraction(10**400)) == np.finfo(float).max
    assert rational.rounded_down(Fraction(-(10**400))) == -INF
