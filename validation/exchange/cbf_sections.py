"""The sections of a file in the Conic Benchmark Format, checked for their syntax and sizes."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from cvxmetric.formulations.checks import Indices
from cvxmetric.validation.exchange.assembly import refuse_hollow, refuse_large, triangle_sizes
from cvxmetric.validation.exchange.text import SHOWN, Lines, Table, as_float

COMMENT = re.compile(r"#.*")
LAST_VERSION = 4
NEGLIGIBLE = 1e-100  # of a weight beside the largest; a dual cone divides by it
POWER_CONE = re.compile(r"@(\d{1,9}):(POW\*?)")
# The least and the greatest size of each cone. A power cone has at least one entry a weight.
SIZES = dict.fromkeys(["F", "L+", "L-", "L=", "Q"], (1, np.inf))
SIZES |= {"QR": (2, np.inf), "EXP": (3, 3), "EXP*": (3, 3)}
COORDINATES = {
    "OBJACOORD": ("variable", "value"),
    "OBJFCOORD": ("matrix variable", "row", "column", "value"),
    "ACOORD": ("constraint", "variable", "value"),
    "BCOORD": ("constraint", "value"),
    "FCOORD": ("constraint", "matrix variable", "row", "column", "value"),
    "HCOORD": ("matrix constraint", "variable", "row", "column", "value"),
    "DCOORD": ("matrix constraint", "row", "column", "value"),
}


class Cone(NamedTuple):
    name: str
    size: int
    exponents: tuple[Fraction, ...] = ()  # of a power cone; their sum is 1


@dataclass
class Sections:
    maximised: bool = False
    offset: float = 0.0
    exponents: dict[str, list[tuple[Fraction, ...]]] = field(default_factory=dict)  # by cone
    cones: dict[str, list[Cone]] = field(default_factory=dict)  # of VAR and CON
    sides: dict[str, Indices] = field(default_factory=dict)  # of PSDVAR and PSDCON
    tables: dict[str, Table] = field(default_factory=dict)

    @property
    def size(self) -> int:
        scalars = sum(cone.size for cones in self.cones.values() for cone in cones)
        return scalars + sum(triangle_sizes(sides).sum() for sides in self.sides.values())

    def table(self, keyword: str) -> Table:
        empty = Table(np.empty((0, len(COORDINATES[keyword]))), np.empty(0, dtype=np.intp))
        return self.tables.get(keyword, empty)


def read_sections(text: str) -> Sections:
    lines = Lines(COMMENT.sub("", text))
    found = Sections()
    seen = set[str]()
    while lines:
        words, line = lines.words("a keyword")
        keyword = " ".join(words).upper()
        if not seen and keyword != "VER":
            raise ValueError(f"line {line}: a CBF file begins with VER, not {keyword[:SHOWN]!r}")
        if keyword in seen:
            raise ValueError(f"line {line}: {keyword} occurs twice")
        seen.add(keyword)
        _read_section(found, keyword, line, lines)
    refuse_large(found.size, "variables and rows")
    refuse_hollow(found.size, sum(len(table.lines) for table in found.tables.values()))
    if "OBJSENSE" not in seen:
        raise ValueError("it has no OBJSENSE")
    return found


def _read_section(found: Sections, keyword: str, line: int, lines: Lines) -> None:
    match keyword:
        case "VER":
            (version,) = _counts(lines, 1, keyword)
            if not 1 <= version <= LAST_VERSION:
                raise ValueError(f"its version is {version}; 1 to {LAST_VERSION} are read")
        case "OBJSENSE":
            words, line = lines.words("the objective's sense")
            sense = " ".join(words).upper()
            if sense not in ("MIN", "MAX"):
                raise ValueError(f"line {line}: OBJSENSE must be MIN or MAX")
            found.maximised = sense == "MAX"
        case "POWCONES" | "POW*CONES":
            found.exponents[keyword.removesuffix("CONES")] = _exponents(lines, keyword)
        case "VAR" | "CON":
            found.cones[keyword] = _cones(lines, keyword, found)
        case "PSDVAR" | "PSDCON":
            found.sides[keyword] = _sides(lines, keyword)
        case "OBJBCOORD":
            found.offset = lines.table(1, ["value"], "the objective's constant").values.item()
        case "INT":
            if _counts(lines, 1, keyword) != [0]:
                raise ValueError(f"line {line}: it has integer variables, so it is not convex")
        case "CHANGE":
            raise ValueError(f"line {line}: CHANGE begins a second problem; save it apart")
        case _ if keyword in COORDINATES:
            (count,) = _counts(lines, 1, keyword)
            what = f"the last of the {count:,} lines of {keyword}"
            found.tables[keyword] = lines.table(count, COORDINATES[keyword], what)
        case _:
            raise ValueError(f"line {line} has {keyword[:SHOWN]!r} where a keyword must be")


def _count(word: str, line: int, keyword: str) -> int:
    value = as_float(word, line)
    if not (value.is_integer() and 0 <= value < 2**53):
        raise ValueError(f"line {line}: {value:g} in {keyword} is not a size")
    return int(value)


def _counts(lines: Lines, many: int, keyword: str) -> list[int]:
    words, line = lines.words(f"the end of {keyword}")
    counts = [_count(word, line, keyword) for word in words]
    if len(counts) != many:
        raise ValueError(f"line {line} has {len(counts)} numbers, and {keyword} needs {many} here")
    return counts


def _sides(lines: Lines, keyword: str) -> Indices:
    (count,) = _counts(lines, 1, keyword)
    sides = [_counts(lines, 1, keyword)[0] for _ in range(count)]
    if 0 in sides:
        raise ValueError(f"a matrix of {keyword} has the size 0")
    refuse_large(sum(map(triangle_sizes, sides)), f"entries in the matrices of {keyword}")
    return np.array(sides, dtype=np.intp)


def _exponents(lines: Lines, keyword: str) -> list[tuple[Fraction, ...]]:
    """Each cone's weights over their sum. A weight is the decimal that is written."""
    count, total = _counts(lines, 2, keyword)
    found = []
    for _ in range(count):
        (length,) = _counts(lines, 1, keyword)
        table = lines.table(length, ["weight"], f"the end of {keyword}")
        least = NEGLIGIBLE * table.values.max(initial=0.0)
        table.refuse(table.values[:, 0] <= least, "a power cone's weight must be clearly positive")
        weights = list(map(Fraction, lines.texts[lines.taken - length : lines.taken]))
        whole = sum(weights)
        found.append(tuple(weight / whole for weight in weights))
    if sum(map(len, found)) != total or not all(found):
        raise ValueError(f"{keyword} declares {total} weights, and its cones do not share them")
    return found


