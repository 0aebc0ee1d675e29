"""Cross-checks and sweeps of CVXPY models: what backends are given, and what their claims earn."""

import json
import math
from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest

import cvxmetric as cm
from cvxmetric.solvers import reference

BACKENDS = ["highs", "clarabel", "osqp", "scs"]
x = cp.Variable(2, name="x")
BOXED = cp.Problem(cp.Minimize(cp.sum_squares(x - 1) + 2), [x <= 0.5])  # 2.5, at the corner
AT_ZERO = cp.Problem(cp.Minimize(cp.sum_squares(x) + 1), [x <= 1])  # the initial point is optimal
INFEASIBLE = cp.Problem(cp.Minimize(cp.sum(x)), [x >= 0, x[0] + x[1] <= -1])
UNBOUNDED = cp.Problem(cp.Maximize(cp.sum(x)), [x >= 0, x[0] - x[1] <= 1])


def origin(problem):
    return np.zeros(2)


@pytest.fixture
def lying(monkeypatch):
    """Make every backend give this status, and this point if there is one."""

    def make(status, point=None):
        honest = reference.Reference._call

        def call(self, declared, backend, settings, request, warm):
            steps, answer = honest(self, declared, backend, settings, request, warm)
            answer.primal_vars = {} if point is None else {x.id: np.array(point)}
            request.claim = status
            return steps, answer

        monkeypatch.setattr(reference.Reference, "_call", call)

    return make


def test_each_backend_gets_the_users_own_model_at_its_default_settings(monkeypatch):
    calls, call = [], reference.solve_via_data

    def spy(declared, chain, data, warm, verbose, options):
        calls.append((chain.solver.name().lower(), declared, dict(options)))
        return call(declared, chain, data, warm, verbose, options)

    monkeypatch.setattr(reference, "solve_via_data", spy)
    report = cm.cross_check(BOXED, BACKENDS)
    assert report.passed
    assert report.lower_bound <= 2.5 <= report.upper_bound
    assert {(row.claim, row.claim_verdict) for row in report.rows} == {("optimal", "confirmed")}
    assert x.value is None
    for name in BACKENDS:
        declared, options = next(rest for solver, *rest in calls if solver == name)
        assert str(declared) == str(BOXED)
        assert not [option for option in options if "tol" in option or "eps" in option]


def test_a_backend_that_fails_on_the_users_model_fails_its_row():
    u = cp.Variable()
    model = cp.Problem(cp.Minimize(1e-18 * u**3), [u >= 2e6, u <= 5e6])
    report = cm.cross_check(model, ["clarabel"])
    (row,) = report.rows
    model.solve("CLARABEL")
    assert row.claim == model.status == "infeasible"
    assert (row.verdict, row.claim_verdict) == ("failed", "refuted")
    assert math.isnan(row.objective)
    assert 8 - 1e-6 <= report.lower_bound <= report.upper_bound <= 8 + 1e-6
    assert "infeasible: refuted" in str(report)
    assert "scaling" not in str(report)
    assert "views" not in str(report)


def test_a_crash_at_the_default_settings_is_not_retried(monkeypatch):
    call = reference.solve_via_data

    def crashes_by_default(declared, chain, data, warm, verbose, options):
        if "tol_feas" not in options:
            raise RuntimeError("no progress")
        return call(declared, chain, data, warm, verbose, options)

    monkeypatch.setattr(reference, "solve_via_data", crashes_by_default)
    (row,) = cm.cross_check(BOXED, "clarabel").rows
    assert (row.verdict, row.reason) == ("failed", "clarabel failed: no progress")


def test_a_pass_that_took_tighter_settings_is_reported():
    A, w = np.random.default_rng(0).normal(size=(40, 15)), cp.Variable(15)
    model = cp.Problem(cp.Minimize(cp.norm(A @ w - 1, 1) + cp.log_sum_exp(w)))
    report = cm.cross_check(model, "scs", tol=2e-10)
    assert report.passed
    assert "scs passed only at tighter settings" in str(report)


