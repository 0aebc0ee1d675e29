"""The layouts of published .mat and .npz files, and the account of what was read."""

import pickle
import tracemalloc

import numpy as np
import pytest
from matlab_files import Object, save_v7
from numpy.testing import assert_array_equal
from scipy import io, sparse

import cvxmetric as cm

pytestmark = pytest.mark.filterwarnings("error")

rng = np.random.default_rng(0)
A, B, C = (rng.integers(1, 200, size=(12, width)) / 4 for width in (4, 9, 5))
Y = np.arange(12) % 3 + 1
WORDS = ["cat", "dog", "emu"] * 4
FOLD = np.arange(12) // 3 + 1
PRESENT = np.arange(36).reshape(12, 3) % 5 != 0


def assert_is_the_data(data, y=Y):
    assert data.widths == [4, 9, 5]
    assert_array_equal(data.X, np.hstack([A, B, C]))
    assert_array_equal(data.y, y)


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (np.eye(3)[Y - 1].T, Y - 1),
        (2 * np.eye(3)[Y - 1] - 1, Y - 1),
        (sparse.csc_array(np.eye(3)[Y - 1]), Y - 1),
        (np.tile(Y, (3, 1)), Y),
        ([Y, Y[:, None], Y], Y),
        ([WORDS, WORDS, WORDS], WORDS),
        ([[word] for word in WORDS], WORDS),
        (Y.tolist(), Y),
        (Y.reshape(1, 1, 12), Y),
    ],
)
def test_the_shapes_of_labels(saved, labels, expected):
    assert_is_the_data(cm.load(saved(X=[A, B, C], truelabel=labels)), expected)


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        (Object("string"), "MATLAB string.*cellstr"),
        (Object("categorical"), "MATLAB categorical.*cellstr"),
        (Object("table"), "MATLAB table.*table2array"),
        (PRESENT * 1.0, "gives sample 1 .* 2 classes"),
        ([Y, Y[::-1]], "vectors that differ"),
        (np.empty((0, 0)), "is empty"),
        ("abc" * 4, "one row of text"),
        (Y[:7], "has 7 labels"),
    ],
)
def test_a_fold_never_stands_in_for_unusable_labels(saved, labels, cause):
    with pytest.raises(ValueError, match=f"'labels' .*{cause}"):
        cm.load(saved(X=[A, B, C], labels=labels, fold=FOLD))


def test_what_cannot_be_read_is_named(saved):
    path = saved(X=[A, B, C], species=Object("categorical"), site=Y)
    with pytest.raises(ValueError, match=r"in doubt: 'species' is a MATLAB.*--labels site"):
        cm.load(path)
    with pytest.warns(UserWarning, match="'species' is a MATLAB categorical"):
        assert_is_the_data(cm.load(path, labels="site"))
    with pytest.raises(ValueError, match="'T' is a MATLAB table"):
        cm.load(saved(T=Object("table"), y=Y))


@pytest.mark.parametrize("name", ["fold", "cvIdx", "split", "is_train"])
def test_a_split_alone_is_not_taken_for_the_labels(saved, name):
    with pytest.raises(ValueError, match=f"in doubt.*--labels {name}"):
        cm.load(saved(X=[A, B, C], **{name: FOLD}))


@pytest.mark.parametrize(
    "extra",
    [
        {"fold": FOLD},
        {"ids": [f"s{k}" for k in range(12)]},
        {"trainIdx": np.arange(120).reshape(10, 12)},
        {"folds": [PRESENT * 1.0, PRESENT * 1.0]},
        {"centres": np.ones((3, 4))},
        {"images": np.ones((12, 2, 7))},
        {"label_matrix": np.hstack([PRESENT, PRESENT]) * 1.0},
    ],
    ids=lambda extra: next(iter(extra)),
)
@pytest.mark.parametrize("views", [{"X": [A, B, C]}, {"X1": A, "X2": B, "X3": C}])
def test_what_could_have_been_used_is_named(saved, views, extra):
    (name,), path = extra, saved(gt=Y, n=12, **views, **extra)
    with pytest.warns(UserWarning, match=f"'{name}'") as notes:
        data = cm.load(path)
    assert_is_the_data(data)
    assert [note.filename for note in notes] == [__file__]
    assert data.read_as == {"gt": "labels"} | dict.fromkeys(views, "views")
    assert data.left_out.keys() == {name, "n"}
    assert cm.load(path, ignore=name).left_out.keys() == {name, "n"}


