import csv
import gzip
import tracemalloc

import cvxpy as cp
import numpy as np
import pytest
from conic_models import every_symmetric_cone
from problem_files import CBF, FILES, MPS, SDPA, optimum, write
from scipy import sparse

import cvxmetric as cm
from cvxmetric.validation.exchange import reading, text


@pytest.mark.parametrize("spelling", ["{}", "{}.gz", "upper"])
@pytest.mark.parametrize("name", FILES)
def test_each_format_has_its_optimum_and_its_own_variables(tmp_path, name, spelling):
    content, value, point = FILES[name]
    spelt = f"{name}.gz".upper() if spelling == "upper" else spelling.format(name)
    problem = cm.read_problem(write(tmp_path / spelt, content))
    assert optimum(problem) == pytest.approx(value, rel=1e-6)
    assert cm.certify(problem, point).value == value


@pytest.mark.parametrize("suffix", ["npz", "mat"])
def test_our_own_files_are_read_packed_or_not(problems, tmp_path, suffix):
    cm.save(problems["eq4"], path := tmp_path / f"p.{suffix}")
    packed = write(tmp_path / f"p.{suffix}.gz", path.read_bytes())
    assert repr(cm.read_problem(path)) == repr(cm.read_problem(packed)) == repr(problems["eq4"])


def test_a_packed_solution_is_refused_under_its_own_name(optima, tmp_path):
    cm.save(optima["eq4"], tmp_path / "s.npz")
    packed = write(tmp_path / "s.npz.gz", (tmp_path / "s.npz").read_bytes())
    with pytest.raises(ValueError, match=r"^[^ ]*s\.npz\.gz: it holds a solution"):
        cm.read_problem(packed)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("p.lp", b"min x", r"must end in \.mps, \.qps"),
        ("p.mps", b"", "the file is empty"),
        ("p.mps.gz", gzip.compress(b""), "ends before ENDATA"),
        ("p.mps.gz", gzip.compress(MPS.encode())[:-20], "damaged, truncated or not a gzip"),
        ("p.mps.gz", gzip.compress(MPS.encode())[:-8] + bytes(8), "CRC check failed"),
        ("p.mps.gz", MPS.encode(), "not a gzip"),
        ("p.mps", gzip.compress(MPS.encode()), r"compressed but not named \.gz"),
        ("p.cbf", CBF.encode("utf-16"), "UTF-16"),
        ("p.dat", b"age,height\n31,180\n", "read as SDPA, by its name: line 1"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_file_is_refused(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ValueError, match=f"{name}: .*{message}"):
        cm.read_problem(tmp_path / name)


def peak_of_refusal(path, message):
    read = cm.read_problem  # imports are not counted
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=message):
            read(path)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("p.dat-s", "1\n1\n7700\n1\n1 1 1 1 1\n"),
        ("p.dat-s", "1\n1\n-30000000\n1\n1 1 1 1 1\n"),
        ("p.dat-s", "30000000\n1\n1\n1\n1 1 1 1 1\n"),
        ("p.cbf", "VER\n1\nOBJSENSE\nMIN\nVAR\n30000000 1\nF 30000000\n"),
        ("p.cbf", "VER\n1\nOBJSENSE\nMIN\nVAR\n1 1\nF 1\nCON\n30000000 1\nQ 30000000\n"),
        ("p.cbf", "VER\n1\nOBJSENSE\nMIN\nPSDVAR\n1\n7700\n"),
        ("p.cbf", "VER\n1\nOBJSENSE\nMIN\nVAR\n4000000 1\nF 4000000\nPSDCON\n1\n2000\n"),
        ("p.mat", {"A": np.ones((1, 1)), "b": 1, "c": 0, "K": {"s": 7700}}),
        ("p.mat", {"A": np.ones((1, 1)), "b": 1, "c": 0, "K": {"l": 1e300}}),
    ],
)
def test_a_declared_size_is_refused_before_memory_is_taken(tmp_path, name, content):
    assert peak_of_refusal(write(tmp_path / name, content), "the limit is 5,000,000") < 5e6


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("p.dat-s", "1\n1\n3000\n1\n1 1 1 1 1\n"),
        ("p.dat-s", "1\n1\n-4000000\n1\n1 1 1 1 1\n"),
        ("p.cbf", "VER\n1\nOBJSENSE\nMIN\nPSDVAR\n1\n3000\n"),
        ("p.mat", {"A": sparse.eye_array(1, 300_000), "b": 1, "c": 0, "K": {"l": 300_000}}),
    ],
)
def test_a_large_size_without_data_is_refused(tmp_path, name, content):
    assert peak_of_refusal(write(tmp_path / name, content), "2,000 for each coefficient") < 2e7


def test_a_wide_block_with_its_diagonal_is_read(tmp_path):
    side = 710  # its triangle is just past what needs no data
    diagonal = "".join(f"1 1 {k} {k} 1\n" for k in range(1, side + 1))
    problem = cm.read_problem(write(tmp_path / "p.dat-s", f"1\n1\n{side}\n1\n{diagonal}"))
    assert problem.form.A.nnz == side


