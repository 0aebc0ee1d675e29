"""An evaluation laid out for reading: its tables, and the notes that go with them."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from cvxmetric.validation.accuracy.classifiers import CLASSIFIERS
from cvxmetric.validation.accuracy.grids import described
from cvxmetric.validation.accuracy.retrieval import RETRIEVAL
from cvxmetric.validation.accuracy.scores import SCORES, Row, Scores, row_title, spread
from cvxmetric.validation.accuracy.view_groups import TOGETHER
from cvxmetric.validation.tables import Cell, Number, Table

NAMES = ("method", "form")
FITS = ("fit s", "status", "proved gap", "objective", "metric objective")
COLUMNS = (*SCORES, *FITS)


def printed(result: Scores) -> list[Table]:
    """The first is always there, if only with its header; the others if they have rows."""
    together = [row for row in result.rows if row.view is None]
    apart = [row for row in result.rows if row.view is not None]
    parts = "each group or view alone" if result.protocol.view_groups else "each view alone"
    lacking = ", on the samples that have it" * bool(result.protocol.missing_views)
    ranking = _by_class(result, "retrieval") + ", in which each test sample ranks the training ones"
    fits = _captioned(
        _figures(result.rows, FITS), f"{result.name}: the fits", notes_on_gaps(result)
    )
    others = [
        _captioned(_figures(together, RETRIEVAL), f"{result.name}: {ranking}"),
        _captioned(_figures(apart, CLASSIFIERS), f"{result.name}: {parts}{lacking}"),
        _differences(result, together),
        _tuning(result, together),
        replace(fits, notes=[*fits.notes, *notes_on_fits(result)]),
    ]
    return [chosen(result, CLASSIFIERS), *(table for table in others if table.rows)]


def chosen(result: Scores, columns: Sequence[str]) -> Table:
    """The rows on all views together."""
    together = [row for row in result.rows if row.view is None]
    notes = [*notes_on_figures(result), *(notes_on_gaps(result) if "proved gap" in columns else ())]
    scored = (
        result.protocol.score if set(columns) <= set(CLASSIFIERS) else _by_class(result, "results")
    )
    title = f"{result.name}: {scored} {_conditions(result, f'{len(result.y):,}')}"
    return _captioned(_figures(together, columns), title, notes)


def compared(result: Scores, column: str) -> Table:
    """One column of each group of views and of all views, as `compare` takes it."""
    groups = result.protocol.view_groups
    views: list[str | None] = list(groups)
    if not any(len(members) == result.protocol.n_views for members in groups.values()):
        views.append(None)
    require_columns([column])
    rows: list[list[Cell]] = [
        [result.name, view or TOGETHER, *_names(row), _cell(row, column)]
        for view in views
        for row in result.rows
        if row.view == view
    ]
    scored = f"{column} {result.protocol.score}" if column in CLASSIFIERS else column
    scored = _by_class(result, column) if column in RETRIEVAL else scored
    notes = [*_notes_on_data(result), *notes_on_fits(result, stops=False)]
    notes += notes_on_gaps(result) if column == "proved gap" else []
    return Table(
        ["data", "view", *NAMES, column],
        rows,
        NAMES,
        contest=("data", "view"),
        title=f"{scored} {_conditions(result, 'the')}",
        notes=[*_notes_on_forms(result), *(f"{result.name}: {note}" for note in notes)],
    )


def require_columns(columns: Sequence[str]) -> None:
    Table([*NAMES, *COLUMNS], []).select(columns)


def notes_on_figures(result: Scores) -> list[str]:
    """What anyone who quotes the figures has to know."""
    return [*_notes_on_forms(result), *_notes_on_data(result)]


def notes_on_gaps(result: Scores) -> list[str]:
    """Where the gap does not describe the metric that was scored."""
    together = [row for row in result.rows if row.view is None and not row.error]
    changed = [row for row in together if any(t.changes_its_solution for t in row.trials)]
    notes = [
        f"{row.method}'s gap is proved for the objective {row.objective:.6g}, but the metric that "
        f"it uses has {row.metric_objective:.6g}."
        for row in changed
    ]
    return notes + ["In MTSRML-published(psd=True) the two are equal."] * bool(changed)


def notes_on_fits(result: Scores, stops: bool = True) -> list[str]:
    """Failures, warnings and stops."""
    notes = [f"{row_title(row)} failed at {row.error}" for row in result.failed]
    for method in dict.fromkeys(row.method for row in result.rows):
        trials = [t for row in result.rows if row.method == method for t in row.trials]
        if stops and any(trial.stopped_by_design for trial in trials):
            notes.append(f"{method} stops early by design: its iteration_limit is no failure.")
        warned = [trial.notes[0] for trial in trials if trial.notes]
        if warned:
            notes.append(f"{method} warned in {len(warned)} of its fits, first: {warned[0]}")
    return [*notes, *result.warnings]


def has_baseline(result: Scores, view: str | None) -> bool:
    return any((row.method, row.view) == (result.protocol.baseline, view) for row in result.rows)


def choices(row: Row) -> str:
    """What tuning chose and how often, as in "C=1 (3), C=10 (2)"."""
    counts = Counter(" ".join(f"{k}={v}" for k, v in chosen.items()) for chosen in row.chosen)
    return ", ".join(f"{text} ({count})" for text, count in counts.most_common())


def _notes_on_forms(result: Scores) -> list[str]:
    notes = []
    for method in dict.fromkeys(row.method for row in result.rows):
        rows = [row for row in result.rows if row.method == method]
        steps = dict.fromkeys(step for row in rows for step in row.additions)
        if steps:
            notes.append(f"{method} has our additions: {', '.join(steps)}.")
        if any(row.our_reading for row in rows):
            notes.append(f"{method} is our reading of its paper, not the authors' own method.")
    return notes


def _notes_on_data(result: Scores) -> list[str]:
    notes = []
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


def _by_class(result: Scores, scores: str) -> str:
    return f"mean per-class {scores}" if result.protocol.per_class else scores


def _conditions(result: Scores, samples: str) -> str:
    count = len(result.seeds)
    over = f"mean ± sample standard deviation over {count} splits" if count > 1 else "1 split"
    tuned = ", tuned" * any(row.grid for row in result.rows)
    return (
        f"on {100 * result.test_size:.3g}% of {samples} samples, {over} "
        f"({result.protocol.description}){tuned}"
    )


def _captioned(table: Table, title: str, notes: Sequence[str] = ()) -> Table:
    return replace(table, title=title, notes=notes, caption=" ".join([f"{title}.", *notes]))


def _figures(rows: Sequence[Row], columns: Sequence[str]) -> Table:
    """These columns, with the view before them unless every row has all views."""
    cells: list[list[Cell]] = [
        [row.view or TOGETHER, *_names(row), *(_cell(row, column) for column in COLUMNS)]
        for row in rows
    ]
    contest = ("view",) if any(row.view is not None for row in rows) else ()
    return Table(["view", *NAMES, *COLUMNS], cells, NAMES, contest).select(columns)


def _cell(row: Row, column: str) -> Cell:
    if column in SCORES:
        mean = Number.of(row.mean(column), ".3f", "highest")
        return replace(mean, text="failed" if row.error else spread(row, column) or "-")
    others: dict[str, Cell] = {
        "method": row.method,
        "form": row.form or None,
        "fit s": Number.of(row.fit_seconds, ".3g"),
        "status": row.status or None,
        "proved gap": Number.of(row.gap, ".1e"),
        "objective": Number.of(row.objective, ".6g"),
        "metric objective": Number.of(row.metric_objective, ".6g"),
    }
    return others[column]


def _names(row: Row) -> list[Cell]:
    return [row.method, row.form or None]


def _differences(result: Scores, together: list[Row]) -> Table:
    protocol = result.protocol
    rows = []
    for row in together if has_baseline(result, None) else ():
        mean, low, high, p_value = result.difference(row.method, protocol.baseline)
        if row.method != protocol.baseline and not math.isnan(mean):
            interval = None if math.isnan(low) else Number(mean, f"{low:+.3f} to {high:+.3f}")
            rows.append(
                [*_names(row), Number.of(mean, "+.3f"), interval, Number.of(p_value, ".2g")]
            )
    units = "samples" if protocol.groups is None else "groups"
    how = "allowing for the splits' overlap" if len(result.seeds) > 1 else f"over the test {units}"
    form = result.row(protocol.baseline).form if rows else ""
    title = (
        f"{result.name}: {protocol.classifier} {protocol.score} less that of {protocol.baseline}"
        f"{f' ({form})' * bool(form)}, paired, {how}"
    )
    return _captioned(Table([*NAMES, "difference", "95% interval", "p"], rows), title)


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
    return _captioned(Table([*NAMES, "grid", "chosen (on so many splits)"], rows * tuned), title)
