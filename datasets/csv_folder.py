"""A folder with one CSV or TSV file a view: which files are the views and the labels."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cvxmetric.datasets import naming
from cvxmetric.datasets.account import Account
from cvxmetric.datasets.arrays import are_whole
from cvxmetric.datasets.assembly import Labelled
from cvxmetric.datasets.csv_alignment import aligned, keyed_files, settle_headers
from cvxmetric.datasets.csv_columns import Columns
from cvxmetric.datasets.label_variables import labels_or_none
from cvxmetric.datasets.limits import Budget, about
from cvxmetric.datasets.masks import without_masks
from cvxmetric.datasets.naming import is_label_name, names_labels, stem, words
from cvxmetric.datasets.options import IGNORED, NOT_ASKED, Options, listed, only_labels, option
from cvxmetric.datasets.parts import ELSEWHERE, in_the_part_of, read_in_parts

PROSE = re.compile(r"(?i)(readme|licen[cs]e|citation|changelog)\b.*|.*\.(md|py|m|r|pdf|png|ipynb)")
FEATURE_LIST = re.compile(r"(.* )?((feat(ure)?s?|col(umn)?|var|gene) ?(names?|ids?|list)|vocab.*)")
METADATA = re.compile(r"info|meta|sample|subject|patient|pheno|clinical|annot|design|demograph")
LABELS, FEATURES = "could hold the labels", "lists the names of features"


class Folder:
    """Its files by name. Each is parsed when it is first needed."""

    def __init__(self, path: Path, options: Options, account: Account) -> None:
        self.options, self.account, self.budget = options, account, Budget()
        listing = sorted(path.iterdir(), key=lambda p: naming.in_counting_order(p.name))
        self.paths = {p.name: p for p in listing if not p.name.startswith((".", "~$"))}  # or locks
        self.text = [name for name, p in self.paths.items() if stem(name) != name and p.is_file()]
        for name in self.paths.keys() & (options.ignore or ()):
            account.leave(name, IGNORED, warn=False)
        usual = [name for name in self.text if name not in account and not PROSE.fullmatch(name)]
        tables = [name for name in usual if not name.lower().endswith(".txt")] or usual
        self.usual = [name for name in usual if name in tables or names_labels(stem(name))]
        self.tables: dict[str, Columns] = {}
        self.used: set[str] = set()

    def read(self) -> Labelled:
        if not self.usual:
            raise ValueError(f"the folder has no .csv or .tsv file; it has {listed(self.paths)}")
        found = read_in_parts(self.usual, self.options, self.account, self._read_part)
        for name in set(self.options.ignore or ()).difference(self.paths):
            if not any(self.tables[file].matching(name) for file in self.used):
                raise ValueError(f"no file has a column {name!r} to ignore, or that whole name")
        for name in [name for name in self.paths if name not in self.used]:
            if name not in self.usual:
                is_data = self.paths[name].is_file() and not PROSE.fullmatch(name)
                self.account.leave(name, "is not a .csv or .tsv file", is_data)
            elif self.options.named_views and not is_label_name(name):
                self.account.leave(name, NOT_ASKED, warn=False)
            else:
                why = self._why_no_view(name) or ELSEWHERE
                self.account.leave(name, why, warn=why != FEATURES)
        return found

    def _called(self, given: str, among: list[str]) -> list[str]:
        return [name for name in among if words(given) in (words(name), words(stem(name)))]

    def _file(self, given: str) -> str:
        names = self.text if stem(given) != given else list(map(stem, self.text))
        return self.text[naming.find(given, names, "file")]

    def _table(self, name: str) -> Columns:
        if name not in self.tables:
            with about(name):
                neighbours = [self.paths[other] for other in self.usual]
                self.tables[name] = Columns(self.paths[name], self.options, self.budget, neighbours)
        return self.tables[name]

    def _why_no_view(self, name: str) -> str | None:
        if FEATURE_LIST.fullmatch(words(base := naming.base_of(stem(name)))):
            return FEATURES
        table = self._table(name)
        rest = sorted(set(table.columns).difference(table.name_columns(table.columns)))
        is_whole = len(rest) == 1 and are_whole(table.numbers(rest[0]))
        is_text = all(map(table.is_prose, rest))
        if (is_whole or is_text) and (naming.names_splits(base) or naming.hints_at_indices(base)):
            return "splits or numbers the samples"
        if is_text:
            return LABELS if any(map(table.repeats, rest)) else "has only text that never repeats"
        if rest[1:] and is_label_name(base):  # one-hot, or a view such as Y.csv
            return None if labels_or_none(table.frame[rest].to_numpy()) is None else LABELS
        return LABELS if names_labels(base) or (is_label_name(base) and is_whole) else None

    def _label_source(self, asked: str | None) -> tuple[str, str | None]:
        """The label file, and the label column if one is named."""
        standard = self._called("labels", self.usual)
        standard = standard or [name for name in self.usual if names_labels(stem(name))]
        if asked is None:
            if files := standard or [n for n in self.usual if self._why_no_view(n) == LABELS]:
                return only_labels(files, self.usual, "file"), None
            headings = {h for n in self.usual for h in self._table(n).names if len(h) > 2}
            if len(named := list(filter(names_labels, headings))) != 1:
                raise ValueError(
                    f"cannot tell which file holds the labels among {listed(self.usual)}; name it "
                    f"with {option('labels', 'NAME')}, or name a column, such as a file's last "
                    f"with {option('labels', f'{self.usual[0]}:-1')}"
                )
            asked = named[0]
        if self._called(asked, self.text):
            return self._file(asked), None
        if Path(asked).is_file():
            name = next((name for name in self.text if self.paths[name].samefile(asked)), asked)
            self.paths[name] = Path(asked)
            return name, None
        file, _, column = asked.partition(":")
        if not column and stem(asked) == asked:
            for name in standard or (n for n in self.usual if self._table(n).matching(asked)):
                return name, asked
        return self._file(file), column or None

    def _read_part(self, options: Options) -> Labelled:
        source, column = self._label_source(options.labels)
        own = [name for name in in_the_part_of(source, self.usual) if name != source]
        files = list(map(self._file, options.named_views))
        files = files or [name for name in own if not self._why_no_view(name)]
        if source in files and column is None:
            raise ValueError(f"{source} holds the labels, so it cannot be a view")
        if not (files or column):
            raise ValueError(f"there is no file of features beside {source}")
        tables = {name: self._table(name) for name in [source, *files]}
        settle_headers(tables, source)
        keyed, names, values = keyed_files(tables, source), {}, {}
        for name, table in tables.items():
            with about(name):
                table.open(self.account, f"{name}: ")
                if name == source:
                    y = _labels(table, name, column, name in keyed)
                names[name] = table.sample_names(name in keyed and table.columns[0] in table.free)
        if column and not options.named_views and _is_view_too(tables[source], column):
            files = [name for name in self.text if name in tables]
            if options.labels:
                self.account.note(f"{source} is a view too; to leave it out, give views (--views)")
        elif source not in files:
            why = "is not used; its file is a view only if listed in views (--views)"
            tables[source].leave(tables[source].free, why)
        if not files or len(set(map(stem, files))) < len(files):
            raise ValueError(
                f"the views must be files with different names, not {listed(files)}; "
                f"choose them, as in {option('views', files[:1] or ['A'])}"
            )
        for name in files:
            table = tables[name]
            copy = table.matching(column) if column and names_labels(column) else []
            if copy and not names[name] and not np.array_equal(table.categories(copy[0]), y):
                raise ValueError(f"{source} and {name} have different labels, so different samples")
            with about(name):
                values[name] = table.values(table.features())
        self.used.update(tables)
        views = without_masks(aligned(values, names, tables, source, len(y)), options, self.account)
        self.account.read_as |= dict.fromkeys(views, "views")
        titles = {stem(name): list(map(tables[name].source, tables[name].free)) for name in views}
        return Labelled({stem(name): view for name, view in views.items()}, y, titles)


def _is_view_too(table: Columns, column: str) -> bool:
    """Whether the file with the label column is like the others, or describes the samples."""
    name = words(table.path.stem)
    describes = is_label_name(name) or name == words(column) or METADATA.search(name)
    return bool(table.free) and not describes and not any(map(table.is_prose, table.free))


def _labels(table: Columns, file: str, column: str | None, is_keyed: bool) -> NDArray[Any]:
    columns = table.columns if column is None else [table.column(column)]
    if len(columns) > 1:
        unnamed = [k for k in columns if not names_labels(table.names[k])]
        taken = {*table.name_columns(unnamed), *table.empty, *columns[:1] * is_keyed}
        y: NDArray[Any] | None
        if len(table) == 1 and len(columns) >= naming.NO_COINCIDENCE:  # a row vector
            y = np.concatenate(list(map(table.categories, columns)))
        else:
            columns = [k for k in columns if k not in taken]
            y = labels_or_none(table.frame[columns].to_numpy()) if columns[1:] else None  # one-hot
        if y is not None:
            table.take(columns, None)
            table.account.read_as[file] = "labels"
            return y
        columns = [k for k in columns if naming.hints_at_labels(table.names[k])] or columns
        columns = list(filter(table.repeats, columns)) or columns or table.columns
    choices = [f"{file}:{table.title(k)}" for k in columns]
    only_labels(choices, choices, "column")
    return table.labels(columns[0])
