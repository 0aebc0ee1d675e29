import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import cvxmetric as cm
from cvxmetric.datasets import csv_dialect, limits
from cvxmetric.datasets.csv_file import read_matrix
from cvxmetric.datasets.options import Options

pytestmark = pytest.mark.filterwarnings("error")

rng = np.random.default_rng(0)
COLOUR, SHAPE = rng.normal(size=(9, 3)).round(4), rng.normal(size=(9, 2)).round(4)
COLOUR[2, 1] = 1234.5
CLASSES = ["cat", "dog", "émeu"] * 3
NAMES = [f"s{k}" for k in range(9)]
FRAMES = {
    "colour": pd.DataFrame(COLOUR, columns=["r", "g", "b"]),
    "shape": pd.DataFrame(SHAPE, columns=["w", "h"]),
    "labels": pd.DataFrame({"animal": CLASSES}),
}
JOINED = pd.concat(
    [FRAMES["colour"].add_prefix("colour_"), FRAMES["shape"].add_prefix("shape_")], axis=1
).assign(label=CLASSES)


def write(folder, **texts):
    for name, text in texts.items():
        (folder / f"{name}.csv").write_bytes(text.encode())
    return folder / f"{name}.csv" if len(texts) == 1 else folder


def tables(**changed):
    return {name: frame.to_csv(index=False) for name, frame in (FRAMES | changed).items()}


def assert_is_the_data(data):
    assert data.widths == [3, 2]
    assert_array_equal(data.X, np.hstack([COLOUR, SHAPE]))
    assert data.y.tolist() == CLASSES


def plain(frame, **settings):
    return frame.to_csv(index=False, **settings)


SAVED_AS = {
    "plain": plain,
    "tabs": lambda f: plain(f, sep="\t"),
    "decimal commas": lambda f: plain(f, sep=";", decimal=","),
    "quoted decimal commas": lambda f: plain(f, decimal=","),
    "thousands": lambda f: plain(f, sep=";", decimal=",").replace("1234,5", "1.234,5"),
    "byte-order mark and CRLF": lambda f: "\ufeff" + plain(f, lineterminator="\r\n"),
    "CR": lambda f: plain(f, lineterminator="\r"),
    "empty rows": lambda f: "\n" + plain(f).replace("\n", "\n\n,,\n", 3) + " \n,,,\n",
    "title": lambda f: "Field survey 2024\n\n" + plain(f),
    "padded title": lambda f: f"Survey{';' * (f.shape[1] - 1)}\n" + plain(f, sep=";"),
    "title with a year": lambda f: "Survey, 2024\n" + plain(f),
    "title with a date": lambda f: "Survey of mice, March 3, 2024\n" + plain(f),
    "comments": lambda f: "# exported: 2024-01-05\n# by hand\n" + plain(f),
    "separator line": lambda f: "sep=;\n" + plain(f, sep=";"),
    "spaces": lambda f: plain(f).replace(",", ", ").replace("\n", " \n"),
    "trailing separator": lambda f: plain(f, sep=";").replace("\n", ";\n"),
    "all quoted": lambda f: plain(f, quoting=1),
    "minus signs": lambda f: plain(f).replace("-", "\u2212"),
    "Markdown fence": lambda f: f"```csv\n{plain(f)}```\n",
    "full-width digits": lambda f: plain(f).replace("1234.5", "\uff11234\uff0e5"),
    "export details": lambda f: "Exported,2024-01-05\nRows,9\n\n" + plain(f),
    "pandas index": lambda f: f.to_csv(),
    "sample names": lambda f: f.set_axis(NAMES).to_csv(index_label="mouse"),
    "sample numbers": lambda f: f.set_axis(range(700, 790, 10)).to_csv(index_label="SampleID"),
    "names last": lambda f: plain(f.assign(name=NAMES)),
    "R row names": lambda f: f.set_axis(NAMES).to_csv(index_label=False),
}


@pytest.mark.parametrize("way", SAVED_AS)
def test_a_folder_reads_the_same_however_it_was_saved(tmp_path, way):
    data = cm.load(write(tmp_path, **{name: SAVED_AS[way](f) for name, f in FRAMES.items()}))
    assert_is_the_data(data)
    assert data.view_names == ["colour", "shape"]


@pytest.mark.parametrize("way", SAVED_AS)
def test_one_file_reads_the_same_however_it_was_saved(tmp_path, way):
    data = cm.load(write(tmp_path, all=SAVED_AS[way](JOINED)))
    assert_is_the_data(data)
    assert data.view_names == ["colour", "shape"]


@pytest.mark.parametrize("way", SAVED_AS)
def test_a_matrix_reads_the_same_however_it_was_saved(tmp_path, way):
    path = write(tmp_path, x=SAVED_AS[way](FRAMES["colour"]))
    assert_array_equal(read_matrix(path, Options()), COLOUR)


