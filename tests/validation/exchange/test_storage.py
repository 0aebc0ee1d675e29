import math
from dataclasses import fields, replace
from pathlib import Path

import numpy as np
import pytest
import scipy.io
from numpy.testing import assert_equal

import cvxmetric as cm
from cvxmetric.datasets import limits

SAMPLES = Path(__file__).with_name("samples")
NAMES = ["eq3", "eq4", "doublets", "kernels", "whole"]
VIEWS = [[[0, 0], [1, 0], [0, 2]], [[0, 1], [1, 1], [3, 1]]]
PAIRS, LABELS = [[0, 1], [0, 2]], [1, -1]
# What the sample files hold. They must never be written again.
VERSION_1 = {
    "step": cm.MetricStep(VIEWS, PAIRS, LABELS, mu=0.25, beta=2, C=math.inf, alpha=0.75),
    "doublets": cm.GroupLasso.from_doublets(VIEWS, PAIRS, [-1, 1], 0.5),
    "kernels": cm.GroupLasso([[[1, 2], [3, 4]], [[5, 6], [7, 8]]], [-1, 1], 0.5),
    "whole": cm.HierarchicalMetric(VIEWS, PAIRS, LABELS, 1, 3, 0.25, 2, 4, 0.75, bound_effort=0.5),
}


def content(problem):
    """Every attribute that the class declares, whether or not the storage code knows of it."""
    return type(problem), {name: getattr(problem, name) for name in type(problem).__annotations__}


def altered(path, **changes):
    with np.load(path) as stored:
        values = dict(stored) | changes
    np.savez(path, **{name: value for name, value in values.items() if value is not None})
    return path


@pytest.mark.parametrize("suffix", ["npz", "mat", "NPZ"])
@pytest.mark.parametrize("name", NAMES)
def test_a_problem_comes_back_bit_for_bit(problems, tmp_path, name, suffix):
    cm.save(problems[name], tmp_path / f"p.{suffix}")
    assert_equal(content(cm.load_problem(tmp_path / f"p.{suffix}")), content(problems[name]))
    assert len(list(tmp_path.iterdir())) == 1


@pytest.mark.parametrize("suffix", ["npz", "mat"])
def test_axes_of_length_one_survive(tmp_path, suffix):
    for problem in (cm.MetricStep([[[0], [1]]], [[0, 1]], [1]), cm.GroupLasso([[[2]]], [1], 1)):
        cm.save(problem, tmp_path / f"p.{suffix}")
        assert_equal(content(cm.load_problem(tmp_path / f"p.{suffix}")), content(problem))


@pytest.mark.parametrize("suffix", ["npz", "mat"])
@pytest.mark.parametrize("name", VERSION_1)
@pytest.mark.parametrize("version", [1, 2])
def test_problems_of_each_version(version, name, suffix):
    stored = cm.load_problem(SAMPLES / f"v{version}-{name}.{suffix}")
    assert_equal(content(stored), content(VERSION_1[name]))


def test_a_solution_of_version_1():
    solution = cm.load_solution(SAMPLES / "v1-solution.npz")
    assert solution.status is cm.Status.OPTIMAL
    # M = diag(1/4, 7/16) meets both constraints of that step with equality.
    assert solution.x == pytest.approx(np.diag([0.25, 0.4375]), abs=1e-6)
    assert solution.objective == solution.history[-1].objective == pytest.approx(0.6875)
    assert cm.certify(VERSION_1["step"], solution.x, solution.dual).within(1e-6)


def test_a_solution_of_version_2():
    solution = cm.load_solution(SAMPLES / "v2-solution.npz")
    assert solution.x == pytest.approx(np.diag([0.25, 0.4375]), abs=1e-6)
    assert (solution.faults, solution.rounding) == (("one", "two"), 1e-15)
    assert solution.trace[0].iteration == 0
    assert solution.trace[-1].objective == pytest.approx(0.6875, rel=1e-5)


def test_matlab_gets_cells_doubles_and_rows_from_1(tmp_path):
    cm.save(VERSION_1["step"], tmp_path / "p.mat")
    stored = scipy.io.loadmat(tmp_path / "p.mat")
    assert stored["pairs"].dtype == np.float64
    assert stored["pairs"].tolist() == [[1, 2], [1, 3]]
    assert [view.tolist() for view in stored["views"].ravel()] == VIEWS