def _cones(lines: Lines, keyword: str, found: Sections) -> list[Cone]:
    total, count = _counts(lines, 2, keyword)
    refuse_large(total, f"entries in {keyword}")
    texts, numbers = lines.take(count, f"the last of the {count:,} cones of {keyword}")
    known: dict[str, Cone] = {}  # most lines repeat an earlier one
    for text, line in zip(texts, numbers.tolist(), strict=True):
        if text not in known:
            known[text] = _cone(text, line, keyword, found)
    cones = [known[text] for text in texts]
    held = sum(cone.size for cone in cones)
    if held != total:
        raise ValueError(f"{keyword} declares {total:,} entries, and its cones hold {held:,}")
    return cones


def _cone(text: str, line: int, keyword: str, found: Sections) -> Cone:
    name, *rest = text.upper().split()
    power = POWER_CONE.fullmatch(name)
    if len(rest) != 1 or not (power or name in SIZES):
        raise ValueError(
            f"line {line} has {text[:SHOWN]!r}, not a cone and its size; the cones that are read "
            f"are {', '.join(SIZES)}, @k:POW and @k:POW*"
        )
    cone = Cone(name, _count(rest[0], line, keyword))
    if power:
        listed = found.exponents.get(power[2], [])
        if int(power[1]) >= len(listed):
            raise ValueError(f"line {line}: no {power[2]}CONES before it has a cone {power[1]}")
        cone = Cone(power[2], cone.size, listed[int(power[1])])
    least, most = (len(cone.exponents), np.inf) if power else SIZES[name]
    if not least <= cone.size <= most:
        raise ValueError(f"line {line}: a cone {name} cannot have the size {cone.size}")
    return cone
