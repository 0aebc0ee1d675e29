"""One clock and one judgement for every solver. Time passes only when a test moves it."""

import math
import os
import time
from dataclasses import replace

import numpy as np
import pytest

import cvxmetric as cm
from cvxmetric.solvers.clock import Race
from cvxmetric.solvers.driver import run
from cvxmetric.solvers.loop import Limits, Run, best_provable
from cvxmetric.solvers.solver import Candidate

LASSO = cm.planted_lasso(10)
STEP = cm.planted_step(3, 24, rank=1)
TICK = 1 / 64  # sums of it are exact


@pytest.fixture
def clocks(monkeypatch):
    now = {"wall": 0.0, "cpu": 0.0}
    monkeypatch.setattr(time, "perf_counter", lambda: now["wall"])
    # Half of the CPU time is that of a program which the solver has started.
    monkeypatch.setattr(time, "process_time", lambda: now["cpu"] / 2)
    monkeypatch.setattr(os, "times", lambda: os.times_result((0, 0, now["cpu"] / 2, 0, 0)))
    evaluate = cm.GroupLasso.evaluate

    def slow(self, *arguments):
        now.update(wall=now["wall"] + 1, cpu=now["cpu"] + 1)
        return evaluate(self, *arguments)

    monkeypatch.setattr(cm.GroupLasso, "evaluate", slow)
    return now


def creeping(clocks):
    """The same method as a user's generator and as a solver like ours. It waits half the time."""

    def users(lasso):
        for n in range(1, 10_000):
            clocks.update(wall=clocks["wall"] + 2 * TICK, cpu=clocks["cpu"] + TICK)
            yield (1 - 1 / n) * LASSO.x, LASSO.dual

    class Ours(cm.Solver):
        name = "ours"

        def iterates(self, problem, request):
            return (lambda answer=answer: Candidate(*answer) for answer in users(problem))

    return [users, Ours()]


def test_a_cross_check_charges_nobody_for_judging(clocks):
    users, ours = cm.cross_check(LASSO.problem, creeping(clocks), max_time=3).rows
    for row in (users, ours):
        assert (row.status, row.iterations, row.solve_seconds) == ("time_limit", 96, 3)
        assert row.judging_seconds > 50
    assert users.gap == ours.gap
    assert {point.iteration for point in users.solution.trace} | {0} == {
        point.iteration for point in ours.solution.trace
    }


def test_cpu_time_leaves_out_the_waiting(clocks):
    for solver in creeping(clocks):
        solution = run(LASSO.problem, solver, max_time=3, race=Race(counts_cpu=True))
        assert (solution.iterations, solution.seconds) == (192, pytest.approx(3))


@pytest.mark.parametrize("count", [1, 50, 51, 1001])
def test_a_long_run_is_judged_at_few_iterates_and_at_its_last(count):
    def finite(lasso):
        yield from ((1 - 1 / n) * LASSO.x for n in range(1, count + 1))

    judged = [point.iteration for point in run(LASSO.problem, finite, 0, race=Race()).trace]
    assert judged[:50] == list(range(1, count + 1))[:50]
    assert judged[-1] == count
    assert len(judged) < 200
    assert (np.diff(judged) <= 0.02 * np.array(judged[1:]) + 1).all()


def test_a_later_stage_is_not_given_the_referees_dual():
    seen = []

    class Stage(cm.Solver):
        name = "stage"

        def iterates(self, problem, request):
            seen.append(request.dual)
            yield Candidate(0.5 * LASSO.x)

    ours = best_provable(LASSO.problem)
    race = Race(referee=lambda: ours, to_best_bound=True)
    solution = Run(LASSO.problem, Limits(1e-6, race=race)).through([Stage(), Stage()])
    assert solution.lower_bound == ours.lower_bound
    assert seen == [None, None]


def test_our_solvers_curves_show_their_paths():
    report = cm.cross_check(LASSO.problem, ["apg", "clarabel"])
    apg, clarabel = report.plot(against="iterations", raw=False).axes[0].lines[:2]
    assert apg.get_xdata()[:10].tolist() == list(range(1, 11))
    assert len(set(apg.get_ydata())) >= 5
    assert len(clarabel.get_xdata()) == 1  # it shows nothing but its answer


def test_the_oracles_passes_reach_the_trace():
    made_outside = cm.oracles(LASSO.problem)

    def method(lasso):
        o, A = cm.oracles(lasso), lasso.initial_point()
        while True:
            made_outside.forward(A)
            A = o.prox(A - 1e-3 / o.norm**2 * o.subgradient(A, range(5)), 1e-3 / o.norm**2)
            yield A

    report = cm.cross_check(LASSO.problem, [method, lambda lasso: LASSO.x], max_iter=4)
    counted, uncounted = (row.solution.trace for row in report.rows)
    assert [point.passes for point in counted] == [1.5, 3, 4.5, 6]
    assert math.isnan(uncounted[0].passes)
    assert report.plot(against="passes").axes[0].lines[0].get_xdata().tolist() == [1.5, 3, 4.5, 6]


@pytest.fixture(scope="module")
def swept():
    def without_a_proof(step):
        return (((1 + 0.5**k) * STEP.x, 0 * STEP.dual) for k in range(60))

    ignored = np.linalg.eigh(STEP.x)[1][:, 0]
    solvers = {
        "pdhg": "pdhg",
        "slow": lambda step: ((1 + 1 / k) * STEP.x for k in range(1, 3000)),
        "no proof": without_a_proof,
        "not PSD": lambda step: STEP.x - np.outer(ignored, ignored),
    }
    return cm.sweep(STEP, solvers, tol=1e-5, max_iter=2000, clock="cpu")


@pytest.mark.slow
def test_each_run_ends_at_its_first_judged_point_within_the_tolerance(swept):
    assert [row.solved for row in swept.rows] == [True, False, True, False]
    for row in swept.rows[:3]:
        errors = [1 - STEP.optimum / point.objective for point in row.trace]
        assert min(errors[:-1]) > 0.99e-5
        assert row.solved == (errors[-1] <= 1e-5)
        assert row.lower_bound == pytest.approx(STEP.optimum, rel=1e-8)


@pytest.mark.slow
def test_the_table_and_the_figure_agree(swept):
    axes = swept.plot("gaps", raw=False).axes[0]
    for row, line in zip(swept.rows[:3], axes.lines, strict=False):
        seconds, gap = line.get_xydata()[-1]
        assert (gap, seconds) == (pytest.approx(row.gap), row.history[-1].seconds)
        assert (gap <= row.tol) == row.solved
    assert axes.lines[3].get_label() == "not PSD (point rejected)"


@pytest.mark.slow
def test_the_clock_is_named_wherever_times_are_shown(swept):
    assert swept.plot("gaps").axes[0].get_xlabel() == "CPU seconds"
    assert "CPU time" in swept.to_latex()
    assert "CPU time" in str(cm.compare(swept))
    assert set(swept.to_frame()["clock"]) == {"cpu"}
    by_wall = replace(swept, rows=tuple(replace(row, clock="wall") for row in swept.rows))
    assert "CPU" not in by_wall.plot("gaps").axes[0].get_xlabel()
    with pytest.raises(ValueError, match="clock must be 'wall' or 'cpu'"):
        cm.sweep(STEP, clock="user")
