import json

import numpy as np
import pytest
from faults import FAULTS, SOUND

import cvxmetric as cm
from cvxmetric.validation.instances.from_data import lasso_from_data, step_from_data


@pytest.fixture(scope="module")
def problems():
    data = cm.load("handwritten")
    return {
        cm.MetricStep: step_from_data(data, 4, 120, C=5.0, alpha=0.3),
        cm.GroupLasso: lasso_from_data(data, 20, 0.2),
    }


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.filterwarnings("ignore:Solution may be inaccurate")
def test_each_planted_fault_fails_where_the_sound_solver_passes(problems, fault):
    kind, faulty = FAULTS[fault]
    report = cm.cross_check(problems[kind], {"sound": SOUND[kind], "faulty": faulty})
    assert [row.passed for row in report.rows] == [True, False], report
    assert not report.passed
    assert report.rows[1].reason in repr(report)


def crashes(problem):
    raise ZeroDivisionError("no step size")


@pytest.mark.parametrize(
    ("solver", "reason"),
    [
        (crashes, "ZeroDivisionError: no step size"),
        (lambda step: np.full((4, 4), np.nan), "NaN"),
        (lambda step: np.eye(3), "shape (4, 4)"),
        (lambda step: None, "None"),
        (lambda step: (np.eye(4), np.full(120, 1e9)), "above the tolerance"),
    ],
)
def test_a_broken_solver_is_one_failed_row(problems, solver, reason):
    report = cm.cross_check(problems[cm.MetricStep], [solver, "auto"])
    assert [row.passed for row in report.rows] == [False, True]
    assert reason in report.rows[0].reason
    assert json.loads(report.to_json())["rows"][0]["passed"] is False


def test_ctrl_c_is_no_failed_row(problems):
    def interrupted(problem):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cm.cross_check(problems[cm.MetricStep], [interrupted])


def test_an_inaccurate_reference_fails_and_anchors_no_distance(problems):
    rough = cm.solvers.Reference("scs", {"max_iters": 2})
    report = cm.cross_check(problems[cm.MetricStep], [rough, "interior-point"])
    assert (report.passed, report.reference) == (False, "interior-point")


@pytest.mark.slow
def test_beyond_the_references_our_solvers_check_each_other():
    problem = cm.planted_step(d=110, pairs=40).problem
    report = cm.cross_check(problem, ["scs", "interior-point", "pdhg"], tol=1e-4)
    assert [row.verdict for row in report.rows] == ["skipped", "passed", "passed"]
    assert all(row.iterations for row in report.rows[1:])
    assert "too large" in repr(report)


def test_a_users_name_stays_text(problems, tmp_path):
    name = r"<b>$\oops$</b>"
    report = cm.cross_check(problems[cm.GroupLasso], {name: "apg"})
    assert "<b>" not in report._repr_html_()
    figure = report.plot(tmp_path / "gaps.png")
    gaps = [record.gap for record in report.rows[0].solution.history]
    assert figure.axes[1].lines[0].get_ydata()[-1] == pytest.approx(gaps[-1])


def test_each_solver_may_have_its_own_tolerance():
    planted = cm.planted_step(3, 24)
    rough = lambda step: 1.001 * planted.x  # noqa: E731
    solvers = {"loose": rough, "strict": rough, "subgradient": "subgradient", "ours": "auto"}
    tols = {"loose": 0.1, "subgradient": 5e-3, "default": 1e-7}
    report = cm.cross_check(planted.problem, solvers, tols)
    assert [row.tolerance for row in report.rows] == [0.1, 1e-7, 5e-3, 1e-7]
    assert [row.passed for row in report.rows] == [True, False, True, True]
    with pytest.raises(ValueError, match="tol names 'pdhg', which is not among the rows"):
        cm.cross_check(planted.problem, solvers, {"pdhg": 0.1})
