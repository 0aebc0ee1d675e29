"""Files and the commands that read them, on every problem of ours and on users' classes."""

import json
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

import numpy as np
import own_problems
import pytest
from numpy.testing import assert_equal
from own_problems import Denoising
from scipy.io import loadmat, savemat

import cvxmetric as cm
from cvxmetric.datasets.options import Options
from cvxmetric.formulations.problem import flatten
from cvxmetric.validation.conformance.cases import METHODS, method_cases
from cvxmetric.validation.exchange.answers import read_answer
from cvxmetric.validation.exchange.classes import our_problems

SAMPLES = Path(__file__).with_name("samples")
# What v2-nested.npz and v2-nested.mat hold. They must never be written again.
NESTED = {
    "kind": "größe",
    "version": 3,
    "empty": {"text": "", "list": [], "vector": np.zeros(0), "rows": np.zeros((0, 2), dtype=int)},
    "loss": {"name": "Huber", "delta": 0.1, "centre": None, "_on": True},
    "penalties": [{"rho": 1.0}, {"rho": 2.0, "centre": np.eye(2, dtype=np.float32)}],
    "cones": {"psd": [3, 2], "power": (0.5, -np.inf), "names": ["a", "bc"]},
    "rows": np.array([[0, 255]], dtype=np.uint8),
    "classes": np.array([0, 4]),
    "mask": np.array([[True], [False]]),
    "blocks": (np.ones((1, 1)), np.ones((1, 3))),
    "stack": np.arange(6.0).reshape(2, 3, 1),
    "mixed": [1, 2.0, np.array(3.0), [np.ones(1)]],
}


class Holder(Denoising):
    def __init__(self, **held):
        self.held = held

    def arguments(self):
        return self.held


@cache
def posed(kind):
    return next(method_cases(our_problems()[kind], 0)).problem


@pytest.mark.parametrize("suffix", ["npz", "mat"])
@pytest.mark.parametrize("kind", METHODS)
def test_every_problem_comes_back(kind, suffix, tmp_path):
    problem = posed(kind)
    cm.save(problem, tmp_path / f"p.{suffix}")
    loaded, x = cm.load_problem(tmp_path / f"p.{suffix}"), problem.initial_point()
    assert type(loaded).__name__ == kind
    assert_equal(loaded.arguments(), problem.arguments())
    assert (repr(loaded), loaded.objective(x)) == (repr(problem), problem.objective(x))


def for_matlab(x):
    if hasattr(x, "_asdict"):
        return x._asdict()
    return np.fromiter(x, dtype=object) if isinstance(x, list) else x


@pytest.mark.slow
@pytest.mark.parametrize("kind", sorted(METHODS.keys() - {"HierarchicalMetric"}))
def test_the_command_certifies_an_answer_to_every_problem(kind, run):
    problem = posed(kind)
    cm.save(problem, "p.mat")
    cm.save(solution := cm.solve(problem, tol=1e-5), "saved.npz")
    savemat("right.mat", {"best": for_matlab(solution.x), "seconds": 1.0})
    savemat("wrong.mat", {"x": for_matlab(problem.initial_point())})
    for answer, status in {"saved.npz": 0, "wrong.mat": 1}.items():
        assert run(f"certify p.mat {answer} --tol 1e-4")[0] == status
    status, out, _ = run("certify p.mat right.mat --variable best --tol 1e-4 --json")
    assert (status, json.loads(out)["objective"]) == (0, pytest.approx(solution.objective))


@pytest.mark.parametrize("method", ["lmnn", "MT-SRML", "lm3l"])
def test_export_poses_the_problem_that_check_does(method, run):
    assert run(f"export handwritten p.npz p.mat --method {method} --seed 2")[0] == 0
    out = run(f"check --method {method} --seed 2 --solver auto --max-iter 0 --json")[1]
    checked = json.loads(out)["reports"][0]["problem"]
    assert repr(cm.load_problem("p.npz")) == repr(cm.load_problem("p.mat")) == checked


@pytest.mark.parametrize("suffix", ["npz", "mat"])
def test_nested_arguments_keep_their_types(suffix, tmp_path):
    cm.save(Holder(**NESTED), tmp_path / f"p.{suffix}")
    assert repr(cm.load_problem(tmp_path / f"p.{suffix}").held) == repr(NESTED)
    assert repr(cm.load_problem(SAMPLES / f"v2-nested.{suffix}", Holder).held) == repr(NESTED)


