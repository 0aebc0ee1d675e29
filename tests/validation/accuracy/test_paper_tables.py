"""Several data sets and groups of views in one table, and figures that are true to it."""

import json
import pickle
import statistics
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.datasets import load_wine

import cvxmetric as cm

WINE, CULTIVAR = load_wine(return_X_y=True)
PARTS = dict(zip("abc", np.hsplit(WINE, [2, 5]), strict=True))
DATA = cm.Dataset("wine", list(PARTS.values()), list(PARTS), CULTIVAR)
QUICK = ("--method", "LDA,GMML", "--no-rivals", "--splits", "2")


@pytest.fixture
def other(command):
    np.savez("other.npz", view0=PARTS["a"], view1=PARTS["b"], y=CULTIVAR)
    return "other.npz"


def test_several_data_sets_give_one_table_of_the_figures_that_each_gives(command, other):
    outputs = (
        "--csv",
        "all.csv",
        "--latex",
        "all.tex",
        "--caption",
        "Table 1",
        "--classifier",
        "3nn",
    )
    code, out, _ = command(other, *QUICK, *outputs)
    alone = [
        cm.evaluate(name, ["LDA", "GMML"], splits=2, rivals=False) for name in ("data.npz", other)
    ]
    cells = [f"{r.row('LDA').mean('3-NN'):.3f}±{r.row('LDA').std('3-NN'):.3f}" for r in alone]
    title, header, first, *_ = out.splitlines()
    assert code == 0
    assert title.startswith("3-NN accuracy on 20% of the samples")
    assert (header.split(), first.split()) == (
        ["method", "form", "data", "other"],
        ["LDA", "-", *cells],
    )
    assert Path("all.tex").read_text() == cm.compare(alone, "3-NN").to_latex(caption="Table 1")
    saved = pd.read_csv("all.csv")
    assert saved["data"].tolist() == ["data", "data", "other", "other"]
    assert saved["3-NN mean"][2] == pytest.approx(alone[1].row("LDA").mean("3-NN"))


@pytest.mark.slow
def test_each_data_set_has_its_json_and_its_plots(command, other):
    outputs = "--json", "--each-view", "--plots", "plots", "--figures", "pdf"
    _, out, _ = command(other, "data.npz", *QUICK, *outputs)
    evaluations = json.loads(out)["evaluations"]
    assert [part["data"] for part in evaluations] == ["data", "other", "data (2)"]
    assert [len(part["rows"]) for part in evaluations] == [6] * 3
    assert len(list(Path("plots").glob("*.pdf"))) == 9
    assert Path("plots/other-confusion.pdf").read_bytes().startswith(b"%PDF")


@pytest.mark.parametrize(("error", "status"), [(KeyboardInterrupt, 130), (RuntimeError, 1)])
def test_trouble_in_a_later_data_set_keeps_the_earlier(command, other, monkeypatch, error, status):
    fit = cm.GMML.fit

    def fails_on_wine(self, X, y):
        if len(y) > 30:
            raise error
        return fit(self, X, y)

    monkeypatch.setattr(cm.GMML, "fit", fails_on_wine)
    code, out, _ = command(other, *QUICK)
    *_, on_data, on_other = out.splitlines()[3].split()
    assert (code, "±" in on_data, on_other) == (status, True, "failed" if status == 1 else "-")
    assert ("other: Interrupted" in out) == (status == 130)


def test_a_later_data_set_that_cannot_be_split_keeps_the_earlier(command):
    np.savez("tiny.npz", X=WINE[::30], y=CULTIVAR[::30])
    code, out, err = command("tiny.npz", *QUICK)
    assert (code, "GMML" in out, "error: tiny: test_size" in err) == (2, True, True)


def test_data_sets_that_were_measured_differently_say_so():
    one = cm.evaluate(DATA, [], splits=1, each_view=False)
    two = cm.evaluate([WINE], [], y=CULTIVAR, splits=2)
    first, second = str(cm.compare([one, two])).splitlines()[:2]
    assert (first[:5], "1 split" in first) == ("wine:", True)
    assert (second[:5], "2 splits" in second) == ("data:", True)


