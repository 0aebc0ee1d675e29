import math
import time

import numpy as np
import pytest
from faults import FAULTS, SOUND
from own_problems import Denoising

import cvxmetric as cm
from cvxmetric.validation.conformance import edits
from cvxmetric.validation.conformance.cases import METHODS
from cvxmetric.validation.exchange.classes import our_problems

pytestmark = pytest.mark.filterwarnings("ignore:Solution may be inaccurate")


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("fault", FAULTS)
def test_each_fault_is_caught_shrunk_and_saved(fault):
    kind, solver = FAULTS[fault]
    (failure,) = cm.conformance(solver, kind, max_failures=1).failures
    small = cm.load_problem(failure.path)
    assert edits.n_pairs(small) <= 10
    # The saved instance shows the fault itself, not a difficulty that every solver has.
    report = cm.cross_check(small, {"faulty": solver, "sound": SOUND[kind]})
    assert [row.passed for row in report.rows] == [False, True]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("solver", "kind", "options"),
    [
        (SOUND[cm.MetricStep], cm.MetricStep, {}),
        (SOUND[cm.GroupLasso], cm.GroupLasso, {}),
        (SOUND[cm.GroupLasso], "lasso", {"doublets": True}),
        ("interior-point", "step", {"eq3": True, "extreme": 3}),
        ("clarabel", "step", {"eq3": True}),
        ("newton", "lasso", {"extreme": 3}),
        ("apg", "lasso", {"doublets": True}),
    ],
)
def test_sound_solvers_pass(solver, kind, options, tmp_path):
    report = cm.conformance(solver, kind, **options)
    assert report.passed, report
    assert {"real", "hostile", "invariance"} <= {row.group for row in report.rows}
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_a_fault_that_only_awkward_data_shows_is_found_there():
    def divides_by_lengths(step):
        lengths = step.distances(np.eye(step.d))
        return cm.solve(step, tol=1e-8).x * (1.0 if lengths.all() else math.nan)

    (failure,) = cm.conformance(divides_by_lengths, "step", save_to=None).failures
    assert (failure.name, failure.fault, failure.path) == ("a pair at distance zero", "error", None)
    assert len(failure.shrunk.pairs) == 1


@pytest.mark.slow
def test_a_fault_that_needs_many_pairs_keeps_just_enough():
    def overflows(lasso):
        return cm.solve(lasso, tol=1e-9).x if len(lasso.z) <= 32 else np.zeros(3)

    (failure,) = cm.conformance(overflows, "lasso").failures
    assert failure.shrunk.shape == (33, 1)


@pytest.mark.slow
def test_infeasibility_must_be_proved_by_the_solver_itself():
    report = cm.conformance(lambda step: cm.solve(step, tol=1e-9).x, "step", eq3=True)
    assert [(row.name, row.fault) for row in report.failures] == [("eq. 3, infeasible", "proof")]


def test_assert_conforms_explains_the_first_failure():
    kind, solver = FAULTS["no PSD projection"]
    with pytest.raises(AssertionError, match=r"(?s)not PSD.*shrunk to MetricStep.*load_problem"):
        cm.assert_conforms(solver, kind)


def test_a_slow_generator_is_told_from_a_stuck_one():
    def approach(share):
        def solver(lasso):
            best = cm.solve(lasso, tol=1e-9).x
            yield from (share * (1 - 1 / n) * best for n in range(1, 1000))

        return cm.conformance(solver, "lasso", max_iter=100, max_failures=1).failures[0].reason

    assert "may only be slow" in approach(1.0)
    assert "stopped falling" in approach(0.5)


def test_the_invariances_keep_the_optimum():
    rng = np.random.default_rng(0)
    step = cm.planted_step(3, 24).problem
    lasso = cm.GroupLasso.from_doublets(step.views, step.pairs, -step.labels, 1.0)
    for problem, ratio in ((step, 0.01), (lasso, 1.0)):
        changed = [edits.reordered(problem, rng), edits.rotated(problem, rng)]
        optima = [cm.solve(p).objective for p in (problem, *changed, edits.rescaled(problem, 10))]
        np.testing.assert_allclose(optima, optima[0] * np.array([1, 1, 1, ratio]), rtol=3e-6)


def test_a_certificate_blames_the_row_that_is_wrong():
    planted = cm.planted_lasso(20)
    row = np.flatnonzero(~planted.x.any(axis=1))[0]
    A = planted.x.copy()
    A[row] = 1e-4
    certificate = cm.certify(planted.problem, A, planted.dual)
    findings = certificate.findings()
    assert findings[0].where == (row,)
    excess = certificate.objective - planted.optimum
    assert sum(finding.size for finding in findings) == pytest.approx(excess, rel=1e-2)


