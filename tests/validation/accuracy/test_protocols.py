"""Splits, tuning and scores, against scikit-learn's own cross-validation."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import model_selection as selection
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.decomposition import PCA
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import cvxmetric as cm
from cvxmetric.validation.accuracy.forms import Form
from cvxmetric.validation.accuracy.grids import GRIDS, candidates_by_title
from cvxmetric.validation.accuracy.learners import NAMES, build, named_learners, unfitted

Y = np.repeat([0, 1, 2], [48, 24, 12])
X = np.random.default_rng(0).normal(size=(84, 5)) + 0.6 * Y[:, None]
OBJECTS = np.arange(84) // 4  # four pictures of each, all of one class
ROWS = np.arange(84.0)[:, None]


def evaluated(method, data=X, **options):
    return cm.evaluate([data], method, y=Y, rivals=False, **options)


def nearest(step):
    return make_pipeline(step, KNeighborsClassifier(1))


@pytest.mark.parametrize("scoring", ["accuracy", "balanced_accuracy"])
@pytest.mark.parametrize(
    ("cv", "groups"),
    [
        (selection.RepeatedStratifiedKFold(n_splits=3, n_repeats=2, random_state=1), None),
        (selection.PredefinedSplit(np.where(np.arange(84) % 3, -1, 0)), None),
        ([(np.arange(0, 84, 2), np.arange(1, 84, 2))], None),
        (selection.LeaveOneGroupOut(), np.array(list("cab"))[np.arange(84) % 3]),
        (selection.StratifiedGroupKFold(3), OBJECTS),
    ],
)
def test_any_splitter_gives_scikit_learns_scores(cv, groups, scoring):
    result = evaluated("Euclidean", cv=cv, groups=groups, per_class=scoring != "accuracy")
    model = nearest(StandardScaler())
    expected = selection.cross_val_score(model, X, Y, cv=cv, groups=groups, scoring=scoring)
    assert_allclose(result.rows[0].scores(), expected)
    assert ("mean per-class accuracy" in str(result)) == (scoring != "accuracy")


def test_a_splitter_without_a_seed_gets_ours_and_is_left_alone():
    cv = selection.ShuffleSplit(2)
    first, again, other = (evaluated("Euclidean", cv=cv, seed=s).protocol.splits for s in (1, 1, 2))
    assert set(first[1].test) == set(again[1].test) != set(other[1].test)
    assert cv.random_state is None


def test_a_fixed_split_may_be_masks():
    held = np.arange(84) % 4 == 0
    result = evaluated("Euclidean", cv=[(~held, held)])
    assert_array_equal(result.protocol.splits[0].test, np.arange(0, 84, 4))
    assert result.test_size == 0.25


def test_per_class_accuracy_says_when_a_test_part_lacks_classes():
    result = evaluated("Euclidean", cv=selection.KFold(4), per_class=True)
    assert "A test part has only 1 of the 3 classes" in result.to_latex()


def test_one_object_of_each_class_is_left_out():
    splits = evaluated("Euclidean", groups=OBJECTS).protocol.splits
    for split in splits:
        assert (len(set(OBJECTS[split.test])), list(np.bincount(Y[split.test]))) == (3, [4, 4, 4])
    assert len({tuple(split.test) for split in splits}) > 1


@pytest.mark.parametrize("groups", [None, OBJECTS, np.arange(84) % 7])
def test_tuning_sees_no_test_sample_and_keeps_groups_whole(groups):
    fits = []

    class Spy(TransformerMixin, BaseEstimator):
        def __init__(self, setting=0):
            self.setting = setting

        def fit(self, X, y):
            fits.append([])
            return self

        def transform(self, X):
            fits[-1].append(X[:, 0].astype(int))
            return X

    result = evaluated(Spy(), ROWS, splits=1, groups=groups, grid={"Spy": {"setting": [1, 2]}})
    (split,), units = result.protocol.splits, np.arange(84) if groups is None else groups
    assert len(fits) == 2 * 3 + 1
    assert all(sorted(np.concatenate(parts)) == sorted(split.train) for parts in fits[:-1])
    assert not any(set(units[train]) & set(units[test]) for train, test in fits)
    assert result.rows[0].chosen == [{"setting": 1}]  # a tie goes to the earlier


@pytest.mark.parametrize("scoring", ["accuracy", "balanced_accuracy"])
def test_tuning_is_scikit_learns_nested_cross_validation(scoring):
    outer, inner = selection.StratifiedKFold(4), selection.StratifiedKFold(3)
    sizes = [5, 3, 2, 1]
    options = {"cv": outer, "inner_cv": inner, "per_class": scoring != "accuracy"}
    (row,) = evaluated(PCA(), grid={"PCA": {"n_components": sizes}}, **options).rows
    grid = {"pca__n_components": sizes}
    search = selection.GridSearchCV(nearest(PCA()), grid, cv=inner, scoring=scoring)
    found = selection.cross_validate(search, X, Y, cv=outer, scoring=scoring, return_estimator=True)
    assert_allclose(row.scores(), found["test_score"])
    for trial, fitted in zip(row.trials, found["estimator"], strict=True):
        assert_allclose(trial.inner_scores, fitted.cv_results_["mean_test_score"])
    assert len({chosen["n_components"] for chosen in row.chosen}) > 1


def test_tuning_maximises_the_classifier_that_is_named():
    grid = {"PCA": {"n_components": [5, 1]}}
    result = evaluated(PCA(), splits=1, grid=grid, classifier="linear-svm")
    folds = [(fold.train, fold.test) for fold in result.protocol.splits[0].folds]
    expected = [evaluated(PCA(k), cv=folds).rows[0].mean("linear SVM") for k in (5, 1)]
    assert_allclose(result.rows[0].trials[0].inner_scores, expected)


def test_a_candidate_that_fails_is_passed_over_with_a_note():
    result = evaluated(PCA(), splits=1, grid={"PCA": {"n_components": [np.inf, *np.arange(2, 3)]}})
    tuning = json.loads(result.to_json())["rows"][0]["tuning"]
    assert tuning["chosen"] == [{"n_components": 2}]
    assert (tuning["grid"][0], tuning["inner_scores"][0][0]) == ({"n_components": "inf"}, None)
    assert "tuning could not try {'n_components': inf}" in str(result)
    assert evaluated(PCA(), splits=1, grid={"PCA": {"n_components": [8, 9]}}).failed


@pytest.mark.parametrize("name", sorted(set(NAMES) - {"Euclidean"}))
def test_a_stated_grid_starts_at_the_defaults_and_keeps_the_form(name):
    first, *others = candidates_by_title({name: name}, True, None)[name]
    assert first.items() <= unfitted(name).get_params().items()
    assert {Form.of(build(name, [5], 0, point)) for point in others} == {Form.of(unfitted(name))}


def test_a_parameter_that_is_set_is_not_tuned():
    given = {"a": "ITML(gamma=1.0)", "b": cm.ITML(gamma=3), "c": cm.ITML(n_pairs=9), "d": PCA()}
    found = candidates_by_title(named_learners(given), True, None)
    assert [len(candidates) for candidates in found.values()] == [0, 0, 3, 0]
    found = candidates_by_title({"e": cm.MTSRML.published()}, True, None)["e"]
    assert [point["lam_ratio"] for point in found] == GRIDS["MTSRML-published"]["lam_ratio"]


def test_a_name_takes_parameters():
    result = evaluated(["mt-srml(lam_ratio=[0.5, 0.9], pairs=random)"], splits=1)
    same = evaluated(cm.MTSRML(lam_ratio=0.9, pairs="random"), splits=1).rows[0]
    row = result.row("MTSRML(lam_ratio=0.9, pairs='random')")
    assert len(result.rows) == 2
    assert row.trials[0].history[-1].objective == same.trials[0].history[-1].objective


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"cv": [([0, 1, 50], [1, 2])]}, "row 1 is in both"),
        ({"cv": [([0, 1], [84])]}, "row numbers from 0 to 83"),
        ({"cv": [([0, 1], [])]}, "empty"),
        ({"cv": ([0, 1, 2], [3, 4, 5])}, r"pass \[\(train, test\)\]"),
        ({"cv": selection.KFold}, "such as KFold"),
        ({"cv": []}, "no split"),
        ({"cv": selection.KFold(5), "groups": OBJECTS}, "a group is in both"),
        ({"groups": OBJECTS, "tune": True, "inner_cv": selection.KFold(5)}, "a group is in both"),
        ({"groups": OBJECTS[1:]}, "each of the 84 samples"),
        ({"groups": [None, *OBJECTS[1:]]}, "sample 1 .* has no group"),
        ({"groups": Y}, "no group can be left out"),
        ({"groups": OBJECTS, "test_size": 0.5}, "whatever test_size is"),
        ({"grid": {"ridge": [1, 2]}}, "a grid for 'ridge'"),
        ({"grid": {"GMML": {"ridge": 1}}}, "cannot use the grid for GMML"),
        ({"grid": {"GMML": {"ridge": range(1, 200), "t": range(200)}}}, "more than 10,000"),
    ],
)
def test_a_bad_protocol_is_refused(options, cause):
    with pytest.raises(ValueError, match=cause):
        evaluated("GMML", **options)


def test_too_many_splits_are_refused(monkeypatch):
    monkeypatch.setattr("cvxmetric.validation.accuracy.splits.MOST_STORED_ROWS", 0)
    with pytest.raises(ValueError, match="the limit is 1,000 splits"):
        evaluated("GMML", cv=selection.LeavePOut(20))


@pytest.mark.slow
def test_the_command_has_the_same_protocols(command):
    code, out, _ = command(
        *("--method", "GMML(ridge=0.1, n_pairs=40),lda", "--grid", "gmml(t=[0.2, 0.8])", "--tune"),
        *("--cv", "repeatedkfold(n_splits=2, n_repeats=2)", "--inner-cv", "2", "--per-class"),
        *("--classifier", "3-NN", "--baseline", "lda", "--no-rivals", "--no-each-view", "--json"),
    )
    data = cm.load("data.npz")
    same = cm.evaluate(
        data,
        {"GMML": cm.GMML(ridge=0.1, n_pairs=40), "LDA": "LDA"},
        grid={"GMML": {"t": [0.2, 0.8]}},
        tune=True,
        cv=selection.RepeatedKFold(n_splits=2, n_repeats=2),
        inner_cv=2,
        per_class=True,
        classifier="3-NN",
        baseline="LDA",
        rivals=False,
        each_view=False,
    )
    assert code == 0
    for one, other in zip(json.loads(out)["rows"], same.to_dict()["rows"], strict=True):
        assert all(one[key] == other[key] for key in ("accuracy", "tuning", "difference"))


def test_the_manual_states_the_grids_that_are_used(request):
    page = (request.config.rootpath / "docs" / "evaluate.md").read_text(encoding="utf-8")
    for method, grid in GRIDS.items():
        for name, values in grid.items():
            listed = ", ".join("10,000 / pairs" if v is None else f"{v:g}" for v in values)
            assert f"| `{method}` | `{name}` | {listed} |" in page
