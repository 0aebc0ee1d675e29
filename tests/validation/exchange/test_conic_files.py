import json
import math
import re
import shutil
import subprocess

import pytest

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
    with pytest.raises(ValueError, match="MetricStep only, not a GroupLasso"):
        cm.write_sdpa(problems["kernels"], tmp_path / "p.dat-s")
    with pytest.raises(ValueError, match="not a HierarchicalMetric"):
        cm.write_cbf(problems["whole"], tmp_path / "p.cbf")
    monkeypatch.setattr(conic_form, "MOST_COEFFICIENTS", 50)
    for name in ("eq4", "doublets"):
        with pytest.raises(ValueError, match=r"limit is 50: .*\.npz"):
            cm.write_cbf(problems[name], tmp_path / "p.cbf")
    assert not list(tmp_path.iterdir())