def test_a_certificate_blames_the_pairs_that_are_wrong():
    planted = cm.planted_step(4, 40)
    step = planted.problem
    findings = {
        f.condition: f for f in cm.certify(step, 0.999 * planted.x, planted.dual).findings()
    }
    on_margin = np.isclose(step.distances(planted.x), np.where(step.labels > 0, step.mu, step.beta))
    too_close = np.flatnonzero(on_margin & (step.labels < 0))
    assert set(findings["hinge multipliers"].where) == set(too_close)


def test_a_generator_is_stopped_and_not_charged_for_certifying(monkeypatch):
    planted, clock = cm.planted_lasso(10), [0.0]
    objective = cm.GroupLasso.objective

    def slow_objective(self, x):
        clock[0] += 1000
        return objective(self, x)

    def halving(lasso):
        for n in range(1000):
            clock[0] += 1
            yield (1 - 0.5**n) * planted.x

    monkeypatch.setattr(time, "perf_counter", lambda: clock[0])
    monkeypatch.setattr(cm.GroupLasso, "objective", slow_objective)
    solution = cm.solve(planted.problem, halving, max_time=500)
    assert solution.status == "optimal"
    assert solution.seconds == solution.iterations == len(solution.history) < 30


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"kind": cm.HM3L}, "kind must be"),
        ({"kind": "pca"}, "kind must be"),
        ({"kind": Denoising}, "no cases for a Denoising"),
        ({"kind": "ITML", "extreme": 1}, "extreme is an option"),
        ({"solver": "pdhg"}, "unknown solver"),
        ({"eq3": True}, "eq3 is an option for MetricStep"),
        ({"extra": [3]}, "extra must hold"),
        ({"save_to": __file__}, "must be a folder"),
    ],
)
def test_bad_arguments_are_named(arguments, cause):
    with pytest.raises(ValueError, match=cause):
        cm.conformance(**{"solver": "newton", "kind": "lasso"} | arguments)


@pytest.mark.slow
@pytest.mark.parametrize("kind", METHODS)
def test_a_sound_solver_passes_on_every_other_problem(kind):
    report = cm.conformance(lambda problem: cm.solve(problem, tol=1e-5).x, kind, tol=1e-4)
    assert report.passed, report
    assert sum(row.passed for row in report.rows) >= 8, report


@pytest.mark.slow
@pytest.mark.parametrize("kind", METHODS)
def test_a_solver_that_does_nothing_fails_on_every_other_problem(kind):
    report = cm.conformance(lambda p: p.initial_point(), kind, tol=1e-4, max_failures=1)
    (failure,) = report.failures
    small = cm.load_problem(failure.path)
    assert type(small) is our_problems()[kind]
    assert edits.n_pairs(small) <= 10
    assert not cm.certify(small, small.initial_point()).within(1e-4)


def test_a_users_class_is_checked_on_its_own_instances():
    instances = [Denoising([0, 3, 1], 0.5), Denoising([2, 2], 0.5)]
    assert cm.conformance("clarabel", Denoising, extra=instances).passed
    report = cm.conformance(lambda problem: problem.y, Denoising, extra=instances)
    assert [row.passed for row in report.rows] == [False, True]
    assert cm.load_problem(report.failures[0].path).y.tolist() == [0, 3, 1]


def test_a_case_that_we_cannot_prove_is_skipped_and_never_passed():
    class WeakBound(Denoising):
        def dual_bound(self, dual):
            u, bound = super().dual_bound(dual)
            return u, bound - (len(self.y) == 3)

    hopeless, easy = WeakBound([0, 3, 1], 0.5), WeakBound([0, 3], 0.5)
    report = cm.conformance("clarabel", WeakBound, extra=[hopeless, easy])
    assert [(row.passed, row.skipped) for row in report.rows] == [(False, True), (True, False)]
    assert (report.passed, report.failures) == (True, [])
    assert "cannot prove" in repr(report)
    assert "passed 1 of 2 cases at tol 1e-06; 1 skipped" in repr(report)
    with pytest.raises(AssertionError, match="cannot prove"):
        cm.assert_conforms("clarabel", WeakBound, extra=[hopeless])


def test_a_slow_case_is_not_shrunk_and_a_wrong_one_still_is(capsys):
    sizes = []

    def solver(lasso):
        sizes.append(len(lasso.z))
        best, share = cm.solve(lasso, tol=1e-9).x, 1.0 if len(sizes) == 1 else 0.5
        yield from (share * (1 - 1 / n) * best for n in range(1, 1000))

    slow, wrong = cm.conformance(solver, "lasso", max_iter=100, max_failures=2).failures
    assert (slow.slow, slow.shrunk, sizes[:2]) == (True, slow.problem, [12, 20])
    assert not wrong.slow
    assert len(wrong.shrunk.z) < 20
    first, second, third = capsys.readouterr().err.splitlines()
    assert first.endswith("planted, small: FAILED (gap, may only be slow)")
    assert (second[:3], third) == ("[2/", "shrinking it")
