import json
import math
import re
import shutil
import subprocess

import cvxpy as cp
import numpy as np
import pytest
from conic_models import LISTED, every_symmetric_cone

import cvxmetric as cm
from cvxmetric.validation.exchange import conic_form

needs_csdp = pytest.mark.skipif(
    shutil.which("csdp") is None, reason="needs CSDP (Debian: apt install coinor-csdp)"
)
# One dissimilar pair with u = (1, 2), so dist = M_11 + 4 M_12 + 4 M_22.
BY_HAND = cm.MetricStep([[[1, 2], [0, 0]]], [[0, 1]], [-1], beta=3, C=2, alpha=0.25)


def csdp(folder):
    arguments = ["csdp", "p.dat-s", "p.sol"]
    return subprocess.run(arguments, cwd=folder, capture_output=True, text=True, timeout=60).stdout


def test_sdpa_by_hand(tmp_path):
    cm.write_sdpa(BY_HAND, tmp_path / "p.dat-s")
    lines = (tmp_path / "p.dat-s").read_text().splitlines()
    assert lines[:4] == ["4", "2", "2 -2", "1.0 0.0 1.0 1.5"]
    assert sorted(lines[4:]) == [
        "0 2 1 1 3.0",
        *("1 1 1 1 1.0", "1 2 1 1 1.0"),
        *("2 1 1 2 1.0", "2 2 1 1 4.0"),
        *("3 1 2 2 1.0", "3 2 1 1 4.0"),
        *("4 2 1 1 1.0", "4 2 2 2 1.0"),
    ]


def test_cbf_by_hand(tmp_path):
    cm.write_cbf(cm.GroupLasso([[[2]], [[3]]], [5], 7), tmp_path / "p.cbf")
    assert (tmp_path / "p.cbf").read_text().split("\n\n") == [
        "VER\n1",
        "OBJSENSE\nMIN",
        "VAR\n4 1\nF 4",
        "CON\n7 2\nQ 3\nQR 4",
        "OBJACOORD\n2\n2 7.0\n3 1.0",
        "ACOORD\n6\n0 2 1.0\n1 0 1.0\n2 1 1.0\n3 3 1.0\n5 0 -2.0\n6 1 -3.0",
        "BCOORD\n3\n4 0.5\n5 5.0\n6 5.0\n",
    ]


@needs_csdp
@pytest.mark.parametrize("name", ["eq3", "eq4"])
def test_csdp_finds_our_optimum_and_we_certify_its_point(problems, optima, run, tmp_path, name):
    assert optima[name].status == "optimal"
    cm.save(problems[name], "p.npz")
    assert run("export p.npz p.dat-s")[0] == 0
    values = re.findall(r"(?:Primal|Dual) objective value: (\S+)", csdp(tmp_path))
    assert list(map(float, values)) == pytest.approx([optima[name].objective] * 2, rel=1e-5)
    status, out, _ = run("certify p.npz p.sol --tol 1e-5 --json")
    assert (status, json.loads(out)["status"]) == (0, "optimal")


@needs_csdp
def test_csdp_agrees_that_a_conflict_is_infeasible(tmp_path):
    conflict = cm.MetricStep([[[1, 2], [0, 0]]], [[0, 1], [0, 1]], [1, -1], C=math.inf)
    cm.write_sdpa(conflict, tmp_path / "p.dat-s")
    assert "SDP is dual infeasible" in csdp(tmp_path)  # CSDP calls SDPA's x the dual


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("name", ["eq3", "eq4", "doublets", "kernels"])
def test_picos_reads_the_cbf_file_and_finds_our_optimum(problems, optima, tmp_path, name):
    picos = pytest.importorskip("picos", reason="needs the CBF reader of PICOS (pip install picos)")
    cm.write_cbf(problems[name], tmp_path / "p.cbf")
    theirs, (variables,), *_ = picos.import_cbf(str(tmp_path / "p.cbf"))
    theirs.solve(solver="cvxopt", rel_ipm_opt_tol=1e-7, abs_ipm_opt_tol=1e-9)
    ours = optima[name]
    assert theirs.value == pytest.approx(ours.objective, rel=1e-5)
    x = variables.np
    point = x[[[0, 1, 2], [1, 3, 4], [2, 4, 5]]] if "eq" in name else x[: ours.x.size]
    objective = problems[name].objective(point.reshape(ours.x.shape))
    assert objective == pytest.approx(ours.objective, rel=1e-5)