@pytest.mark.parametrize(
    ("model", "status"), [(INFEASIBLE, "infeasible"), (UNBOUNDED, "unbounded")]
)
def test_without_an_optimum_the_right_claim_passes_and_a_point_fails(model, status):
    report = cm.cross_check(model, [*BACKENDS, "auto", origin])
    *backends, ours, users = report.rows
    assert {(row.verdict, row.claim, row.claim_verdict) for row in backends} == {
        ("passed", status, "confirmed")
    }
    assert (ours.verdict, ours.status) == ("passed", status)
    assert users.reason == f"the problem is proved {status}, but this answer gave no proof"
    document = json.loads(report.to_json())
    assert (document["infeasible"], document["unbounded"]) == (
        model is INFEASIBLE,
        model is UNBOUNDED,
    )


def test_a_conflict_is_named_by_its_constraints():
    report = cm.cross_check(INFEASIBLE, "highs")
    assert sorted(report.conflict) == [0, 1]
    assert "constraint 1 (x[0] + x[1] <= -1.0)" in str(report)
    assert "pair" not in str(report)


@pytest.mark.parametrize(
    ("model", "claim", "point", "verdict"),
    [
        (BOXED, "optimal", [0, 0], "refuted"),
        (BOXED, "unbounded", None, "refuted"),
        (BOXED, "infeasible_or_unbounded", None, "refuted"),
        (BOXED, "user_limit", [0, 0], "open"),
        (AT_ZERO, "optimal", [1, 1], "refuted"),
        (AT_ZERO, "infeasible", None, "refuted"),
        (AT_ZERO, "user_limit", None, "open"),
        (INFEASIBLE, "optimal", [0, 0], "refuted"),
        (INFEASIBLE, "unbounded", None, "refuted"),
        (INFEASIBLE, "user_limit", [0, 0], "open"),
        (UNBOUNDED, "optimal", [0, 0], "refuted"),
        (UNBOUNDED, "infeasible", None, "refuted"),
        (UNBOUNDED, "optimal", None, "refuted"),
    ],
)
def test_a_backend_gains_nothing_from_our_points_and_proofs(lying, model, claim, point, verdict):
    lying(claim, point)
    (row,) = cm.cross_check(model, "clarabel").rows
    assert (row.verdict, row.claim, row.claim_verdict) == ("failed", claim, verdict)


def test_a_solver_is_called_diverged_for_its_iterates_and_not_for_its_words():
    class Gloomy(cm.Solver):
        name = "gloomy"

        def iterates(self, problem, request):
            yield from ()
            return "it diverged"

    def exploding(problem):
        yield from (np.full(2, -(10.0**k)) for k in range(100))

    gloomy, exploded = cm.cross_check(BOXED, [Gloomy(), exploding]).rows
    assert "diverged" not in gloomy.reason
    assert "it diverged: the objective grew" in exploded.reason


def test_the_floor_is_shown_where_it_decides_the_gap():
    report = cm.cross_check(cp.Problem(cp.Minimize(cp.norm(x - 1))), "clarabel", atol=1e-7)
    (row,) = report.rows
    assert row.floor == report.to_dict()["rows"][0]["floor"] == pytest.approx(0.1)
    assert row.gap == pytest.approx((row.objective - report.lower_bound) / 0.1)
    assert "relative to 0.1" in str(report)
    assert not replace(report, rows=(replace(row, floor=0.0),)).to_frame()["floor"].any()


@pytest.mark.slow
def test_a_sweep_gives_the_cross_checks_verdicts_and_keeps_both_bounds(tmp_path):
    u = cp.Variable()
    models = {
        "boxed": BOXED,
        "zero": cp.Problem(cp.Minimize(cp.norm(x - 1))),
        "unbounded": UNBOUNDED,
        "infeasible": INFEASIBLE,
        "misjudged": cp.Problem(cp.Minimize(1e-18 * u**3), [u >= 2e6, u <= 5e6]),
    }
    cm.sweep(models, ["clarabel"], out=tmp_path)
    results = cm.load_sweep(tmp_path)
    boxed, zero, unbounded, infeasible, misjudged = results.rows
    assert [row.solved for row in results.rows] == [True] * 4 + [False]
    assert boxed.lower_bound <= 2.5 <= boxed.upper_bound <= 2.5 + 1e-6
    assert zero.gap == pytest.approx((zero.objective - zero.lower_bound) / zero.floor)
    assert (unbounded.status, unbounded.upper_bound) == ("unbounded", -math.inf)
    assert infeasible.status == "infeasible"
    assert "it claimed infeasible, but the optimum lies in" in misjudged.message
    assert {"upper_bound", "floor"} <= results.to_dict()["rows"][0].keys()
    assert "upper bound" in results.to_html()
