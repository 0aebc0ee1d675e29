"""The record of what a reader took for what, and of what it left out."""

from __future__ import annotations

import warnings
from collections import defaultdict
from dataclasses import dataclass, field


@dataclass
class Account:
    """Warnings wait until the reading has succeeded, so that a failure gives its error alone."""

    read_as: dict[str, str] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    expected: set[str] = field(default_factory=set)  # left out, and no cause for a warning

    def __contains__(self, source: str) -> bool:
        return source in self.read_as or source in self.left_out

    def leave(self, source: str, why: str, warn: bool = True) -> None:
        """`why` continues a sentence that begins with the source. The first reason stands."""
        if source not in self:
            self.left_out[source] = why
            self.expected.update([] if warn else [source])

    def omissions(self) -> dict[str, str]:
        """`left_out`, beginning with what is warned of."""
        return dict(sorted(self.left_out.items(), key=lambda item: item[0] in self.expected))

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def warn(self, path: object) -> None:
        """Issue the warnings, on behalf of the caller's caller."""
        unexpected = {k: why for k, why in self.left_out.items() if k not in self.expected}
        for text in [*sentences(unexpected), *self.notes]:
            warnings.warn(f"{path}: {text}", ReadingWarning, stacklevel=3)


class ReadingWarning(UserWarning):
    """Something in a file was left out, or was read in a way that its owner should check."""


def sentences(left_out: dict[str, str], most: int | None = None) -> list[str]:
    """One for each reason, naming at most so many of its sources."""
    sources = defaultdict(list)
    for source, why in left_out.items():
        sources[why].append(shown(source))
    return [
        f"{'each of ' * (len(names) > 1)}{', '.join(first(names, most))} {why}"
        for why, names in sources.items()
    ]


def first(texts: list[str], most: int | None) -> list[str]:
    if most is None or len(texts) <= most:
        return texts
    return [*texts[: most - 1], f"and {len(texts) - most + 1} more"]


def shown(source: str) -> str:
    """A bare name is quoted; a phrase such as "column 'age'" stands as it is."""
    return source if " " in source and source.isprintable() else repr(source)
