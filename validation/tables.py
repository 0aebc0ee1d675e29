"""The one way from a result to a printed table, a pandas frame, CSV, HTML, LaTeX and JSON."""

from __future__ import annotations

import html
import json
import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from decimal import ROUND_CEILING, ROUND_FLOOR, Context
from typing import TYPE_CHECKING, Any, Literal

from cvxmetric.validation.files import PathLike, atomic
from cvxmetric.validation.labels import for_latex, printable

if TYPE_CHECKING:
    import pandas as pd

FORMULA_STARTS = ("=", "+", "-", "@")  # of text that a spreadsheet would run
PAGE_CHARACTERS = 75  # about what fits across a page at LaTeX's normal size
SHRUNK_TO_FIT = (  # a table in box 0, if it is too wide and the document has loaded graphicx
    r"\ifdefined\resizebox\ifdim\wd0>\linewidth\sbox0{\resizebox{\linewidth}{!}{\usebox0}}\fi\fi"
)


@dataclass(frozen=True)
class Number:
    """A cell with a value for frames and a text for readers. The highest `merit` is set in bold."""

    value: float
    text: str
    merit: float = math.nan

    @classmethod
    def of(
        cls, value: float, style: str, best: Literal["lowest", "highest"] | None = None
    ) -> Number:
        """Values that read alike have the same merit. One that is not finite has none."""
        text = number(value, style)
        if best is None or not math.isfinite(value):
            return cls(value, text)
        return cls(value, text, float(text) if best == "highest" else -float(text))


Cell = str | Number | None  # None is missing
Records = tuple[Sequence[str], Iterable[Sequence[Any]]]  # headings, and rows of plain values


class Tabular:
    """A result that prints as tables, and gives a frame, CSV and LaTeX."""

    def _table(self) -> Table:
        """The result, with every column that may be chosen."""
        raise NotImplementedError

    def _printed(self) -> list[Table]:
        return [self._table()]

    def _chosen(self, columns: Sequence[str]) -> Table:
        return self._table().select(columns)

    def _compared(self, column: str | None) -> Table:
        """What `compare` needs: the keys, then this column or the usual one."""
        raise ValueError(
            f"compare takes results of evaluate, sweep or cross_check, not a {type(self).__name__}"
        )

    def _records(self) -> Records:
        table = self._table()
        return table.header, ([_value(cell) for cell in row] for row in table.rows)

    def to_frame(self) -> pd.DataFrame:
        """One line per row, with every digit.

        Returns
        -------
        pandas.DataFrame
        """
        import pandas as pd

        header, rows = self._records()
        return pd.DataFrame(list(rows), columns=header)

    def to_csv(self, path: PathLike | None = None) -> str:
        """The lines of `to_frame`. Text that a spreadsheet would run gets a leading apostrophe.

        Parameters
        ----------
        path : str or path, optional
            Where to write the text as well.

        Returns
        -------
        str
        """
        import pandas as pd

        header, rows = self._records()
        cells = [[_inert(value) for value in row] for row in rows]
        # As objects, whole numbers stay whole beside a missing value.
        frame = pd.DataFrame(cells, columns=[_inert(name) for name in header], dtype=object)
        return write_text(path, frame.to_csv(index=False, lineterminator="\r\n"))

    def to_latex(
        self,
        path: PathLike | None = None,
        *,
        columns: str | Sequence[str] | None = None,
        caption: str | None = None,
        label: str | None = None,
    ) -> str:
        r"""The printed tables for LaTeX's booktabs package, with the best figures in bold.

        Names and the caption stay plain text, except for mathematics between ``\(`` and ``\)``.

        Parameters
        ----------
        path : str or path, optional
            Where to write the text as well.
        columns : str or list of str, optional
            Give one table with only these printed columns, after those that name the rows.
        caption, label : str, optional
            Those of the first table. Without either, most results give a bare `tabular`.

        Returns
        -------
        str
        """
        if columns is None:
            first, *others = self._printed()
        else:
            first = self._chosen([columns] if isinstance(columns, str) else columns)
            others = []
        if caption is not None:
            first = replace(first, caption=caption)
        return write_text(path, "\n".join([_latex(first, label), *map(_latex, others)]))

    def __repr__(self) -> str:
        return "\n\n".join(map(_plain, self._printed()))

    def _repr_html_(self) -> str:
        return "".join(map(_html, self._printed()))


