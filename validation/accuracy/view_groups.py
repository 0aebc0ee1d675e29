"""Groups of views that are evaluated together, such as the HM3L paper's RGB and depth."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral
from typing import Any

from cvxmetric.datasets import Dataset

TOGETHER = "all views"


def checked_groups(given: Mapping[str, Any] | None, data: Dataset) -> dict[str, list[int]]:
    """The positions of each group's views."""
    if given is not None and not isinstance(given, Mapping):
        raise ValueError("view_groups must be a dict such as {'RGB': ['colour', 'gradient']}")
    groups = {}
    for key, members in (given or {}).items():
        name = str(key)
        single = isinstance(members, str) or not isinstance(members, Iterable)
        places = [
            _position(view, data.view_names, data.name)
            for view in ([members] if single else members)
        ]
        if not places or len(set(places)) < len(places):
            raise ValueError(f"the group {name!r} must list some views, each of them once")
        is_that_view = [data.view_names[k] for k in places] == [name]
        if name in ("", TOGETHER, *data.view_names) and not is_that_view:
            raise ValueError(f"the name {name!r} is taken, so give the group another")
        groups[name] = places
    return groups


def _position(view: Any, names: Sequence[str], data: str) -> int:
    if isinstance(view, Integral) and 0 <= int(view) < len(names):
        return int(view)
    if view not in names:
        raise ValueError(f"{data} has no view {view!r}; its views are {', '.join(names)}")
    return names.index(view)
