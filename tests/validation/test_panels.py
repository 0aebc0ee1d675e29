"""Any figure can be one panel, at a column's width or on the user's axes."""

from functools import partial

import numpy as np
import pytest
from matplotlib.figure import Figure

import cvxmetric as cm
from cvxmetric.validation.sweeps.results import Results
from cvxmetric.validation.sweeps.rows import Row

LABELS = [r"_fast \(\rho_1\)", "$1 or $2"]
DRAWN = [r" _fast $\rho_1$", r"\$1 or \$2"]
NAMES = ("check", "profile", "growth", "gaps", "path", "confusion", "objective", "embedding")


@pytest.fixture(scope="module")
def report(make_step):
    return cm.cross_check(make_step(), dict.fromkeys(LABELS, "interior-point"))


@pytest.fixture(scope="module")
def plots(report):
    """Each as a function that draws one panel."""
    solution = report.rows[0].solution
    run = {"solved": True, "gap": 1e-7, "seconds": 1.0, "lower_bound": solution.lower_bound}
    run |= {"history": solution.history, "problem": "P", "family": "f", "tol": 1e-6}
    sweep = Results(
        tuple(
            Row(f"n={n}", label, 0, "optimal", parameters={"n": n}, **run)
            for n in "12"
            for label in LABELS
        )
    )
    y = np.arange(30) % 3
    X = np.random.default_rng(0).normal(size=(30, 2)) + y[:, None]
    accuracy = cm.evaluate([X], "GMML", y=y, splits=1)
    return {
        "check": partial(report.plot, against="iterations"),
        "profile": partial(sweep.plot, "profile"),
        "growth": partial(sweep.plot, "growth"),
        "gaps": partial(sweep.plot, "gaps-n-2", against="iterations"),
        "path": partial(cm.solve_path(report.problem, [0.1, 1]).plot, show="objective"),
        "confusion": partial(accuracy.plot_confusion, method="GMML"),
        "objective": partial(accuracy.plot_objective, method="GMML"),
        "embedding": partial(accuracy.plot_embedding, method="before"),
    }


@pytest.mark.parametrize("name", NAMES)
def test_a_panel_fills_a_column_and_embeds_no_type_3_font(plots, name, tmp_path):
    figure = plots[name](tmp_path / "panel.pdf")
    assert figure.get_figwidth() == 3.25
    assert len(figure.axes) == (2 if name == "confusion" else 1)  # with its colour bar
    assert b"/CIDFontType2" in (tmp_path / "panel.pdf").read_bytes()  # TrueType
    assert b"/Type3" not in (tmp_path / "panel.pdf").read_bytes()


@pytest.mark.parametrize("name", NAMES)
def test_a_panel_is_drawn_on_the_users_axes_alone(plots, name):
    figure = Figure(figsize=(7, 3))
    left, right = figure.subfigures(1, 1).subplots(1, 2)
    assert plots[name](ax=right) is figure
    assert (left.has_data(), right.has_data()) == (False, True)
    assert figure.get_figwidth() == 7
    if name in ("check", "profile", "growth", "gaps"):
        assert [text.get_text() for text in right.get_legend().texts] == DRAWN


def test_one_panel_has_the_curves_of_the_whole_figure(report):
    whole, (alone,) = report.plot().axes[1], report.plot(against="iterations").axes
    for one, other in zip(whole.lines, alone.lines, strict=True):
        np.testing.assert_array_equal(one.get_xydata(), other.get_xydata())


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("check", {"against": "time"}, "one of seconds, iterations, passes"),
        ("check", {"against": "passes"}, "counted its passes"),
        ("check", {"ax": Figure()}, "one matplotlib Axes, not a Figure"),
        ("profile", {"against": "iterations"}, "only a gap plot"),
        ("path", {"show": "support"}, "'objective' or 'rank'"),
        ("confusion", {"method": "PCA"}, "this plot has Euclidean, NCA, LDA, GMML"),
    ],
)
def test_a_panel_that_does_not_exist_is_refused(plots, name, options, cause):
    with pytest.raises(ValueError, match=cause):
        plots[name](**options)


def test_an_ambiguous_name_lists_the_figures(plots):
    with pytest.raises(ValueError, match="gaps-n-1, gaps-n-2, not 'gaps'"):
        plots["gaps"].func("gaps")