def test_what_a_format_cannot_hold_is_refused(problems, tmp_path, monkeypatch):
    for name, cones in {"logistic": "exponential", "power_cone": "power"}.items():
        with pytest.raises(ValueError, match=f"cannot hold this problem's {cones} cones; CBF can"):
            cm.write_sdpa(LISTED[name](), tmp_path / "p.dat-s")
    with pytest.raises(ValueError, match="not a HierarchicalMetric"):
        cm.write_cbf(problems["whole"], tmp_path / "p.cbf")
    monkeypatch.setattr(conic_form, "MOST_COEFFICIENTS", 50)
    for name in ("eq4", "doublets"):
        with pytest.raises(ValueError, match=r"limit is 50: .*\.npz"):
            cm.write_cbf(problems[name], tmp_path / "p.cbf")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("sense", "minimum"), [(cp.Maximize, -17.75), (cp.Minimize, 12.25)])
def test_an_sdpa_file_has_the_models_optimum_and_its_variables_first(sense, minimum, tmp_path):
    cm.write_sdpa(every_symmetric_cone(sense), path := tmp_path / "p.dat-s")
    assert ("minus the maximum" in path.read_text()) == (sense is cp.Maximize)
    solution = cm.solve(cm.read_sdpa(path), tol=1e-8)
    assert solution.lower_bound <= minimum == pytest.approx(solution.objective)
    assert solution.x[:6] == pytest.approx([3, 4, 1, 1, 1, 0.5], abs=1e-3)


@needs_csdp
def test_csdp_solves_a_users_model_and_we_certify_its_point(run, tmp_path):
    source = "conic_models:every_symmetric_cone"
    assert run(f"export {source} p.dat-s")[0] == 0
    assert "Success" in csdp(tmp_path)
    status, out, _ = run(f"certify {source} p.sol --json")
    assert (status, json.loads(out)["value"]) == (0, pytest.approx(17.75))
    assert run("certify p.dat-s p.sol")[0] == 0


@needs_csdp
@pytest.mark.parametrize("name", ["kernels", "variant"])
def test_csdp_finds_the_optimum_of_our_other_problems(problems, tmp_path, name):
    problem = problems.get(name) or problems["eq4"].variant(loss=cm.losses.SquaredHinge())
    cm.write_sdpa(problem, tmp_path / "p.dat-s")
    value = re.search(r"Primal objective value: (\S+)", csdp(tmp_path))[1]
    assert float(value) == pytest.approx(cm.solve(problem).objective, rel=1e-5)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_picos_finds_the_maximum_of_a_users_model(tmp_path):
    picos = pytest.importorskip("picos", reason="needs the CBF reader of PICOS (pip install picos)")
    model = every_symmetric_cone()
    lifted = [*model.constraints, model.var_dict["X"] + np.array([[3, -1], [-1, 2]]) >> 0]
    cm.write_cbf(cp.Problem(model.objective, lifted), tmp_path / "p.cbf")
    theirs, *_ = picos.import_cbf(str(tmp_path / "p.cbf"))
    theirs.solve(solver="cvxopt")
    assert theirs.value == pytest.approx(17.75, rel=1e-5)


def test_cbf_of_exponential_and_power_cones_by_hand(tmp_path):
    x = cp.Variable(3)
    cones = [cp.ExpCone(x[0], 2, x[1]), cp.PowCone3D(x[0], 3, x[2], 0.25)]
    cm.write_cbf(cp.Problem(cp.Maximize(x[2] - x[1] + 7), cones), tmp_path / "p.cbf")
    assert (tmp_path / "p.cbf").read_text().split("\n\n") == [
        "VER\n3",
        "POWCONES\n1 2\n2\n0.25\n0.75",
        "OBJSENSE\nMAX",
        "VAR\n3 1\nF 3",
        "CON\n6 2\nEXP 3\n@0:POW 3",
        "OBJACOORD\n2\n1 -1.0\n2 1.0",
        "OBJBCOORD\n7.0",
        "ACOORD\n4\n0 1 1.0\n2 0 1.0\n3 0 1.0\n5 2 1.0",  # x_1 >= 2 exp(x_0 / 2)
        "BCOORD\n2\n1 2.0\n4 3.0\n",
    ]
