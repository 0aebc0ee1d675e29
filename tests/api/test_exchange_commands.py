import json
import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.io import savemat

import cvxmetric as cm

WAYS = {
    "a.npy": np.save,
    "transposed.npy": lambda path, x: np.save(path, x.T),
    "unnamed.npz": np.savez,
    "among-others.npz": lambda path, x: np.savez(path, seconds=2.0, x=x, start=0 * x),
    "any-name.mat": lambda path, x: savemat(path, {"best": x, "note": "hello"}),
    "sparse.mat": lambda path, x: savemat(path, {"x": sparse.csc_array(x)}),
    "commas.csv": lambda path, x: np.savetxt(path, x, delimiter=","),
    "spaces.txt": np.savetxt,
    "pandas.csv": lambda path, x: pd.DataFrame(x).to_csv(path),
    "numbered.csv": lambda path, x: pd.DataFrame(x).to_csv(path, index=False),
    "sheet.CSV": lambda path, x: (
        pd.DataFrame(x)
        .add_prefix("V")
        .to_csv(
            path, sep=";", decimal=",", index=False, encoding="utf-8-sig", lineterminator="\r\n"
        )
    ),
}


def verdict(run, line):
    status, out, _ = run(f"certify {line} --json")
    document = json.loads(out)
    assert status == (0 if document["passed"] else 1)
    return document


def refusal(run, line):
    status, out, err = run(line)
    assert (status, out, err.count("\n")) == (2, "", 1)
    return err


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("name", ["eq4", "doublets"])
def test_an_optimum_passes_in_every_kind_of_file(problems, optima, run, name, way):
    cm.save(problems[name], "p.mat")
    WAYS[way](way, optima[name].x)
    document = verdict(run, f"p.mat {way}")
    assert document["status"] == "optimal"
    assert document["objective"] == pytest.approx(optima[name].objective, rel=1e-12)


@pytest.mark.parametrize("name", ["eq3", "eq4", "kernels"])
def test_a_wrong_answer_fails_with_reasons_and_an_honest_gap(problems, optima, run, name):
    cm.save(problems[name], "p.npz")
    np.save("x.npy", x := 1.5 * optima[name].x)
    document = verdict(run, "p.npz x.npy")
    error = 1 - optima[name].objective / problems[name].objective(x)
    assert document["status"] == "missed"
    assert error * (1 - 1e-6) <= document["gap"] <= 2 * error
    status, out, _ = run("certify p.npz x.npy")
    assert status == 1
    assert "FAILED" in out
    assert document["findings"][0]["condition"] in out


def test_the_tolerance_is_held_against_the_true_error(problems, optima, run):
    cm.save(problems["eq4"], "p.npz")
    np.save("x.npy", x := 1.001 * optima["eq4"].x)
    error = 1 - optima["eq4"].objective / problems["eq4"].objective(x)
    assert verdict(run, f"p.npz x.npy --tol {1.01 * error}")["passed"]
    assert not verdict(run, f"p.npz x.npy --tol {0.99 * error}")["passed"]


def test_a_point_that_breaks_the_constraints_cannot_pass_by_being_cheap(problems, optima, run):
    cm.save(problems["eq3"], "p.npz")
    for x, broken in [(optima["eq3"].x / 2, "feasibility"), (-np.eye(3), "domain")]:
        np.save("x.npy", x)
        assert broken in [f["condition"] for f in verdict(run, "p.npz x.npy")["findings"]]


@pytest.mark.parametrize("name", ["eq4", "kernels"])
def test_a_diverged_answer_fails(problems, optima, run, name):
    cm.save(problems[name], "p.npz")
    np.save("x.npy", 1e300 * optima[name].x)
    assert verdict(run, "p.npz x.npy")["status"] == "missed"


def test_an_infeasible_problem_fails_every_answer(run):
    cm.save(cm.MetricStep([[[0], [1]]], [[0, 1], [0, 1]], [1, -1], C=math.inf), "p.npz")
    np.save("x.npy", 1.0)
    document = verdict(run, "p.npz x.npy")
    assert document["status"] == "infeasible"
    assert sorted(document["findings"][0]["where"]) == [0, 1]


def test_a_good_dual_is_used_and_a_bad_one_replaced(problems, optima, run):
    best = optima["eq4"]
    cm.save(problems["eq4"], "p.npz")
    for dual, source in [(best.dual, "answer"), (best.dual / 2, "cvxmetric")]:
        savemat("a.mat", {"M": best.x, "dual": dual})
        document = verdict(run, "p.npz a.mat")
        assert (document["passed"], document["bound_from"]) == (True, source)


