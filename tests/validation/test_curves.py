from dataclasses import replace

import numpy as np
import pytest

import cvxmetric as cm
from cvxmetric.solvers.solver import Candidate

PLANTED = cm.planted_step(3, 24)
SCALES = [3.0, 1.5, 2.0, 1.1, 1.3, 1.01]
OBJECTIVES = np.array([PLANTED.problem.objective(scale * PLANTED.x) for scale in SCALES])
TRUE_GAPS = 1 - PLANTED.optimum / OBJECTIVES


def zigzag(step):
    """Its dual proves nothing."""
    return ((scale * PLANTED.x, 0 * PLANTED.dual) for scale in SCALES)


class Counting(cm.Solver):
    name, foreign = "counting", True

    def iterates(self, problem, request):
        for k, scale in enumerate(SCALES, start=1):
            request.passes = k / 4
            yield Candidate(scale * PLANTED.x)


def heights(axes):
    return [line.get_ydata() for line in axes.lines]


def test_all_curves_are_held_against_one_bound_and_show_the_raw_iterates():
    report = cm.cross_check(PLANTED.problem, [zigzag, "interior-point"])
    best, raw, *_ = heights(report.plot().axes[1])
    assert best == pytest.approx(np.minimum.accumulate(TRUE_GAPS), abs=1e-6)
    assert raw == pytest.approx(TRUE_GAPS, abs=1e-6)
    assert len(report.plot(raw=False).axes[1].lines) == 3  # two solvers and the tolerance
    assert heights(report.plot(own_bounds=True).axes[1])[0] == pytest.approx(np.ones(6))


@pytest.mark.slow
def test_a_sweep_draws_and_stores_the_same(tmp_path):
    cm.sweep(PLANTED, [zigzag, "interior-point"], out=tmp_path)
    (figure,) = (f for name, f in cm.load_sweep(tmp_path).figures().items() if "gaps" in name)
    assert heights(figure.axes[1])[1] == pytest.approx(TRUE_GAPS, abs=1e-6)


def test_passes_get_a_panel_where_they_are_counted():
    report = cm.cross_check(PLANTED.problem, [Counting(), zigzag])
    passes = report.plot().axes[2]
    assert passes.get_xlabel() == "passes over the data"
    assert passes.lines[0].get_xdata() == pytest.approx(np.arange(1, 7) / 4)
    assert len(replace(report, rows=report.rows[1:]).plot().axes) == 2


def test_rate_lines_have_their_slopes():
    report = cm.cross_check(PLANTED.problem, [zigzag])
    lines = report.plot(rates=[0.5, 2]).axes[1].lines[-2:]
    slopes = [np.divide(*np.diff(np.log(line.get_xydata()), axis=0)[0][::-1]) for line in lines]
    assert slopes == pytest.approx([-0.5, -2])
    with pytest.raises(ValueError, match="a rate must be positive"):
        report.plot(rates=[0])


def test_every_shows_the_rises_that_the_best_so_far_hides(make_whole):
    report = cm.cross_check(make_whole(), "subgradient", max_iter=30, every=1)
    best, raw = report.plot().axes[1].lines[:2]
    assert raw.get_xdata().tolist() == list(range(1, 31))
    assert (np.diff(raw.get_ydata()) > 0).any()
    assert (np.diff(best.get_ydata()) <= 0).all()


@pytest.mark.filterwarnings("error")
def test_a_report_without_a_gap_still_has_a_plot(tmp_path):
    infeasible = cm.planted_step(2, 8, infeasible=True).problem
    for solver in ("interior-point", lambda step: 1 / 0):
        figure = cm.cross_check(infeasible, [solver]).plot(tmp_path / "gaps.svg", rates=[1])
        assert "no gap" in figure.axes[0].texts[0].get_text()
