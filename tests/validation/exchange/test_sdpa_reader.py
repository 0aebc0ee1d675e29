import json
from pathlib import Path

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_equal
from problem_files import DENSE_SDPA, write
from problem_files import SDPA as CLEAN

import cvxmetric as cm

HEADER, ENTRIES = CLEAN[:13], CLEAN[13:]
AS_SAVED = {
    "manual": '"A title\n* a note\n2 = mDIM\n2 = nBLOCK\n(2, -1) = bLOCKsTRUCT\n{+1.0, +1.0}\n'
    + ENTRIES,
    "words": "2 mdim\n2 nblocks\n2 -1 sizes\n1 1\n" + ENTRIES,
    "windows": "\ufeff" + CLEAN.replace("\n", " \r\n\r\n").replace(" ", "\t"),
    "wrapped costs": CLEAN.replace("\n1 1\n", "\n1\n1\n"),
    "lower triangle": CLEAN.replace("0 1 1 2", "0 1 2 1"),
    "both triangles": CLEAN + "0 1 2 1 -1",
    "fortran": CLEAN.replace("1 1 2\n", "1 1 0.2D+01\n"),
    "shuffled": HEADER + "\n".join(ENTRIES.splitlines()[::-1]),
    "a block of side one": CLEAN.replace("2 -1\n1", "2 1\n1"),
}
# As published with SDPLIB 1.2, with half a unit of the last digit.
PUBLISHED = {
    "truss1": (-8.999996, 5e-7),
    "truss2": (-123.3804, 5e-5),
    "control1": (17.78463, 5e-6),
    "theta1": (23.0, 0.0),
    "qap5": (-436.0, 0.0),
    "hinf1": (2.0326, 5e-5),
}


@pytest.fixture
def read(tmp_path):
    def from_text(text):
        (tmp_path / "p.dat-s").write_bytes(text.encode())
        return cm.read_sdpa(tmp_path / "p.dat-s")

    return from_text


def test_by_hand(read):
    solution = cm.solve(problem := read(CLEAN), tol=1e-9)
    assert solution.lower_bound <= 2.5 == pytest.approx(solution.objective)
    assert solution.x == pytest.approx([2, 0.5])
    assert "block 2 is broken" in cm.certify(problem, [1, 1]).explain()


@pytest.mark.parametrize("form", AS_SAVED)
def test_a_file_as_people_save_it_is_the_same_problem(read, form):
    assert_equal(read(AS_SAVED[form]).arguments(), read(CLEAN).arguments())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("* a remark", "ends before the number of variables"),
        (HEADER[:-4], "ends before the objective's"),
        (HEADER, "no entries"),
        ("A title\n" + CLEAN, "line 1: expected 1 number for the number of variables"),
        (CLEAN.replace("\n1 1\n", "\n1\n"), "line 5: expected 2 numbers for the objective's"),
        (CLEAN + "1 1 1 2", "line 10 has 4 numbers"),
        (CLEAN + "1 1 1 2 0,5", "line 10 has 6 numbers"),
        (CLEAN + "1 1 1 2 nan", "line 10 has the word 'nan'"),
        (CLEAN + "1 1 1 2 1e999", "line 10 has a number beyond"),
        (CLEAN + "3 1 1 1 1", "line 10: the matrices are numbered 0 to 2"),
        (CLEAN + "1 3 1 1 1", "line 10: the blocks are numbered 1 to 2"),
        (CLEAN + "1 1 0 1 1", "line 10: its row or column is outside"),
        (CLEAN + "1 1 1 1 1", "line 10: an earlier line has the same entry"),
        (CLEAN + "0 1 2 1 5", "line 10: an earlier line has the same entry"),
        (CLEAN + "*INTEGER\n*1", "line 10 begins a section of constraints that are not convex"),
        ("1\n1\n-2\n1\n1 1 1 2 1", "off the diagonal"),
        ("1\n1\n1000000000\n1\n1 1 1 1 1", "entries in its blocks, and the limit is 5,000,000"),
    ],
)
def test_a_faulty_file_is_refused_with_its_line(read, text, message):
    with pytest.raises(ValueError, match=f"p.dat-s.*{message}"):
        read(text)


