import json
import sys

import numpy as np
import pytest

import cvxmetric as cm
from cvxmetric.cli import main
from cvxmetric.estimators.methods import METHODS

SMALL = ["--d", "3", "--pairs", "60", "--doublets", "20"]


@pytest.fixture
def check(capsys):
    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main(["check", *SMALL, *map(str, arguments)])
        return stop.value.code, *capsys.readouterr()

    return run


def test_json_is_one_document_and_progress_goes_elsewhere(check, tmp_path):
    status, out, err = check("--json", "--plot", tmp_path / "gaps.svg")
    document = json.loads(out)
    assert (status, document["passed"]) == (0, True)
    assert [len(report["rows"]) for report in document["reports"]] == [5, 4]
    assert "running pdhg" in err
    assert "<svg" in (tmp_path / "gaps.svg").read_text()


@pytest.mark.slow
def test_a_solver_gets_its_own_tolerance_and_cannot_spoil_the_json(run, monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "chatty.py").write_text("print(1)\ndef zero(p): print(2); return p.initial_point()")
    flags = "--problem lasso --doublets 10 --solvers apg,chatty:zero --solver-tol chatty:zero=0.9"
    status, out, _ = run(f"check {flags} --json --every 2 --rates 1,2 --plot gaps.png")
    rows = json.loads(out)["reports"][0]["rows"]
    assert (status, [row["tolerance"] for row in rows]) == (0, [1e-6, 0.9])


def test_a_missed_tolerance_exits_with_1(check):
    status, out, _ = check("--solvers", "pdhg,apg", "--max-iter", 2)
    assert (status, out.count("FAILED")) == (1, 2)


def test_eq_3_on_the_digits_names_its_conflict(check):
    status, out, _ = check("--problem", "step", "--C", "inf")
    assert status == 0
    assert "of the pairs conflict" in out


@pytest.fixture(scope="module")
def three_digits(tmp_path_factory):
    """Three classes in two views, on which the conic references are quick."""
    data, path = cm.load("handwritten"), tmp_path_factory.mktemp("digits") / "three.npz"
    rows = data.y < 3
    np.savez(path, view0=data.views[0][rows], view1=data.views[3][rows], y=data.y[rows])
    return path


@pytest.mark.slow
@pytest.mark.parametrize("method", METHODS)
def test_every_method_passes_on_the_digits(check, three_digits, method):
    solvers = "clarabel,interior-point,auto" if method == "MKE" else "all"  # pdhg is slow on it
    status, out, _ = check(three_digits, "--method", method, "--solvers", solvers, "--json")
    assert status == 0, out
    assert json.loads(out)["reports"][0]["name"] == method


@pytest.mark.slow
@pytest.mark.parametrize("method", METHODS)
def test_every_solver_of_every_method_passes_on_the_full_digits(check, method):
    status, out, _ = check("--method", method, "--json")
    assert status == 0, out
    solvers = {row["solver"] for row in json.loads(out)["reports"][0]["rows"]}
    assert method != "MKE" or {"scs", "pdhg"} <= solvers


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["missing.npz"], "missing.npz"),
        (["--solver", "simplex"], "known: auto, scs"),
        (["--method", "pca"], "known: HM3L"),
        (["--alpha", 2], "alpha"),
        (["--C", -1], "negative"),
        (["--pairs", 0], "pairs"),
        (["--pairs", 10**12], "limit"),
        (["--doublets", 10**12], "limit"),
        (["--d", 10**9], "limit"),
        (["--tol", "nan"], "tol"),
        (["--plot", "gaps.docx"], "png"),
        (["--rates", "fast"], "positive numbers"),
        (["--solver-tol", "apg"], "NAME=GAP"),
        (["--solver-tol", "simplex=1"], "not among the solvers"),
    ],
)
def test_bad_input_exits_with_2_and_one_line(check, arguments, cause):
    status, out, err = check(*arguments)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert cause in err
