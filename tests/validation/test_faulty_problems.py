"""A problem's own bound or declaration is wrong: the report fails, and no solver is blamed."""

import time

import cvxpy as cp
import numpy as np
import pytest

import cvxmetric as cm
from cvxmetric.validation.instances.hostile import hostile_lasso, hostile_step

REFERENCES = ["clarabel", "scs"]


class Sound(cm.Problem):
    """min (x - 3)^2 / 2 + |x|, which is 2.5 at x = 2."""

    def initial_point(self):
        return np.zeros(1)

    def objective(self, x):
        return (x[0] - 3) ** 2 / 2 + abs(x[0])

    def dual_bound(self, dual):
        u = np.clip(dual, -1, 1)
        return u, 3 * u[0] - u[0] ** 2 / 2

    def dual_from(self, x):
        return 3 - x

    def declared(self, x, f):
        return cp.Problem(cp.Minimize(f))

    def to_cvxpy(self):
        x = cp.Variable(1)
        return self.declared(x, cp.sum_squares(x - 3) / 2 + cp.norm1(x))


class Unclipped(Sound):
    def dual_bound(self, dual):
        return dual, 3 * dual[0] - dual[0] ** 2 / 2


def declaring(declare, base=Sound):
    return type("Declared", (base,), {"declared": staticmethod(declare)})()


def right(problem):
    return np.array([2.0])


def blames_no_solver(report):
    return not report.passed and all(row.verdict != "failed" for row in report.rows)


@pytest.mark.parametrize(
    "problem", [Sound(), declaring(lambda x, f: cp.Problem(cp.Maximize(-f)))], ids=["min", "max"]
)
def test_a_sound_problem_has_no_fault(problem):
    report = cm.cross_check(problem, [*REFERENCES, right])
    assert (report.passed, report.faults) == (True, ())
    assert report.lower_bound == pytest.approx(2.5)


def test_a_bound_that_forgets_to_clip_is_blamed_after_the_references_have_run():
    report = cm.cross_check(Unclipped(), REFERENCES)
    assert blames_no_solver(report)
    assert all(row.iterations for row in report.rows)
    assert [row.objective for row in report.rows] == pytest.approx([2.5, 2.5], rel=1e-5)
    assert report.lower_bound <= 2.5
    assert "the bound 4.5 of Unclipped is wrong" in repr(report)
    assert "at least" not in repr(report)
    assert report.to_dict()["faults"] == list(report.faults)


def test_a_wrong_bound_is_found_though_no_reference_was_asked_for():
    agrees_with_it = lambda problem: (np.zeros(1), np.array([3.0]))  # noqa: E731
    report = cm.cross_check(Unclipped(), [agrees_with_it])
    assert blames_no_solver(report)
    assert "dual_bound" in report.faults[0]
    suite = cm.conformance(agrees_with_it, Unclipped, extra=[Unclipped()], save_to=None)
    assert [row.fault for row in suite.rows] == ["bound"]


def test_one_solvers_point_refutes_the_bound_from_anothers_dual():
    class Undeclared(Unclipped):
        to_cvxpy = cm.Problem.to_cvxpy

    report = cm.cross_check(Undeclared(), [lambda problem: np.zeros(1), right])
    assert blames_no_solver(report)
    assert "is wrong" in report.faults[0]


DECLARATIONS = {
    "2 f + 7": (lambda x, f: cp.Problem(cp.Minimize(2 * f + 7)), "is wrong"),
    "a small constant": (lambda x, f: cp.Problem(cp.Minimize(f + 1e-3)), "is wrong"),
    "another weight": (lambda x, f: cp.Problem(cp.Minimize(f + cp.norm1(x))), "is wrong"),
    "a constraint too many": (lambda x, f: cp.Problem(cp.Minimize(f), [x <= 1]), "other constr"),
}


@pytest.mark.parametrize(
    "solvers", [REFERENCES, ["scs"], ["auto"], [right]], ids=["both", "scs", "auto", "a function"]
)
@pytest.mark.parametrize("name", DECLARATIONS)
def test_a_wrong_declaration_is_named(name, solvers):
    declare, words = DECLARATIONS[name]
    report = cm.cross_check(declaring(declare), solvers)
    assert blames_no_solver(report), report
    (fault,) = report.faults
    assert "declaration of Declared" in fault
    assert words in fault


def test_a_declaration_that_lacks_a_constraint_is_named():
    class Capped(Sound):
        def violation(self, x):
            return max(x[0] - 1, 0.0)

    report = cm.cross_check(Capped(), REFERENCES)
    assert blames_no_solver(report)
    assert "lacks a constraint" in report.faults[0]


def test_a_wrong_solver_still_fails_beside_a_wrong_declaration():
    report = cm.cross_check(declaring(DECLARATIONS["2 f + 7"][0]), ["scs", lambda p: np.ones(1)])
    assert [row.verdict for row in report.rows] == ["passed", "failed"]


def test_a_subclass_that_adds_a_constraint_is_refused_with_advice():
    class Capped(cm.MetricStep):
        def to_cvxpy(self):
            declared = super().to_cvxpy()
            cap = cp.diag(declared.var_dict["M"]) <= 1
            return cp.Problem(declared.objective, [*declared.constraints, cap])

    capped = Capped(**cm.instance("step-S").arguments())
    for tool in (cm.cross_check, cm.solve, lambda p: cm.conformance("auto", Capped, extra=[p])):
        with pytest.raises(ValueError, match=r"Capped.*to_cvxpy"):
            tool(capped)


@pytest.mark.parametrize(
    "seeds", [range(6), pytest.param(range(6, 100), marks=pytest.mark.slow)], ids=str
)
@pytest.mark.parametrize("make", [hostile_step, hostile_lasso])
def test_an_inexact_backend_is_not_taken_for_a_wrong_declaration(make, seeds):
    reports = (cm.cross_check(make(seed), "clarabel", max_time=0.3) for seed in seeds)
    assert not [report for report in reports if report.faults]


def test_the_time_for_judging_is_shown(monkeypatch):
    clock = [0.0]

    class Dear(Sound):
        def objective(self, x):
            clock[0] += 7
            return super().objective(x)

    monkeypatch.setattr(time, "perf_counter", lambda: clock[0])
    report = cm.cross_check(Dear(), [right])
    (row,) = report.rows
    assert (row.solve_seconds, row.judging_seconds >= 7, report.judging_seconds >= 7) == (
        0,
        True,
        True,
    )
    assert repr(report).splitlines()[2].endswith(f" {row.judging_seconds:.2f}")
    assert f"judging took {report.judging_seconds:.2f} s more" in repr(report)
