"""Every result gives a frame, CSV, HTML and LaTeX in the same way."""

import io
import json
import math
import re
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import cvxmetric as cm
from cvxmetric.validation.conformance.report import Conformance, Result
from cvxmetric.validation.labels import for_latex, for_matplotlib
from cvxmetric.validation.sweeps.results import Results
from cvxmetric.validation.sweeps.rows import Row
from cvxmetric.validation.tables import Number, Table, json_text, outwards
from cvxmetric.validation.true_errors import TrueErrors

AWKWARD = r"[x] *_<b>$\input{none}$ & 100% #~^|"
MARKED = r"ADMM, \(\rho_1 = 10^{-2}\)"
BOLD = r"\bfseries\boldmath "
KINDS = ("check", "errors", "suite", "path", "sweep", "summary", "race", "accuracy", "methods")


def run(instance, solver, seconds, status="optimal"):
    solved = status == "optimal"
    return Row(instance, solver, 0, status, solved, 1e-7, seconds, 10, tol=1e-6, max_time=3.0)


@pytest.fixture(scope="module")
def results(make_step):
    step = make_step()
    check = cm.cross_check(step, {AWKWARD: "interior-point", MARKED: lambda step: np.eye(3)})
    runs = [run("a", AWKWARD, 2.0), run("a", MARKED, 1.0)]
    runs += [run("b", AWKWARD, 3.0), run("b", MARKED, 0.5, "stalled")]
    sweep = Results(tuple(runs))
    y = np.arange(90) % 3
    views = list(np.random.default_rng(0).normal(size=(2, 90, 3)) + y[:, None])
    data = cm.Dataset(AWKWARD, views, ["u", "v"], y)
    methods = {AWKWARD: "MTSRML-published", MARKED: "GMML"}
    accuracy = cm.evaluate(data, methods, splits=2, view_groups={MARKED: ["u"]})
    case = Result("planted", AWKWARD, step, "gap", "too far", 0.1, 7)
    return {
        "check": check,
        "errors": TrueErrors.of(check, 20),
        "suite": Conformance(AWKWARD, 1e-6, (case,)),
        "path": cm.solve_path(step, [1e-7, 1, math.inf]),
        "sweep": sweep,
        "summary": sweep.summary(),
        "race": cm.compare(sweep),
        "accuracy": accuracy,
        "methods": cm.compare([accuracy, replace(accuracy, name="other")]),
    }


def body(latex):
    """The cells below the header."""
    lines = latex.partition("\\midrule\n")[2].partition("\\bottomrule")[0].splitlines()
    return [line.removesuffix(r" \\").split(" & ") for line in lines]


@pytest.mark.parametrize("kind", KINDS)
def test_the_csv_holds_the_frame_and_every_text_form_escapes_names(results, kind, tmp_path):
    result, frame = results[kind], results[kind].to_frame()
    result.to_csv(tmp_path / "table.csv")
    read = pd.read_csv(tmp_path / "table.csv")
    numbers = frame.select_dtypes("number")
    assert list(read) == list(frame)
    assert numbers.size
    np.testing.assert_allclose(read[list(numbers)], numbers, rtol=1e-12)
    assert all(rf"\{rule}rule" in result.to_latex() for rule in ("top", "mid", "bottom"))
    assert "<b>" not in result._repr_html_()
    assert (AWKWARD in str(result)) == (kind != "path")


def test_frames_hold_the_results_own_numbers(results):
    check, path = results["check"], results["path"]
    assert check.to_frame()["gap"].tolist() == [row.gap for row in check.rows]
    assert check.to_frame()["reason"].tolist() == [row.reason for row in check.rows]
    assert path.to_frame()["C"].tolist() == [1e-7, 1, math.inf]
    assert path.to_frame()["objective"][1] == path[1].objective
    assert results["summary"].to_frame()["solved"].tolist() == [1, 1, 1, 0]
    assert results["suite"].to_frame()["iters"].tolist() == [7]
    assert results["errors"].to_frame()["true error"][1] == results["errors"].rows[1].error


def test_solvers_by_instances_with_the_fastest_that_solved_in_bold(results):
    frame = results["race"].to_frame().set_index("solver")
    np.testing.assert_array_equal(frame.loc[[AWKWARD, MARKED], ["a", "b"]], [[2, 3], [1, np.nan]])
    cells = [row[1:] for row in body(results["race"].to_latex())]
    assert cells == [["2", BOLD + "3"], [BOLD + "1", "--"]]
    seconds = [row[-1] for row in body(results["sweep"].to_latex(columns="seconds"))]
    assert seconds == ["2", BOLD + "1", BOLD + "3", "--"]