def test_a_group_scores_as_its_views_do_on_their_own():
    groups = {"colour": ["a", 1], "c": "c"}
    result = cm.evaluate(DATA, "GMML", splits=2, view_groups=groups)
    alone = cm.evaluate(DATA.views[:2], "GMML", y=CULTIVAR, splits=2, each_view=False)
    frame = cm.compare(result).to_frame()
    assert list(frame) == ["method", "form", "colour", "c", "all views"]
    assert frame["colour"].tolist() == [row.mean() for row in alone.rows]
    assert [row.view for row in result.rows if row.method == "GMML"] == [
        None,
        "colour",
        "c",
        "a",
        "b",
    ]
    assert result.to_dict()["view_groups"] == {"colour": ["a", "b"], "c": ["c"]}


def test_the_command_gives_the_hm3l_papers_columns(command):
    groups = "RGB=view0", "depth=view1", "RGB-D=view0,view1"
    flags = [part for group in groups for part in ("--view-group", group)]
    _, out, _ = command(*QUICK, *flags, "--no-each-view", "--compare", "linear SVM")
    assert out.splitlines()[1].split() == ["method", "form", "RGB", "depth", "RGB-D"]
    _, out, _ = command(*QUICK, "--no-each-view", "--columns", "mAP,1-NN")
    assert out.splitlines()[1].split() == ["method", "form", "mAP", "1-NN"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("nothing.npz", "no such file"),
        ("other.npz --csv other.npz", "it is the data"),
        ("other.npz --columns mAP", "--compare"),
        ("handwritten --view-group a=view0", "handwritten has no view 'view0'"),
        ("--csv a --latex a", "another output"),
        ("--compare AUC", "no column 'AUC'"),
        ("--columns 1-NN,2-NN", "no column '2-NN'"),
        ("--figures jpg", "pdf, svg or png"),
        ("--view-group view0", "as in RGB=a,b"),
        ("--view-group a=", "must list some views"),
        ("--view-group a=view0,view0", "each of them once"),
        ("--view-group view0=view1", "is taken"),
    ],
)
def test_bad_options_get_one_line_before_any_fit(command, other, arguments, cause):
    code, out, err = command(*arguments.split())
    assert (code, out, len(err.splitlines())) == (2, "", 1)
    assert cause in err


def test_empty_rows_are_named_once_or_are_missing(command):
    words = np.random.default_rng(0).random((178, 40)) < 0.2
    words[:, 0], words[::9] = True, False
    data = cm.Dataset("text", [WINE, sparse.csr_array(words), PARTS["a"]], list("wta"), CULTIVAR)
    options = {"splits": 1, "rivals": False, "view_groups": {"both": ["t", "a"]}}
    assert str(cm.evaluate(data, ["LDA", "GMML"], **options)).count("empty rows (20 in 't')") == 1
    result = cm.evaluate(data, "GMML", missing_views="empty", **options)
    splits = {view: result.row("GMML", view).trials[0].split for view in ("t", "both")}
    assert [len(split.train) + len(split.test) for split in splits.values()] == [158, 178]
    assert not result.failed
    assert "empty rows" not in str(result)
    np.savez("data.npz", view0=WINE, view1=words, y=CULTIVAR)
    assert (
        "GMML has our additions: regulariser always on, missing views predicted"
        in (command(*QUICK, "--missing-if-empty")[1])
    )


def test_the_figures_use_the_chosen_classifier_and_the_files_class_names(tmp_path):
    names = ["Barolo", "Grignolino", "Barbera"]
    np.savez(tmp_path / "wine.npz", X=PARTS["a"], y=CULTIVAR + 1, class_names=names)
    result = cm.evaluate(tmp_path / "wine.npz", [], splits=2, classifier="linear SVM")
    row = result.row("LDA")
    assert row.scores("linear SVM")[0] != row.scores("1-NN")[0]
    axes = result.plot_confusion(method="LDA").axes[0]
    right = sum(int(t.get_text()) for t in axes.texts if len(set(t.get_position())) == 1)
    assert right / 72 == pytest.approx(row.mean("linear SVM"))
    assert axes.get_title() == f"LDA\nlinear SVM accuracy {right / 72:.3f}"
    assert [label.get_text() for label in axes.get_yticklabels()] == names
    for method, shown in [("LDA", row), ("before", result.row("Euclidean"))]:
        (axes,) = result.plot_embedding(method=method).axes
        assert len(axes.lines[0].get_xdata()) == round(36 * (1 - shown.scores("linear SVM")[0]))
        assert [text.get_text() for text in axes.get_legend().texts] == names


