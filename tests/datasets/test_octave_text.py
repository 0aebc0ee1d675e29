"""Files named .mat that MATLAB did not write. The sample is from Octave 7.3's plain `save`."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import cvxmetric as cm
from cvxmetric.datasets.arrays import Unreadable
from cvxmetric.datasets.matlab import read_mat

SAMPLE = Path(__file__).parent / "samples" / "octave_text.mat"


@pytest.mark.parametrize("line_end", [b"\n", b"\r\n"])
@pytest.mark.filterwarnings("ignore:.*('I'|'T'|'z'|'r')")
def test_a_workspace_loads(tmp_path, line_end):
    text = SAMPLE.read_bytes().replace(b"a\n# name: b", b"a # name: b")
    (tmp_path / "data.mat").write_bytes(text.replace(b"\n", line_end))
    data = cm.load(tmp_path / "data.mat")
    assert data.y.tolist() == ["cat", "émeu"] * 2
    assert data.X.tolist() == [
        [1, 2, 1, 0, 0, 1, 2],
        [3, 4.5, 0, 2, 0, 3, 4],
        [5, 6, 0, 0, 0, 5, 6],
        [7, 8, 0, 0, 3, 7, 9],
    ]


def test_each_kind_of_value():
    found = read_mat(SAMPLE)
    assert " ".join(found) == "I T X a.x e f g gap k labels note r s.on s.rows z"
    assert_array_equal(found["I"].toarray(), np.eye(2))
    assert_array_equal(found["gap"], [[np.nan, np.inf]])
    assert found["T"].tolist() == [[[1, 3], [2, 4]]]
    assert found["r"].tolist() == [[1, 3, 5]]
    assert (found["note"], found["s.rows"]) == ("a\n# name: b", ["ab", "cde"])
    assert np.ravel(found["a.x"]).tolist() == [1, 2]
    assert (found["e"].shape, found["z"]) == ((0, 0), Unreadable("complex matrix"))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"# name: X\n# type: matrix\n# rows: 2\n# columns: 2\n 1 2\n", "truncated"),
        (b"# name: X\n# type: matrix\n# rows: 99999\n# columns: 99999\n", "too large"),
        (b"# name: <cell-element>\n# type: cell\n# rows: 1\n# columns: 1\n" * 20, "nest"),
        (b"Octave-1-L\0\1\0\0\0X", "binary format.*-v7"),
        (b"\x89HDF\r\n\x1a\n", "-hdf5.*-v7"),
        (b"\x1f\x8b\x08\0", "gzip"),
        (b"   1.00000000e+00   2.00000000e+00\n", "-ascii"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"\n<!DOCTYPE html>", "web page"),
    ],
)
def test_other_files_are_refused_with_the_real_cause(tmp_path, content, cause):
    (tmp_path / "data.mat").write_bytes(content)
    with pytest.raises(ValueError, match=cause):
        cm.load(tmp_path / "data.mat")
