"""Folders as they are published: labels inside views, parts, side files, and missing views."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

import cvxmetric as cm

pytestmark = pytest.mark.filterwarnings("error")

rng = np.random.default_rng(0)
A, B = rng.integers(1, 9, size=(90, 3)), rng.normal(size=(90, 6)).round(3)
Y = np.arange(90) // 30
NAMES = [f"s{k}" for k in range(90)]


def save(folder, index=False, header=True, **frames):
    for name, frame in frames.items():
        pd.DataFrame(frame).to_csv(folder / f"{name}.csv", index=index, header=header)
    return folder


def named(values, prefix):
    return pd.DataFrame(values).add_prefix(prefix)


def assert_is_the_data(data, a=A):
    assert (data.view_names, data.widths) == (["a", "b"], [3, 6])
    assert_array_equal(data.X, np.hstack([a, B]))
    assert_array_equal(data.y, Y)


@pytest.mark.parametrize("labels", ["b.csv:-1", "a:4", -1])
def test_labels_as_the_last_column_of_every_file(tmp_path, labels):
    for name, view in {"a": A, "b": B}.items():
        save(tmp_path, **{name: pd.concat([pd.DataFrame(view), pd.Series(Y)], axis=1)})
    assert (tmp_path / "a.csv").read_text().startswith("0,1,2,0\n")
    with pytest.raises(ValueError, match=r"--labels 'a\.csv:-1'"):
        cm.load(tmp_path)
    with pytest.warns(UserWarning, match="is a view too|equals the labels") as notes:
        assert_is_the_data(cm.load(tmp_path, labels=labels))
    assert len(notes) == 2


def test_a_label_column_in_one_view(tmp_path):
    save(tmp_path, a=named(A, "p").assign(label=Y), b=named(B, "q"))
    assert_is_the_data(cm.load(tmp_path))


def test_a_copy_of_the_labels_under_any_name(tmp_path):
    save(tmp_path, a=named(A, "p").assign(digit=Y), b=named(B, "q"), labels={"label": Y})
    with pytest.warns(UserWarning, match="column 'digit' equals the labels"):
        assert_is_the_data(cm.load(tmp_path))


def test_files_with_different_label_columns_are_not_views_of_one_set(tmp_path):
    save(tmp_path, one=named(A, "p").assign(label=Y), two=named(A, "p").assign(label=Y[::-1]))
    with pytest.raises(ValueError, match=r"two\.csv: it and one\.csv have different labels"):
        cm.load(tmp_path)


def test_a_table_about_the_samples_is_a_view_only_if_asked(tmp_path):
    save(tmp_path, a=named(A, "p"), b=named(B, "q"), info={"age": A[::-1, 0], "diet": Y})
    with pytest.warns(UserWarning, match="'age' is not used"):
        assert_is_the_data(cm.load(tmp_path, labels="info:diet"))
    assert cm.load(tmp_path, labels="info:diet", views="b,info").widths == [6, 1]


def test_parts_beside_lists_of_feature_names(tmp_path):
    train, test = slice(70), slice(70, None)
    save(tmp_path, header=False, a_tr=A[train], b_tr=B[train], labels_tr=Y[train] * 1.0)
    save(tmp_path, header=False, a_featname=["A1BG|1", "A2M|2", "NAT1|9"], b_featname=NAMES[:6])
    assert_array_equal(cm.load(tmp_path).X, np.hstack([A, B])[train])
    save(tmp_path, header=False, a_te=A[test], b_te=B[test], labels_te=np.arange(20) % 3)
    with pytest.warns(UserWarning, match=r"stacked \(70 \+ 20 samples\)"):
        data = cm.load(tmp_path)
    assert_array_equal(data.X, np.hstack([A, B]))
    assert data.left_out.keys() == {"a_featname.csv", "b_featname.csv"}
    with pytest.warns(UserWarning, match=r"_tr\.csv"):
        assert_array_equal(cm.load(tmp_path, labels="labels_te.csv").X, np.hstack([A, B])[test])


@pytest.mark.parametrize(
    "extra",
    [
        {"folds": np.arange(90) % 5},
        {"split": ["train", "test"] * 45},
        {"labels_coarse": Y // 2},
        {"mask": np.arange(180).reshape(90, 2) % 3 > 0},
        {"genes": NAMES[:6]},
    ],
    ids=lambda extra: next(iter(extra)),
)
def test_side_files_are_named_and_are_no_views(tmp_path, extra):
    save(tmp_path, header=False, a=A, b=B, labels=Y, **extra)
    (tmp_path / "README.md").write_text("About the data")
    with pytest.warns(UserWarning, match=rf"{next(iter(extra))}\.csv") as notes:
        assert_is_the_data(cm.load(tmp_path))
    assert len(notes) == 1


def test_what_may_be_a_view_stays_one(tmp_path):
    save(tmp_path, X=named(A, "p"), Y=named(B, "q"), labels={"label": Y})
    assert cm.load(tmp_path).widths == [3, 6]
    save(tmp_path, X=named(A, "p").assign(fold=np.arange(90) % 5), Z=named(np.eye(3)[Y], "z"))
    with pytest.warns(UserWarning, match="--ignore fold|'Z' gives the labels away") as notes:
        assert cm.load(tmp_path).widths == [4, 6, 3]
    assert len(notes) == 2


@pytest.mark.parametrize("classes", [["+", "-", "-"], ["EU", "NA", "NA"], ["mild", "none", "none"]])
def test_classes_that_look_like_gaps(tmp_path, classes):
    save(tmp_path, a=named(A, "p"), labels={"label": classes * 30})
    assert cm.load(tmp_path).y.tolist() == classes * 30


def test_a_file_of_another_kind_is_named(tmp_path):
    np.save(save(tmp_path, header=False, a=A, b=B, labels=Y) / "c.npy", A)
    with pytest.warns(UserWarning, match=r"'c\.npy' is not a \.csv"):
        assert_is_the_data(cm.load(tmp_path))


def test_one_hot_labels_and_lists_of_entries(tmp_path):
    entries = np.column_stack(sparse.find(A))
    save(tmp_path, header=False, a=entries, b=B, labels=np.eye(3, dtype=int)[Y])
    with pytest.warns(UserWarning, match=r"\(row, column, value\) list"):
        assert_is_the_data(cm.load(tmp_path))


@pytest.mark.parametrize("lacking", [[0, 7, 89], range(3, 60)], ids=["few", "a block"])
@pytest.mark.parametrize("how", ["absent", "numbered", "empty", "NaN", "unnamed", "blank lines"])
def test_samples_that_lack_a_view(tmp_path, how, lacking):
    index = pd.Index(np.arange(90) * 7 if how == "numbered" else NAMES, name="mouse")
    is_named = how not in ("unnamed", "blank lines")
    expected = A.astype(float)
    expected[lacking] = np.nan
    a = named(expected, "p").set_axis(index)
    save(tmp_path, is_named, b=named(B, "q").set_axis(index), labels=pd.Series(Y, index, name="y"))
    a = a.dropna().iloc[::-1] if how in ("absent", "numbered") else a
    text = a.to_csv(index=is_named, na_rep="NaN" * (how == "NaN"))
    (tmp_path / "a.csv").write_text(text.replace(",,\n", "\n") if how == "blank lines" else text)
    with pytest.raises(ValueError, match="--missing-views"):
        cm.load(tmp_path)
    assert_is_the_data(cm.load(tmp_path, missing_views=True), expected)


@pytest.mark.parametrize("index", [False, True])
def test_a_shorter_file_must_say_which_samples_it_lacks(tmp_path, index):
    save(tmp_path, index, a=named(A[5:], "p"), b=named(B, "q"), labels={"label": Y})
    with pytest.raises(ValueError, match="name the samples in every file"):
        cm.load(tmp_path, missing_views=True)


def test_missing_views_in_one_file(tmp_path):
    expected = np.where(Y[:, None] == 0, np.nan, A)
    frame = pd.concat([named(expected, "a_"), named(B, "b_")], axis=1).assign(label=Y)
    path = save(tmp_path, all=frame) / "all.csv"
    assert_is_the_data(cm.load(path, missing_views=True), expected)
    frame.iloc[40, 1] = np.nan
    with pytest.raises(ValueError, match=r"sample 41, feature 2 .* not a part of one"):
        cm.load(save(tmp_path, all=frame) / "all.csv", missing_views=True)


def test_labels_as_the_first_column_under_a_header_of_counts(tmp_path):
    for name, view in {"a": A, "b": B}.items():
        save(tmp_path, **{name: pd.concat([pd.Series(Y), pd.DataFrame(view)], axis=1)})
    with pytest.warns(UserWarning, match="is a view too|equals the labels"):
        assert_is_the_data(cm.load(tmp_path, labels="b.csv:1"))


def test_a_count_too_short_to_be_sure_of_is_asked_about(tmp_path):
    for name, view in {"a": A[:, :1], "b": A[:, 1:]}.items():
        save(tmp_path, **{name: pd.concat([pd.DataFrame(view), pd.Series(Y)], axis=1)})
    with pytest.raises(ValueError, match=r"\(0, 1, 0\) could be a header or a sample"):
        cm.load(tmp_path, labels="b.csv:-1")
    with pytest.warns(UserWarning, match="is a view too|equals the labels"):
        assert_array_equal(cm.load(tmp_path, labels="b.csv:-1", header=True).X, A)


def test_a_first_label_of_0_is_no_header_beside_headers_that_count(tmp_path):
    save(save(tmp_path, a=A, b=B), header=False, labels=Y)
    assert_is_the_data(cm.load(tmp_path))


@pytest.mark.parametrize("name", ["gene_list", "vocab_counts", "citation", "blood_test"])
def test_a_name_alone_never_costs_a_view(tmp_path, name):
    save(tmp_path, labels={"label": Y}, z=named(B, "q"), **{name: named(A, "p")})
    assert cm.load(tmp_path).widths == [3, 6]


def test_a_split_under_any_name_is_not_taken_for_the_labels(tmp_path):
    usage = {"usage": ["Training", "PublicTest"] * 45}
    with pytest.raises(ValueError, match="cannot tell which file holds the labels"):
        cm.load(save(tmp_path, a=named(A, "p"), usage=usage))
    save(tmp_path, all=named(A, "p").assign(digit=Y, **usage))
    with pytest.raises(ValueError, match="cannot tell which column holds the labels"):
        cm.load(tmp_path / "all.csv")
    save(tmp_path, all=named(A, "p").assign(verdict=["valid", "invalid"] * 45))
    assert cm.load(tmp_path / "all.csv").y[1] == "invalid"


def test_a_file_shaped_like_a_mask_is_named(tmp_path):
    save(tmp_path, header=False, a=A, b=B, labels=Y, w=np.arange(180).reshape(90, 2) % 3 > 0)
    with pytest.warns(UserWarning, match="'w' is read as a view.*like a mask"):
        assert cm.load(tmp_path).widths == [3, 6, 2]
    assert cm.load(tmp_path, views="a,b,w").widths == [3, 6, 2]
    (tmp_path / "w.csv").rename(tmp_path / "observed.csv")
    assert np.isnan(cm.load(tmp_path, missing_views=True).X[0]).tolist() == [True] * 3 + [False] * 6


def test_sample_numbers_too_long_for_a_float_stay_apart(tmp_path):
    index = pd.Index(10**18 + np.arange(90), name="tweet_id")
    a, b = named(A, "p").set_axis(index), named(B, "q").set_axis(index)
    save(tmp_path, True, a=a[::-1], b=b, labels=pd.Series(Y, index, name="y"))
    assert_is_the_data(cm.load(tmp_path))


def test_columns_left_out_for_one_reason_share_a_warning(tmp_path):
    save(tmp_path, a=named(A, "p"), b=named(B, "q").assign(diet=Y))
    with pytest.warns(UserWarning, match="'q0', .*'q5' is not used") as notes:
        assert cm.load(tmp_path, labels="b:diet", views="a").widths == [3]
    assert len(notes) == 1