def test_a_matrix_with_its_numbered_columns_out_of_order_is_reported(tmp_path):
    with pytest.warns(UserWarning, match="order they have: 'V2', 'V1'"):
        assert read_matrix(write(tmp_path, x="V2,V1\n1,2\n3,4\n"), Options())[0].tolist() == [1, 2]


@pytest.mark.parametrize("way", [{}, {"sep": ";", "decimal": ","}, {"sep": " "}])
@pytest.mark.parametrize("names", [False, True])
def test_a_folder_without_headers(tmp_path, way, names):
    if names and way == {"sep": " "}:
        way = {"sep": "\t"}
    texts = {
        n: f.set_axis(NAMES).to_csv(header=False, index=names, **way) for n, f in FRAMES.items()
    }
    assert_is_the_data(cm.load(write(tmp_path, **texts)))


@pytest.mark.parametrize("index", [False, True])
def test_the_numbered_headers_of_pandas_are_not_samples(tmp_path, index):
    arrays = {"a": COLOUR, "b": np.arange(9)[::-1] % 4, "labels": np.arange(9) % 3}
    data = cm.load(
        write(tmp_path, **{n: pd.DataFrame(a).to_csv(index=index) for n, a in arrays.items()})
    )
    assert_array_equal(data.X, np.column_stack([COLOUR, arrays["b"]]))
    assert_array_equal(data.y, arrays["labels"])


def test_every_digit_survives(tmp_path):
    values = rng.normal(size=(9, 4)) * 10.0 ** rng.integers(-30, 30, size=(9, 4))
    np.savetxt(tmp_path / "a.csv", values, delimiter=",", header="p,q,r,s")
    np.savetxt(tmp_path / "labels.csv", np.arange(9) % 2)
    data = cm.load(tmp_path)
    assert_array_equal(data.X, values)
    assert data.y.dtype == np.int64


def test_one_column_of_decimal_commas(tmp_path):
    narrow = plain(FRAMES["shape"][["w"]], sep=";", decimal=",")
    write(tmp_path, w=narrow, labels=tables()["labels"])
    with pytest.raises(ValueError, match=r"one number or two columns.*--decimal ,"):
        cm.load(tmp_path)
    assert_array_equal(cm.load(tmp_path, decimal=",").X, SHAPE[:, :1])
    write(tmp_path, c=SAVED_AS["decimal commas"](FRAMES["colour"]))
    assert_array_equal(cm.load(tmp_path).views[1], SHAPE[:, :1])


def test_a_mark_that_may_group_thousands_is_asked_about(tmp_path):
    path = write(tmp_path, all="a;b;label\n1,234;5;x\n7;12,500;y\n")
    with pytest.raises(ValueError, match=r"'1,234' in row 2.*decimal=',' \(--decimal ,\)"):
        cm.load(path)
    assert cm.load(path, decimal=",").X.tolist() == [[1.234, 5], [7, 12.5]]
    assert cm.load(path, decimal=".").X.tolist() == [[1234, 5], [7, 12500]]


def test_rows_are_matched_by_sample_name(tmp_path):
    named = {name: frame.set_axis(NAMES) for name, frame in FRAMES.items()}
    named["shape"] = named["shape"].iloc[[4, 2, 8, 0, 1, 3, 7, 6, 5]]
    write(tmp_path, **{name: frame.to_csv(index_label="id") for name, frame in named.items()})
    assert_is_the_data(cm.load(tmp_path))
    write(tmp_path, colour=tables()["colour"])
    with pytest.raises(ValueError, match="different orders"):
        cm.load(tmp_path)
    write(tmp_path, colour=named["colour"].rename({"s3": "t3"}).to_csv())
    with pytest.raises(ValueError, match=r"colour\.csv lacks: 's3'"):
        cm.load(tmp_path)


@pytest.mark.parametrize("way", [{"index_label": "mouse"}, {"header": False}])
def test_a_numeric_key_that_the_files_share_is_not_a_feature(tmp_path, way):
    key = [512, 77, 903, 15, 640, 8, 311, 250, 99]
    texts = {name: f.set_axis(key).to_csv(**way) for name, f in FRAMES.items()}
    assert_is_the_data(cm.load(write(tmp_path, **texts)))


def test_labels_in_a_row_and_features_that_are_true_or_false(tmp_path):
    data = cm.load(write(tmp_path, flags=plain(FRAMES["shape"] > 0), labels=",".join(CLASSES)))
    assert_array_equal(data.X, SHAPE > 0)
    assert data.y.tolist() == CLASSES


def test_headers_of_numbers_in_every_view_are_asked_about(tmp_path):
    colour, shape = pd.DataFrame(COLOUR, columns=[4, 6, 8]), pd.DataFrame(SHAPE, columns=[5, 7])
    write(tmp_path, **tables(colour=colour, shape=shape))
    with pytest.raises(ValueError, match=r"\(animal\) could be a header or a sample"):
        cm.load(tmp_path)
    assert_is_the_data(cm.load(tmp_path, header=True))


