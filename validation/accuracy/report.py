"""An evaluation's result, as tables, as JSON, CSV and LaTeX, and as plots."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from cvxmetric.validation import tables
from cvxmetric.validation.accuracy import figures, layout
from cvxmetric.validation.accuracy.classifiers import CLASSIFIERS
from cvxmetric.validation.accuracy.differences import Difference
from cvxmetric.validation.accuracy.grids import described
from cvxmetric.validation.accuracy.scores import TOGETHER, Row, Scores
from cvxmetric.validation.files import PathLike

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FORMAT = 1


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation(Scores):
    """What `evaluate` returns. It prints as tables, in a terminal and in a notebook.

    Every table, file and plot says which rows have our additions. Each `to_` method but `to_dict`
    returns text and each `plot_` method a matplotlib figure, and saves it too if given a path.

    Attributes
    ----------
    name : str
        The data set's.
    classes : list
        The labels, sorted.
    y : array of int
        ``classes[y[i]]`` is the label of sample i.
    test_size : float
        The share of the samples in a test part.
    rows : tuple of Row
        All views together, then each view alone. `row` finds one by its title.
    protocol : Protocol
        The `splits` and their `description`, the `score`, the `classifier` and the `baseline`.
    unfinished : tuple of (method, view)
        The rows that Ctrl-C cut off.
    unlearned : Trial
        The scaled Euclidean distance on the first split, which the plots call "before".
    """

    def to_dict(self) -> dict[str, Any]:
        """Plain values; a number that is not finite becomes None."""
        protocol = self.protocol
        document = {
            "format": FORMAT,
            "data": self.name,
            "samples": len(self.y),
            "classes": [str(label) for label in self.classes],
            "seeds": self.seeds,
            "test_size": float(self.test_size),
            "splits": protocol.description,
            "score": protocol.score,
            "classifier": protocol.classifier,
            "baseline": protocol.baseline,
            "inner_folds": protocol.inner_folds or None,
            "unfinished": [{"method": method, "view": view} for method, view in self.unfinished],
            "rows": [_as_dict(row, self._from_baseline(row)) for row in self.rows],
        }
        return tables.json_ready(document)

    def to_json(self, path: PathLike | None = None) -> str:
        """The text of `to_dict`."""
        return tables.write_text(path, tables.json_text(self.to_dict()) + "\n")

    def to_csv(self, path: PathLike | None = None) -> str:
        """One line a row, with every digit."""
        protocol = self.protocol
        header = [
            *("method", "view"),
            *(f"{name} {what}" for name in CLASSIFIERS for what in ("mean", "std")),
            *("fit seconds", "proved gap", "status", "error"),
            *("form", "our additions", "score", "splits", "grid", "chosen"),
            *("baseline", "classifier", "difference", "95% low", "95% high", "p"),
        ]
        rows: list[list[tables.Cell]] = [
            [
                *(row.method, row.view or TOGETHER),
                *(figure(name) for name in CLASSIFIERS for figure in (row.mean, row.std)),
                *(row.fit_seconds, tables.json_ready(row.gap), row.status, row.error),
                *(row.form, "; ".join(row.additions), protocol.score, protocol.description),
                *(described(row.grid), layout.choices(row)),
                *(protocol.baseline, protocol.classifier, *self._from_baseline(row)),
            ]
            for row in self.rows
        ]
        return tables.write_text(path, tables.csv_text(header, rows))

    def to_latex(self, path: PathLike | None = None) -> str:
        """The printed tables, which need no package. The first caption lists our additions."""
        first, *others = layout.all_tables(self)
        caption = " ".join([first.title + ".", *layout.notes_on_figures(self)])
        parts = [first._replace(title=caption), *others]
        text = "\n".join(tables.latex_text(head, rows, title) for title, head, rows in parts)
        return tables.write_text(path, text)

    def plot_confusion(self, path: PathLike | None = None) -> Figure:
        """Each method's `confusion`, coloured by the share of the true class."""
        return figures.confusions(self, path)

    def plot_objective(self, path: PathLike | None = None) -> Figure:
        """Each solver's best objective and proved bound against iterations, on the first split."""
        return figures.objectives(self, path)

    def plot_convergence(self, path: PathLike | None = None) -> Figure:
        """The HM3L paper's Figure 2: the cost of each raw iterate of Algorithm 1, over the first.

        It is drawn for the first split, and needs a row such as "HM3L-published".
        """
        return figures.convergence(self, path)

    def plot_embedding(self, path: PathLike | None = None) -> Figure:
        """t-SNE maps of both parts of the first split, before learning and after each method."""
        return figures.embeddings(self, path)

    def _from_baseline(self, row: Row) -> Difference:
        if row.method == self.protocol.baseline or not layout.has_baseline(self, row.view):
            return Difference(*[math.nan] * 4)
        return self.difference(row.method, self.protocol.baseline, view=row.view)

    def _notes(self) -> list[str]:
        return [*layout.notes_on_figures(self), *layout.notes_on_fits(self)]

    def __repr__(self) -> str:
        parts = [
            f"{tables.printable(title)}\n{tables.plain_text(header, rows)}"
            for title, header, rows in layout.all_tables(self)
        ]
        return "\n\n".join([*parts, "\n".join(map(tables.printable, self._notes()))]).rstrip()

    def _repr_html_(self) -> str:
        return "".join(
            tables.html_text(header, rows, title, () if k else self._notes())
            for k, (title, header, rows) in enumerate(layout.all_tables(self))
        )


def _as_dict(row: Row, difference: Difference) -> dict[str, Any]:
    tuning = {
        "grid": [_plain(candidate) for candidate in row.grid],
        "chosen": [_plain(candidate) for candidate in row.chosen],
        "inner_scores": [trial.inner_scores for trial in row.trials],
    }
    return {
        "method": row.method,
        "view": row.view,
        "form": row.form or None,
        "additions": row.additions,
        "our_reading": row.our_reading,
        "accuracy": {
            name: {"mean": row.mean(name), "std": row.std(name), "splits": row.scores(name)}
            for name in CLASSIFIERS
            if row.scores(name)
        },
        "difference": None if math.isnan(difference.mean) else difference._asdict(),
        "tuning": tuning if row.grid else None,
        "raw_costs": row.trials[0].costs or None,
        "fit_seconds": row.fit_seconds,
        "gap": row.gap,
        "status": row.status or None,
        "error": row.error or None,
        "warnings": list(dict.fromkeys(note for trial in row.trials for note in trial.notes)),
    }


def _plain(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """A value that JSON cannot hold, such as a solver or infinity, becomes its text."""

    def plain(value: Any) -> Any:
        value = value.item() if isinstance(value, np.generic) else value
        return value if isinstance(value, str | int | float | None) else repr(value)

    return tables.json_ready({name: plain(value) for name, value in parameters.items()}, repr)
