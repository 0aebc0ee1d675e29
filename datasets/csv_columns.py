"""The role of each column of a table: a feature, the labels or the samples' names."""

from __future__ import annotations

import re
from collections.abc import Collection
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cvxmetric.datasets.account import Account
from cvxmetric.datasets.arrays import are_whole
from cvxmetric.datasets.csv_dialect import NUMBER
from cvxmetric.datasets.csv_table import Table
from cvxmetric.datasets.limits import Budget
from cvxmetric.datasets.naming import (
    ID_NAME,
    LIKELY_ID_NAME,
    NO_COINCIDENCE,
    find,
    names_labels,
    names_splits,
    words,
)
from cvxmetric.datasets.options import IGNORED, MISSING_VIEWS, either, option

SUMMARY = re.compile(r"(grand )?totals?|sum|mean|average")
QUANTITY = re.compile(r"\W{0,2}\d[\d.,]*\s?\D{0,6}")  # 12 kg, $5, 40%
NO_FEATURE = "so it is not read as a feature"


class Columns(Table):
    """A table that hands out its columns, and records in `account` what each was taken for."""

    def is_words(self, k: int) -> bool:
        """Whether the column holds text, as opposed to numbers with a few faults."""
        cells = self.strings(k)[~self.gaps(k)] if k in self.text else []
        return 2 * sum(map(bool, map(NUMBER.fullmatch, cells))) < len(cells)

    def is_prose(self, k: int) -> bool:
        """`is_words`, and not numbers with units either."""
        cells = self.strings(k) if self.is_words(k) else []
        return not all(map(QUANTITY.fullmatch, cells)) or (any(cells) and "".join(cells).isalnum())

    def repeats(self, k: int) -> bool:
        return 1 < self.frame[k].nunique() < len(self)

    def column(self, name: str) -> int:
        if name not in self.names and len(matches := self.matching(name)) == 1:
            return matches[0]
        return find(name, list(map(self.title, range(len(self.names)))), "column")

    def name_columns(self, among: Collection[int]) -> list[int]:
        """Those whose heading, or whose distinct text, shows that they name the samples."""
        found, columns = [], [k for k in among if k not in self.empty]
        for k in columns:
            name, leads = words(self.names[k]), k == columns[0]
            headed = self.header is not None and (leads or name) and LIKELY_ID_NAME.fullmatch(name)
            is_likely = headed or (leads and self.is_prose(k))
            found += [k] if ID_NAME.fullmatch(name) or (is_likely and self.is_distinct(k)) else []
        return found

    def open(self, account: Account, prefix: str = "") -> None:
        """Begin to hand out columns. `prefix` names the file, if it is one of several."""
        self.account, self.prefix, self.free = account, prefix, self.columns
        self.leave(self.ignored, IGNORED, warn=False)
        for row in np.delete(
            self.head_rows[: self.start], [self.header] if self.header is not None else []
        ):
            account.leave(f"{prefix}row {row + 1}", "is neither the header nor a sample", False)
        for k in self.text - self.ignored:
            last = self.frame[k].iloc[-1]
            if SUMMARY.fullmatch(words(str(last))) and (self.frame[k] == last).sum() == 1:
                raise ValueError(f"{self.cell(len(self) - 1, k)} says {last!r}: delete that row")

    def source(self, k: int) -> str:
        name = self.names[k]
        return f"{self.prefix}column {repr(name) if name and not name.isdigit() else k + 1}"

    def take(self, columns: Collection[int], role: str | None) -> None:
        self.account.read_as |= {self.source(k): role for k in columns if role}
        self.free = sorted(set(self.free).difference(columns))

    def leave(self, columns: Collection[int], why: str, warn: bool = True) -> None:
        for k in columns:
            self.account.leave(self.source(k), why, warn)
        self.take(columns, None)

    def categories(self, k: int) -> NDArray[Any]:
        """The column as labels or sample names: numbers if all are numbers, otherwise text."""
        if np.isfinite(numbers := self.numbers(k)).all():
            return self.frame[k].to_numpy() if self.frame[k].dtype.kind == "i" else numbers
        cells, gaps = self.strings(k), self.gaps(k)
        # Among words, "NA" or "none" can be a class; among numbers it is a gap.
        if not np.isfinite(numbers[~gaps]).all():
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

    def sample_names(self, is_keyed: bool = False) -> list[Any] | None:
        """From `name_columns`, and the first if it is the folder's key or only counts the rows."""
        first = self.free[:1]
        found = sorted({*self.name_columns(self.free), *first * is_keyed})
        self.take(found, "sample names")
        may_count = self.options.ignore is None and len(self) >= NO_COINCIDENCE and self.free[1:]
        if may_count and self.free[:1] == first and (np.diff(self.numbers(first[0])) == 1).all():
            keep = option("ignore", "")
            self.leave(first, f"only counts the rows, {NO_FEATURE}; to keep it, pass {keep}")
            found += first
        # Of several, the one that a person wrote rather than a row counter.
        found.sort(key=lambda k: (not self.is_distinct(k), not self.names[k]))
        return self.categories(found[0]).tolist() if found else None

    def features(self) -> list[int]:
        """The free columns that hold measurements."""
        titles = {k: self.names[k] for k in self.free if words(self.names[k]) not in ("y", "gt")}
        self.leave([k for k in titles if names_labels(titles[k])], f"holds labels, {NO_FEATURE}")
        self.leave(list(filter(self.is_prose, self.free)), f"holds text, {NO_FEATURE}")
        for k in self.free:
            if names_splits(self.names[k]) and are_whole(self.numbers(k)):
                advice = f"if it splits the data, pass {option('ignore', self.names[k])}"
                self.account.note(f"{self.source(k)} is read as a feature; {advice}")
        return self.free

    def values(self, columns: list[int]) -> NDArray[np.float64]:
        """The columns as numbers. Gaps are NaN if views may be missing, and otherwise errors."""
        if not columns:
            raise ValueError("there is no column of numbers")
        text = self.text.intersection(columns)
        values = (
            self.frame[columns].drop(columns=text).reindex(columns=columns).to_numpy(float, True)
        )
        excused = np.isnan(values)
        for place in [place for place, k in enumerate(columns) if k in text]:
            values[:, place], excused[:, place] = self.numbers(k := columns[place]), self.gaps(k)
        if (sound := np.isfinite(values) | (excused & self.options.missing_views)).all():
            return values
        row, place = divmod(int(sound.argmin()), len(columns))
        cell = self.strings(k := columns[place]).iloc[row]
        fault = f"holds {cell[:40]!r}, which is not a finite number" if cell else "has no value"
        advice = f"correct it, or leave the column out with {option('ignore', self.title(k))}"
        if NUMBER.fullmatch(cell):
            advice = f"the decimal mark was taken to be {self.decimal!r}; {either('decimal')}"
        elif row == 0 and self.header is None:
            advice = f"correct it, or pass {option('header', True)} if this row is a header"
        if excused[row, place] and "labels" in self.account.read_as.values():  # not a bare matrix
            advice += f"; {MISSING_VIEWS}"
        raise ValueError(f"{self.cell(row, k)} {fault}; {advice}")