@dataclass(frozen=True, eq=False, repr=False)
class Table(Tabular):
    """Figures as they are shown. It prints, and has `to_frame`, `to_csv` and `to_latex`."""

    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    names: tuple[str, ...] = ()  # the columns that name a method or a solver
    contest: tuple[str, ...] = ()  # rows compete for bold only with those that agree in these
    title: str = ""  # printed above
    notes: Sequence[str] = ()  # printed below, and comments in LaTeX
    caption: str | None = None  # in LaTeX
    comments: Sequence[str] = ()  # in LaTeX alone

    def _table(self) -> Table:
        return self

    def select(self, columns: Sequence[str]) -> Table:
        """The same table with only these columns, after those that name the rows."""
        for column in columns:
            if column not in self.header:
                raise ValueError(f"there is no column {column!r}; known: {', '.join(self.header)}")
        header = list(dict.fromkeys([*self.contest, *self.names, *columns]))
        places = [self.header.index(column) for column in header]
        return replace(self, header=header, rows=[[row[k] for k in places] for row in self.rows])


def compare(results: Any, column: str | None = None) -> Table:
    """A row for each method or solver, and a column for each data set or instance.

    Parameters
    ----------
    results : result, or list of results
        Those of `evaluate`, of `sweep` or of `cross_check`, all of one kind. An evaluation with
        `view_groups` gives a column for each group.
    column : str, optional
        The printed column that fills the cells, such as "linear SVM", "mAP" or "iterations". By
        default it is the evaluation's classifier, or the solvers' seconds.

    Returns
    -------
    Table
        It prints, and has `to_frame`, `to_csv` and `to_latex`. Each column's best is bold.
    """
    listed = list(results) if isinstance(results, list | tuple) else [results]
    if len(set(map(type, listed))) != 1 or not isinstance(listed[0], Tabular):
        raise ValueError(
            "compare takes a result of evaluate, sweep or cross_check, or a list of one kind"
        )
    parts = [result._compared(column) for result in listed]
    depth, names = len(parts[0].contest), parts[0].names
    cells: dict[tuple, dict[tuple, Cell]] = {}
    for part in parts:
        for row in part.rows:
            contest, rival = tuple(row[:depth]), tuple(row[depth : depth + len(names)])
            if contest in cells.setdefault(rival, {}):
                raise ValueError(f"{rival[0]} has two results on {contest[0]}: rename one of them")
            cells[rival][contest] = row[-1]
    contests = _unique(tuple(row[:depth]) for part in parts for row in part.rows)
    titles = _unique(part.title for part in parts)
    if len(titles) > 1:  # the results were measured in different ways
        titles = [f"{part.rows[0][0]}: {part.title}" for part in parts if part.rows]
    return Table(
        [*names, *_headings(contests)],
        [[*rival, *(found.get(contest) for contest in contests)] for rival, found in cells.items()],
        names,
        title="\n".join(titles),
        notes=_unique(note for part in parts for note in part.notes),
        caption=re.sub(r"\b1e-0?(\d+)\b", r"\\(10^{-\1}\\)", "; ".join(titles) + "."),
        comments=_unique(comment for part in parts for comment in part.comments),
    )


def _headings(contests: list[tuple]) -> list[str]:
    """Only the keys that differ between the columns: the data set, the group of views, or both."""
    varying = [k for k, keys in enumerate(zip(*contests, strict=True)) if len(set(keys)) > 1]
    return [": ".join(contest[k] for k in varying or [0]) for contest in contests]


def _unique(items: Iterable[Any]) -> list[Any]:
    return list(dict.fromkeys(items))


def write_text(path: PathLike | None, text: str) -> str:
    """Write UTF-8 atomically, with the line ends as they are, if there is a path. Return it."""
    if path is not None:
        with atomic(path) as scratch:
            scratch.write_text(text, encoding="utf-8", newline="")
    return text


def json_text(document: Any) -> str:
    return json.dumps(json_ready(document), indent=2)


def json_ready(value: Any, not_finite: Callable[[float], Any] = lambda _: None) -> Any:
    """JSON has no NaN or infinity, so each becomes None, however deep in dicts and lists."""
    if isinstance(value, dict):
        return {name: json_ready(part, not_finite) for name, part in value.items()}
    if isinstance(value, list | tuple):
        return [json_ready(part, not_finite) for part in value]
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else not_finite(value)
    return value


def outwards(lower: float, upper: float) -> tuple[str, str]:
    """Two bounds to nine digits, rounded so that they still hold."""
    low = Context(prec=9, rounding=ROUND_FLOOR).create_decimal(lower + 0.0)
    high = Context(prec=9, rounding=ROUND_CEILING).create_decimal(upper + 0.0)
    return f"{float(low):.9g}", f"{float(high):.9g}"


