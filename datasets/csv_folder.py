"""A folder with one CSV or TSV file a view: which files are the views and the labels."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cvxmetric.datasets import csv_alignment as alignment
from cvxmetric.datasets import naming
from cvxmetric.datasets.account import Account
from cvxmetric.datasets.arrays import are_whole
from cvxmetric.datasets.assembly import Labelled
from cvxmetric.datasets.csv_columns import Columns
from cvxmetric.datasets.label_variables import labels_or_none
from cvxmetric.datasets.limits import Budget, about
from cvxmetric.datasets.masks import without_masks
from cvxmetric.datasets.naming import PROSE, is_label_name, names_labels, stem, words
from cvxmetric.datasets.options import IGNORED, NOT_ASKED, Options, listed, only_labels, option
from cvxmetric.datasets.parts import ELSEWHERE, in_the_part_of, read_in_parts

LABELS, FEATURES = "could hold the labels", "lists the names of features"


class Folder:
    """Its files by name. Each is parsed when it is first needed."""

    def __init__(self, path: Path, options: Options, account: Account) -> None:
        self.options = options
        self.account = account
        self.budget = Budget()
        listing = sorted(path.iterdir(), key=lambda p: naming.in_counting_order(p.name))
        self.paths = {p.name: p for p in listing if not p.name.startswith((".", "~$"))}  # or locks
        self.text = [name for name, p in self.paths.items() if stem(name) != name and p.is_file()]
        for name in self.paths.keys() & (options.ignore or ()):
            account.leave(name, IGNORED, warn=False)
        usual = [name for name in self.text if name not in account and not PROSE.fullmatch(name)]
        tables = [name for name in usual if not name.lower().endswith(".txt")] or usual
        self.usual = [name for name in usual if name in tables or is_label_name(stem(name))]
        self.tables = dict[str, Columns]()
        self.used = set[str]()

    def read(self) -> Labelled:
        if not self.usual:
            raise ValueError(f"the folder has no .csv or .tsv file; it has {listed(self.paths)}")
        found = read_in_parts(self.usual, self.options, self.account, self._read_part)
        for name in set(self.options.ignore or ()).difference(self.paths):
            if not any(self.tables[file].matching(name) for file in self.used):
                raise ValueError(f"no file has a column {name!r} to ignore, or that whole name")
        for name in [name for name in self.paths if name not in self.used]:
            if name not in self.usual:
                self.account.leave(name, "is not a .csv or .tsv file", not PROSE.fullmatch(name))
            else:
                is_unasked = self.options.named_views and not is_label_name(name)
                why = NOT_ASKED if is_unasked else self._why_no_view(name) or ELSEWHERE
                self.account.leave(name, why, warn=why not in (FEATURES, NOT_ASKED))
        return found

    def _file(self, given: str) -> str:
        names = self.text if stem(given) != given else list(map(stem, self.text))
        return self.text[naming.find(given, names, "file")]

    def _table(self, name: str) -> Columns:
        if name not in self.tables:
            with about(name):
                beside = [self.paths[other] for other in self.usual]
                self.tables[name] = Columns(self.paths[name], self.options, self.budget, beside)
        return self.tables[name]

    def _why_no_view(self, name: str) -> str | None:
        base = naming.base_of(stem(name))
        if naming.FEATURE_LIST.fullmatch(words(base)):
            return FEATURES
        table = self._table(name)
        rest = sorted(set(table.columns).difference(table.name_columns(table.columns)))
        is_text = all(map(table.is_prose, rest))
        if not is_text and len(rest) > 1:  # one-hot labels, or a view even if it is called Y.csv
            is_one_hot = is_label_name(base) and labels_or_none(table.numbers[:, rest]) is not None
            return LABELS if is_one_hot else None
        if not is_text and not are_whole(table.numbers[:, rest]):
            return LABELS if names_labels(base) else None
        is_split = naming.names_splits(base) or (len(rest) == 1 and table.is_split(rest[0]))
        if is_split or naming.hints_at_indices(base):
            return "splits or numbers the samples"
        if is_text:
            return LABELS if any(map(table.repeats, rest)) else "has only text that never repeats"
        return LABELS if is_label_name(base) else None

    def _label_source(self, asked: str | None) -> tuple[str, str | None]:
        """The label file, and the label column if one is named."""
        standard = [name for name in self.usual if words(stem(name)) == "labels"]
        standard = standard or [name for name in self.usual if names_labels(stem(name))]
        if asked is None:
            if files := standard or [n for n in self.usual if self._why_no_view(n) == LABELS]:
                return only_labels(files, self.usual, "file"), None
            headings = {h for n in self.usual for h in self._table(n).names if len(h) > 2}
            named = list(filter(names_labels, headings))
            if len(named) != 1:
                raise ValueError(
                    f"cannot tell which file holds the labels among {listed(self.usual)}; name it "
                    f"with {option('labels', 'NAME')}, or name a column, such as a file's last "
                    f"with {option('labels', f'{self.usual[0]}:-1')}"
                )
            asked = named[0]
        if any(words(asked) in (words(name), words(stem(name))) for name in self.text):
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
        tables = {name: self._table(name) for name in [source, *files]}
        labels, *others = tables.values()
        alignment.settle_headers(labels, others or [labels])
        keyed = alignment.keyed(labels, others)
        for name, table in tables.items():
            with about(name):
                table.open(self.account, f"{name}: ")
                key = set(table.columns[:1] if table in keyed else ())
                if table is labels:
                    y = _labels(table, name, column, key)
                table.take_sample_names(key.intersection(table.free))
        if column and not options.named_views and _is_view_too(labels, column):
            files = [name for name in self.text if name in tables]
            if options.labels:
                self.account.note(f"{source} is a view too; to leave it out, give views (--views)")
        elif source not in files:
            labels.leave(labels.free, f"is not used; to read it, list {source} in views (--views)")
        if not files or len(set(map(stem, files))) < len(files):
            raise ValueError(
                f"the views must be files with different names beside {source}, not "
                f"{listed(files)}; choose them, as in {option('views', files[:1] or ['A'])}"
            )
        views = {}
        for name, table in ((name, tables[name]) for name in files):
            with about(name):
                copy = table.matching(column) if column and names_labels(column) else []
                if copy and not table.samples and not np.array_equal(table.categories(copy[0]), y):
                    raise ValueError(f"it and {source} have different labels, so different samples")
                views[name] = alignment.samples_of(table, labels, len(y))
        self.used.update(tables)
        views = without_masks(alignment.aligned(views, tables), options, self.account)
        self.account.read_as |= dict.fromkeys(views, "views")
        titles = {stem(name): list(map(tables[name].source, tables[name].free)) for name in views}
        return Labelled({stem(name): view for name, view in views.items()}, y, titles)


def _is_view_too(table: Columns, column: str) -> bool:
    """Whether the file with the label column is like the others, or describes the samples."""
    name = words(table.path.stem)
    describes = is_label_name(name) or name == words(column) or naming.METADATA.search(name)
    return bool(table.free) and not describes and not any(map(table.is_prose, table.free))


def _labels(table: Columns, file: str, column: str | None, key: set[int]) -> NDArray[Any]:
    """A column that is named or is the only choice; or else a row, or a one-hot matrix."""
    if column or len(table.columns) == 1:
        return table.labels(table.column(column) if column else table.columns[0])
    unnamed = [k for k in table.columns if not names_labels(table.names[k])]
    taken = {*table.name_columns(unnamed), *key}
    columns = [k for k in table.columns if table.is_used[k] and k not in taken]
    y = labels_or_none(table.numbers[:, columns]) if columns[1:] and len(table) > 1 else None
    if len(table) == 1:
        columns = table.columns
        y = np.concatenate(list(map(table.categories, columns)))
    if y is not None:
        table.take(columns, None)
        table.account.read_as[file] = "labels"
        return y
    columns = [k for k in columns if naming.hints_at_labels(table.names[k])] or columns
    columns = list(filter(table.repeats, columns)) or columns or table.columns
    choices = [f"{file}:{table.title(k)}" for k in columns]
    only_labels(choices, choices, "column")
    return table.labels(columns[0])