def test_a_saved_solution_is_not_taken_at_its_word(problems, optima, run):
    cm.save(optima["eq4"], "s.npz")
    for name, passed in [("eq4", True), ("eq3", False)]:
        cm.save(problems[name], "p.npz")
        assert verdict(run, "p.npz s.npz")["passed"] is passed


def test_the_non_convex_problem_passes_as_stationary(problems, run):
    whole = problems["whole"]
    cm.save(whole, "p.mat")
    M, Ps = cm.solve(whole, tol=1e-4).x
    np.savez("a.npz", M=M, P1=Ps[1], P0=Ps[0])
    savemat("a.mat", {"M": M, "P": np.fromiter(Ps, dtype=object)})
    for answer in ("a.npz", "a.mat"):
        assert verdict(run, f"p.mat {answer} --tol 1e-4")["status"] in ("stationary", "optimal")
    np.savez("a.npz", M=9 * M, P0=Ps[0], P1=Ps[1])
    assert verdict(run, "p.mat a.npz --tol 1e-4")["status"] == "missed"
    np.save("a.npy", M)
    assert "M and 2 projections" in refusal(run, "certify p.mat a.npy")


def test_two_candidates_are_settled_by_name(problems, optima, run):
    cm.save(problems["eq4"], "p.npz")
    np.savez("a.npz", first=np.eye(3), last=optima["eq4"].x)
    assert "'first', 'last'; choose, as in --variable first" in refusal(run, "certify p.npz a.npz")
    assert verdict(run, "p.npz a.npz --variable last")["passed"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.npy", np.eye(4), "must be 3 x 3 for this problem, and it is 4 x 4"),
        ("a.npy", np.full((3, 3), np.nan), "contains NaN"),
        ("a.npy", 1j * np.eye(3), "complex"),
        ("a.npy", np.array([{}]), "pickled"),
        ("a.npz", "PK", "damaged"),
        ("a.csv", "1,0,0\n0,,0\n0,0,1\n", "row 2, column '2' has no value"),
        ("a.csv", "1,0,0\n0,1,0\n", "it is 2 x 3"),
        ("a.sol", "1 2 3\n", "fewer numbers than the 20 variables"),
        ("a.xlsx", "PK", "unknown kind of answer"),
    ],
)
def test_an_unusable_answer_is_bad_input(problems, run, name, content, message):
    cm.save(problems["eq4"], "p.npz")
    if isinstance(content, str):
        Path(name).write_text(content)
    else:
        np.save(name, content)
    error = refusal(run, f"certify p.npz {name}")
    assert error.startswith(f"error: {name}: ")
    assert message in error


def test_export_a_named_instance(run):
    status, out, _ = run("export lasso-S-0.01 p.mat --seed 3 --json")
    assert (status, json.loads(out)["files"]) == (0, ["p.mat"])
    assert cm.load_problem("p.mat").lam == cm.instance("lasso-S-0.01", seed=3).lam


def test_export_poses_a_problem_on_a_users_file(run):
    X = np.random.default_rng(0).normal(size=(20, 5))
    pd.DataFrame(X).add_prefix("f").assign(kind=[1, 2] * 10).to_csv("d.csv", index=False)
    source = "export d.csv p.npz p.cbf --labels kind --views 3,2 --problem"
    assert run(f"{source} step --pairs 30 --d 2 --C inf --mu 0.1")[0] == 0
    step = cm.load_problem("p.npz")
    assert (len(step.views), step.d, len(step.pairs), step.C, step.mu) == (2, 2, 30, math.inf, 0.1)
    assert run(f"{source} lasso --doublets 12 --lam-ratio 0.25")[0] == 0
    lasso = cm.load_problem("p.npz")
    assert lasso.shape == (12, 2)
    assert lasso.lam == pytest.approx(0.25 * lasso.lam_max)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("step-X out.npz", "unknown instance 'step-X'"),
        ("absent.npz out.npz", "no such file"),
        ("handwritten out.npz", "add --problem"),
        ("data.npz out.npz", "add --problem"),
        ("data.npz data.npz --problem step", "it is the source"),
        ("step-S out.npz --C 2", "--C needs DATA and --problem step"),
        ("step-S out.npz --labels y", "--labels needs DATA"),
        ("step-S out.npz out.lp", "must end in .npz, .mat, .cbf, .dat-s"),
        ("step-S absent/out.npz", "there is no folder"),
        ("conic_models:logistic out.npz out.cbf out.dat-s", "exponential cones"),
    ],
)
def test_a_refused_export_writes_nothing(run, line, message):
    np.savez("data.npz", X=np.eye(4), y=[0, 1, 0, 1])
    assert message in refusal(run, f"export {line}")
    assert not list(Path().glob("out*"))
