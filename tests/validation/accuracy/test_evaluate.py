import csv
import io
import json

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.datasets import load_wine
from sklearn.decomposition import PCA
from sklearn.model_selection import train_test_split
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import cvxmetric as cm
from cvxmetric.estimators.methods import METHODS
from cvxmetric.validation import tables
from cvxmetric.validation.accuracy import classifiers
from cvxmetric.validation.accuracy.learners import named_learners

HOSTILE = ["=1+1", r"$\bad_{x}% &"]
WINE, CULTIVAR = load_wine(return_X_y=True)


class Broken(TransformerMixin, BaseEstimator):
    def fit(self, X, y):
        raise RuntimeError("out of order")

    def transform(self, X):
        return X


@pytest.fixture(scope="module")
def result():
    labels = np.array([*HOSTILE, "_c"])[CULTIVAR]
    data = cm.Dataset("wine $1_", [WINE[:, :6], WINE[:, 6:]], HOSTILE, labels)
    return cm.evaluate(data, ["mt-srml", Broken()], splits=2)


def test_the_figures_are_those_of_a_scikit_learn_pipeline():
    result = cm.evaluate([WINE], "MTSRML", y=CULTIVAR, splits=2, seed=3)
    for k, seed in enumerate((3, 4)):
        parts = train_test_split(
            WINE, CULTIVAR, test_size=0.2, stratify=CULTIVAR, random_state=seed
        )
        for name, step in ("Euclidean", StandardScaler()), ("MTSRML", cm.MTSRML(random_state=seed)):
            model = make_pipeline(step, KNeighborsClassifier(1)).fit(*parts[::2])
            assert result.row(name).scores()[k] == model.score(*parts[1::2])


def test_nothing_is_fitted_on_a_test_part(y):
    seen = []

    class Spy(Broken):
        def fit(self, X, y):
            seen.append(set(X[:, 0]))
            return self

    rows = np.arange(30.0)[:, None]
    trials = cm.evaluate([rows], Spy(), y=y, splits=3, rivals=False).rows[0].trials
    assert seen == [set(range(30)) - set(trial.split.test) for trial in trials]


def test_votes_and_their_ties():
    train, y = np.arange(1.0, 6)[:, None], np.array([2, 1, 0, 0, 0])
    votes = classifiers.by_neighbours(train, y, np.zeros((1, 1)))
    assert {name: p[0] for name, p in votes.items()} == {"1-NN": 2, "3-NN": 2, "5-NN": 0}


@pytest.mark.parametrize("stored", [0, 1000])
def test_the_svms_are_scikit_learns_at_any_scale(monkeypatch, X, y, stored):
    monkeypatch.setattr(classifiers, "GRAM_SAMPLES", stored)
    unit, new = np.sqrt(X.var(axis=0).sum()), 3 * np.random.default_rng(0).normal(size=(50, 6))
    found = classifiers.by_svms(1e6 * X, y, 1e6 * new)
    for name, kernel in classifiers.SVMS.items():
        model = SVC(C=10, kernel=kernel, gamma=1.0).fit(X / unit, y)
        assert_array_equal(found[name], model.predict(new / unit))


def test_rows_for_rivals_views_and_failures(result):
    together = [row.method for row in result.rows if row.view is None]
    assert together == ["Euclidean", "NCA", "LDA", "MTSRML", "Broken"]
    assert result.row("MTSRML", HOSTILE[0]).mean() < result.row("MTSRML").mean()
    assert 0 <= result.row("MTSRML").gap <= 1e-6
    assert {row.method for row in result.failed} == {"Broken"}
    assert "Broken on all views failed at seed 0: RuntimeError: out of order" in str(result)
    counts = result.confusion("NCA")
    assert np.trace(counts) / counts.sum() == pytest.approx(result.row("NCA").mean())


def test_json_and_csv_hold_the_same_figures(result):
    document, lines = json.loads(result.to_json()), csv.DictReader(io.StringIO(result.to_csv()))
    for row, entry, line in zip(result.rows, document["rows"], lines, strict=True):
        assert entry["error"] == (line["error"] or None)
        for name in () if row.error else classifiers.CLASSIFIERS:
            assert entry["accuracy"][name]["mean"] == float(line[f"{name} mean"]) == row.mean(name)


def test_users_text_stays_text(result):
    assert "'=1+1" in result.to_csv()
    assert r"\$\textbackslash{}bad\_\{x\}\% \&" in result.to_latex()
    table = tables.Table(["-a"], [[tables.Number.of(-1.5, "g")], [" @x"]])
    assert table.to_csv().split("\r\n") == ["'-a", "-1.5", "' @x", ""]
    assert str(tables.Table(["a\nb\x1b[0m"], [[None]])) == "a b [0m\n-"


