"""The conic backends as they really behave. Those that are not installed are skipped."""

import os
import signal
import subprocess
import sys
import warnings

import cvxpy as cp
import pytest
from own_problems import Denoising

import cvxmetric as cm
from cvxmetric.solvers import reference
from cvxmetric.solvers.backends import BACKENDS, installed_conic, installed_references
from cvxmetric.solvers.driver import run

Reference = cm.solvers.Reference
STEP, LASSO = cm.planted_step(4, 60), cm.planted_lasso(20)


def installed(*names):
    absent = lambda name: pytest.mark.skipif(name not in installed_conic(), reason=f"needs {name}")  # noqa: E731
    return [pytest.param(name, marks=absent(name)) for name in names]


@pytest.mark.parametrize("name", installed("sdpa", "cvxopt"))
def test_a_backend_with_the_psd_cone_solves_an_m_step(name):
    assert cm.solve(STEP.problem, name).objective == pytest.approx(STEP.optimum, rel=1e-6)
    assert name in installed_references()


@pytest.mark.parametrize("name", installed("ecos", "qoco", "scipy"))
def test_a_backend_without_it_is_refused_and_not_offered(name):
    with pytest.raises(ValueError, match=f"{name} lacks a cone .* clarabel") as refusal:
        cm.solve(STEP.problem, name)
    assert str(refusal.value).count(name) == 1


def test_a_linear_solver_is_offered_for_a_linear_program():
    class Median(Denoising):
        def to_cvxpy(self):
            return cp.Problem(cp.Minimize(cp.norm1(cp.Variable(2) - self.y)))

    with pytest.raises(ValueError, match=r"known: .*scipy"):
        cm.solve(Median([0, 1], 1), "simplex")


@pytest.mark.parametrize(
    ("name", "tol"),
    [
        pytest.param(*p.values, tol, marks=p.marks)
        for p, tol in zip(installed("qoco", "cvxopt", "ecos"), (1e-9, 1e-8, 1e-8), strict=True)
    ],
)
def test_a_tight_tolerance_reaches_the_backend(name, tol):
    assert cm.solve(LASSO.problem, name, tol=tol).objective == pytest.approx(LASSO.optimum, rel=tol)


@pytest.mark.parametrize("name", installed("scs", "clarabel", "qoco", "cvxopt", "ecos", "sdpa"))
def test_the_iteration_limit_reaches_the_backend_and_nothing_warns(name):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        solution = run(LASSO.problem, name, tol=1e-9, max_iter=3)
    assert (solution.status, solution.iterations) == ("iteration_limit", 3)
    assert not [warning for warning in caught if "inaccurate" in str(warning.message)]


def test_no_warning_filter_is_touched(monkeypatch):
    """The filters belong to the process, so another thread would see a change."""
    run(LASSO.problem, "scs")  # importing may add filters
    filters, seen, real = warnings.filters, [], reference.solve_via_data
    spy = lambda *arguments: seen.append(warnings.filters is filters) or real(*arguments)  # noqa: E731
    monkeypatch.setattr(reference, "solve_via_data", spy)
    run(LASSO.problem, "scs", max_iter=3)
    assert seen == [True]


@pytest.mark.parametrize(("name", "option"), [("scs", "eps_abs"), ("clarabel", "tol_feas")])
def test_a_failure_at_a_tight_setting_is_retried_looser(name, option, monkeypatch):
    real = reference.solve_via_data

    def fussy(*arguments):
        if arguments[-1][option] < 5e-8:
            raise ArithmeticError("too tight")
        return real(*arguments)

    monkeypatch.setattr(reference, "solve_via_data", fussy)
    solution = run(STEP.problem, name, tol=1e-13)
    assert solution.gap < 1e-4
    assert "too tight, at a tighter setting" in solution.message


def test_mosek_gets_eps_and_its_limits_beside_the_users_parameters():
    mosek, own = BACKENDS["mosek"], {"mosek_params": {"MSK_IPAR_NUM_THREADS": 1}}
    options = mosek.options(next(mosek.tightening(1e-6)), 5, 2.0, own)
    assert options["eps"] == pytest.approx(1e-8)
    assert sorted(options["mosek_params"].values()) == [1, 2.0, 5]
    assert min(settings["eps"] for settings in mosek.tightening(1e-12)) == 1e-9


@pytest.mark.parametrize("name", ["scs", "clarabel"])
def test_cvxpys_own_options_act(name, capfd, monkeypatch):
    cm.solve(LASSO.problem, Reference(name, {"verbose": True}))
    assert name in capfd.readouterr().out.lower()
    real, quadratic = reference.solve_via_data, []
    spy = lambda *arguments: quadratic.append("P" in arguments[2]) or real(*arguments)  # noqa: E731
    monkeypatch.setattr(reference, "solve_via_data", spy)
    for options in ({}, {"use_quad_obj": False, "warm_start": False}):
        quadratic.clear()
        cm.solve(LASSO.problem, Reference(name, options), tol=1e-4)
        assert set(quadratic) == {not options}


INTERRUPTED = """
import os, signal, sys, threading, time
import cvxmetric as cm, scs

signal.signal(signal.SIGINT, signal.default_int_handler)
method = getattr(scs.SCS, sys.argv[1])

def interrupted(*arguments, **options):
    threading.Timer(0.05, os.kill, [os.getpid(), signal.SIGINT]).start()
    return method(*arguments, **options)

setattr(scs.SCS, sys.argv[1], interrupted)
endless = cm.solvers.Reference("scs", {"eps": 1e-16, "max_iters": 3000})
cm.solve(cm.planted_step(20, 3000).problem, endless, max_iter=3000)
"""


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="needs signals")
@pytest.mark.parametrize("during", ["__init__", "solve"])
def test_ctrl_c_raises_in_the_set_up_and_the_iterations_of_scs(during):
    ended = subprocess.run([sys.executable, "-c", INTERRUPTED, during], capture_output=True)
    assert ended.returncode == -signal.SIGINT, ended.stderr.decode()