def test_left_out_columns_are_reported(tmp_path):
    frame = JOINED.assign(remark="checked").set_axis(range(1001, 1010))
    path = write(tmp_path, all=frame.to_csv(index_label="mouse"))
    with pytest.warns(UserWarning, match="not read as a feature") as notes:
        assert_is_the_data(cm.load(path))
    assert ["'mouse'" in str(note.message) for note in notes] == [True, False]
    assert_is_the_data(cm.load(path, ignore=["mouse", "remark"]))
    assert cm.load(path, ignore="remark").X.shape == (9, 6)
    with pytest.raises(ValueError, match="no column 'remrak'"):
        cm.load(path, ignore="remrak")


def test_two_label_files(tmp_path):
    texts = tables()
    write(tmp_path, animal=texts.pop("labels"), sex="sex\n" + "f\nm\nf\n" * 3, **texts)
    with pytest.raises(ValueError, match=r"'animal.csv', 'sex.csv'.*labels=.*--labels animal.csv"):
        cm.load(tmp_path)
    for name in ("animal", "animal.csv", tmp_path / "animal.csv"):
        with pytest.warns(UserWarning, match=r"'sex\.csv' could hold the labels"):
            assert_is_the_data(cm.load(tmp_path, labels=name))
    assert_is_the_data(cm.load(tmp_path, ignore="sex.csv"))
    assert cm.load(tmp_path, labels="sex", views=["shape"]).widths == [2]


def test_two_label_columns(tmp_path):
    folder = write(tmp_path, **tables(labels=FRAMES["labels"].assign(sex=list("fmf") * 3)))
    with pytest.raises(ValueError, match=r"--labels 'labels\.csv:animal'"):
        cm.load(folder)
    for name in ("labels.csv:animal", "animal"):
        with pytest.warns(UserWarning, match="'sex' is not used"):
            assert_is_the_data(cm.load(folder, labels=name))
    path = write(tmp_path, all=plain(JOINED.assign(target=[0, 1, 1] * 3)))
    with pytest.raises(ValueError, match=r"'label', 'target'.*--labels label"):
        cm.load(path)
    with pytest.warns(UserWarning, match="'target' holds labels"):
        assert_is_the_data(cm.load(path, labels="label"))


def test_views_by_width_and_by_prefix(tmp_path):
    columns = ["v1_a", "v1_b", "v1_c", "v10_a", "v10_b", "label"]
    path = write(tmp_path, all=plain(JOINED.set_axis(columns, axis=1)))
    for views in ([3, 2], "3,2", ["v1", "v10"], "v1_,v10_"):
        assert_is_the_data(cm.load(path, views=views))
    assert cm.load(path, views="v1").widths == [3]
    with pytest.raises(ValueError, match=r"5 feature columns.*add up to 7"):
        cm.load(path, views=[3, 4])
    with pytest.raises(ValueError, match="no feature column starts with 'w'"):
        cm.load(path, views="w")


def test_one_file_without_a_header(tmp_path):
    assert_is_the_data(cm.load(write(tmp_path, all=plain(JOINED, header=False)), views=[3, 2]))
    path = write(tmp_path, all=plain(JOINED.assign(label=[5, 7, 9] * 3), header=False))
    with pytest.raises(ValueError, match="--labels -1"):
        cm.load(path)
    assert cm.load(path, labels=-1).y.tolist() == [5, 7, 9] * 3


@pytest.mark.parametrize("label", ["label", "animal"])
def test_a_header_of_numbers(tmp_path, label):
    path = write(tmp_path, all=plain(JOINED.set_axis([400, 410, 420, 430, 440, label], axis=1)))
    if label == "animal":
        with pytest.raises(ValueError, match="could be a header or a sample"):
            cm.load(path, views=[3, 2])
    assert_is_the_data(cm.load(path, views=[3, 2], header=label == "animal" or None))


def test_samples_as_columns(tmp_path):
    texts = {name: FRAMES[name].set_axis(NAMES).T.to_csv() for name in ("colour", "shape")}
    write(tmp_path, labels=tables()["labels"], **texts)
    with pytest.raises(ValueError, match="--samples columns"):
        cm.load(tmp_path)
    assert_is_the_data(cm.load(tmp_path, samples="columns"))


