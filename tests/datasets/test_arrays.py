""".mat and .npz files."""

import io
import struct
import zipfile
import zlib

import h5py
import numpy as np
import pytest
import scipy.io
from matlab_files import as_cells, save_v5, save_v7, save_v73
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import cvxmetric as cm

rng = np.random.default_rng(0)
A, B, SQUARE = (rng.integers(0, 200, size=(6, width)) / 4 for width in (4, 9, 6))
Y = np.array([1, 2, 3, 1, 2, 3])
WORDS = ["cat", "dog", "émeu"] * 2


LAYOUTS = {
    "cell": {"X": [A, B, SQUARE], "Y": Y[:, None]},
    "transposed": {"data": [A.T, B.T, SQUARE.T], "gnd": Y},
    "sparse": {"fea": [sparse.csc_array(view.T) for view in (A, B, SQUARE)], "gt": Y},
    "a variable a view": {"X10": SQUARE, "X1": A, "X2": B, "digit": Y, "n": 6, "note": "hello"},
    "labels for each view": {"data": [A, B, SQUARE], "truelabel": [Y, Y, Y]},
    "labels twice": {"X": [A, B, SQUARE], "y": Y, "gt": Y, "order": np.arange(6)},
    "struct": {"set": {"X": [A, B, SQUARE], "y": Y}},
}


@pytest.mark.filterwarnings("ignore:.*'order' has a value per sample")
@pytest.mark.parametrize("layout", LAYOUTS)
def test_matlab_layouts(saved, layout):
    data = cm.load(saved(**LAYOUTS[layout]))
    assert data.widths == [4, 9, 6]
    assert_array_equal(data.X, np.hstack([A, B, SQUARE]))
    assert_array_equal(data.y, Y)


def test_text_and_one_hot_labels_and_view_names(saved):
    data = cm.load(saved(X=[A, B], labels=WORDS, view_names=["hog", "lbp"]))
    assert (data.y.tolist(), data.view_names) == (WORDS, ["hog", "lbp"])
    assert_array_equal(cm.load(saved(X=[A, B], Y=np.eye(3)[Y - 1])).y, Y - 1)


@pytest.mark.filterwarnings("ignore:.*gives the labels away")
def test_a_view_of_one_column_and_a_matrix_cut_by_widths(saved):
    assert cm.load(saved(X1=A, X2=Y[::-1, None], y=Y)).widths == [4, 1]
    assert_array_equal(cm.load(saved(X=np.hstack([A, B]), y=Y), views=[4, 9]).views[1], B)


@pytest.mark.filterwarnings("ignore:.*'diet' has a value per sample")
def test_each_ambiguity_names_the_option_that_settles_it(saved):
    path = saved(X=[A, B], diet=Y, sex=Y % 2)
    with pytest.raises(ValueError, match=r"'diet', 'sex'.*labels='diet' \(--labels diet\)"):
        cm.load(path)
    assert_array_equal(cm.load(path, labels="sex").y, Y % 2)

    path = saved(X=[SQUARE, SQUARE**2], y=Y)
    with pytest.raises(ValueError, match=r"square.*samples='rows' \(--samples rows\)"):
        cm.load(path)
    assert_array_equal(cm.load(path, samples="columns").views[0], SQUARE.T)
    assert cm.load(saved(X=[SQUARE + SQUARE.T], y=Y)).widths == [6]

    path = saved(raw=[A, B], scaled=[A / 2, B / 2], y=Y)
    with pytest.raises(ValueError, match=r"views=\['raw'\] \(--views raw\)"):
        cm.load(path)
    assert_array_equal(cm.load(path, views="scaled").views[0], A / 2)


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"X": [A, B[:5]], "y": Y}, "5 x 9, but 'y' has 6 labels"),
        ({"X": [A, B], "y": Y[:5]}, "6 x 4, but 'y' has 5 labels"),
        ({"X": [A, B]}, "--labels NAME"),
        ({"y": Y}, "none of the variables is a matrix"),
        ({"X": [A, "text"], "y": Y}, "not a matrix of numbers"),
        ({"X": [A * 1j], "y": Y}, "real numbers"),
        ({"X": [np.where(A[1, 2] == A, np.nan, A)], "y": Y}, "NaN at sample 2, feature 3"),
        ({"X": [A], "y": np.where(Y == 2, np.nan, Y)}, "sample 2 .* has no label"),
        ({"X": [sparse.csc_array((10**9, 6))], "y": Y}, "too large"),
    ],
)
def test_unusable_content_is_refused_with_its_cause(saved, variables, message):
    with pytest.raises(ValueError, match=rf"data\.mat: .*{message}"):
        cm.load(saved(**variables))