@pytest.mark.parametrize("mask", [{"ind": PRESENT}, {"W": PRESENT.T}])
@pytest.mark.parametrize("views", [{"X": [A, B, C]}, {"X1": A, "X2": B, "X3": C}])
def test_a_mask_is_no_view_and_is_applied_if_asked(saved, views, mask):
    ((name, value),) = mask.items()
    path = saved(y=Y, **views, **{name: value * 1.0})
    with pytest.warns(UserWarning, match=f"'{name}' looks like a 0/1 mask.*--missing-views"):
        assert_is_the_data(cm.load(path))
    data = cm.load(path, missing_views=True)
    assert data.read_as[name] == "mask"
    for view, whole, present in zip(data.views, (A, B, C), PRESENT.T, strict=True):
        assert_array_equal(view, np.where(present[:, None], whole, np.nan))


def test_blank_rows_tell_that_a_mask_marks_the_absent(saved):
    views = [sparse.csc_array(view * PRESENT[:, [k]]) for k, view in enumerate((A, B, C))]
    data = cm.load(saved(X=views, y=Y, missing=~PRESENT * 1.0), missing_views=True)
    assert_array_equal(data.views[1], np.where(PRESENT[:, [1]], B, np.nan))
    with pytest.warns(UserWarning, match="not applied"):
        cm.load(saved(X=[A, B, C], y=Y, missing=~PRESENT * 1.0), missing_views=True)


def test_a_binary_view_numbered_like_the_others_is_no_mask(saved):
    for views in (
        {"X1": A, "X2": B, "X3": C, "X4": PRESENT * 1.0},
        {"X": [A, B, C, PRESENT * 1.0]},
    ):
        with pytest.warns(UserWarning, match="4}?' is read as a view.*like a mask"):
            assert cm.load(saved(**views, y=Y)).widths == [4, 9, 5, 3]


def test_several_masks_are_no_views(saved):
    path = saved(X1=A, X2=B, X3=C, y=Y, per10=PRESENT * 1.0, per30=PRESENT[::-1] * 1.0)
    with pytest.warns(UserWarning, match="'per10', 'per30' looks like a 0/1 mask"):
        assert_is_the_data(cm.load(path))
    data = cm.load(path, missing_views=True, ignore="per30")
    assert_array_equal(np.isnan(data.views[2][:, 0]), ~PRESENT[:, 2])


def test_a_sample_may_lack_a_whole_view_if_asked(saved):
    lacking = np.where(PRESENT[:, :1], A, np.nan)
    path = saved(X=np.hstack([lacking, B]), y=Y)
    with pytest.raises(ValueError, match=r"sample 1.*missing_views=True \(--missing-views\)"):
        cm.load(path, views=[4, 9])
    assert_array_equal(cm.load(path, views=[4, 9], missing_views=True).views[0], lacking)
    with pytest.raises(ValueError, match="not a part of one"):
        cm.load(path, views=[5, 8], missing_views=True)
    with pytest.raises(ValueError, match=r"sample 1 .* lacks every view"):
        cm.load(saved(X=[lacking, lacking], y=Y), missing_views=True)


@pytest.mark.parametrize(("first", "transposed"), [(0, False), (1, False), (1, True)])
def test_lists_of_row_column_and_value(saved, first, transposed):
    def entries(view):
        rows, columns, values = sparse.find(view.T if transposed else view)
        return np.column_stack([rows + first, columns + first, values])

    with pytest.warns(UserWarning, match=r"\(row, column, value\) list"):
        assert_is_the_data(cm.load(saved(X=[entries(view) for view in (A, B, C)], y=Y)))


