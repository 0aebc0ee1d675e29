"""What a user may say about a file, and the messages that ask for it."""

from __future__ import annotations

import codecs
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

CHOICES: dict[str, tuple[Any, Any]] = {
    "samples": ("rows", "columns"),
    "decimal": (",", "."),
    "header": (True, False),
}


@dataclass(frozen=True)
class Options:
    """The keywords of `load`, checked. None leaves a choice to the reader."""

    labels: str | None = None
    views: list[str] | None = None
    samples: str | None = None
    ignore: list[str] | None = None
    header: bool | None = None
    decimal: str | None = None
    encoding: str = "utf-8-sig"
    missing_views: bool = False
    keep_sparse: bool = False

    def __post_init__(self) -> None:
        for name, (one, other) in CHOICES.items():
            if getattr(self, name) not in (None, one, other):
                raise ValueError(f"{name} must be {one!r} or {other!r}: {getattr(self, name)!r}")
        if self.views == []:
            raise ValueError("views is empty: give names or widths")
        if self.views and not self.widths and len(set(self.views)) < len(self.views):
            raise ValueError(f"views names a view twice: {listed(self.views)}")
        try:
            codecs.lookup(self.encoding)
        except LookupError:
            raise ValueError(f"unknown encoding {self.encoding!r}") from None

    @property
    def widths(self) -> list[int] | None:
        """`views`, if it gives widths and not names."""
        if self.views and all(re.fullmatch(r"-?\d+", view) for view in self.views):
            return [int(view) for view in self.views]
        return None

    @property
    def named_views(self) -> list[str]:
        """`views`, if it gives names and not widths."""
        return [] if self.widths else self.views or []


def as_names(given: Any) -> list[str] | None:
    """A list, or text with commas as on the command line."""
    if given is None:
        return None
    parts = given.split(",") if isinstance(given, str) else given
    names = (str(part).strip() for part in (parts if isinstance(parts, Iterable) else [parts]))
    return [name for name in names if name]


def option(name: str, value: str | bool | Sequence[str | int]) -> str:
    """An option as Python and the command line spell it: labels='gt' (--labels gt)."""
    if isinstance(value, bool):
        return f"{name}={value} (--{'' if value else 'no-'}{name.replace('_', '-')})"
    text = value if isinstance(value, str) else ",".join(map(str, value))
    flag = text if re.fullmatch(r"[\w.,/-]+", text) else repr(text)
    return f"{name}={value!r} (--{name} {flag})"


def either(name: str) -> str:
    return f"say which with {' or '.join(option(name, value) for value in CHOICES[name])}"


MISSING_VIEWS = f"if samples may lack a whole view, pass {option('missing_views', True)}"
SAY_ENCODING = (
    "save it as UTF-8 CSV, or give its encoding, "
    f"such as {option('encoding', 'cp1252')} or {option('encoding', 'utf-16')}"
)
IGNORED = "is named in ignore"
NO_FEATURE = "so it is not read as a feature"
TO_KEEP = f"to keep it, pass {option('ignore', '')}"
NOT_ASKED = "is not among the views asked for"


def listed(names: Iterable[object], most: int = 12) -> str:
    every = [repr(str(name)[:60]) for name in names]
    more = f" and {len(every) - most} more" if len(every) > most else ""
    return ", ".join(every[:most]) + more or "none"


def only_labels(candidates: Sequence[str], others: Sequence[str], noun: str) -> str:
    """The one candidate for the labels, or a message that asks for a choice."""
    if len(candidates) == 1:
        return candidates[0]
    if candidates:
        raise ValueError(
            f"more than one {noun} could hold the labels: {listed(candidates)}; "
            f"choose, as in {option('labels', candidates[0])}"
        )
    raise ValueError(
        f"cannot tell which {noun} holds the labels among {listed(others)}; "
        f"name it with {option('labels', 'NAME')}"
    )
