import json

import cvxpy as cp
import numpy as np
import pytest
from problem_files import FILES, MPS, optimum, sedumi, write

import cvxmetric as cm


@pytest.mark.parametrize("name", [*FILES, "sedumi.mat.gz", "p.mps.gz"])
def test_check_certify_and_export_take_each_format(run, name):
    content, value, point = FILES[name.removesuffix(".gz")]
    write(name, content)
    status, out, _ = run(f"check {name} --solver clarabel --json")
    (report,) = json.loads(out)["reports"]
    assert (status, report["name"]) == (0, name)
    assert abs(report["rows"][0]["objective"]) == pytest.approx(abs(value), rel=1e-5)

    np.save("x.npy", point)
    assert run(f"certify {name} x.npy")[0] == 0
    assert run(f"export {name} out.npz out.mat out.cbf out.dat-s")[0] == 0
    assert run("certify out.mat x.npy")[0] == 0
    for written in ("out.npz", "out.cbf"):
        assert optimum(cm.read_problem(written)) == pytest.approx(value, rel=1e-6)
    minimum = -value if name == "p.cbf" else value
    assert optimum(cm.read_problem("out.dat-s")) == pytest.approx(minimum, rel=1e-6)


def test_check_takes_a_saved_problem(run, problems):
    cm.save(problems["kernels"], "p.npz")
    status, out, _ = run("check p.npz --solver newton --json")
    assert (status, [report["name"] for report in json.loads(out)["reports"]]) == (0, ["p.npz"])


@pytest.mark.slow
def test_bench_and_sweep_take_them(run, tmp_path):
    write("p.mps.gz", MPS)
    write("s (1).mat", sedumi())
    write("s.mat", sedumi())
    status, out, _ = run("bench p.mps.gz --instances s.mat --solvers auto --json")
    rows = {row["instance"]: row["objective"] for row in json.loads(out)["rows"]}
    assert (status, rows) == (0, pytest.approx({"p.mps.gz": 11, "s.mat": 6}, rel=1e-5))
    results = cm.sweep([tmp_path / "p.mps.gz", "s (1).mat"], ["auto"])
    assert [row.objective for row in results.rows] == pytest.approx([11, 6], rel=1e-5)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("sedumi.mat", "SeDuMi's layout"),
        ("quadprog.mat", "quadprog's layout"),
        ("p.mps.gz", "a problem in the MPS format"),
        ("sedumi.mat.gz", "unpack it; packed problems are read by"),
    ],
)
def test_a_problem_is_not_a_data_set(run, name, message):
    write(name, FILES[name.removesuffix(".gz")][0])
    with pytest.raises(ValueError, match=f"{message}.*read_problem"):
        cm.load(name)
    for command in (f"describe {name}", f"export {name} out.npz --problem step"):
        status, _, error = run(command)
        assert (status, message in error) == (2, True)


@pytest.mark.parametrize("flags", ["--labels b", "--labels c --views A", "--problem step"])
def test_no_flag_makes_check_read_a_problem_as_data(run, flags):
    write("p.mat", sedumi())
    status, _, error = run(f"check p.mat {flags}")
    assert (status, "DATA is a problem already" in error) == (2, True)


def test_check_refuses_an_unknown_layout_as_a_problem(run):
    write("p.mat", {"Q": np.eye(4), "c": [1, 2, 1, 2], "G": np.ones((4, 4)), "h": np.ones(4)})
    status, _, error = run("check p.mat")
    assert (status, "quadratic program, which is not read" in error) == (2, True)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_views_with_the_names_of_a_problem_are_still_data(tmp_path, X, y):
    variables = {"A": X[:, :3], "P": X[:, 3:], "y": y, "Q": 2, "c": 3, "K": 5, "b": 1}
    assert list(cm.load(write(tmp_path / "d.mat", variables)).widths) == [3, 3]


def test_what_is_left_out_of_a_file_is_a_note(run):
    write("p.mat", sedumi() | {"scale": 3})
    status, _, error = run("export p.mat out.cbf")
    assert (status, error) == (0, "note: p.mat: 'scale' is not part of the problem\n")


@pytest.mark.parametrize("name", ["x.npy", "x.mat"])
def test_certify_takes_a_complex_answer(run, name):
    z = cp.Variable(2, complex=True)
    cm.save(cp.Problem(cp.Minimize(cp.sum_squares(z - np.array([1j, 2])) + 1)), "p.npz")
    for point, status in (([1j, 2], 0), ([-1j, 2], 1)):
        np.save("x.npy", point)
        write("x.mat", {"x": point})
        assert run(f"certify p.npz {name}")[0] == status
