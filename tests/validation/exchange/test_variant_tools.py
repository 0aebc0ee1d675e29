"""Variants in files, on the command line, in sweeps and along paths."""

import sys
from pathlib import Path

import numpy as np
import pytest
from own_terms import Nuclear, Pinball, small_lasso, small_step

import cvxmetric as cm
from cvxmetric.losses import Huber
from cvxmetric.penalties import L1, DiagonalCap, Frobenius, RowNorms

SAMPLES = Path(__file__).parent / "samples"
RAMP = np.linspace(0.5, 2, 40)
VARIANTS = {
    "step": small_step(C=5.0).variant(
        Huber(0.3), [Frobenius(0.1, np.tri(4)), DiagonalCap(1)], RAMP, RAMP[::-1]
    ),
    "lasso": small_lasso().variant([L1(0.1), RowNorms(0.2)], RAMP[:24], psd=True),
    "kernels": cm.GroupLasso([np.tri(3), np.eye(3)], [1, -2, 3], 0.5).variant(),
    "own": small_step(C=5.0).variant(Pinball(0.1), [Nuclear(0.1)]),
}


def assert_same(loaded, problem):
    x = problem.project(np.random.default_rng(0).uniform(size=problem.shape))
    assert repr(loaded) == repr(problem)
    assert loaded.objective(x) == pytest.approx(problem.objective(x), rel=1e-14)


@pytest.mark.parametrize("suffix", ["npz", "mat"])
@pytest.mark.parametrize("name", VARIANTS)
def test_a_variant_comes_back_from_its_file(name, suffix, tmp_path):
    cm.save(VARIANTS[name], tmp_path / f"p.{suffix}")
    assert_same(cm.load_problem(tmp_path / f"p.{suffix}"), VARIANTS[name])


@pytest.mark.parametrize("name", ["step", "lasso", "own"])
def test_stored_samples_still_open(name):
    """They must never be written again."""
    assert_same(cm.load_problem(SAMPLES / f"v2-{name}-variant.npz"), VARIANTS[name])


def test_a_term_that_is_not_defined_is_named_and_never_imported(tmp_path, monkeypatch):
    stored = {"kind": "Nuclear", "module": "this", "arguments": {"rho": 0.1}}
    monkeypatch.setattr(Nuclear, "stored", lambda _: stored)
    cm.save(VARIANTS["own"], tmp_path / "p.npz")
    with pytest.raises(ValueError, match=r"'Nuclear' of the module 'this'.*import it first"):
        cm.load_problem(tmp_path / "p.npz")
    assert "this" not in sys.modules


def test_a_term_that_hides_its_settings_cannot_be_saved(tmp_path):
    class Hidden(Nuclear):
        def __init__(self, strength):
            super().__init__(strength)

    with pytest.raises(ValueError, match="keep `strength` as an attribute"):
        cm.save(small_step().variant(penalties=[Hidden(1)]), tmp_path / "p.npz")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("suffix", ["npz", "mat"])
@pytest.mark.parametrize("name", ["step", "lasso"])
def test_the_command_certifies_a_saved_answer(name, suffix, run):
    cm.save(problem := VARIANTS[name], f"p.{suffix}")
    cm.save(solution := cm.solve(problem), "s.npz")
    assert run(f"certify p.{suffix} s.npz")[0] == 0
    np.save("wrong.npy", 0.9 * solution.x)
    assert run(f"certify p.{suffix} wrong.npy")[0] == 1


@pytest.mark.parametrize("name", ["step", pytest.param("lasso", marks=pytest.mark.slow)])
def test_a_path_agrees_with_its_reference_and_with_single_solves(name):
    problem = VARIANTS[name]
    values = getattr(problem, problem.path_parameter) * np.array([3, 1, 0.5])
    ours, reference = (cm.solve_path(problem, values, solver) for solver in ("auto", "clarabel"))
    assert ours.converged
    assert [s.objective for s in ours] == pytest.approx([s.objective for s in reference], 2e-6)
    assert ours[1].objective == pytest.approx(cm.solve(problem).objective, 2e-6)


def test_a_path_passes_through_no_loss_and_hard_constraints():
    path = cm.solve_path(small_step().variant(penalties=[L1(0.1)]), [0, 1, np.inf, 2])
    assert [s.status for s in path] == ["optimal", "optimal", "infeasible", "optimal"]


@pytest.mark.slow
def test_a_sweep_resumes_and_tells_variants_apart(tmp_path):
    def swept(problems):
        return cm.sweep(problems, ["newton", "clarabel"], out=tmp_path)

    first = swept(VARIANTS)
    assert [row.status for row in first.rows] == ["optimal"] * 8
    second = swept(VARIANTS | {"own": small_step(C=5.0).variant(Pinball(0.1), [Nuclear(0.2)])})
    same = [a.objective == b.objective for a, b in zip(first.rows, second.rows, strict=True)]
    assert same == [True] * 6 + [False] * 2
