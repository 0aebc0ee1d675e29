"""One more value for each sample of a data set, such as its group or its side of a split."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cvxmetric.datasets.account import Account
from cvxmetric.datasets.csv_columns import Columns
from cvxmetric.datasets.dataset import Dataset
from cvxmetric.datasets.label_variables import as_labels
from cvxmetric.datasets.limits import Budget, about
from cvxmetric.datasets.matlab import read_mat
from cvxmetric.datasets.naming import TEXT_SUFFIXES, find, stem
from cvxmetric.datasets.numpy_files import read_npy, read_npz
from cvxmetric.datasets.options import Options, listed

SIDES = {"1": True, "true": True, "test": True, "0": False, "false": False, "train": False}


@dataclass(frozen=True)
class Source:
    """A file, and the variable or column in it unless there is only one."""

    path: Path
    name: str | None

    @classmethod
    def parse(cls, text: str, data: Path) -> Source:
        """FILE, FILE:NAME, or a NAME in `data`. In a folder of data, FILE may be one of its own."""
        own = list(data.iterdir()) if data.is_dir() else []
        file, _, name = text.rpartition(":")
        for given, inside in (text, None), (file, name):
            paths = [path for path in own if given in (path.name, stem(path.name))]
            for path in filter(Path.is_file, [*paths, Path(given).expanduser()]):
                return cls(path, inside)
        if not data.is_file() or file or Path(text).suffix.lower() in (".npy", *TEXT_SUFFIXES):
            raise ValueError(f"there is no file {file or text!r}: give FILE or FILE:COLUMN")
        return cls(data, text)

    def to_ignore(self, data: Path) -> list[str]:
        """What the reader of `data` must leave out for these values to be no feature.

        A column of a folder's file comes first, then that whole file, in case it holds no more.
        """
        if data.is_dir() and self.path.parent.samefile(data):
            return [*filter(None, [self.name]), self.path.name]
        return [self.name] if self.name and data.is_file() and self.path.samefile(data) else []

    def values(self, dataset: Dataset, data: Path, options: Options) -> NDArray[Any]:
        """In the order of `dataset`, which was read from `data`."""
        with about(self.path):
            if self.path.suffix.lower() in TEXT_SUFFIXES:
                values = self._column(dataset, data, options)
            else:
                values = self._variable()
            if len(values) != len(dataset.y):
                raise ValueError(f"it has {len(values)} values for {len(dataset.y)} samples")
        return values

    def _variable(self) -> NDArray[Any]:
        readers = {".npy": lambda p: {p.stem: read_npy(p)}, ".npz": read_npz, ".mat": read_mat}
        if (suffix := self.path.suffix.lower()) not in readers:
            raise ValueError("unknown kind of file: give a .csv, .tsv, .txt, .npy, .npz or .mat")
        variables = readers[suffix](self.path)
        names = list(variables)
        name = names[find(self.name, names, "variable")] if self.name else self._only(names)
        try:
            return as_labels(variables[name])
        except ValueError as cause:
            raise ValueError(f"{name!r} {cause}") from None

    def _column(self, dataset: Dataset, data: Path, options: Options) -> NDArray[Any]:
        n = len(dataset.y)
        table = _table(self.path, options, n)
        if len(table) == 1 < n == len(table.columns):
            return np.concatenate(list(map(table.categories, table.columns)))
        keys = [k for k in table.name_columns(table.columns) if table.is_distinct(k)]
        others = [k for k in table.columns if k not in keys] or table.columns
        k = table.column(self.name or self._only(list(map(table.title, others))))
        values = table.categories(k)
        labels = _label_file(dataset, data)
        if labels is None or labels.samefile(self.path) or len(table) != n:
            return values
        return values[_matched(table, _table(labels, options, n), k)]

    def _only(self, names: list[str]) -> str:
        if len(names) != 1:
            raise ValueError(f"it holds {listed(names)}: name one, as in {self.path.name}:NAME")
        return names[0]


def as_test_mask(values: NDArray[Any]) -> NDArray[np.bool_]:
    words = [v.strip().lower() if isinstance(v, str) else f"{v:g}" for v in values.tolist()]
    if unknown := [word for word in words if word not in SIDES]:
        raise ValueError(
            "a test set is marked by 1 and 0, true and false, or test and train, "
            f"not by {listed(dict.fromkeys(unknown), 3)}"
        )
    return np.array([SIDES[word] for word in words])


def _table(path: Path, options: Options, n: int) -> Columns:
    """The number of samples settles whether a column of words has a heading."""
    table = Columns(path, options, Budget())
    if table.header is None and len(table) == n + 1:
        rows = pd.DataFrame({k: table.cells(k).to_numpy() for k in table.columns})
        if rows.duplicated(keep=False).iloc[0]:
            raise ValueError(f"it has {n + 1} values for {n} samples")
        table.read(table.start, table.start + 1)
    table.open(Account())
    return table


def _label_file(dataset: Dataset, data: Path) -> Path | None:
    """The CSV file whose order the samples have."""
    sources = (source for source, role in dataset.read_as.items() if role == "labels")
    path = data / next(sources, "").partition(": column ")[0] if data.is_dir() else data
    return path if path.is_file() and path.suffix.lower() in TEXT_SUFFIXES else None


def _matched(table: Columns, labels: Columns, column: int) -> NDArray[np.intp]:
    """Each sample's row: by name if both tables name the samples, and otherwise by position."""
    keys = [k for k in table.columns if k != column and table.is_distinct(k)]
    shared = [(k, j) for k in keys[:1] for j in labels.matching(table.names[k])]
    named = [k for k in labels.name_columns(labels.columns) if labels.is_distinct(k)]
    for k, j in shared or zip(table.name_columns(keys), named, strict=False):
        names = labels.categories(j)
        rows = pd.Index(table.categories(k)).get_indexer(names)
        if (rows < 0).any():
            raise ValueError(
                f"it lacks samples of {labels.path.name}: {listed(names[rows < 0], 5)}"
            )
        return rows
    return np.arange(len(table))