def number(value: float, style: str) -> str:
    """A number in this format, or a dash if it is not finite."""
    return format(value, style) if math.isfinite(value) else "-"


def _value(cell: Cell) -> Any:
    return cell.value if isinstance(cell, Number) else cell


def _inert(value: Any) -> Any:
    runs = isinstance(value, str) and value.lstrip().startswith(FORMULA_STARTS)
    return "'" + value if runs else value


def _texts(table: Table) -> list[list[str]]:
    return [
        [cell.text if isinstance(cell, Number) else cell or "-" for cell in row]
        for row in table.rows
    ]


def _numeric(table: Table) -> list[bool]:
    return [any(isinstance(row[k], Number) for row in table.rows) for k in range(len(table.header))]


def _aligned(table: Table) -> list[str]:
    """The header and the rows as lines for a terminal, with numbers on the right. None is cut."""
    lines = [[printable(text) for text in row] for row in (table.header, *_texts(table))]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    sides = [">" if numeric else "<" for numeric in _numeric(table)]
    styles = [f"{side}{width}" for side, width in zip(sides, widths, strict=True)]
    return ["  ".join(map(format, line, styles)).rstrip() for line in lines]


def _plain(table: Table) -> str:
    above = [printable(line) for line in table.title.splitlines()]
    below = [printable(line) for note in table.notes for line in note.split("\n")]
    return "\n".join([*above, *_aligned(table), *below])


def _html(table: Table) -> str:
    import pandas as pd

    def paragraphs(texts: Iterable[str]) -> str:
        return "".join(f"<p>{html.escape(text)}</p>" for text in texts if text)

    frame = pd.DataFrame(_texts(table), columns=table.header)
    body = frame.to_html(index=False, border=0, escape=True)
    return paragraphs([table.title]) + body + paragraphs(table.notes)


def _latex(table: Table, label: str | None = None) -> str:
    import pandas as pd

    best = _best(table)
    cells = [
        [r"\bfseries\boldmath " * ((i, k) in best) + _typeset(cell) for k, cell in enumerate(row)]
        for i, row in enumerate(table.rows)
    ]
    frame = pd.DataFrame(cells, columns=[for_latex(heading) for heading in table.header])
    styler = frame.style.hide(axis="index")
    floats = table.caption is not None or label is not None
    text = styler.to_latex(
        column_format="".join("r" if numeric else "l" for numeric in _numeric(table)),
        hrules=True,
        caption=table.caption and for_latex(table.caption),
        label=label,
        position_float="centering" if floats else None,
    )
    if floats:
        text = _fitted(text, max(map(len, _aligned(table))))
    comments = (" ".join(printable(note).split()) for note in (*table.comments, *table.notes))
    return "".join(f"% {comment}\n" for comment in comments if comment) + text


def _fitted(text: str, characters: int) -> str:
    """The same float, whose `tabular` is made to fit the line."""
    smaller = r"\footnotesize\setlength{\tabcolsep}{3pt}" * (characters > PAGE_CHARACTERS)
    # LaTeX's own classes leave no space under a caption.
    text = text.replace(r"\begin{tabular}", r"\smallskip" + smaller + r"\sbox0{\begin{tabular}")
    return text.replace(r"\end{tabular}", f"\\end{{tabular}}}}\n{SHRUNK_TO_FIT}\n\\usebox0")


def _typeset(cell: Cell) -> str:
    """With true minus signs and powers of ten in numbers."""
    if not isinstance(cell, Number):
        return for_latex(cell) if cell else "--"
    if cell.text in ("-", "inf"):
        return "--" if cell.text == "-" else r"$\infty$"
    text = re.sub(r"(?<!e)-(?=\d)", "$-$", cell.text.replace("±", r"\,$\pm$\,"))
    return re.sub(r"e([+-]\d+)", lambda power: rf"${{}}\times10^{{{int(power[1])}}}$", text)


def _best(table: Table) -> set[tuple[int, int]]:
    """The row and column of each cell that wins among at least two rows of its contest."""
    keys = [table.header.index(column) for column in table.contest]
    contests = defaultdict(list)
    for i, row in enumerate(table.rows):
        contests[tuple(row[k] for k in keys)].append(i)
    best = set()
    for rivals in contests.values():
        for k in range(len(table.header)) if len(rivals) > 1 else ():
            cells = {i: table.rows[i][k] for i in rivals}
            merits = {i: cell.merit for i, cell in cells.items() if isinstance(cell, Number)}
            top = max(filter(math.isfinite, merits.values()), default=None)
            best |= {(i, k) for i in merits if merits[i] == top}
    return best