def test_a_solver_that_fails_wins_nothing(results):
    passed, failed = body(results["check"].to_latex(columns=["iters", "verdict"]))
    assert (passed[1].startswith(BOLD), failed[1].startswith(BOLD)) == (True, False)
    assert (passed[2:], failed[2:]) == (["passed"], ["failed"])
    compared = cm.compare(results["check"], "gap")
    assert compared.to_frame().iloc[:, 1].tolist() == [row.gap for row in results["check"].rows]
    assert f"{MARKED} failed on MetricStep" in str(compared)


def test_figures_that_read_alike_share_the_bold_and_numbers_are_typeset():
    rows = [
        [Number.of(score, ".2f", "highest"), Number.of(gap, ".1e")]
        for score, gap in [(0.901, -1.5e-8), (0.899, 20.0), (0.8, math.nan)]
    ]
    assert body(Table(["score", "gap"], rows).to_latex()) == [
        [BOLD + "0.90", r"$-$1.5${}\times10^{-8}$"],
        [BOLD + "0.90", r"2.0${}\times10^{1}$"],
        ["0.80", "--"],
    ]


def test_no_part_of_an_html_table_is_markup():
    text = Table(["<h>"], [["<c>"]], title="<t>", notes=["<n>"])._repr_html_()
    assert [text.count(f"&lt;{letter}&gt;") for letter in "hctn"] == [1] * 4


def test_whole_numbers_stay_whole_in_csv():
    text = Table(["a", "n"], [["x", Number.of(3, "d")], ["y", None]]).to_csv()
    assert io.StringIO(text).read().split() == ["a,n", "x,3", "y,"]


def test_only_what_is_marked_is_mathematics():
    assert for_latex(r"$a_1$ \(a_1\)") == r"\$a\_1\$ $a_1$"
    assert for_matplotlib(r"_$a$ \(a_1\)") == r" _\$a\$ $a_1$"
    for formula in (r"\input{none}", "a$b", "a & b", "^^5cinput"):
        with pytest.warns(UserWarning, match="shown as text"):
            assert for_latex(rf"\({formula}\)").startswith(r"\textbackslash{}(")


def test_labels_are_escaped_for_a_matplotlib_that_uses_latex():
    from matplotlib import rc_context

    with rc_context({"text.usetex": True}):
        assert for_matplotlib("a_b\n" + r"\(c_d\)") == "a\\_b\n$c_d$"


def test_bad_requests_name_the_cause(results):
    with pytest.raises(ValueError, match=r"no column 'time'; known: .*solve s"):
        results["check"].to_latex(columns=["time"])
    for wrong in ([], "a", [results["sweep"], results["check"]], results["path"]):
        with pytest.raises(ValueError, match="evaluate, sweep or cross_check"):
            cm.compare(wrong)
    with pytest.raises(ValueError, match="has two results on a"):
        cm.compare([results["sweep"]] * 2)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex, with booktabs")
@pytest.mark.parametrize(
    ("options", "packages"), [("onecolumn", "booktabs"), ("twocolumn", "booktabs,graphicx")]
)
def test_the_latex_compiles_and_with_graphicx_fits_a_column(results, options, packages, tmp_path):
    tables = [
        result.to_latex(caption=f"{AWKWARD} {MARKED}", label=f"tab:{kind}")
        for kind, result in results.items()
    ]
    if "graphicx" not in packages:
        tables += [result.to_latex() for result in results.values()]
    preamble = rf"\documentclass[{options}]{{article}}\usepackage{{{packages}}}\sloppy"
    pages = "\n\\clearpage\n".join(tables)
    document = f"{preamble}\n\\begin{{document}}\n{pages}\n\\end{{document}}\n"
    (tmp_path / "paper.tex").write_text(document, encoding="utf-8")
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "paper.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout[-2000:]
    assert (tmp_path / "paper.pdf").read_bytes().startswith(b"%PDF")
    assert "graphicx" not in packages or not re.search("Overfull .hbox", done.stdout)


@pytest.mark.slow
def test_printing_a_result_does_not_load_pandas():
    program = """
import sys, cvxmetric as cm
str(cm.solve_path(cm.GroupLasso([[[1.0]]], [1.0], 1.0), [0.5]))
print("pandas" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "False"


def test_numbers_align_right_and_missing_values_are_dashes():
    rows = [["a", Number.of(100, "d"), None], ["b\n", Number.of(float("nan"), "g"), "x"]]
    lines = str(Table(["name", "n", "note"], rows)).splitlines()
    assert lines == ["name    n  note", "a     100  -", "b       -  x"]


def test_json_holds_no_nan_at_any_depth():
    document = {"a": [{"b": (float("nan"), -float("inf"), 0.1)}], "c": True}
    assert json.loads(json_text(document)) == {"a": [{"b": [None, None, 0.1]}], "c": True}


def test_printed_bounds_are_rounded_outwards():
    assert outwards(2 / 3, 2 / 3) == ("0.666666666", "0.666666667")
    assert outwards(-1 / 3, -1 / 3) == ("-0.333333334", "-0.333333333")
    assert outwards(-0.0, float("inf")) == ("0", "inf")