def test_another_encoding_must_be_named(tmp_path):
    (tmp_path / "all.csv").write_bytes(plain(JOINED).encode("cp1252"))
    with pytest.raises(ValueError, match="--encoding cp1252"):
        cm.load(tmp_path / "all.csv")
    assert_is_the_data(cm.load(tmp_path / "all.csv", encoding="cp1252"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("a,b,label\n", "no rows of data"),
        ("a,b,label\n1,2,x\n3,,y\n4,5,x\n", "row 3, column 'b' has no value"),
        ("a,b,label\n1,2,x\n3,n/a,y\n4,5,x\n", "row 3, column 'b' holds 'n/a'"),
        ("a,b,label\n1,2,x\n3,inf,y\n4,5,x\n", "row 3, column 'b' holds 'inf'"),
        ("a,b,label\nNA,NA,x\n3,2,y\n4,5,x\n", "row 2, column 'a' holds 'NA'"),
        ("a,b,label\n,,x\n3,2,y\n4,5,x\n", "row 2, column 'a' has no value"),
        (",,x\n3,2,y\n4,5,x\n6,7,y\n", "row 1, column '1' has no value"),
        ("a,b,c,label\n1,(2),(3),x\n(4),5,(6),y\n(7),(8),9,x\n", r"row 2, column 'b' holds '\(2"),
        ("a,b,label\n1,2 kg,x\n3,4 kg,y\n", "holds '2 kg'"),
        ("a,b,label\n1,2,x\n3,4,y\n5,6", "row 4, column 'label' has no value"),
        ("a,b,label\n1,2,1\n3,4,NA\n5,6,2\n", "row 3, column 'label' has no value"),
        ("a,b,label\n1,2,x\n3,4,5,y\n5,6,x\n", "row 3 has 4 columns"),
        ('a,b,label\n1,2,x\n3,4,"y\n5,6,x\n', "damaged"),
        ("label,a,b\nx,1,2\ny,3,4\nTotal,4,6\n", "says 'Total'"),
        ("a,b,c\n1,2,3\n4,5,6\n", "--labels NAME"),
        ("PK\3\4\0\0", "not utf-8 text"),
    ],
)
def test_a_faulty_file_is_refused_with_its_cause(tmp_path, text, message):
    with pytest.raises(ValueError, match=rf"all\.csv: .*{message}"):
        cm.load(write(tmp_path, all=text))


@pytest.mark.parametrize("short", ["shape", "labels"])
def test_a_missing_row_never_shifts_the_labels(tmp_path, short):
    with pytest.raises(ValueError, match=r"8 .* 9|9 .* 8"):
        cm.load(write(tmp_path, **tables(**{short: FRAMES[short][:-1]})))


def test_labels_inside_a_view_are_not_a_feature(tmp_path):
    write(tmp_path, **tables(shape=FRAMES["shape"].assign(label=[0, 1, 2] * 3)))
    with pytest.warns(UserWarning, match="'label' holds labels"):
        assert_is_the_data(cm.load(tmp_path))


def test_sample_names_are_not_labels(tmp_path):
    with pytest.raises(ValueError, match="'id' cannot hold the labels"):
        cm.load(write(tmp_path, **tables(labels=pd.DataFrame({"id": NAMES}))))


@pytest.mark.parametrize("other", ["CAT", "cat.", "\uff43at"])
def test_classes_that_differ_only_in_spelling_are_reported(tmp_path, other):
    path = write(tmp_path, all=plain(JOINED).replace("cat", other, 1))
    with pytest.warns(UserWarning, match="read as different classes"):
        assert cm.load(path).y[0] == other


@pytest.mark.parametrize("header", [True, False])
@pytest.mark.parametrize("cell", ["", "(0.5)", "n/a"])
def test_a_faulty_first_sample_is_never_taken_for_a_header(tmp_path, header, cell):
    frame = JOINED.astype(str)
    frame.iloc[0, 0] = cell
    with pytest.raises(ValueError, match=f"row {1 + header}, column"):
        cm.load(write(tmp_path, all=plain(frame, header=header)))


def test_oversized_files_are_refused_before_parsing(tmp_path, monkeypatch):
    monkeypatch.setattr(pd, "read_csv", None)
    path = write(tmp_path, all=plain(JOINED))
    monkeypatch.setattr(limits, "MOST_NUMBERS", 100)
    with pytest.raises(ValueError, match="too large: it needs room"):
        cm.load(path)
    monkeypatch.setattr(csv_dialect, "LARGEST_FILE", 100)
    with pytest.raises(ValueError, match=r"too large: .* bytes"):
        cm.load(path)


def test_the_published_folder(shared_data):
    folder, expected = shared_data / "raw" / "nutrimouse", cm.load(shared_data / "nutrimouse.npz")
    with pytest.raises(ValueError, match=r"'diet\.csv', 'genotype\.csv'"):
        cm.load(folder)
    with pytest.warns(UserWarning, match=r"genotype\.csv"):
        data = cm.load(folder, labels="diet")
    assert data.view_names == expected.view_names
    assert_array_equal(data.X, expected.X)
    assert_array_equal(np.unique(data.y, return_inverse=True)[1], expected.y)