def test_a_gzip_bomb_is_refused_before_memory_is_taken(tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "MOST_BYTES", 20_000_000)
    (tmp_path / "p.cbf.gz").write_bytes(gzip.compress(b" " * 1_000_000) * 5000)
    assert peak_of_refusal(tmp_path / "p.cbf.gz", "unpacks to more than 20,000,000") < 1e7


@pytest.mark.parametrize(("limit", "unit"), [("MOST_BYTES", "bytes"), ("MOST_LINES", "lines")])
def test_a_long_text_is_refused(tmp_path, monkeypatch, limit, unit):
    monkeypatch.setattr(text, limit, 5)
    with pytest.raises(ValueError, match=f"more than 5 {unit}"):
        cm.read_problem(write(tmp_path / "p.dat-s", SDPA))


def smallest_cone():
    x = cp.Variable(2)
    cone = cp.SOC(x[0] + x[1], cp.hstack([x[0] - x[1]]))
    return cp.Problem(cp.Minimize(x[0]), [cone, x >= -5])


def bounded_squares():
    x = cp.Variable(2, bounds=[1, 2])
    return cp.Problem(cp.Minimize(cp.quad_form(x, np.array([[2, 1], [1, 2]])) - 4))


def hermitian():
    rho, H = cp.Variable((2, 2), hermitian=True), np.array([[1, 1 - 2j], [1 + 2j, 3]])
    return cp.Problem(cp.Minimize(cp.real(cp.trace(H @ rho))), [rho >> 0, cp.trace(rho) == 1])


def powers():
    x = cp.Variable(3)
    cones = [cp.PowCone3D(8, 1, x[0], 1 / 3), cp.PowCone3D(1, 1, x[1], 0.1)]
    return cp.Problem(cp.Maximize(x[0] + x[1] - cp.exp(x[2]) + x[2]), cones)


SYMMETRIC = {smallest_cone: 0, bounded_squares: 2, hermitian: 2 - 6**0.5}


@pytest.mark.parametrize(
    ("model", "suffix", "value"),
    [
        *[(m, suffix, value) for m, value in SYMMETRIC.items() for suffix in ("cbf", "dat-s")],
        (every_symmetric_cone, "cbf", 17.75),
        (powers, "cbf", 2),
    ],
)
def test_a_written_model_is_read_with_the_same_optimum(tmp_path, model, suffix, value):
    (cm.write_cbf if suffix == "cbf" else cm.write_sdpa)(model(), path := tmp_path / f"p.{suffix}")
    assert optimum(cm.read_problem(path)) == pytest.approx(value, abs=1e-5)


def test_a_written_exponent_is_read_to_the_last_bit(tmp_path):
    alphas = np.random.default_rng(0).uniform(size=50) ** 3
    x = cp.Variable((3, 50))
    cm.write_cbf(cp.Problem(cp.Minimize(0), [cp.PowCone3D(*x, alphas)]), tmp_path / "p.cbf")
    assert cm.read_problem(tmp_path / "p.cbf").form.alphas.tolist() == alphas.tolist()


@pytest.mark.parametrize("write_file", [cm.write_cbf, cm.write_sdpa])
def test_a_geometric_program_is_not_written_in_logarithms(tmp_path, write_file):
    x = cp.Variable(2, pos=True)
    with pytest.raises(ValueError, match=r"geometric program .* another optimum"):
        write_file(cp.Problem(cp.Minimize(x[0] * x[1]), [x >= 2]), tmp_path / "p")


@pytest.mark.parametrize(
    ("write_file", "name"), [(cm.write_cbf, "p.cbf"), (cm.write_sdpa, "p.sdpa")]
)
def test_a_file_says_that_it_holds_a_rounded_factor(tmp_path, write_file, name):
    P = np.array([[1, 1], [1, 1 - 2**-52]])  # indefinite by a rounding
    x = cp.Variable(2)
    write_file(cp.Problem(cp.Minimize(cp.quad_form(x, P) + 1)), tmp_path / name)
    assert "the optimum may differ" in (tmp_path / name).read_text().splitlines()[0]
    assert optimum(cm.read_problem(tmp_path / name)) == pytest.approx(1)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*c_mult")
def test_every_file_of_the_libraries_is_read(shared_data):
    with (shared_data / "libraries/values.tsv").open() as table:
        names = [row["file"] for row in csv.DictReader(table, delimiter="\t")]
    assert names
    assert all(cm.read_problem(shared_data / "libraries" / name).form.A.nnz for name in names)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("netlib/sc50b.mps", -70),
        ("maros-meszaros/DPKLO1.QPS", 0.37009622),  # its right-hand side has the name of a row
        ("cblib/gptest.cbf", -4.4142865),
        ("sdplib/truss1.dat-s", -8.999996),
    ],
)
def test_a_file_of_a_library_has_its_known_optimum(shared_data, name, value):
    problem = cm.read_problem(shared_data / "libraries" / f"{name}.gz")
    assert optimum(problem) == pytest.approx(value, rel=1e-6)