def test_a_truncated_file_never_loads_in_part(saved):
    path = saved(X=[A, B], y=Y)
    whole = path.read_bytes()
    for length in range(0, len(whole) - 8, len(whole) // 40):
        path.write_bytes(whole[:length])
        with pytest.raises(ValueError, match=r"truncated|empty|--labels"):
            cm.load(path)


def test_bytes_after_the_last_variable_are_reported(tmp_path):
    path = tmp_path / "data.mat"
    save_v7(path, {"X": [A, B], "y": Y})
    path.write_bytes(path.read_bytes() + b"<html>download page</html>")
    with pytest.warns(UserWarning, match="26 bytes after the variable 'y'"):
        assert cm.load(path).widths == [4, 9]


@pytest.mark.parametrize("value", [A, [A], [[A]]])
def test_declared_sizes_are_refused_before_loadmat_runs(tmp_path, monkeypatch, value):
    stream = io.BytesIO()
    save_v5(stream, {"X": value})
    header, body = stream.getvalue()[:128], stream.getvalue()[128:]
    body = zlib.compress(body.replace(struct.pack("<ii", 6, 4), struct.pack("<ii", 10**5, 10**5)))
    (tmp_path / "data.mat").write_bytes(header + struct.pack("<II", 15, len(body)) + body)
    monkeypatch.setattr(scipy.io, "loadmat", None)
    with pytest.raises(ValueError, match="too large: it needs room for 10,000,00"):
        cm.load(tmp_path / "data.mat")


def test_sparse_indices_out_of_range(tmp_path):
    view = sparse.csc_array(A)
    view.indices[0] = 10**6
    save_v73(tmp_path / "data.mat", {"X": [view], "y": Y})
    with pytest.raises(ValueError, match="damaged"):
        cm.load(tmp_path / "data.mat")


@pytest.mark.parametrize("message", ["too large", "elsewhere", "nest"])
def test_hdf5_that_would_take_memory_other_files_or_for_ever(tmp_path, message):
    path = tmp_path / "data.mat"
    save_v73(path, {"y": Y})
    with h5py.File(path, "r+") as file:
        if message == "too large":
            file.create_dataset("X", shape=(10**6, 10**6), dtype="f8", chunks=(100, 100))
        elif message == "elsewhere":
            file["X"] = h5py.ExternalLink(tmp_path / "other.h5", "X")
        else:
            cell = file.create_dataset("X", shape=(1, 1), dtype=h5py.ref_dtype)
            cell[0, 0] = cell.ref
    with pytest.raises(ValueError, match=message):
        cm.load(path)


def test_npz_layouts(tmp_path):
    path = tmp_path / "data.npz"
    np.savez(path, view0=A.astype(np.uint8), view1=SQUARE, y=WORDS, view_names=["p", "q"])
    data = cm.load(path)
    assert (data.view_names, data.y.tolist()) == (["p", "q"], WORDS)
    assert data.views[0].dtype == np.float64
    assert_array_equal(data.views[1], SQUARE)
    np.savez(path, A, B, Y)
    assert cm.load(path).widths == [4, 9]


def test_npz_is_never_unpickled_or_trusted_about_its_size(tmp_path):
    path = tmp_path / "data.npz"
    np.savez(path, X=as_cells([A, B]), y=Y)
    with pytest.raises(ValueError, match="'X' holds pickled Python objects"):
        cm.load(path)
    with zipfile.ZipFile(path, "w") as archive, archive.open("X.npy", "w") as member:
        header = {"descr": "<f8", "fortran_order": False, "shape": (10**6, 10**6)}
        np.lib.format.write_array_header_1_0(member, header)
    with pytest.raises(ValueError, match="too large"):
        cm.load(path)
    np.savez(path, X=A, y=Y)
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(ValueError, match="truncated"):
        cm.load(path)


def test_sources_that_are_not_data(tmp_path):
    with pytest.raises(ValueError, match=r"no such file.*'handwritten'"):
        cm.load(tmp_path / "absent.mat")
    with pytest.raises(ValueError, match=r"no \.csv"):
        cm.load(tmp_path)
    (tmp_path / "data.pkl").write_bytes(b"x")
    with pytest.raises(ValueError, match="unknown kind of file"):
        cm.load(tmp_path / "data.pkl")


def test_the_embedded_digits():
    data = cm.load()
    assert data.widths == [76, 216, 64, 240, 47, 6]
    assert data.view_names == ["fou", "fac", "kar", "pix", "zer", "mor"]
    assert np.bincount(data.y).tolist() == [200] * 10


@pytest.mark.filterwarnings("ignore:.*983 bytes")
@pytest.mark.parametrize(
    ("raw", "prepared", "order"),
    [
        ("webkb", "webkb", range(3)),
        ("football_9view", "football", range(9)),
        ("BBC", "bbc4view", range(4)),
        ("BBC4view", "bbc4view", range(4)),
        ("citeSeer_mtv", "citeseer", range(2)),
        ("my_UCI", "handwritten", [3, 0, 5]),
        ("Handwritten_fea", "handwritten", [1, 0, 2, 5, 3, 4]),
    ],
)
def test_published_files(shared_data, raw, prepared, order):
    data = cm.load(shared_data / "raw" / f"{raw}.mat")
    expected = cm.load(shared_data / f"{prepared}.npz")
    assert_array_equal(data.y - 1, expected.y)
    for view, k in zip(data.views, order, strict=True):
        assert_allclose(view[::7], expected.views[k][::7], rtol=1e-4, atol=1e-5)
