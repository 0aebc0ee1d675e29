"""How a CSV file spells its cells: the separator and the decimal mark."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from statistics import mode

from cvxmetric.datasets.limits import RefusedError, require_file
from cvxmetric.datasets.options import Options, either, option

LARGEST_FILE = 1_000_000_000  # bytes
LONGEST_LINE = 10_000_000  # characters
HEAD = 40  # non-empty lines from which the layout is judged

MISSING = re.compile(r"(?i:[-+]?(nan|inf|infinity)|na|n/a|null|none|#[a-z/0]+[!?]?|[-?])")
NUMBER = re.compile(r"[-+\u2212]?[.,]?\d[\d.,'\u00a0\u202f]*([eE][-+]?\d+)?|(?i:true|false)")
# A number by its decimal mark. pandas' `thousands` would also take 1.5 for 15.
SPELT = {
    mark: re.compile(
        rf"[-+\u2212]?((\d+|[1-9]\d?\d?([{other}'\s]\d{{3}})+)([{mark}]\d*)?|[{mark}]\d+)"
        r"([eE][-+]?\d+)?"
    )
    for mark, other in (",.", ".,")
}


def lines(path: Path, encoding: str) -> Iterator[str]:
    require_file(path)
    if (size := path.stat().st_size) > LARGEST_FILE:
        raise RefusedError(f"too large: {size:,} bytes, and the limit is {LARGEST_FILE:,}")
    try:
        with path.open(encoding=encoding) as stream:
            while line := stream.readline(LONGEST_LINE):
                if "\0" in line:
                    raise UnicodeError("it has NUL characters")
                if len(line) == LONGEST_LINE:
                    raise RefusedError(f"too large: a line has {LONGEST_LINE:,} characters or more")
                yield line.removeprefix("\ufeff")
    except UnicodeError as error:
        raise ValueError(
            f"not {encoding.removesuffix('-sig')} text ({error}); save it as UTF-8 CSV, or give "
            f"its encoding, as in {option('encoding', 'cp1252')} or {option('encoding', 'utf-16')}"
        ) from None


def separator(head: list[str]) -> str:
    """What most of the later lines use, since a title may hold any character."""
    sniffer, later, votes = csv.Sniffer(), head[len(head) // 2 :], []
    for line in later:
        bare = re.sub(r'"[^"]*"|\'', lambda quoted: re.sub(r"\W", "", quoted[0]), line[:10_000])
        # Bars and spaces separate only numbers: they also occur in the names of classes.
        has_numbers = sum(map(bool, map(NUMBER.fullmatch, re.split(r"[|\s]", bare)))) > 1
        allowed = "\t;,| " if has_numbers else "\t;,"
        sniffer.preferred = list(allowed)  # by default the comma wins, even in "1,5;2,5"
        try:
            votes.append(sniffer.sniff(bare, allowed).delimiter)
        except csv.Error:  # one column, perhaps with empty ones beside it
            votes.append(next((s for s in "\t;|" if f"{s}\n" in "".join(later)), ","))
    return mode(votes)


def detect(path: Path, options: Options, neighbours: Sequence[Path]) -> tuple[str, str]:
    """The separator and the decimal mark."""

    def head(file: Path) -> list[str]:
        text = (line for line in lines(file, options.encoding) if line.strip(' \t\n,;"'))
        return list(islice(text, HEAD))

    if not (top := head(path)):
        raise ValueError("the file is empty")
    found, later = separator(top), [line.strip() for line in top[len(top) // 2 :]]
    others = [line for line in top if not SPELT[","].fullmatch(line.strip())]
    # "1,5" on every line is two columns, or one of decimals.
    split = [line for line in later if "," in line.rstrip(",")]
    is_narrow = found == "," and split and all(map(SPELT[","].fullmatch, later))
    if is_narrow and options.decimal != "." and "," not in "".join(others[-1:]):
        semicolons = (separator(head(file) or [""]) == ";" for file in neighbours)
        if options.decimal or path.suffix.lower() == ".tsv" or any(semicolons):
            found = ";"
        elif others or len(split) < len(later):
            raise ValueError(
                f"{split[0]!r} could be one number or two columns; {either('decimal')}"
            )
    return found, options.decimal or _decimal_mark(lines(path, options.encoding), found)


def _decimal_mark(text: Iterator[str], separator: str) -> str:
    """The first number that can be read in one way only decides for the whole file."""
    has_mark, doubt = re.compile('[."]' if separator == "," else "[.,]").search, None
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
