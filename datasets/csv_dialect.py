"""How a CSV file spells its cells: the separator and the decimal mark."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from statistics import mode

from cvxmetric.datasets.limits import RefusedError, require_file
from cvxmetric.datasets.options import SAY_ENCODING, Options, either

LARGEST_FILE = 1_000_000_000  # bytes
LONGEST_LINE = 10_000_000  # characters
HEAD = 40  # non-empty lines from which the layout is judged

MISSING = re.compile(r"(?i:[-+]?(nan|inf|infinity)|na|n/a|null|none|#[a-z/0]+[!?]?|[-?])")
NUMBER = re.compile(r"[-+\u2212]?[.,]?\d[\d.,'\u00a0\u202f]*([eE][-+]?\d+)?|(?i:true|false)")
# A number by its decimal mark. pandas' `thousands` would also take 1.5 for 15.
_SPELT = r"[-+\u2212]?((\d+|[1-9]\d?\d?([%s'\s]\d{3})+)(\%s\d*)?|\%s\d+)([eE][-+]?\d+)?"
SPELT = {mark: re.compile(_SPELT % (other, mark, mark)) for mark, other in (",.", ".,")}


def lines(path: Path, encoding: str) -> Iterator[str]:
    require_file(path)
    if (size := path.stat().st_size) > LARGEST_FILE:
        raise RefusedError(f"too large: {size:,} bytes, and the limit is {LARGEST_FILE:,}")
    with suppress(UnicodeError), path.open(encoding=encoding) as stream:
        while "\0" not in (line := stream.readline(LONGEST_LINE)):
            if not line:
                return
            if len(line) == LONGEST_LINE:
                raise RefusedError(f"too large: a line has {LONGEST_LINE:,} characters or more")
            yield line.removeprefix("\ufeff")
    raise ValueError(f"not {encoding.removesuffix('-sig')} text; {SAY_ENCODING}")


def _head(path: Path, encoding: str) -> list[str]:
    return list(islice((line for line in lines(path, encoding) if line.strip(' \t\n,;"')), HEAD))


def _sniffed(head: list[str]) -> str:
    """What most of the later lines use, since a title may hold any character."""
    sniffer = csv.Sniffer()
    later = head[len(head) // 2 :]
    votes = []
    for line in later:
        bare = re.sub(r'"[^"]*"|\'', lambda quoted: re.sub(r"\W", "", quoted[0]), line[:10_000])
        # Bars and spaces separate only numbers: they also occur in the names of classes.
        has_numbers = sum(map(bool, map(NUMBER.fullmatch, re.split(r"[|\s]", bare)))) > 1
        sniffer.preferred = list("\t;,| " if has_numbers else "\t;,")  # "1,5;2,5" has two cells
        try:
            votes.append(sniffer.sniff(bare, "".join(sniffer.preferred)).delimiter)
        except csv.Error:  # one column, perhaps with empty ones beside it
            votes.append(next((s for s in "\t;|" if f"{s}\n" in "".join(later)), ","))
    return mode(votes or [","])


def separator(path: Path, options: Options, neighbours: Sequence[Path]) -> str:
    """The sniffer's answer, but "1,5" on every line may also be one column of decimals."""
    head = _head(path, options.encoding)
    found = _sniffed(head)
    later = [line.strip() for line in head[len(head) // 2 :]]
    above = [line for line in head if not SPELT[","].fullmatch(line.strip())]
    split = [line for line in later if "," in line.rstrip(",")]
    is_narrow = found == "," and split and all(map(SPELT[","].fullmatch, later))
    if is_narrow and options.decimal != "." and "," not in "".join(above[-1:]):
        semicolons = (_sniffed(_head(file, options.encoding)) == ";" for file in neighbours)
        if options.decimal or path.suffix.lower() == ".tsv" or any(semicolons):
            return ";"
        if above or len(split) < len(later):
            raise ValueError(f"{split[0]!r} is one number or two columns; {either('decimal')}")
    return found


def decimal_mark(text: Iterator[str], separator: str) -> str:
    """The first number that can be read in one way only decides for the whole file."""
    has_mark = re.compile('[."]' if separator == "," else "[.,]").search
    doubt = None
    for number, line in enumerate(text, 1):
        cells = re.findall(rf'"[^"]*"|[^"{separator}]+', line) if has_mark(line) else []
        for cell in (cell.strip(' "\n') for cell in cells):
            marks = [mark for mark in ",." if SPELT[mark].fullmatch(cell)]
            if len(marks) == 1 and cell[-1].isdigit():
                return marks[0]
            if len(marks) == 2 and ("," in cell or ("." in cell and separator == ";")):
                doubt = doubt or f"{cell!r} in row {number} may have a thousands separator"
    if doubt:
        raise ValueError(f"{doubt} or a decimal mark; {either('decimal')}")
    return "."
