"""The role of each column of a table: a feature, the labels or the samples' names."""

from __future__ import annotations

import re
from collections.abc import Collection
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cvxmetric.datasets import naming
from cvxmetric.datasets.account import Account
from cvxmetric.datasets.arrays import EXACT_INTEGERS, are_whole
from cvxmetric.datasets.csv_dialect import NUMBER
from cvxmetric.datasets.csv_table import Table
from cvxmetric.datasets.limits import Budget
from cvxmetric.datasets.naming import NO_COINCIDENCE, names_labels, words
from cvxmetric.datasets.options import IGNORED, MISSING_VIEWS, NO_FEATURE, TO_KEEP, either, option

QUANTITY = re.compile(r"\W{0,2}\d[\d.,]*\s?\D{0,6}")  # 12 kg, $5, 40%


class Columns(Table):
    """A table that hands out its `free` columns, and records what each was taken for."""

    samples: list[Any] | None = None  # their names

    def title(self, k: int) -> str:
        return self.names[k] or str(k + 1)

    def column(self, name: str) -> int:
        matches = self.matching(name)
        titles = list(map(self.title, range(len(self.names))))
        return matches[0] if len(matches) == 1 else naming.find(name, titles, "column")

    def header_question(self) -> str:
        row = f"row {self.rows[0] + 1} ({', '.join(filter(None, self.first[:5]))})"
        return f"{row} could be a header or a sample; {either('header')}"

    def cell(self, row: int, k: int) -> str:
        return f"row {self.rows[row] + 1}, column {self.title(k)!r}"

    def source(self, k: int) -> str:
        return f"{self.prefix}column {k + 1 if self.title(k).isdigit() else repr(self.names[k])}"

    def is_words(self, k: int) -> bool:
        """Whether the column holds text, as opposed to numbers with a few faults."""
        return bool(2 * np.isfinite(self.numbers[:, k]).sum() < (~self.gaps[:, k]).sum())

    def is_prose(self, k: int) -> bool:
        """`is_words`, and not numbers with units either."""
        cells = self.text[k][~self.gaps[:, k]] if k in self.text and self.is_words(k) else []
        return not all(map(QUANTITY.fullmatch, cells)) or "".join(cells).isalnum()

    def repeats(self, k: int) -> bool:
        return 1 < self.cells(k).nunique() < len(self)

    def is_split(self, k: int) -> bool:
        """Whether its heading is like "fold", or its values are like "train" and "test"."""
        if k not in self.text:
            return naming.names_splits(self.names[k]) and are_whole(self.numbers[:, k])
        return naming.names_splits(self.names[k]) or naming.are_parts(self.text[k].dropna())

    def name_columns(self, among: Collection[int]) -> list[int]:
        """Those whose heading, or whose distinct text, shows that they name the samples."""
        found = []
        columns = [k for k in among if self.is_used[k]]
        for k in columns:
            name = words(self.names[k])
            leads = k == columns[0]
            is_corner = self.header is not None and not name
            is_likely = naming.names_samples(name) or (leads and (is_corner or self.is_prose(k)))
            if naming.ID_NAME.fullmatch(name) or (is_likely and self.is_distinct(k)):
                found.append(k)
        return found

    def open(self, account: Account, prefix: str = "") -> None:
        """Begin to hand out columns. `prefix` names the file, if it is one of several."""
        self.account = account
        self.prefix = prefix
        self.free = self.columns
        self.leave(self.ignored, IGNORED, warn=False)
        for row in (self.head_rows[k] for k in range(self.start) if k != self.header):
            account.leave(f"{prefix}row {row + 1}", "is neither the header nor a sample", False)
        for k in self.text.keys() - self.ignored:
            last = str(self.text[k].iloc[-1])
            if naming.SUMMARY.fullmatch(words(last)) and (self.text[k] == last).sum() == 1:
                raise ValueError(f"{self.cell(-1, k)} says {last!r}: delete that row")

    def take(self, columns: Collection[int], role: str | None) -> None:
        self.account.read_as |= {self.source(k): role for k in columns if role}
        self.free = sorted(set(self.free).difference(columns))

    def leave(self, columns: Collection[int], why: str, warn: bool = True) -> None:
        for k in columns:
            self.account.leave(self.source(k), why, warn)
        self.take(columns, None)

    def categories(self, k: int) -> NDArray[Any]:
        """The column as labels or sample names: numbers if all are numbers, otherwise text."""
        numbers = self.numbers[:, k]
        if (np.abs(numbers) < EXACT_INTEGERS).all():
            return numbers.astype(np.int64) if are_whole(numbers) else numbers
        cells = self.cells(k).astype("string").fillna("")
        gaps = ~np.isfinite(numbers)
        if k in self.text and (gaps & ~self.gaps[:, k]).any():  # among words, NA can be a class
            gaps = cells.isin(["", "nan", "NaN", "#N/A"]).to_numpy()
        if gaps.any():
            raise ValueError(f"{self.cell(int(gaps.argmax()), k)} has no value")
        Budget().spend(len(cells) * int(cells.str.len().max()))
        return cells.to_numpy(dtype=str)

    def labels(self, k: int) -> NDArray[Any]:
        if len(self) >= NO_COINCIDENCE and self.is_distinct(k):
            raise ValueError(f"column {self.title(k)!r} cannot hold the labels: no value repeats")
        self.take([k], "labels")
        return self.categories(k)

    def take_sample_names(self, key: Collection[int] = ()) -> None:
        """From `name_columns`, the folder's `key`, and a first column that only counts the rows."""
        first = self.free[:1]
        found = sorted({*self.name_columns(self.free), *key})
        self.take(found, "sample names")
        may_count = self.options.ignore is None and len(self) >= NO_COINCIDENCE and self.free[1:]
        if may_count and self.free[:1] == first and (np.diff(self.numbers[:, first[0]]) == 1).all():
            self.leave(first, f"only counts the rows, {NO_FEATURE}; {TO_KEEP}")
            found += first
        # Of several, the one that a person wrote rather than a row counter.
        found.sort(key=lambda k: (not self.is_distinct(k), not self.names[k]))
        self.samples = self.categories(found[0]).tolist() if found else None

    def features(self) -> list[int]:
        """The free columns that hold measurements."""
        titles = {k: self.names[k] for k in self.free if words(self.names[k]) not in ("y", "gt")}
        self.leave([k for k in titles if names_labels(titles[k])], f"holds labels, {NO_FEATURE}")
        self.leave(list(filter(self.is_prose, self.free)), f"holds text, {NO_FEATURE}")
        for k in filter(self.is_split, self.free):
            advice = f"if it splits the data, pass {option('ignore', self.title(k))}"
            self.account.note(f"{self.source(k)} is read as a feature; {advice}")
        return self.free

    def values(self, columns: list[int]) -> NDArray[np.float64]:
        """The columns as numbers. Gaps are NaN if views may be missing, and otherwise errors."""
        if not columns:
            raise ValueError("there is no column of numbers")
        values = self.numbers.take(columns, axis=1)
        gaps = self.gaps[:, columns]
        sound = np.isfinite(values) | (gaps & self.options.missing_views)
        if sound.all():
            return values
        row, place = divmod(int(sound.argmin()), len(columns))
        k = columns[place]
        cell = self.cells(k).astype("string").fillna("").iloc[row]
        fault = f"holds {cell[:40]!r}, which is not a finite number" if cell else "has no value"
        advice = f"correct it, or leave the column out with {option('ignore', self.title(k))}"
        if NUMBER.fullmatch(cell):
            advice = f"the decimal mark was taken to be {self.decimal!r}; {either('decimal')}"
        elif row == 0 and self.header is None:
            advice = f"correct it, or pass {option('header', True)} if this row is a header"
        if gaps[row, place] and "labels" in self.account.read_as.values():  # not a bare matrix
            advice += f"; {MISSING_VIEWS}"
        raise ValueError(f"{self.cell(row, k)} {fault}; {advice}")
