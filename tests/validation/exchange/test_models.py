"""Models in files. Never edit or remake the samples: users hold such files."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import release_record
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import make_pipeline

import cvxmetric as cm
from cvxmetric.estimators.methods import METHODS

SAMPLES = Path(__file__).parent / "samples" / "models-v1"
RELEASE = Path(release_record.__file__).parent / "samples" / "c71c7f6"
SAMPLES_V2 = SAMPLES.with_name("models-v2")


@pytest.fixture
def reloaded(tmp_path):
    def through_a_file(model):
        cm.save(model, tmp_path / "model.npz")
        return cm.load_model(str(tmp_path / "model.npz"))

    return through_a_file


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("width", [3, 40])
@pytest.mark.parametrize("method", METHODS)
def test_a_model_transforms_to_the_same_bits(method, width, X, y, reloaded, tmp_path):
    rng = np.random.default_rng(0)
    X = np.hstack([X[:, :3], X[:, 3:4] + rng.standard_normal((30, width))])
    model = getattr(cm, method)([3, width], max_iter=3, random_state=0).fit(X, y)
    loaded, new = reloaded(model), rng.standard_normal((700, 3 + width))
    assert type(loaded) is type(model)
    assert loaded.get_params() == model.get_params()
    for rows in (new, new[:1], sparse.csr_array(new)):
        assert_array_equal(loaded.transform(rows), model.transform(rows))
    assert_array_equal(reloaded(loaded).transform(new), model.transform(new))
    lost = {name for name in vars(model) if name[0] != "_"} - vars(loaded).keys()
    assert lost <= {"problem_", "solution_", "pairs_", "pair_labels_"}
    np.testing.assert_equal(loaded.metrics_, model.metrics_)
    assert_array_equal(loaded.view_importances_, model.view_importances_)

    with np.load(tmp_path / "model.npz", allow_pickle=False) as stored:
        numbers = np.concatenate([a.ravel() for a in stored.values() if a.dtype.kind == "f"])
    assert not np.isin(X, numbers).any()
    assert np.isin(model.scalings_[0].apply(X[:, :3]), numbers).any() == (method == "MKE")


def test_a_file_does_not_grow_with_the_training_data(tmp_path):
    sizes = []
    for n in (60, 600):
        X, y = np.random.default_rng(0).standard_normal((n, 4)), np.arange(n) % 3
        cm.save(cm.EMGMML([2, 2], missing_views=True).fit(X, y), tmp_path / "model.npz")
        sizes.append((tmp_path / "model.npz").stat().st_size)
    assert sizes[0] == sizes[1]


def test_names_missing_views_and_settings_are_kept(X, y, reloaded):
    frame = pd.DataFrame(X, columns=["a", "b", "é", "d", "e", "f"], index=np.arange(30) + 7)
    frame.iloc[::7, :3] = np.nan
    model = cm.MTSRML(
        {"größe": slice("a", "é"), "b/c": ("f", "e", "d")},
        scale={"b/c": "rows"},
        solver=cm.solvers.APG(restart=False),
        tol=np.float64(1e-2),
        missing_views=True,
        verbose_feature_names_out=True,
        random_state=np.int64(3),
    ).set_output(transform="pandas")
    expected, loaded = model.fit_transform(frame, y), reloaded(model)
    assert loaded.get_params() == model.get_params()
    pd.testing.assert_frame_equal(loaded.transform(frame), expected, check_exact=True)
    pd.testing.assert_frame_equal(clone(loaded).fit_transform(frame, y), expected)


def test_the_zero_metric_is_kept(X, y, reloaded):
    with pytest.warns(UserWarning, match="no doublet is left"):
        model = cm.MTSRML(lam_ratio=2).fit(X, y)
    assert_array_equal(reloaded(model).transform(X), np.zeros((30, 1)))


def test_a_setting_that_cannot_be_stored_is_named(X, y, reloaded):
    model = cm.GMML(random_state=np.random.default_rng(0)).fit(X, y)
    with pytest.warns(UserWarning, match="random_state is saved as its default"):
        assert_array_equal(reloaded(model).transform(X), model.transform(X))


def test_a_pair_classifier_keeps_its_threshold_and_labels(X, y, reloaded):
    pairs, labels = np.stack([X, X[::-1]], axis=1), y == y[::-1]
    for metric in (cm.GMML(), FrozenEstimator(cm.GMML().fit(X, y))):
        model = cm.PairClassifier(metric).fit(pairs, labels)
        assert reloaded(model).threshold_ == model.threshold_
        assert_array_equal(reloaded(model).predict(pairs), model.predict(pairs), strict=True)


@pytest.mark.parametrize("method", METHODS)
def test_files_of_version_1_open_whole(method):
    with np.load(SAMPLES / "expected.npz") as expected:
        model = cm.load_model(SAMPLES / f"{method}.npz")
        assert_allclose(model.transform(expected["X"]), expected[method], rtol=1e-10, atol=1e-12)
    assert (model.view_names_, model.missing_views, model.random_state) == (["u", "v"], True, 0)
    assert model.view_importances_.sum() == pytest.approx(1)


def test_a_file_of_version_1_claims_nothing_that_it_did_not_store(reloaded):
    model = cm.load_model(SAMPLES / "HM3L.npz")
    for opened in (model, reloaded(model)):
        assert not {"metric_objective_", "shared_metric_", "projections_"} & vars(opened).keys()
        assert "discriminant start" in opened.additions


@pytest.mark.parametrize("method", ["HM3L", "MTSRML"])
def test_files_of_version_2_open_whole(method):
    """Both were fitted to pairs, with empty rows as missing views."""
    model = cm.load_model(SAMPLES_V2 / f"{method}.npz")
    with np.load(SAMPLES_V2 / "expected.npz") as expected:
        assert_allclose(model.transform(expected["X"]), expected[method], rtol=1e-10, atol=1e-12)
        assert model.metric_objective_ == expected[f"{method} objective"]
        if method == "HM3L":
            assert_array_equal(model.shared_metric_, expected["M"])
            assert_array_equal(np.hstack(model.projections_), expected["P"])
    assert model.missing_views == "empty"
    assert not [step for step in model.additions if "discriminant" in step]


def test_projections_that_do_not_give_the_metrics_are_refused(tmp_path):
    with np.load(SAMPLES_V2 / "HM3L.npz") as stored:
        doubled = {"fitted_shared_metric": 2 * stored["fitted_shared_metric"]}
        np.savez(tmp_path / "bad.npz", **dict(stored) | doubled)
    with pytest.raises(ValueError, match="projections do not give its metrics"):
        cm.load_model(tmp_path / "bad.npz")


def test_a_pair_classifier_of_version_1_opens_whole():
    model = cm.load_model(SAMPLES / "PairClassifier.npz")
    with np.load(SAMPLES / "expected.npz") as expected:
        assert_array_equal(model.predict(expected["pairs"]), expected["PairClassifier"])


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize("method", METHODS)
def test_a_pickle_of_the_release_can_become_a_model_file(method, reloaded):
    model = pickle.loads((RELEASE / f"{method}.pickle").read_bytes())
    X, stored = release_record.samples()[0], np.load(RELEASE / "transformed.npz")
    assert_allclose(reloaded(model).transform(X), stored[method], rtol=1e-12, atol=1e-13)


def test_what_cannot_be_saved_leaves_the_old_file(X, y, tmp_path):
    class Mine(cm.GMML):
        pass

    path, model = tmp_path / "model.npz", cm.GMML().fit(X, y)
    path.write_text("old")
    for item in (make_pipeline(model), Mine().fit(X, y), cm.GMML):
        with pytest.raises(ValueError, match=r"cannot save a .*the thirteen estimators"):
            cm.save(item, path)
    for item in (cm.GMML(), cm.PairClassifier(cm.GMML())):
        with pytest.raises(NotFittedError):
            cm.save(item, path)
    with pytest.raises(ValueError, match=r"a model is saved as \.npz"):
        cm.save(model, tmp_path / "model.mat")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_files_of_other_kinds_are_named_as_such(problems, tmp_path):
    path = tmp_path / "other.npz"
    whole = (SAMPLES / "HM3L.npz").read_bytes()
    for write, cause in [
        (lambda: None, "no such file"),
        (lambda: path.write_bytes(b""), "empty"),
        (lambda: path.write_bytes(whole[: len(whole) // 2]), "damaged, truncated"),
        (lambda: path.write_bytes(pickle.dumps(cm.GMML())), r"not an \.npz"),
        (lambda: np.savez(path, model=np.array([{}])), "pickled Python objects"),
        (lambda: np.savez(path, X=np.eye(2)), "not written by cvxmetric"),
        (lambda: cm.save(problems["eq4"], path), "it holds a MetricStep, not a model"),
    ]:
        write()
        with pytest.raises(ValueError, match=f"other.npz: .*{cause}"):
            cm.load_model(path)
    with pytest.raises(ValueError, match="use load_model"):
        cm.load_problem(SAMPLES / "HM3L.npz")


def changed(method, path, **changes):
    with np.load(SAMPLES / f"{method}.npz") as stored:
        np.savez(path, **{k: v for k, v in (dict(stored) | changes).items() if v is not None})
    return path


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"model_version": 3}, "model version is 3.*upgrade"),
        ({"model_version": 0}, "no model version 0"),
        ({"description": "{"}, "damaged"),
        ({"fitted_factors_0": None}, "'fitted_factors_0' is missing"),
        ({"fitted_factors_0": np.ones((9, 2))}, "damaged"),
        ({"fitted_factors_0": np.full((2, 2), np.nan)}, "NaN"),
        ({"fitted_n_features_in": 10**12}, "do not match"),
        ({"scalings_0_scale": np.ones(1)}, "do not match"),
        ({"imputer_precision": np.eye(2)}, "damaged"),
    ],
)
def test_damaged_arrays_are_noticed_when_the_file_is_read(changes, cause, tmp_path):
    with pytest.raises(ValueError, match=f"bad.npz: .*{cause}"):
        cm.load_model(changed("HM3L", tmp_path / "bad.npz", **changes))


@pytest.mark.parametrize(
    "change",
    [
        {"method": "PCA"},
        {"parameters": {"colour": 1}},
        {"parameters": {"solver": {"solver": ["Path", {"dict": []}]}}},
        {"layout": {"names": ["u"], "widths": [2, 14], "headings": [None, None]}},
        {"output": ["pandas"]},
    ],
)
def test_a_damaged_description_is_refused(change, tmp_path):
    with np.load(SAMPLES / "HM3L.npz") as stored:
        description = json.dumps(json.loads(str(stored["description"])) | change)
    with pytest.raises(ValueError, match="damaged"):
        cm.load_model(changed("HM3L", tmp_path / "bad.npz", description=description))