@pytest.mark.parametrize("reader", [cm.read_sdpa, cm.read_problem])
@pytest.mark.parametrize("text", [DENSE_SDPA, CLEAN], ids=["dense", "sparse"])
def test_a_file_named_dat_is_dense_or_sparse(read, tmp_path, reader, text):
    assert_equal(reader(write(tmp_path / "p.dat", text)).arguments(), read(CLEAN).arguments())


def test_a_dense_file_with_five_numbers_a_line_is_dense(tmp_path):
    problem = cm.read_problem(write(tmp_path / "p.dat", "1\n1\n-5\n1\n1 1 1 1 2\n1 1 1 1 1\n"))
    assert_equal(problem.form.b, [-1, -1, -1, -1, -2])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("{-1, 0}", "{0, 0}", "block 1 of matrix 0 is not symmetric"),
        ("{0} }", "", "its 3 dense matrices need 15 numbers, and it has 14"),
        ("{2}", "{two}", "line 7 has the word 'two'"),
    ],
)
def test_a_faulty_dense_file_is_refused(tmp_path, old, new, message):
    with pytest.raises(ValueError, match=message):
        cm.read_problem(write(tmp_path / "p.dat", DENSE_SDPA.replace(old, new)))


def test_read_sdpa_takes_any_name(read, tmp_path):
    assert_equal(
        cm.read_sdpa(write(tmp_path / "p.txt", CLEAN)).arguments(), read(CLEAN).arguments()
    )


def test_the_commands_read_it(run):
    Path("P.DAT-S").write_text(CLEAN)
    np.save("right.npy", [2, 0.5]), np.save("wrong.npy", [2, 0.6])
    assert run("certify P.DAT-S right.npy")[0] == 0
    status, out, _ = run("certify P.DAT-S wrong.npy --json")
    assert (status, json.loads(out)["gap"]) == (1, pytest.approx(0.1 / 2.6))
    status, out, _ = run("check P.DAT-S --json")
    objectives = [row["objective"] for row in json.loads(out)["reports"][0]["rows"]]
    assert (status, objectives) == (0, pytest.approx([2.5] * 3, rel=1e-5))
    assert run("export P.DAT-S p.npz p.cbf")[0] == run("certify p.npz right.npy")[0] == 0


@pytest.mark.slow
@pytest.mark.parametrize("name", PUBLISHED)
def test_no_bound_is_above_a_published_optimum(shared_data, name):
    problem, (optimum, digit) = cm.read_sdpa(shared_data / f"sdplib/{name}.dat-s"), PUBLISHED[name]
    (row,) = cm.cross_check(problem, "auto").rows
    assert row.solution.lower_bound <= optimum + digit
    assert row.objective == pytest.approx(optimum, rel=1e-6, abs=digit)
    assert row.passed or name == "hinf1"


@pytest.mark.slow
def test_the_infeasible_and_the_unbounded_problem_of_sdplib(shared_data):
    assert cm.solve(cm.read_sdpa(shared_data / "sdplib/infp1.dat-s")).status == "infeasible"
    assert cm.solve(cm.read_sdpa(shared_data / "sdplib/infd1.dat-s")).status == "unbounded"


@pytest.mark.slow
def test_clarabels_default_answer_to_control1_is_refuted(shared_data):
    lines = (shared_data / "sdplib/control1.dat-s").read_text().splitlines()
    costs, sides = np.array(lines[3].split(), dtype=float), map(int, lines[2].split())
    F, x = [np.zeros((len(costs) + 1, n, n)) for n in sides], cp.Variable(len(costs))
    for k, block, i, j, value in np.loadtxt(lines[4:]):
        matrix, i, j = F[int(block) - 1][int(k)], int(i) - 1, int(j) - 1
        matrix[i, j] = matrix[j, i] = value
    blocks = [sum(x[k] * M for k, M in enumerate(each[1:])) - each[0] >> 0 for each in F]
    model = cp.Problem(cp.Minimize(costs @ x), blocks)
    model.solve(solver="CLARABEL")
    certificate, error = cm.certify(model), model.value / PUBLISHED["control1"][0] - 1
    if error < 1e-4:
        pytest.skip("this version of Clarabel solves control1")
    assert model.status == "optimal"
    assert not certificate.within(1e-4)
    assert certificate.gap == pytest.approx(error, rel=0.05)