@pytest.mark.parametrize(
    "x",
    [
        np.eye(2),
        [np.eye(2), np.ones(3)],
        (np.eye(1), [np.ones((1, 2))]),
        {"a b": np.eye(2), "file": [np.ones(1)]},
    ],
)
@pytest.mark.parametrize("dual", [None, np.arange(3.0), (np.ones(2), np.array(0.5))])
def test_a_solution_keeps_its_shape_and_every_field(optima, tmp_path, x, dual):
    solution = replace(optima["eq4"], x=x, dual=dual, lower_bound=-math.inf, message="é")
    cm.save(solution, tmp_path / "s.npz")
    loaded = cm.load_solution(tmp_path / "s.npz")
    assert (repr(loaded.x), repr(loaded.dual)) == (repr(x), repr(dual))
    for field in fields(solution):
        assert_equal(getattr(loaded, field.name), getattr(solution, field.name))


def test_what_cannot_be_stored_is_refused(problems, optima, tmp_path, monkeypatch):
    class Tweaked(cm.MetricStep):
        pass

    with pytest.raises(ValueError, match="cannot save a Tweaked: only MetricStep"):
        cm.save(Tweaked(VIEWS, PAIRS, LABELS), tmp_path / "p.npz")
    with pytest.raises(ValueError, match="x_1 is a set"):
        cm.save(replace(optima["eq4"], x=[np.eye(2), set()]), tmp_path / "s.npz")
    with pytest.raises(ValueError, match=r"must end in \.npz or \.mat"):
        cm.save(problems["eq4"], tmp_path / "p.pkl")
    monkeypatch.setattr(limits, "MOST_NUMBERS", 50)
    with pytest.raises(ValueError, match="too large"):
        cm.save(problems["eq4"], tmp_path / "p.npz")
    assert not list(tmp_path.iterdir())


def test_a_failed_save_leaves_the_old_file(problems, tmp_path, monkeypatch):
    def full_disk(stream, **arrays):
        stream.write(b"PK")
        raise OSError("no space left")

    cm.save(problems["eq4"], tmp_path / "p.npz")
    monkeypatch.setattr(np, "savez", full_disk)
    with pytest.raises(OSError, match="no space"):
        cm.save(problems["eq3"], tmp_path / "p.npz")
    assert cm.load_problem(tmp_path / "p.npz").C == problems["eq4"].C
    assert len(list(tmp_path.iterdir())) == 1


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"version": 4, "kind": "Future"}, "version is 4.*upgrade"),
        ({"version": "one"}, "'version' is not one number"),
        ({"format": None}, "not written by cvxmetric"),
        ({"kind": "Other"}, "unknown kind of problem, 'Other'"),
        ({"views_1": None}, "'views_1' is missing"),
        ({"n_views": 10**15}, "'views_2' is missing"),
        ({"pairs": [[0, 99]]}, "out of range"),
        ({"mu": np.array([{}])}, "pickled"),
        ({"pairs": [[0, 1.5]]}, "not a whole number"),
        ({"cvxmetric_layout": "{"}, "layout cannot be read"),
        ({"cvxmetric_layout": "[" * 10**5}, "layout cannot be read"),
        ({"cvxmetric_layout": '{"type": "set"}'}, "makes no sense"),
        ({"kind": "GroupLasso"}, "do not make a GroupLasso"),
    ],
)
def test_a_newer_or_altered_file_is_refused(problems, tmp_path, changes, message):
    cm.save(problems["eq4"], tmp_path / "p.npz")
    with pytest.raises(ValueError, match=rf"p\.npz: .*{message}"):
        cm.load_problem(altered(tmp_path / "p.npz", **changes))


def test_problems_and_solutions_are_told_apart():
    with pytest.raises(ValueError, match="a solution, not a problem"):
        cm.load_problem(SAMPLES / "v1-solution.npz")
    with pytest.raises(ValueError, match="a MetricStep, not a solution"):
        cm.load_solution(SAMPLES / "v1-step.npz")


@pytest.mark.filterwarnings("ignore:.*not MATLAB data")
@pytest.mark.parametrize("suffix", ["npz", "mat"])
@pytest.mark.parametrize("version", [1, 2])
def test_damage_never_gives_another_problem(tmp_path, version, suffix):
    whole, path = (SAMPLES / f"v{version}-step.{suffix}").read_bytes(), tmp_path / f"p.{suffix}"
    refused = 0
    for k in range(0, len(whole) - 1, len(whole) // 100):
        path.write_bytes(whole[:k])
        with pytest.raises(ValueError, match=r"damaged|empty|not written by"):
            cm.load_problem(path)
        path.write_bytes(whole[:k] + bytes([whole[k] ^ 0x10]) + whole[k + 1 :])
        try:
            loaded = cm.load_problem(path)
        except ValueError:
            refused += 1
        else:
            assert_equal(content(loaded), content(VERSION_1["step"]))
    assert refused > 50