@pytest.mark.parametrize(
    "spelling", ["{}_train {}_test", "{}tr {}te", "Tr_{} Te_{}", "train.{} test.{}"]
)
def test_training_and_test_parts_are_stacked(tmp_path, spelling):
    variables, names = {}, spelling.split()
    for name, rows in zip(names, (slice(8), slice(8, None)), strict=True):
        part = {"X1": A[rows], "X2": B[rows], "X3": C[rows], "Y": Y[rows]}
        variables |= {name.format(key): value for key, value in part.items()}
    np.savez(path := tmp_path / "data.npz", **variables)
    with pytest.warns(UserWarning, match=r"stacked \(8 \+ 4 samples\)"):
        data = cm.load(path)
    assert_is_the_data(data)
    assert data.view_names == ["X1", "X2", "X3"]
    with pytest.warns(UserWarning, match="stacked"):
        assert_array_equal(cm.load(path, views="X2").X, B)
    with pytest.warns(UserWarning, match="another part"):
        assert_array_equal(cm.load(path, labels=names[1].format("Y")).views[1], B[8:])


def test_parts_that_are_cells(saved):
    path = saved(
        Tr_data=[A[:8], B[:8], C[:8]],
        Te_data=[A[8:], B[8:], C[8:]],
        Tr_Labels=[Y[:8]] * 3,
        Te_Labels=[Y[8:]] * 3,
    )
    with pytest.warns(UserWarning, match="stacked"):
        assert_is_the_data(cm.load(path))


def test_nested_cells_and_cells_of_structs(saved):
    assert_is_the_data(cm.load(saved(X=[[A, B, C]], y=Y)))
    assert_is_the_data(cm.load(saved(view=[{"data": v, "label": Y} for v in (A, B, C)])))


def test_an_array_of_structs(tmp_path):
    views = np.array([(v, Y) for v in (A, B, C)], dtype=[("X", "O"), ("y", "O")])
    io.savemat(tmp_path / "data.mat", {"views": views})
    assert_is_the_data(cm.load(tmp_path / "data.mat"))


def test_options_may_name_the_elements_of_a_cell(saved):
    path = saved(data=[A, B, C, Y])
    assert_is_the_data(cm.load(path, labels="data{4}"))
    assert cm.load(path, labels="data{4}", views="data{3},data{1}").widths == [5, 4]


def test_arrays_with_more_axes(saved):
    kernels = np.dstack([A @ A.T, B @ B.T])
    with pytest.warns(UserWarning, match="read as 2 views"):
        assert_array_equal(cm.load(saved(KH=kernels, Y=Y)).views[1], B @ B.T)
    with pytest.warns(UserWarning, match="flattened"):
        assert_is_the_data(cm.load(saved(X1=A.reshape(12, 2, 2, 1), X2=B, X3=C, Y=Y)))


def test_the_labels_never_become_a_feature_in_silence(saved):
    path = saved(X=[A, np.column_stack([B, Y]), C], y=Y)
    with pytest.warns(UserWarning, match=r"feature 10 of 'X\{2\}' equals the labels"):
        assert_is_the_data(cm.load(path))
    with pytest.warns(UserWarning, match="gives the labels away"):
        assert cm.load(path, ignore=[]).widths == [4, 10, 5]
    with pytest.warns(UserWarning, match="gives the labels away"):
        assert cm.load(saved(X=[sparse.csc_array(np.column_stack([A, Y - 1]))], y=Y)).widths == [5]


def test_one_hot_columns_inside_a_view_are_named(saved):
    with pytest.warns(UserWarning, match=r"'X\{1\}' gives the labels away"):
        assert cm.load(saved(X=[np.hstack([A, np.eye(3)[Y - 1]]), B], y=Y)).widths == [7, 9]


def test_one_hot_labels_under_any_name(saved):
    with pytest.raises(ValueError, match=r"'T' is one-hot.*--labels T"):
        cm.load(path := saved(X=[A, B, C], T=np.eye(3)[Y - 1]))
    assert_is_the_data(cm.load(path, labels="T"), Y - 1)
    with pytest.raises(ValueError, match="could hold the labels: 'T', 'batch'"):
        cm.load(saved(X1=A, X2=B, T=np.eye(3)[Y - 1], batch=FOLD))


