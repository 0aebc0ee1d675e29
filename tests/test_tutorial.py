"""The tutorial's solvers, as they are printed there."""

import ast
import re
from pathlib import Path

import pytest

import cvxmetric as cm

PAGE = (Path(__file__).parents[1] / "docs" / "tutorial.md").read_text(encoding="utf-8")
PROGRAM = ast.parse("".join(re.findall(r"^```python\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL)))
DEFINITIONS = [
    node for node in PROGRAM.body if isinstance(node, ast.FunctionDef | ast.Import | ast.ImportFrom)
]


@pytest.fixture(scope="module")
def defined():
    names = {}
    exec(compile(ast.Module(DEFINITIONS, []), "tutorial.md", "exec"), names)
    return names


def test_the_fista_runs_on_a_lasso_without_explicit_kernels(defined):
    lasso = cm.instance("lasso-S")
    assert lasso.kernels is None
    assert cm.solve(lasso, defined["my_fista"], tol=1e-3).status == "optimal"


def test_the_admm_is_short_and_reaches_a_planted_optimum(defined):
    (admm,) = (node for node in DEFINITIONS if getattr(node, "name", "") == "admm")
    assert admm.end_lineno - admm.lineno + 1 < 30
    planted = cm.planted_step(4, 60)
    (row,) = cm.cross_check(planted.problem, defined["admm"]).rows
    assert row.passed
    assert row.objective == pytest.approx(planted.optimum, rel=1e-6)
