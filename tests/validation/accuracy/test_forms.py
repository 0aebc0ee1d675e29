"""A method with our additions never passes for the published one."""

import csv
import io
import json
from itertools import islice

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import load_wine
from sklearn.decomposition import PCA
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import cvxmetric as cm
from cvxmetric.estimators.methods import OURS
from cvxmetric.validation.accuracy.forms import Form
from cvxmetric.validation.accuracy.learners import named_learners, unfitted

WINE, CULTIVAR = (part[::3] for part in load_wine(return_X_y=True))
VIEWS = [WINE[:, :6], WINE[:, 6:]]
QUICK = {"y": CULTIVAR, "splits": 1, "rivals": False, "each_view": False}
FORMS = {
    "HM3L": "our additions",
    "MTSRML": "our additions",
    "HM3L-published": "as published",
    "MTSRML-published": "as published",
}


@pytest.fixture(scope="module")
def result():
    return cm.evaluate(VIEWS, **QUICK)


def titles(result):
    return [row.method for row in result.rows]


@pytest.mark.slow
def test_whoever_asks_for_nothing_sees_both_forms(result, command):
    assert {row.method: row.form for row in result.rows} == FORMS
    _, out, _ = command("--splits", "1", "--no-rivals", "--no-each-view", "--json")
    assert [row["method"] for row in json.loads(out)["rows"]] == list(FORMS)


def test_whoever_names_methods_gets_just_those():
    assert titles(cm.evaluate(VIEWS, OURS, **QUICK)) == list(OURS)
    assert titles(cm.evaluate(VIEWS, published=False, **QUICK)) == list(OURS)
    assert list(named_learners(["mtsrml", "ITML"], True)) == ["MTSRML", "ITML", "MTSRML-published"]
    assert list(named_learners("all", None))[-2:] == list(FORMS)[2:]
    assert list(named_learners([cm.HM3L.published(), cm.HM3L()])) == ["HM3L-published", "HM3L"]
    assert list(named_learners(cm.HM3L.published())) == ["HM3L"]  # its title in the first release


def test_every_output_gives_each_rows_form(result):
    lines = list(csv.DictReader(io.StringIO(result.to_csv())))
    for method, line, entry in zip(FORMS, lines, result.to_dict()["rows"], strict=True):
        form, steps = FORMS[method], unfitted(method).additions
        assert (line["form"], line["our additions"]) == (form, "; ".join(steps))
        assert (entry["form"], entry["additions"]) == (form, steps)
        assert f"\n{method} & {form} & " in result.to_latex()
        assert f"<td>{method}</td> <td>{form}</td>" in " ".join(result._repr_html_().split())
        assert f"{method} {form} " in " ".join(str(result).split())
    for text in str(result), result.to_latex(), result._repr_html_():
        assert "HM3L has our additions: discriminant start" in text
    for figure in result.plot_confusion(), result.plot_objective(), result.plot_embedding():
        labels = {axes.get_title().split("\n")[0] for axes in figure.axes}
        assert labels >= {f"{method} ({form})" for method, form in FORMS.items()}


def test_the_form_follows_the_parameters_and_not_the_title():
    methods = {"MTSRML-published": cm.MTSRML(), "tuned": "MTSRML-published", "bad": "HM3L(C=-1)"}
    result = cm.evaluate(VIEWS, methods, grid={"tuned": {"mix": [0.4, 0.5]}}, **QUICK)
    assert [row.form for row in result.rows] == ["our additions"] * 3
    assert result.row("tuned").additions == ["Euclidean share"]
    assert result.failed == [result.row("bad")]


def test_the_form_of_other_transformers():
    class Changed(cm.ITML):
        pass

    for model, form in [
        (unfitted("LDA"), ""),
        (PCA(), ""),
        (Changed(), ""),
        (cm.ITML(), "as published"),
        (unfitted("ITML+MWH"), "our reading"),
        (cm.HMML(), "our reading and additions"),
        (GridSearchCV(make_pipeline(PCA(), cm.HM3L()), {}), "our additions"),
    ]:
        assert str(Form.of(model)) == form


def test_a_stop_by_design_is_told_from_a_limit_that_was_hit(result):
    endings = [axes.get_title().split("\n")[1] for axes in result.plot_objective().axes]
    by_design = "stopped early by design, at iteration"
    assert endings == [f"{by_design} 2", "optimal", f"{by_design} 100", "optimal"]
    cut_short = cm.evaluate(VIEWS, "MTSRML(solver=apg, max_iter=2)", **QUICK)
    assert cut_short.plot_objective().axes[0].get_title().endswith("\niteration_limit")


def test_the_convergence_figure_shows_raw_iterates(result):
    split = result.rows[0].trials[0].split
    model = cm.HM3L.published([6, 7], random_state=0).fit(WINE[split.train], CULTIVAR[split.train])
    costs = [model.problem_.objective(x) for x in islice(cm.training_run(model.problem_), 101)]
    (axes,) = result.plot_convergence().axes
    assert_allclose(axes.lines[0].get_ydata(), np.divide(costs, costs[0]))
    assert (np.diff(costs) > 0).any()  # a record of the best so far would never rise
    assert min(costs) == pytest.approx(model.solution_.objective)
    with pytest.raises(ValueError, match="evaluate HM3L-published"):
        cm.evaluate(VIEWS, "HM3L", **QUICK).plot_convergence()


@pytest.mark.slow
def test_one_command_draws_the_convergence_figure(command, tmp_path):
    only = "--splits 1 --no-rivals --no-each-view --plots ."
    assert command("--method", "HM3L-published", *only.split())[0] == 0
    assert (tmp_path / "convergence.png").exists()


def test_the_colour_bar_reads_in_shares_of_the_true_class(result):
    *panels, bar = result.plot_confusion().axes
    counts = result.confusion("MTSRML")
    assert_allclose(panels[1].images[0].get_array(), counts / counts.sum(axis=1, keepdims=True))
    assert (bar.get_ylabel(), bar.get_ylim()) == ("share of the true class", (0, 1))


def test_with_a_fixed_step_the_raw_costs_end_at_the_fitted_model(X, y):
    fixed = cm.HM3L.published(solver=cm.solvers.Algorithm1(step=1e-5), max_iter=7)
    result = cm.evaluate([X], {"fixed": fixed}, y=y, splits=1, rivals=False)
    (trial,) = result.row("fixed").trials
    model = fixed.set_params(random_state=0).fit(X[trial.split.train], y[trial.split.train])
    assert (len(trial.costs), result.row("fixed").form) == (8, "as published")
    assert trial.costs[-1] == pytest.approx(model.solution_.objective)