@pytest.mark.parametrize("store", [np.asarray, sparse.csc_array])
def test_labels_as_a_column_of_a_matrix(saved, store):
    path = saved(X1=A, X2=store(np.column_stack([B, Y])), X3=C)
    with pytest.raises(ValueError, match="NAME:-1 the last column"):
        cm.load(path)
    assert_is_the_data(cm.load(path, labels="X2:-1"))
    with pytest.raises(ValueError, match="'X2' has 10 columns"):
        cm.load(path, labels="X2:11")
    path = saved(data=store(np.column_stack([Y, A, B, C]).T))
    assert_is_the_data(cm.load(path, labels="data:1", samples="columns", views=[4, 9, 5]))


def test_measurements_taken_for_labels_are_reported(saved):
    with pytest.warns(UserWarning, match="hardly any label repeats"):
        cm.load(saved(X=[A, B], y=np.linspace(0, 1, 12)))


@pytest.mark.parametrize(
    ("views", "cause"),
    [
        ([A[:5], A[5:]], "each sample or group.*vertcat"),
        (list(A), "each sample or group.*vertcat"),
        ([B, np.tile(np.column_stack(sparse.find(A)), (2, 1))], "repeats a place.*sparse"),
    ],
)
def test_layouts_that_are_not_read_are_refused_with_the_remedy(saved, views, cause):
    with pytest.raises(ValueError, match=cause):
        cm.load(saved(X=views, y=Y))


def test_a_one_hot_copy_of_the_labels_is_no_view(saved):
    data = cm.load(saved(X1=A, X2=B, X3=C, L=np.eye(3)[Y - 1], gt=Y))
    assert_is_the_data(data)
    assert data.left_out == {"L": "repeats the labels"}


def test_sparse_views_are_dense_while_they_fit(saved):
    path = saved(X=[sparse.csc_array(A), B], y=Y)
    assert type(cm.load(path).views[0]) is np.ndarray
    data = cm.load(path, keep_sparse=True)
    assert list(map(type, data.views)) == [sparse.csr_array, np.ndarray]
    assert_array_equal(data.X.toarray(), np.hstack([A, B]))


@pytest.mark.parametrize("suffix", ["mat", "npz"])
def test_a_large_sparse_view_is_never_made_dense(tmp_path, suffix):
    text = sparse.random_array((20_000, 50_000), density=1e-4, format="csr", rng=rng)
    rest = {"X2": rng.normal(size=(20_000, 2)), "y": np.arange(20_000) % 5}
    path = tmp_path / f"data.{suffix}"
    if suffix == "mat":
        save_v7(path, {"X1": text.T, **rest})
    else:
        parts = {f"X1_{k}": getattr(text, k) for k in ("data", "indices", "indptr", "shape")}
        np.savez(path, **parts, **rest)
    tracemalloc.start()
    data = cm.load(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (data.views[0] != text).nnz == 0
    assert data.X.shape == (20_000, 50_002)
    assert peak < 50e6


def test_a_data_set_pickled_without_an_account_opens():
    old = cm.Dataset("old", [A], ["a"], Y)
    for name in ("read_as", "left_out", "notes"):
        del vars(old)[name]
    assert pickle.loads(pickle.dumps(old)).describe() == "old: 12 samples, 3 classes, views a (4)"


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["cow ", "car"], {1: "cow", 2: "car"}),
        (["cow", "car", "tree"], {}),
        (["cow", "cow"], {}),
    ],
)
def test_a_list_with_a_name_for_each_class_names_them(tmp_path, names, expected):
    X = np.random.default_rng(0).normal(size=(12, 3))
    np.savez(tmp_path / "data.npz", X=X, y=2 - np.arange(12) % 2, classNames=names)
    data = cm.load(tmp_path / "data.npz")
    assert data.class_names == expected
    assert data.read_as.get("classNames") == ("class names" if expected else None)


def test_class_names_of_a_matlab_cell(shared_data):
    data = cm.load(shared_data / "raw" / "Handwritten_fea.mat")
    assert data.class_names == {digit + 1: str(digit) for digit in range(10)}
