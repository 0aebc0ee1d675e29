"""One CSV file as columns of numbers and of text, parsed by pandas."""

from __future__ import annotations

import csv
import re
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cvxmetric.datasets import csv_dialect as dialect
from cvxmetric.datasets.arrays import EXACT_INTEGERS, are_whole
from cvxmetric.datasets.csv_header import find_header
from cvxmetric.datasets.limits import MOST_COLUMNS, ROW_COST, Budget, RefusedError, parsing
from cvxmetric.datasets.naming import names_samples, words
from cvxmetric.datasets.options import Options

EMPTY = ["", "\t", "```", "```csv"]  # a table may be pasted with its Markdown fence
PLAIN = str.maketrans("\u2212\uff0d\uff0e", "--.")  # typographic and full-width signs
PARSER: dict[str, Any] = {"keep_default_na": False, "na_values": EMPTY, "skip_blank_lines": False}
PARSER |= {"skipinitialspace": True, "low_memory": False}
if np.lib.NumpyVersion(pd.__version__) < "3.1.0":  # these may round the last digit wrongly
    PARSER["float_precision"] = "round_trip"


class Table:
    """`numbers` has every cell, NaN if it is no number; `text` has the columns with other cells."""

    def __init__(self, path: Path, options: Options, budget: Budget, beside: Sequence[Path] = ()):
        self.path, self.options = path, options
        self.separator = dialect.separator(path, options, beside)
        self.width = self._measure(budget)
        text = dialect.lines(path, options.encoding)
        self.decimal = options.decimal or dialect.decimal_mark(text, self.separator)
        if not (head := self._head()):
            raise ValueError("the file is empty")
        self.head_rows = list(head)
        self.top = np.array(list(head.values()), dtype=object)
        self.read(*find_header(self.top, options.header, path.stem))

    def _measure(self, budget: Budget) -> int:
        """Charge the file to the budget before it is parsed, and return its width."""
        width = 1
        before = budget.spent
        for number, line in enumerate(dialect.lines(self.path, self.options.encoding), 1):
            bare = re.sub(r'"[^"]*"', "q", line) if '"' in line else line
            gaps = len(bare.split()) if self.separator == " " else bare.count(self.separator)
            width = max(width, gaps + 1)
            if width > MOST_COLUMNS:
                raise RefusedError(f"too large: {width:,} columns; the limit is {MOST_COLUMNS:,}")
            budget.spend(before + number * (width + ROW_COST) - budget.spent)
        return width

    def _head(self) -> dict[int, list[str]]:
        """The first rows by number. The later ones pass over samples that lack this view."""
        text = dialect.lines(self.path, self.options.encoding)
        half = dialect.HEAD // 2
        every = enumerate(csv.reader(text, delimiter=self.separator, skipinitialspace=True))
        stripped = ((k, list(map(str.strip, row))) for k, row in every)
        rows = ((k, row) for k, row in stripped if "".join(row) not in EMPTY)
        with parsing("a CSV"):
            head = dict(islice(rows, half))
            head |= islice(((k, row) for k, row in rows if sum(map(bool, row)) > 1), half)
        return {k: (row + [""] * self.width)[: self.width] for k, row in head.items()}

    def read(self, header: int | None, start: int) -> None:
        """Parse the samples, given the positions of the header and the first of them in `top`."""
        if start >= len(self.top):
            raise ValueError("there are no rows of data")
        self.header = header
        self.start = start
        self.first = self.top[start].tolist()
        first_row = self.head_rows[start]
        settings = PARSER | {"names": range(self.width)}
        settings |= {"sep": self.separator, "decimal": self.decimal, "skiprows": first_row}
        with parsing("a CSV"), self.path.open(encoding=self.options.encoding) as stream:
            frame = pd.read_csv(stream, **settings).copy()  # one block is faster than many columns
            if not frame.index.equals(pd.RangeIndex(len(frame))) or frame.isna().all(axis=None):
                raise ValueError("its quotes do not pair up")
        self.end_row = first_row + len(frame)
        frame = frame.dropna(how="all")
        self.rows = frame.index + first_row
        filled = frame.notna().to_numpy()
        self._convert(frame)
        lengths = self.width - filled[:, ::-1].argmax(axis=1)
        names = [] if header is None else [self.top[header, 0].lstrip("# "), *self.top[header, 1:]]
        room = max((k + 1 for k, name in enumerate(names) if name), default=0)
        is_one_short = bool(names) and room + 1 == lengths.min() and not names_samples(names[0])
        if is_one_short and self.is_distinct(0):
            names, room = ["", *names], room + 1  # R gives its row names no heading
        room = max(room, int(np.median(lengths))) if names else int(lengths[: dialect.HEAD].max())
        if (lengths > room).any():
            k = (lengths > room).argmax()
            raise ValueError(
                f"row {self.rows[k] + 1} has {lengths[k]} columns, and the table has {room}"
            )
        self.names = (names or [""] * room)[:room]
        self.is_used = filled.any(axis=0)
        self.ignored = {k for name in self.options.ignore or () for k in self.matching(name)}
        in_use = {k for k in range(room) if self.names[k] or self.is_used[k]}
        self.columns = sorted(in_use - self.ignored)

    def _convert(self, frame: pd.DataFrame) -> None:
        """pandas leaves a column as text if it has a word, a gap or a grouped number."""
        text = frame.select_dtypes(exclude=["number", "bool"]).columns
        numbers = frame.drop(columns=text).reindex(columns=frame.columns).to_numpy(float, True)
        self.numbers = numbers
        self.gaps = np.isnan(numbers)
        self.text = dict[int, Any]()
        is_long = frame.select_dtypes("integer").max() >= EXACT_INTEGERS  # such as a tweet's number
        for k in text.union(is_long.index[is_long]):
            self.text[k] = cells = frame[k].astype("string").str.strip().str.normalize("NFC")
            strings = cells.fillna("").tolist()
            numbers[:, k] = list(map(self._number, strings))
            self.gaps[:, k] = [bool(dialect.MISSING.fullmatch(cell or "-")) for cell in strings]

    def _number(self, cell: str) -> float:
        cell = {"true": "1", "false": "0"}.get(cell.lower(), cell.translate(PLAIN))
        spelt = cell if dialect.SPELT[self.decimal].fullmatch(cell) else ""
        return float(re.sub(rf"[^-+\deE{self.decimal}]", "", spelt).replace(",", ".") or "nan")

    def __len__(self) -> int:
        return len(self.rows)

    def matching(self, name: str) -> list[int]:
        """The columns of that name, or of that number from 1 or from -1."""
        width = len(self.names)
        if re.fullmatch(r"-?\d+", name) and (name not in self.names or self.names.count("0") > 1):
            return [(int(name) - (int(name) > 0)) % width] if 0 < abs(int(name)) <= width else []
        return [k for k, other in enumerate(self.names) if other and words(other) == words(name)]

    def cells(self, k: int) -> pd.Series:
        return self.text[k] if k in self.text else pd.Series(self.numbers[:, k])

    def is_distinct(self, k: int) -> bool:
        """Whether every sample has its own word or whole number in this column."""
        is_countable = k in self.text or are_whole(self.numbers[:, k])
        return is_countable and self.cells(k).nunique() == len(self)
