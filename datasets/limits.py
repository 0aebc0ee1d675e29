"""Refusing files that are too large or damaged, with a message that names the file."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

MOST_NUMBERS = 250_000_000  # 2 GB as float64
CELL_COST = 500  # a MATLAB cell takes about as long to read as this many numbers
ROW_COST = 50  # and a CSV row's bookkeeping takes the room of this many
MOST_COLUMNS = 200_000
DEEPEST_NESTING = 8


class RefusedError(ValueError):
    """The file may be sound, but reading it would be too costly or unsafe."""


class ForeignFileError(ValueError):
    """The file may be sound, but it is not of the kind that was asked for."""


class Budget:
    """Counts the numbers that a file declares, before any of them is read."""

    def __init__(self) -> None:
        self.spent = 0

    def spend(self, numbers: int) -> None:
        self.spent += numbers
        if self.spent > MOST_NUMBERS:
            raise RefusedError(
                f"too large: it needs room for {self.spent:,} numbers or more, "
                f"and the limit is {MOST_NUMBERS:,}"
            )


@contextmanager
def about(name: str | Path) -> Iterator[None]:
    """Put the file's name before the message of any ValueError."""
    try:
        yield
    except (ForeignFileError, RefusedError) as error:
        raise type(error)(f"{name}: {error}") from None
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None


@contextmanager
def parsing(kind: str) -> Iterator[None]:
    """Parsers raise a dozen kinds of exception on a bad file; users get one."""
    try:
        yield
    except (RefusedError, PermissionError):
        raise
    except Exception as error:
        raise ValueError(f"damaged, truncated or not {kind} file ({error})") from error


def require_file(path: Path) -> None:
    if not path.is_file():
        raise ValueError("not a file" if path.exists() else "no such file")
    if path.stat().st_size == 0:
        raise ValueError("the file is empty")