@pytest.mark.parametrize(
    ("held", "message"),
    [
        ({"a": {"b": 1}, "a_b": 2}, "both be stored as 'a_b'"),
        ({"a": {1: 2}}, "keys of a must be text"),
        ({"a": 1j}, "cannot hold a exactly"),
        ({"a": {1}}, "a is a set"),
        ({"a": 2**53 + 1}, "cannot hold a exactly"),
        ({"a": "blank "}, "cannot hold a exactly"),
    ],
)
def test_what_would_not_come_back_is_refused(held, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        cm.save(Holder(**held), tmp_path / "p.mat")


def test_a_subclass_with_its_own_constructor_needs_its_own_arguments(tmp_path):
    class Shifted(Denoising):
        def __init__(self, y, lam, shift=0):
            super().__init__(np.add(y, shift), lam)

    with pytest.raises(ValueError, match="cannot save a Shifted"):
        cm.save(Shifted([1, 2], 1), tmp_path / "p.npz")


def test_a_module_that_a_file_names_is_not_imported(run, monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    Path("smooth.py").write_text(Path(own_problems.__file__).read_text() + "print('imported')")
    cm.save(Denoising([0, 3], 0.5), "p.npz")
    np.savez("p.npz", **dict(np.load("p.npz")) | {"cvxmetric_module": "smooth"})
    np.save("x.npy", [0.5, 2.5])
    status, _, error = run("certify p.npz x.npy")
    assert (status, "smooth" in sys.modules) == (2, False)
    assert "--class module:Class" in error
    status, out, _ = run("certify p.npz x.npy --class smooth:Denoising --json")
    assert (status, json.loads(out)["objective"]) == (0, 1.25)
    assert type(cm.load_problem("p.npz")) is sys.modules.pop("smooth").Denoising


A, B = np.array([[1.0, 2], [3, 4]]), np.array([[5.0, 6], [7, 8]])


@pytest.mark.parametrize(
    ("point", "name", "variables"),
    [
        ([A, B], "a.npz", {"M2": B, "M1": A, "seconds": 1}),
        ([A, B], "a.npz", {"x_0": A, "x_1": B}),
        ([A, B], "a.npz", {"any": np.stack([A, B])}),
        ([A, B], "a.mat", {"M": np.dstack([A, B])}),
        ((A, [B, A[0]]), "a.mat", {"x": for_matlab([A, for_matlab([B, A[0]])])}),
        ([A], "a.npz", {"M": A}),
        ({"u": A[0], "V": [A, B]}, "a.npz", {"V0": A, "V1": B, "u": A[0]}),
        ({"u": A[0], "V": B}, "a.mat", {"x": {"V": B, "u": A[0]}}),
    ],
)
def test_a_point_of_several_parts_is_read_as_people_save_it(point, name, variables, tmp_path):
    problem, path = Holder(), tmp_path / name
    problem.initial_point = lambda: point
    savemat(path, variables) if name == "a.mat" else np.savez(path, **variables)
    assert repr(read_answer(path, problem, None, Options())[0]) == repr(point)
    np.savez(tmp_path / "short.npz", x=np.ones(7))
    with pytest.raises(ValueError, match=r"x must be a (cell|struct)"):
        read_answer(tmp_path / "short.npz", problem, None, Options())


def test_a_dual_of_several_parts_is_used(run):
    cm.save(problem := posed("EMGMMLProblem"), "p.npz")
    solution = cm.solve(problem)
    savemat("a.mat", {"M": for_matlab(solution.x), "dual": for_matlab(solution.dual)})
    x, dual = read_answer(Path("a.mat"), problem, None, Options())
    assert_equal(flatten([x, dual]), flatten([solution.x, solution.dual]))


@pytest.mark.parametrize("version", [1, 2])
def test_a_workspace_that_also_holds_the_problem_is_certified(version, run):
    shutil.copy(SAMPLES / f"v{version}-step.mat", "step.mat")
    loaded = {name: value for name, value in loadmat("step.mat").items() if name[0] != "_"}
    savemat("work.mat", loaded | {"M": np.diag([0.25, 0.4375]), "kind": 3})
    assert run("certify step.mat work.mat --variable M")[0] == 0
    assert run("certify step.mat work.mat")[0] == 0
    assert "it holds a MetricStep" in run("certify step.mat step.mat")[2]


@pytest.mark.skipif(not shutil.which("octave-cli"), reason="needs Octave")
def test_octave_loads_a_problem_and_saves_an_answer(run):
    cm.save(cm.load_problem(SAMPLES / "v1-step.mat"), "step.mat")
    script = (
        "load step.mat; format long; assert(ischar(version));"
        "u = views{1}(pairs(1, 1), :) - views{1}(pairs(1, 2), :); assert(u, [-1 0]);"
        "M = diag([mu, 7 / 16]); M = full(M); save -v7 work.mat"
    )
    subprocess.run(["octave-cli", "--no-init-file", "--no-history", "--eval", script], check=True)
    assert run("certify step.mat work.mat --variable M")[0] == 0
    assert run("certify work.mat work.mat")[0] == 0
