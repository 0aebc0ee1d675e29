"""An evaluation laid out for reading: its tables, and the notes that go with them."""

from __future__ import annotations

import math
from collections import Counter
from typing import NamedTuple

import numpy as np

from cvxmetric.validation.accuracy.classifiers import CLASSIFIERS
from cvxmetric.validation.accuracy.grids import described
from cvxmetric.validation.accuracy.scores import Row, Scores, row_title, spread
from cvxmetric.validation.tables import Cell, number


class Table(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[Cell]]


def all_tables(result: Scores) -> list[Table]:
    """The first is always there, if only with its header; the others if they have rows."""
    together = [row for row in result.rows if row.view is None]
    alone = [[row.view, *_figures(row)] for row in result.rows if row.view is not None]
    header = ["method", "form", *CLASSIFIERS, "fit s", "proved gap", "status"]
    lacking = ", on the samples that have it" * result.protocol.missing_views
    others = [
        Table(f"{result.name}: each view alone{lacking}", ["view", *header], alone),
        _differences(result, together),
        _tuning(result, together),
    ]
    first = Table(_title(result), header, [_figures(row) for row in together])
    return [first, *(table for table in others if table.rows)]


def notes_on_figures(result: Scores) -> list[str]:
    """What anyone who quotes the figures has to know."""
    notes = []
    for method in dict.fromkeys(row.method for row in result.rows):
        rows = [row for row in result.rows if row.method == method]
        if steps := dict.fromkeys(step for row in rows for step in row.additions):
            notes.append(f"{method} has our additions: {', '.join(steps)}.")
        if any(row.our_reading for row in rows):
            notes.append(f"{method} is our reading of its paper, not the authors' own method.")
    tested = [len(np.unique(result.y[split.test])) for split in result.protocol.splits]
    if result.protocol.per_class and min(tested) < len(result.classes):
        notes.append(
            f"A test part has only {min(tested)} of the {len(result.classes)} classes; "
            "each split's mean is over those that it has."
        )
    if result.unfinished:
        total = len(result.rows) + len(result.unfinished)
        notes.append(f"Interrupted: {len(result.rows)} of {total} rows had finished.")
    return notes


def notes_on_fits(result: Scores) -> list[str]:
    """Failures, warnings and stops."""
    notes = [f"{row_title(row)} failed at {row.error}" for row in result.failed]
    for method in dict.fromkeys(row.method for row in result.rows):
        trials = [t for row in result.rows if row.method == method for t in row.trials]
        if any(trial.stopped_by_design for trial in trials):
            notes.append(f"{method} stops early by design: its iteration_limit is no failure.")
        if warned := [trial.notes[0] for trial in trials if trial.notes]:
            notes.append(f"{method} warned in {len(warned)} of its fits, first: {warned[0]}")
    return notes


def has_baseline(result: Scores, view: str | None) -> bool:
    return any((row.method, row.view) == (result.protocol.baseline, view) for row in result.rows)


def choices(row: Row) -> str:
    """What tuning chose and how often, as in "C=1 (3), C=10 (2)"."""
    counts = Counter(" ".join(f"{k}={v}" for k, v in chosen.items()) for chosen in row.chosen)
    return ", ".join(f"{text} ({count})" for text, count in counts.most_common())


def _title(result: Scores) -> str:
    protocol, count = result.protocol, len(result.seeds)
    over = f"mean ± standard deviation over {count} splits" if count > 1 else "1 split"
    tuned = ", tuned" * any(row.grid for row in result.rows)
    return (
        f"{result.name}: {protocol.score} on {100 * result.test_size:.3g}% of {len(result.y):,} "
        f"samples, {over} ({protocol.description}){tuned}"
    )


def _figures(row: Row) -> list[Cell]:
    spreads = (spread(row, name) for name in CLASSIFIERS)
    return [*_names(row), *spreads, row.fit_seconds, number(row.gap, ".1e"), row.status or None]


def _names(row: Row) -> list[Cell]:
    return [row.method, row.form or None]


def _differences(result: Scores, together: list[Row]) -> Table:
    protocol = result.protocol
    rows = []
    for row in together if has_baseline(result, None) else ():
        mean, low, high, p_value = result.difference(row.method, protocol.baseline)
        if row.method != protocol.baseline and not math.isnan(mean):
            interval = None if math.isnan(low) else f"{low:+.3f} to {high:+.3f}"
            rows.append([*_names(row), f"{mean:+.3f}", interval, number(p_value, ".2g")])
    units = "samples" if protocol.groups is None else "groups"
    how = "allowing for the splits' overlap" if len(result.seeds) > 1 else f"over the test {units}"
    form = result.row(protocol.baseline).form if rows else ""
    title = (
        f"{result.name}: {protocol.classifier} {protocol.score} less that of {protocol.baseline}"
        f"{f' ({form})' * bool(form)}, paired, {how}"
    )
    return Table(title, ["method", "form", "difference", "95% interval", "p"], rows)


def _tuning(result: Scores, together: list[Row]) -> Table:
    protocol = result.protocol
    title = (
        f"{result.name}: tuning by {protocol.classifier} {protocol.score} on "
        f"{protocol.inner_folds} folds of each training part"
    )
    rows: list[list[Cell]] = [
        [*_names(row), described(row.grid) or "not tuned", choices(row) or None] for row in together
    ]
    tuned = any(row.grid for row in together)
    return Table(title, ["method", "form", "grid", "chosen (on so many splits)"], rows * tuned)
