"""What makes `subgradient` and `pdhg` scale must not change where they go."""

import itertools
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

import cvxmetric as cm
from cvxmetric.solvers.driver import run
from cvxmetric.solvers.hinge import space
from cvxmetric.solvers.hinge.band import Band, growing_samples
from cvxmetric.solvers.hinge.space import Whitened
from cvxmetric.solvers.solver import Request

PDHG, Subgradient = cm.solvers.PDHG, cm.solvers.Subgradient


@pytest.fixture(scope="module")
def large(make_step):
    step = make_step(d=4, count=30_000, C=0.02)
    return step, cm.solve(step, tol=1e-9)


@pytest.mark.parametrize("samples", [True, False])
@pytest.mark.parametrize("shrink", [True, False])
@pytest.mark.parametrize(("method", "tol"), [(Subgradient, 1e-2), (PDHG, 1e-4)])
@pytest.mark.slow
def test_every_setting_proves_the_same_optimum(large, method, tol, shrink, samples):
    step, best = large
    solution = cm.solve(step, method(shrink=shrink, samples=samples), tol)
    assert solution.status == "optimal"
    assert solution.lower_bound <= best.objective <= solution.objective * (1 + 1e-9)
    passes = solution.trace[-1].passes
    if shrink and samples:
        assert passes < solution.iterations / 3
    if not (shrink or samples):
        assert passes == solution.iterations


def test_the_recovered_dual_keeps_up_with_the_point(large):
    step, best = large
    solution = run(step, "subgradient", max_iter=300)
    error = solution.objective / best.objective - 1
    assert 0 <= error < 1e-4
    assert solution.gap < 1e-3


def test_a_sample_stands_for_the_whole(large):
    whole = Whitened.of(large[0]).program
    (sample,) = growing_samples(whole)
    factors = [np.eye(4) / 2]
    ours, theirs = (
        program.objective(factors, program.residuals(factors)) for program in (sample, whole)
    )
    assert len(sample.offsets) < len(whole.offsets) / 4
    assert ours == pytest.approx(theirs, rel=0.1)


def test_a_band_follows_hinges_that_cross_outside_it(large):
    program, near, far = Whitened.of(large[0]).program, [np.eye(4) / 2], [np.eye(4)]
    band = Band(program, near, 0.0)
    assert band.choose().objective(near) == pytest.approx(program.objective(near, band.residuals))
    assert (band.has_violators(near), band.has_violators(far)) == (False, True)
    band.scan(far)
    assert band.choose().objective(far) == pytest.approx(program.objective(far, band.residuals))


def test_the_papers_rule_uses_every_pair_from_the_identity(large, pair_matrices):
    step, M = (
        cm.MetricStep(large[0].views, large[0].pairs[:13_000], large[0].labels[:13_000]),
        np.eye(4),
    )
    A, y = pair_matrices(step), step.labels
    for iterate in itertools.islice(Subgradient(step=1e-6).iterates(step, Request(0.0)), 60):
        active = y * (np.tensordot(A, M) - np.where(y > 0, 0.5, 1.5)) >= 0
        values, vectors = np.linalg.eigh(
            M - 1e-6 * (np.eye(4) + np.tensordot(y * active / 2, A, 1))
        )
        M = (vectors * np.maximum(values, 0)) @ vectors.T
        assert_allclose((iterate() if callable(iterate) else iterate).x, M, atol=1e-11)


@pytest.mark.parametrize("solver", ["subgradient", "pdhg", "stochastic-subgradient"])
def test_no_interior_point_code_runs(make_step, solver):
    files = set()
    sys.setprofile(lambda frame, *_: files.add(frame.f_code.co_filename.rsplit("/")[-1]))
    try:
        run(make_step(), solver, 1e-2)
    finally:
        sys.setprofile(None)
    assert "primal_dual.py" in files
    exact = ["path_following", "newton_system", "multipliers", "lagrangian", "polishing"]
    assert not files & {f"{name}.py" for name in exact}


@pytest.mark.slow
def test_small_problems_never_load_the_compiler():
    script = "import sys, cvxmetric as cm; cm.solve(cm.instance('step-L')); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True)
    assert b"numba" not in loaded.stdout.split()


def test_a_wide_point_that_is_kept_as_a_factor_gets_its_dual(make_step, monkeypatch):
    monkeypatch.setattr(space, "WIDE_SIDE", 2)
    for solver in (Subgradient(step=1e-4), Subgradient(), cm.solvers.StochasticSubgradient()):
        assert run(make_step(), solver, max_iter=30).lower_bound > 0