def test_wherever_the_gap_is_shown_so_is_the_objective_of_the_metric():
    result = cm.evaluate(
        DATA, ["MTSRML-published", "GMML"], splits=1, rivals=False, each_view=False
    )
    train = result.protocol.splits[0].train
    model = cm.MTSRML.published(DATA.widths, random_state=0).fit(WINE[train], CULTIVAR[train])
    both = [result.rows[0].objective, result.rows[0].metric_objective]
    assert both == pytest.approx([model.solution_.objective, model.metric_objective_])
    texts = [str(result), result._repr_html_(), str(cm.compare(result, "proved gap"))]
    for text in [*texts, result.to_latex(), result.to_latex(columns="proved gap")]:
        assert f"objective {both[0]:.6g}, but the metric that it uses has {both[1]:.6g}" in text
        assert "psd=True" in text
        assert text.count("gap is proved for") == text.count("psd=True")  # not for GMML
    assert [result.to_dict()["rows"][0][key] for key in ("objective", "metric_objective")] == both
    assert result.to_frame().loc[0, ["objective", "metric objective"]].tolist() == both
    mark = result.plot_objective().axes[0].lines[-1]
    assert mark.get_ydata() == [both[1]]
    assert mark.get_label() == f"the metric that is used: {both[1]:.6g}"


def test_the_deviation_is_the_samples():
    (row,) = cm.evaluate([PARTS["a"]], "LDA", y=CULTIVAR, splits=3, rivals=False).rows
    assert row.std() == pytest.approx(statistics.stdev(row.scores()))
    assert row.std() > 0
    assert np.isnan(cm.evaluate([WINE], "LDA", y=CULTIVAR, splits=1, rivals=False).rows[0].std())


@pytest.mark.parametrize("version", [1, 2])
def test_stored_documents_keep_their_keys_and_their_numbers(version):
    """Version 1 was written by release 68b6794. Never remake the samples."""
    stored = json.loads((Path(__file__).parent / "samples" / f"v{version}.json").read_text())
    document = cm.evaluate(
        [WINE[:, :6], WINE[:, 6:]], "GMML", y=CULTIVAR, splits=3, rivals=False
    ).to_dict()
    assert stored.keys() <= document.keys()
    for old, new in zip(stored["rows"], document["rows"], strict=True):
        assert old.keys() <= new.keys()
        for name, figures in old["accuracy"].items():
            correction = np.sqrt(3 / 2) if version == 1 else 1
            assert_allclose(new["accuracy"][name]["splits"], figures["splits"])
            assert_allclose(new["accuracy"][name]["std"], correction * figures["std"], atol=1e-15)


def test_an_evaluation_and_a_path_that_the_release_pickled_still_give_their_tables():
    result, path = pickle.loads((Path(__file__).parent / "samples" / "v1.pickle").read_bytes())
    mean = result.row("GMML").mean()
    assert cm.compare(result).to_frame()["data"].tolist() == [mean]
    assert f"{mean:.3f}" in str(result)
    counts = result.confusion("GMML")
    assert np.trace(counts) / counts.sum() == pytest.approx(mean)
    assert [
        label.get_text() for label in result.plot_confusion().axes[0].get_yticklabels()
    ] == list("012")
    assert path.to_frame()["objective"].tolist() == pytest.approx([0.75], rel=1e-6)


def test_the_objective_plot_shows_the_path_and_leaves_the_fit_as_it_was():
    result = cm.evaluate([WINE], "ITML", y=CULTIVAR, splits=1, rivals=False)
    trial = result.rows[0].trials[0]
    steps, objectives = result.plot_objective().axes[0].lines[0].get_xydata().T
    assert len(set(steps)) >= min(10, trial.history[-1].iteration) > len(trial.history)
    assert objectives[-1] == pytest.approx(trial.objective, rel=1e-3)
    rows = trial.split.train
    alone = cm.ITML(random_state=trial.split.seed).fit(WINE[rows], CULTIVAR[rows])
    assert alone.solution_.objective == pytest.approx(trial.objective, rel=1e-12)
