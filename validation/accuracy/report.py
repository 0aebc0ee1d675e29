"""An evaluation's result, as a table, as JSON, CSV and LaTeX, and as plots."""

from __future__ import annotations

import json
import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from cvxmetric.validation import tables
from cvxmetric.validation.accuracy import figures
from cvxmetric.validation.accuracy.classifiers import CLASSIFIERS
from cvxmetric.validation.accuracy.scores import TOGETHER, Row, Scores, row_title, spread
from cvxmetric.validation.files import PathLike

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FORMAT = 1


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation(Scores):
    """What `evaluate` returns."""

    def to_dict(self) -> dict[str, Any]:
        """Plain values; a number that is not finite becomes None."""
        return {
            "format": FORMAT,
            "data": self.name,
            "samples": len(self.y),
            "classes": [str(label) for label in self.classes],
            "seeds": self.seeds,
            "test_size": float(self.test_size),
            "rows": [_as_dict(row) for row in self.rows],
        }

    def to_json(self, path: PathLike | None = None) -> str:
        """The text of `to_dict`. Like the CSV and LaTeX, it is also saved if a path is given."""
        return _saved(json.dumps(self.to_dict(), indent=2, allow_nan=False) + "\n", path)

    def to_csv(self, path: PathLike | None = None) -> str:
        scores = [f"{name} {what}" for name in CLASSIFIERS for what in ("mean", "std")]
        header = ["method", "view", *scores, "fit seconds", "proved gap", "status", "error"]
        rows: list[list[tables.Cell]] = [
            [
                *(row.method, row.view or TOGETHER),
                *(figure(name) for name in CLASSIFIERS for figure in (row.mean, row.std)),
                *(row.fit_seconds, _finite(row.gap), row.status, row.error),
            ]
            for row in self.rows
        ]
        return _saved(tables.csv_text(header, rows), path)

    def to_latex(self, path: PathLike | None = None) -> str:
        parts = (tables.latex_text(head, rows, title) for title, head, rows in self._tables())
        return _saved("\n".join(parts), path)

    def plot_confusion(self, path: PathLike | None = None) -> Figure:
        """Each method's `confusion`. Like the other plots, it is saved if a path is given."""
        return figures.confusions(self, path)

    def plot_objective(self, path: PathLike | None = None) -> Figure:
        """Each solver's objective and proved bound against iterations, on the first split."""
        return figures.objectives(self, path)

    def plot_embedding(self, path: PathLike | None = None) -> Figure:
        """t-SNE maps of the first split's test samples, before learning and after each method."""
        return figures.embeddings(self, path)

    def _tables(self) -> list[tuple[str, list[str], list[list[tables.Cell]]]]:
        def cells(row: Row) -> list[tables.Cell]:
            gap = f"{row.gap:.1e}" if math.isfinite(row.gap) else None
            spreads = (spread(row, name) for name in CLASSIFIERS)
            return [row.method, *spreads, row.fit_seconds, gap, row.status or None]

        header = ["method", *CLASSIFIERS, "fit s", "proved gap", "status"]
        title = (
            f"{self.name}: accuracy on {self.test_size:.0%} of {len(self.y):,} samples, "
            f"mean ± standard deviation over {len(self.seeds)} split{'s' * (len(self.seeds) > 1)}"
        )
        together = [cells(row) for row in self.rows if row.view is None]
        alone = [[row.view, *cells(row)] for row in self.rows if row.view is not None]
        by_view = [(f"{self.name}: each view alone", ["view", *header], alone)] if alone else []
        return [(title, header, together), *by_view]

    def __repr__(self) -> str:
        parts = [
            f"{tables.printable(title)}\n{tables.plain_text(header, rows)}"
            for title, header, rows in self._tables()
        ]
        notes = [f"{row_title(row)} failed at {row.error}" for row in self.failed]
        for method in dict.fromkeys(row.method for row in self.rows):
            trials = (t for row in self.rows if row.method == method for t in row.trials)
            if warned := [trial.notes[0] for trial in trials if trial.notes]:
                notes.append(f"{method} warned in {len(warned)} of its fits, first: {warned[0]}")
        return "\n\n".join([*parts, "\n".join(map(tables.printable, notes))]).rstrip()


def _as_dict(row: Row) -> dict[str, Any]:
    return {
        "method": row.method,
        "view": row.view,
        "accuracy": {
            name: {"mean": row.mean(name), "std": row.std(name), "splits": row.scores(name)}
            for name in CLASSIFIERS
            if row.scores(name)
        },
        "fit_seconds": _finite(row.fit_seconds),
        "gap": _finite(row.gap),
        "status": row.status or None,
        "error": row.error or None,
        "warnings": list(dict.fromkeys(note for trial in row.trials for note in trial.notes)),
    }


def _finite(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None


def _saved(text: str, path: PathLike | None) -> str:
    if path is not None:
        tables.write_text(path, text)
    return text