@pytest.mark.slow
def test_the_plots_draw_what_was_measured(result, tmp_path):
    confusion = result.plot_confusion(tmp_path / "confusion.svg")
    assert sum(int(text.get_text()) for text in confusion.axes[0].texts) == 2 * 36
    (axes,) = result.plot_objective().axes
    assert axes.lines[0].get_ydata()[-1] == result.row("MTSRML").trials[0].history[-1].objective
    embedding = result.plot_embedding(tmp_path / "embedding.png")
    for axes, title, method in zip(
        embedding.axes[::3],
        ("before", "MTSRML (our additions)"),
        ("Euclidean", "MTSRML"),
        strict=True,
    ):
        first = result.row(method).scores()[0]
        assert axes.get_title() == f"{title}\n1-NN accuracy {first:.3f}"
        assert sum(len(dots.get_offsets()) for dots in axes.collections) == len(WINE)
        assert len(axes.lines[0].get_xdata()) == round(36 * (1 - first))  # the ringed errors
    assert result.before.shape == (36, 13)


def test_all_is_the_thirteen_methods_and_the_two_pipelines(X, y):
    assert list(named_learners("all")) == [*METHODS, "Xing+MWH", "ITML+MWH"]
    methods = {"a": "xing+mwh", "b": "ITML+MWH", "c": PCA(2)}
    result = cm.evaluate([X[:, :3], X[:, 3:]], methods, y=y, splits=1, each_view=False)
    assert [row.status for row in result.rows[3:]] == ["optimal", "optimal", ""]


def test_a_class_of_one_sample_only_trains(X, y):
    y[-1] = 9
    result = cm.evaluate([X], "MTSRML", y=y, splits=1)
    assert not result.failed
    assert not result.confusion("MTSRML")[3].any()
    assert "MTSRML warned in 1 of its fits" in str(result)


def test_the_command_writes_every_output(command, tmp_path):
    outputs = "--json", "--csv", "a.csv", "--latex", "a.tex", "--plots", "plots"
    code, out, err = command("--method", "gmml,mtsrml", "--no-rivals", "--splits", "1", *outputs)
    assert code == 0
    assert [row["method"] for row in json.loads(out)["rows"]] == ["GMML", "MTSRML"] * 3
    assert "[6/6] MTSRML on view1" in err
    written = {path.name for path in tmp_path.rglob("*.*")} - {"data.npz"}
    assert written == {"a.csv", "a.tex", "confusion.png", "objective.png", "embedding.png"}


def test_a_failed_method_exits_with_1_and_the_other_rows(command, monkeypatch):
    monkeypatch.setattr(cm.GMML, "fit", Broken.fit)
    code, out, _ = command("--method", "GMML", "--splits", "1", "--no-each-view")
    assert code == 1
    assert "LDA" in out
    assert "GMML on all views failed" in out


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--method SVM", "unknown method 'SVM'"),
        ("--splits 0", "splits must be"),
        ("--splits 1000000000", "at most 1,000"),
        ("--test-size 1.5", "between 0 and 1"),
        ("--test-size 0.05", "each of the 3 classes"),
        ("--seed 99999999999", "lower seed"),
        ("--jobs 0", "n_jobs"),
        ("--csv nowhere/a.csv", "no folder"),
        ("--csv data.npz", "it is the data"),
        ("--plots data.npz", "not a folder"),
        ("--method HM3L(c=1)", "HM3L has no parameter 'c'"),
        ("--method HM3L(C=1", "cannot read"),
        ("--method HM3L(C=1) --grid HM3L(C=[2,3])", "fixes C"),
        ("--grid ITML(gamma=[1,2])", "a grid for 'ITML', but the rows are"),
        ("--grid HM3L(gama=[1,2])", "no parameter 'gama'"),
        ("--grid HM3L", "is empty"),
        ("--cv 1", "at least 2"),
        ("--cv 11", "cannot split these 30 samples"),
        ("--cv Fold", "or one of GroupKFold"),
        ("--cv KFold(folds=2)", "unexpected keyword"),
        ("--cv KFold(n_splits=2.5)", "--cv KFold"),
        ("--cv ShuffleSplit(n_splits=x)", "cannot split"),
        ("--cv LeaveOneGroupOut", "groups"),
        ("--cv 3 --splits 2", "leave out splits"),
        ("--tune --inner-cv 9", "inner_cv cannot split these 24 samples"),
        ("--classifier 2-NN", "unknown classifier"),
        ("--baseline ITML", "is not among the rows"),
    ],
)
def test_bad_options_get_one_line_before_any_fit(command, arguments, cause):
    code, out, err = command(*arguments.split())
    assert (code, out, len(err.splitlines())) == (2, "", 1)
    assert cause in err
