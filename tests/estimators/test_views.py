"""Views by name, lists of frames, and a scale for each view."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import pdist

import cvxmetric as cm
from cvxmetric.estimators.scaling import ViewScaling

pytestmark = pytest.mark.filterwarnings("error")
COLUMNS = {"colour": ["a", "b", "c"], "shape": ["d", "e", "f"]}


def fit(X, y, views=None, **settings):
    return cm.EMGMML(views, random_state=0, **settings).fit(X, y)


@pytest.fixture
def expected(X, y):
    return fit(X, y, [3, 3]).transform(X)


@pytest.fixture
def frame(X):
    return pd.DataFrame(X, columns=list("abcdef"), index=np.arange(100, 130))


@pytest.fixture
def twins(frame):
    """Two frames that both have the columns a, b, c."""
    return [frame[list("abc")], frame[list("def")].set_axis(list("abc"), axis=1)]


@pytest.mark.parametrize(
    "views",
    [
        COLUMNS,
        {"colour": 3, "shape": 3},
        {"colour": slice("a", "c"), "shape": slice("d", None)},
        {"colour": slice(3), "shape": range(3, 6)},
        {"colour": pd.Index(list("abc")), "shape": np.array([3, 4, -1])},
        {"colour": np.arange(6) < 3, "shape": ("d", "e", "f")},
    ],
)
def test_views_maps_names_to_columns(views, frame, y, expected):
    model = fit(frame, y, views)
    assert (model.view_names_, model.widths_) == (["colour", "shape"], [3, 3])
    assert_allclose(model.transform(frame), expected)
    assert_allclose(
        model.transform({"shape": frame.iloc[:, 3:], "colour": frame.iloc[:, :3]}), expected
    )


def test_named_columns_may_stand_anywhere_beside_others(frame, y, expected):
    table = frame[list("faebdc")].assign(note="text")
    with pytest.warns(UserWarning, match="in none of the views.*'note'"):
        model = fit(table, y, COLUMNS)
    assert_allclose(model.transform(table), expected)
    assert_allclose(model.transform(frame), expected)
    with pytest.raises(ValueError, match="'e' in 'shape', but X has no such"):
        model.transform(frame.drop(columns="e"))


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array, sparse.coo_matrix])
def test_positions_pick_the_columns_of_an_array(X, y, expected, store):
    table = store(X[:, ::-1])
    model = fit(table, y, {"colour": [5, 4, 3], "shape": [2, 1, 0]})
    assert_allclose(model.transform(table), expected)


def test_a_mapping_of_views_is_matched_by_name(X, y, expected):
    views = {"colour": X[:, :3], "shape": X[:, 3:]}
    model = fit(views, y)
    assert model.view_names_ == ["colour", "shape"]
    assert_allclose(model.transform(dict(reversed(views.items()))), expected)
    assert_allclose(model.transform(X), expected)
    for wrong in ({"colour": X[:, :3]}, views | {"size": X}):
        with pytest.raises(ValueError, match=r"expected the views \['colour', 'shape'\]"):
            model.transform(wrong)


@pytest.mark.parametrize(
    ("views", "cause"),
    [
        ({"colour": ["a", "z"]}, "'z' in 'colour'"),
        ({"colour": list("abcdef"), "shape": []}, "'shape' no column"),
        ({"colour": [0, 6]}, "column 6 in 'colour'"),
        ({"colour": {"a", "b"}}, "a list or a slice"),
        ({"colour": 2, "shape": 3}, "cover 5 columns"),
        ({}, "views"),
    ],
)
def test_views_that_do_not_fit_the_frame(frame, y, views, cause):
    with pytest.raises(ValueError, match=cause):
        fit(frame, y, views)


def test_frames_in_a_list_have_their_columns_checked(twins, y, expected):
    model = fit(twins, y)
    assert_allclose(model.transform(twins), expected)
    for changed in (twins[1][list("cba")], twins[1].rename(columns={"a": "z"})):
        with pytest.raises(ValueError, match="feature names of view 'view1'"):
            model.transform([twins[0], changed])
    with pytest.raises(ValueError, match=r"view 'view1'.*could not convert"):
        model.transform([twins[0], twins[1].assign(a="text")])


def test_frames_in_a_list_have_their_rows_matched(twins, y, expected):
    shuffled = [twins[0], twins[1].sample(frac=1, random_state=0)]
    labels = pd.Series(y, twins[0].index).loc[shuffled[1].index]
    assert_allclose(fit(twins, y).transform(shuffled), expected)
    assert_allclose(fit(shuffled, labels).transform(twins), expected)
    with pytest.raises(ValueError, match="only one has 100, 7"):
        fit([twins[0], twins[1].rename(index={100: 7})], y)
    with pytest.warns(UserWarning, match="matched by position"):
        fit([twins[0], twins[1].reset_index(drop=True)], y)


@pytest.mark.parametrize("form", [list, lambda frames: dict(zip("uv", frames, strict=True))])
def test_pandas_output_keeps_the_index_of_several_frames(twins, y, form):
    model = cm.EMGMML().set_output(transform="pandas")
    for output in (model.fit_transform(form(twins), y), model.transform(form(twins))):
        assert output.index.equals(twins[0].index)
        assert_array_equal(output.columns, model.get_feature_names_out())


@pytest.mark.parametrize("scale", [[False, "rows"], {"shape": "rows", "colour": False}])
def test_each_view_has_its_own_scale(frame, X, y, scale):
    plain, rows = fit(frame, y, COLUMNS, scale=scale).scalings_
    assert_allclose(pdist(plain.apply(X[:, :3])), pdist(X[:, :3]))
    cosines = pdist(X[:, 3:], "cosine")
    assert_allclose(pdist(rows.apply(X[:, 3:]), "sqeuclidean"), cosines / cosines.mean() * 30 / 29)


@pytest.mark.parametrize(
    ("scale", "cause"),
    [([True], "1 values, but there are 2"), ({"size": False}, "'size'"), ([True, 2], "not 2")],
)
def test_scales_that_do_not_fit_the_views(frame, y, scale, cause):
    with pytest.raises(ValueError, match=cause):
        fit(frame, y, COLUMNS, scale=scale)


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    "column",
    [
        lambda noise: np.full(len(noise), 0.1),
        lambda noise: np.full(len(noise), -1e9 / 7),
        lambda noise: (0.1 + noise) - noise,
        lambda noise: np.float32(0.1) * np.float32(noise) / np.float32(noise),
    ],
)
def test_a_column_that_varies_only_by_rounding_is_constant(column, store):
    view = np.random.default_rng(0).standard_normal((6_000, 3))
    view[:, 0] = column(view[:, 0])
    scaling, moved = ViewScaling.fit(store(view)), view[:5] + np.array([0.01, 0, 0])
    assert_array_equal(scaling.apply(moved), scaling.apply(view[:5]))


def test_small_true_differences_are_kept():
    steps = np.arange(6_000) % 2
    view = np.column_stack([1 + 1e-10 * steps, 2**24 - 1 + steps, 1e-30 * steps])
    assert_allclose(ViewScaling.fit(view, "columns").apply(view).std(axis=0), 6**-0.5, rtol=1e-5)
