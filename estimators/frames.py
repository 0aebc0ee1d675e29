"""Data frames as views: their columns by name, and their rows matched by the index."""

from __future__ import annotations

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np

from cvxmetric.estimators.inputs import warn

SHOWN = 5  # names in a message


def headings(table: Any) -> list[str] | None:
    """A frame's column names as text; None for an array."""
    return [str(name) for name in table.columns] if hasattr(table, "columns") else None


def text_headings(table: Any) -> list[str] | None:
    """`headings`, unless they are only numbers, which scikit-learn does not take for names."""
    names = list(getattr(table, "columns", ()))
    return list(map(str, names)) if any(isinstance(name, str) for name in names) else None


def row_index(table: Any) -> Any:
    """The index of a pandas frame or series; None for anything else."""
    return table.index if hasattr(table, "iloc") else None


def listed(names: Sequence[Any]) -> str:
    more = f" and {len(names) - SHOWN} more" if len(names) > SHOWN else ""
    return ", ".join(map(repr, list(names)[:SHOWN])) + more


def positions_of(wanted: Sequence[str], found: Sequence[str], view: str) -> list[int]:
    """Where the wanted column names stand among those found."""
    places: dict[str, list[int]] = {}
    for place, name in enumerate(found):
        places.setdefault(name, []).append(place)
    if absent := [name for name in wanted if name not in places]:
        raise ValueError(f"views puts {listed(absent)} in {view!r}, but X has no such columns")
    if repeated := [name for name in wanted if len(places[name]) > 1]:
        raise ValueError(f"X has several columns called {listed(repeated)}: rename them")
    return [places[name][0] for name in wanted]


def chosen_columns(choice: Any, table: Any, view: str) -> list[int]:
    """The positions that a name, a slice, or a list of names, positions or flags selects."""
    width, labels = table.shape[1], list(getattr(table, "columns", ()))
    if isinstance(choice, slice):
        if isinstance(choice.start, str) or isinstance(choice.stop, str):  # both ends count
            ends = (choice.start, choice.stop)
            a, b = (end and chosen_columns(end, table, view)[0] for end in ends)
            choice = slice(a, None if b is None else b + 1, choice.step)
        return list(range(width)[choice])
    if not np.iterable(choice) or isinstance(choice, set | frozenset):
        raise ValueError(f"views must give {view!r} a list or a slice of columns, not {choice!r}")
    items = [choice] if isinstance(choice, str) else list(choice)
    if len(items) == width and all(isinstance(item, bool | np.bool_) for item in items):
        return np.flatnonzero(items).tolist()
    numbered = any(isinstance(label, Integral) for label in labels)
    if numbered or not all(isinstance(item, Integral) for item in items):
        return positions_of([str(item) for item in items], headings(table) or [], view)
    if outside := [int(item) for item in items if not -width <= item < width]:
        raise ValueError(f"views puts column {outside[0]} in {view!r}, but X has {width} columns")
    return [int(item) % width for item in items]


def matched_rows(
    parts: list[Any], names: Sequence[str], missing_views: bool
) -> tuple[list[Any], Any, bool]:
    """The views with their rows in one order, that order's index, and whether any row moved.

    The order is that of the first frame, or of the longest if samples may lack a view.
    """
    frames = [k for k, part in enumerate(parts) if row_index(part) is not None]
    if not frames:
        return parts, None, False
    first = max(frames, key=lambda k: len(parts[k])) if missing_views else frames[0]
    index, matched, moved = parts[first].index, list(parts), False
    for k in frames:
        own, both = parts[k].index, f"views {names[first]!r} and {names[k]!r}"
        if own.equals(index):
            continue
        within = own.is_unique and index.is_unique and own.isin(index).all()
        if within and (len(own) == len(index) or missing_views):
            matched[k], moved = parts[k].reindex(index), True
        elif len(own) == len(index) and (_counts_rows(own) or _counts_rows(index)):
            warn(f"{both} have different indexes, so their rows are matched by position")
        else:
            lone = index.symmetric_difference(own, sort=False).tolist()
            cause = f"only one has {listed(lone)}" if lone else "names in their indexes repeat"
            raise ValueError(
                f"{both} do not have the same number of rows, or the same samples: {cause}. Give "
                "the frames one index" + ("" if missing_views else ", or pass missing_views=True")
            )
    if moved and any(part is not None and row_index(part) is None for part in parts):
        raise ValueError(
            "the frames list their samples in different orders, so an array beside them cannot "
            "be matched: give the frames one index"
        )
    return matched, index, moved


def _counts_rows(index: Any) -> bool:
    """Whether it is pandas' default index, which names no sample."""
    return index.dtype.kind in "iu" and np.array_equal(index, np.arange(len(index)))
