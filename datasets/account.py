"""The record of what a reader took for what, and of what it left out."""

from __future__ import annotations

import warnings
from dataclasses import dataclass, field


@dataclass
class Account:
    """Warnings wait until the reading has succeeded, so that a failure gives its error alone."""

    read_as: dict[str, str] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    unexpected: list[str] = field(default_factory=list)

    def __contains__(self, source: str) -> bool:
        return source in self.read_as or source in self.left_out

    def leave(self, source: str, why: str, warn: bool = True) -> None:
        """`why` continues a sentence that begins with the source. The first reason stands."""
        if source not in self:
            self.left_out[source] = why
            self.unexpected += [f"{shown(source)} {why}"] * warn

    def omissions(self) -> dict[str, str]:
        """`left_out`, beginning with what was warned of."""
        warned = set(self.unexpected)
        order = sorted(self.left_out.items(), key=lambda o: f"{shown(o[0])} {o[1]}" not in warned)
        return dict(order)

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)
            self.unexpected.append(text)

    def warn(self, path: object) -> None:
        """Issue the warnings, on behalf of the caller's caller."""
        for text in self.unexpected:
            warnings.warn(f"{path}: {text}", ReadingWarning, stacklevel=3)


class ReadingWarning(UserWarning):
    """Something in a file was left out, or was read in a way that its owner should check."""


def shown(source: str) -> str:
    """A bare name is quoted; a phrase such as "column 'age'" stands as it is."""
    return source if " " in source and source.isprintable() else repr(source)
