"""Time limits, on a clock that only the test moves."""

import threading
import time

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import cvxmetric as cm
from cvxmetric.proof import deadline
from cvxmetric.solvers.driver import run
from cvxmetric.solvers.threads import blas_threads_for


@pytest.fixture
def clock(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(time, "perf_counter", lambda: now[0])
    return now


def test_a_long_pass_is_cut_between_its_chunks(clock):
    done = []

    def long_pass():
        for rows in deadline.chunks(10**9, 1):
            done.append(rows)
            clock[0] += 1

    with deadline.until(2.5), pytest.raises(deadline.TimeIsUpError):
        long_pass()
    assert len(done) == 3
    deadline.checkpoint(1e30)  # the limit has gone with its block


def test_a_step_that_cannot_fit_is_not_begun(clock):
    rng = np.random.default_rng(0)
    pairs = np.arange(3000).reshape(-1, 2)
    step = cm.MetricStep([rng.normal(size=(3000, 2000))], pairs, -np.ones(1500))
    solution = run(step, "pdhg", max_time=0.01)
    assert (solution.status, solution.iterations) == ("time_limit", 0)
    assert solution.objective == pytest.approx(1500 * 0.75)


def test_judging_is_shown_and_free_for_a_users_solver_only_within_the_grace(clock, monkeypatch):
    planted, evaluate = cm.planted_lasso(10), cm.GroupLasso.evaluate

    def slow(self, *arguments):
        clock[0] += 0.1
        return evaluate(self, *arguments)

    def creeping(lasso):
        for n in range(1, 10_000):
            clock[0] += 0.01
            yield (1 - 1 / n) * planted.x, planted.dual

    monkeypatch.setattr(cm.GroupLasso, "evaluate", slow)
    solution = run(planted.problem, creeping, max_time=2)
    assert solution.status == "time_limit"
    assert 2 < clock[0] <= 2 * 1.2 + 1
    assert solution.seconds == pytest.approx(0.01 * solution.iterations)
    assert solution.judging_seconds == pytest.approx(0.1 * solution.iterations)


def test_the_global_bound_leaves_time_for_iterations(make_whole, clock, monkeypatch):
    whole = make_whole(C=10.0)
    embed, finished = type(whole.hinges).embed, make_whole(C=10.0).prior_bound()

    def slow(self, W):
        clock[0] += 0.01
        return embed(self, W)

    monkeypatch.setattr(type(whole.hinges), "embed", slow)
    solution = run(whole, max_time=1)
    assert solution.iterations > 10
    assert clock[0] <= 2.2
    assert solution.lower_bound < whole.prior_bound() == finished


def test_overlapping_solves_give_the_blas_threads_back():
    def counts():
        return [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"]

    entered, may_leave = threading.Event(), threading.Event()

    def second():
        with blas_threads_for(1):
            entered.set()
            may_leave.wait()

    with threadpool_limits(2):
        before, other = counts(), threading.Thread(target=second)
        with blas_threads_for(1):  # first in and first out, which a plain stack gets wrong
            other.start()
            entered.wait()
            during = counts()
        may_leave.set()
        other.join()
        assert (1 in during, counts()) == (True, before)


def test_every_iterate_can_be_traced(make_whole):
    solution = run(make_whole(C=10.0), "subgradient", max_iter=100, every=1)
    raw = [point.objective for point in solution.trace]
    assert {point.iteration for point in solution.trace} == set(range(101))
    assert (np.diff(raw) > 0).any()
    assert min(raw) == pytest.approx(solution.objective)
