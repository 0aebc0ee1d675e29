"""One CSV file as columns of numbers and of text, parsed by pandas."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.lib import NumpyVersion
from numpy.typing import NDArray

from cvxmetric.datasets import csv_dialect as dialect
from cvxmetric.datasets.arrays import are_whole
from cvxmetric.datasets.csv_header import find_header
from cvxmetric.datasets.limits import Budget, RefusedError, parsing
from cvxmetric.datasets.naming import names_samples, words
from cvxmetric.datasets.options import Options, either

MOST_COLUMNS = 200_000
ROW_COST = 50  # a row's bookkeeping, in numbers
EMPTY = ["", "\t", "```", "```csv"]  # a table may be pasted with its Markdown fence
PLAIN = str.maketrans("\u2212\uff0d\uff0e", "--.")  # typographic and full-width signs
# Older versions of pandas may round the last digit wrongly unless asked not to.
EXACT = {"float_precision": "round_trip"} if NumpyVersion(pd.__version__) < "3.1.0" else {}


class Table:
    """Columns are known by their position in the file, and rows by their number, both from 0."""

    def __init__(
        self, path: Path, options: Options, budget: Budget, neighbours: Sequence[Path] = ()
    ) -> None:
        self.path, self.options = path, options
        self.separator, self.decimal = dialect.detect(path, options, neighbours)
        self.width, head_length = self._measure(budget)
        head = self._parse(nrows=head_length, dtype=object)
        # Samples that lack this view do not show the layout, so the later rows are the fullest.
        counts, half = head.notna().sum(axis=1).loc[lambda count: count > 0], dialect.HEAD // 2
        self.head_rows = counts.index[:half].union(counts.iloc[half:].nlargest(half).index)
        self.top = np.frompyfunc(str.strip, 1, 1)(head.loc[self.head_rows].to_numpy(na_value=""))
        self.read(*find_header(self.top, options.header, path.stem))

    def _measure(self, budget: Budget) -> tuple[int, int | None]:
        """Charge the file before it is parsed. Return its width, and the lines of its head."""
        width, spent, separator, full = 1, 0, self.separator, list[int]()
        for number, line in enumerate(dialect.lines(self.path, self.options.encoding), 1):
            bare = re.sub(r'"[^"]*"', "q", line) if '"' in line else line
            gaps = len(bare.split()) if separator == " " else bare.count(separator)
            if (width := max(width, gaps + 1)) > MOST_COLUMNS:
                raise RefusedError(f"too large: {width:,} columns; the limit is {MOST_COLUMNS:,}")
            budget.spend(number * (width + ROW_COST) - spent)
            spent = number * (width + ROW_COST)
            if len(full) < dialect.HEAD and separator in bare.strip(f"{separator} \n"):
                full.append(number)
        return width, full[-1] if len(full) == dialect.HEAD else None

    def _parse(self, **settings: Any) -> pd.DataFrame:
        with parsing("a CSV"), self.path.open(encoding=self.options.encoding) as stream:
            settings |= {"sep": self.separator, "decimal": self.decimal, "skipinitialspace": True}
            settings |= {"keep_default_na": False, "na_values": EMPTY, "low_memory": False}
            names = range(self.width)
            frame = pd.read_csv(stream, names=names, skip_blank_lines=False, **settings, **EXACT)
            if not frame.index.equals(pd.RangeIndex(len(frame))) or frame.isna().all(axis=None):
                raise ValueError("it has no cells, or its quotes do not pair up")
        return frame

    def read(self, header: int | None, start: int) -> None:
        """Parse the samples, given the positions of the header and the first of them in `top`."""
        if start >= len(self.top):
            raise ValueError("there are no rows of data")
        self.header, self.start, self.first = header, start, self.top[start].tolist()
        first_row = int(self.head_rows[start])
        frame = self._parse(skiprows=first_row)
        self.end_row = first_row + len(frame)
        self.frame = frame.set_axis(frame.index + first_row).dropna(how="all")
        filled = self.frame.notna().to_numpy()
        lengths = self.width - filled[:, ::-1].argmax(axis=1)
        names = [] if header is None else [self.top[header, 0].lstrip("# "), *self.top[header, 1:]]
        room = max((k + 1 for k, name in enumerate(names) if name), default=0)
        self.text = {k for k, dtype in enumerate(self.frame.dtypes) if dtype.kind not in "biuf"}
        is_one_short = bool(names) and room + 1 == lengths.min() and not names_samples(names[0])
        if is_one_short and self.is_distinct(0):
            names, room = ["", *names], room + 1  # R gives its row names no heading
        room = max(room, int(np.median(lengths))) if names else int(lengths[: dialect.HEAD].max())
        if (lengths > room).any():
            row, length = self.frame.index[lengths > room][0], lengths[lengths > room][0]
            raise ValueError(f"row {row + 1} has {length} columns, and the table has {room}")
        self.names = (names or [""] * room)[:room]
        self.empty = set(np.flatnonzero(~filled.any(axis=0)).tolist())
        self.ignored = {k for name in self.options.ignore or () for k in self.matching(name)}
        blank = {k for k in self.empty if k < room and not self.names[k]} | self.ignored
        self.columns = [k for k in range(room) if k not in blank]

    def __len__(self) -> int:
        return len(self.frame)

    def title(self, k: int) -> str:
        """What an option calls the column."""
        return self.names[k] or str(k + 1)

    def cell(self, row: int, k: int) -> str:
        return f"row {self.frame.index[row] + 1}, column {self.title(k)!r}"

    def matching(self, name: str) -> list[int]:
        """The columns of that name, or of that number from 1 or from -1."""
        if re.fullmatch(r"-?\d+", name) and name not in self.names:
            number, width = int(name), len(self.names)
            return [(number - (number > 0)) % width] if 0 < abs(number) <= width else []
        return [k for k, other in enumerate(self.names) if other and words(other) == words(name)]

    def strings(self, k: int) -> pd.Series:
        return self.frame[k].astype("string").fillna("").str.strip().str.normalize("NFC")

    def gaps(self, k: int) -> NDArray[np.bool_]:
        """Which cells are empty, or say that they are."""
        return np.array([not c or bool(dialect.MISSING.fullmatch(c)) for c in self.strings(k)])

    def numbers(self, k: int) -> NDArray[np.float64]:
        """The column as numbers, with NaN for each cell that is none."""
        if k not in self.text:
            return self.frame[k].to_numpy(dtype=np.float64)
        cells = (
            self.strings(k).str.lower().str.translate(PLAIN).replace({"true": "1", "false": "0"})
        )
        spelt = (c if dialect.SPELT[self.decimal].fullmatch(c) else "" for c in cells)
        plain = (re.sub(rf"[^-+\de{self.decimal}]", "", c).replace(",", ".") for c in spelt)
        return np.array([float(cell or "nan") for cell in plain])

    def is_distinct(self, k: int) -> bool:
        """Whether every sample has its own word or whole number in this column."""
        is_countable = k in self.text or are_whole(self.numbers(k))
        return is_countable and self.frame[k].nunique() == len(self)

    def header_question(self) -> ValueError:
        row = f"row {self.frame.index[0] + 1} ({', '.join(filter(None, self.first[:5]))})"
        return ValueError(f"{row} could be a header or a sample; {either('header')}")
