"""The data lines, or cards, of an MPS file, split into their fields and checked.

HiGHS reads "1,5" as 1 and "abc" as 0, passes over sections that it does not know, merges several
right-hand sides, and mistakes a set for a row of the same name. So it is given only these cards.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import NamedTuple

from cvxmetric.validation.exchange.text import FORTRAN_EXPONENT, SHOWN, as_float

INTEGER = "integer variables, so it is not convex"
REFUSED_SECTIONS = {
    "SOS": "SOS constraints, so it is not convex",
    "SETS": "SOS constraints, so it is not convex",
    "INDICATORS": "indicator constraints, so it is not convex",
    "QCMATRIX": "quadratic constraints, which are not read from MPS: write it as CBF",
    "CSECTION": "cones, which are not read from MPS: write it as CBF",
}
REFUSED_BOUNDS = dict.fromkeys(["BV", "LI", "UI", "SI"], INTEGER)
REFUSED_BOUNDS["SC"] = "semi-continuous variables, so it is not convex"
BOUNDS_WITH_VALUE = ("LO", "UP", "FX")
BOUNDS_WITHOUT_VALUE = ("FR", "MI", "PL")
SENSES = {"MIN": False, "MAX": True}  # by their first three letters
PAIRS = "and one or two pairs of a {} and a number"
FIELDS = {
    "ROWS": "N, E, L or G, and a name",
    "COLUMNS": "a column, " + PAIRS.format("row"),
    "RHS": "a set's name, " + PAIRS.format("row"),
    "RANGES": "a set's name, " + PAIRS.format("row"),
    "BOUNDS": "LO, UP, FX, FR, MI or PL, a set's name, a column and a number",
    "QUADOBJ": "a column, " + PAIRS.format("column"),
    "QMATRIX": "a column, " + PAIRS.format("column"),
}
SECTIONS = {*FIELDS, *REFUSED_SECTIONS, "NAME", "OBJSENSE", "OBJNAME", "QSECTION", "ENDATA"}
# The fixed format's fields begin in the columns 2, 5, 15, 25, 40 and 50.
FIXED = re.compile(r" (..) (.{8})  (.{8})  (.{12})   (.{8})  (.{12}) *")
FIXED_WIDTH = 61
INFINITY = re.compile(r"[+-]?inf(inity)?", re.IGNORECASE)


class Card(NamedTuple):
    """One statement. A line with two numbers gives two."""

    line: int
    owner: str  # a column, a set, or the type of a row
    name: str  # of a row or a column
    value: str = ""
    bound: str = ""  # the type of a bound


@dataclass
class Deck:
    cards: dict[str, list[Card]] = field(default_factory=lambda: {name: [] for name in FIELDS})
    maximised: bool = False
    chosen: str = ""  # by OBJNAME

    @property
    def free_rows(self) -> list[str]:
        return [card.name for card in self.cards["ROWS"] if card.owner == "N"]

    @property
    def objective(self) -> str:
        """The name of its row, if there is one."""
        return self.chosen or next(iter(self.free_rows), "")


class _FieldsError(ValueError):
    """A line does not have its section's fields."""

    def __init__(self, line: int, section: str, message: str = "") -> None:
        super().__init__(message or f"line {line} is not what {section} holds: {FIELDS[section]}")
        self.line = line


def read_deck(text: str) -> Deck:
    """Fields are separated by spaces. Where names contain spaces, they are in fixed columns."""
    lines = text.split("\n")
    try:
        return _deck(lines, is_fixed=False)
    except _FieldsError as free:
        try:
            return _deck(lines, is_fixed=True)
        except _FieldsError as fixed:
            # The format that lasts longer is the file's own.
            raise max(free, fixed, key=lambda error: error.line) from None


def _deck(lines: list[str], is_fixed: bool) -> Deck:
    deck, section = Deck(), ""
    for line, text in enumerate(lines, 1):
        words = text.split()
        if not words or text[0] == "*":
            continue
        if section == "ENDATA":
            raise ValueError(f"line {line}: there is more after ENDATA")
        # The free format lets a card begin in the first column, and a set is often called RHS.
        is_header = not text[0].isspace() and (
            len(words) == 1 or words[0].upper() in SECTIONS - FIELDS.keys()
        )
        if is_header:
            section = _section(words, line, section, deck)
            if section in ("OBJSENSE", "OBJNAME") and len(words) > 1:
                _set_objective(deck, section, words[1:], line)
        elif section in FIELDS:
            fields = _fixed_fields(text, line, section) if is_fixed else words
            deck.cards[section] += _cards(_without_comment(fields), line, section)
        else:
            _set_objective(deck, section, words, line)
    if section != "ENDATA":
        raise ValueError("it ends before ENDATA")
    if deck.chosen and deck.chosen not in deck.free_rows:
        raise ValueError(f"OBJNAME gives {deck.chosen!r}, which is not a row of the type N")
    return deck


def _section(words: list[str], line: int, previous: str, deck: Deck) -> str:
    name = words[0].upper()
    if previous == "OBJSENSE" and name[:3] in SENSES:
        _set_objective(deck, previous, words, line)
        return previous
    if name == "QSECTION":
        name = "QUADOBJ" if words[1:] in ([], [deck.objective]) else "QCMATRIX"
    if name in REFUSED_SECTIONS:
        raise ValueError(f"line {line}: it has {REFUSED_SECTIONS[name]}")
    if name not in SECTIONS:
        raise ValueError(f"line {line}: {words[0][:SHOWN]!r} is not a section that is read")
    return name


def _set_objective(deck: Deck, section: str, words: list[str], line: int) -> None:
    if section == "OBJNAME":
        deck.chosen = " ".join(words)
    elif section != "OBJSENSE":
        raise ValueError(f"line {line} has {words[0][:SHOWN]!r} outside any section of MPS")
    elif len(words) == 1 and words[0][:3].upper() in SENSES:
        deck.maximised = SENSES[words[0][:3].upper()]
    else:
        raise ValueError(f"line {line}: OBJSENSE must be MIN or MAX")


def _fixed_fields(text: str, line: int, section: str) -> list[str]:
    found = FIXED.fullmatch(text.ljust(FIXED_WIDTH))
    if not found:
        raise _FieldsError(line, section)
    return list(filter(None, map(str.strip, found.groups())))


def _without_comment(fields: list[str]) -> list[str]:
    """A dollar sign where the second pair, or nothing more, would be begins a comment."""
    for place in (3, 5):
        if len(fields) > place and fields[place] == "$":
            return fields[:place]
    return fields


def _cards(fields: list[str], line: int, section: str) -> list[Card]:
    if section == "ROWS":
        if len(fields) != 2 or fields[0].upper() not in ("N", "E", "L", "G"):
            raise _FieldsError(line, section)
        return [Card(line, fields[0].upper(), fields[1])]
    if section == "BOUNDS":
        return [_bound(fields, line)]
    if "'MARKER'" in fields:
        is_sos = any("SOS" in word for word in fields[-1:])
        raise ValueError(f"line {line}: it has {REFUSED_SECTIONS['SOS'] if is_sos else INTEGER}")
    has_limits = section in ("RHS", "RANGES")
    if has_limits and len(fields) % 2 == 0:  # the set's name may be left out
        fields = ["", *fields]
    if len(fields) not in (3, 5):
        raise _FieldsError(line, section)
    return [
        Card(line, fields[0], fields[k], _number(fields[k + 1], line, section, has_limits))
        for k in range(1, len(fields), 2)
    ]


def _bound(fields: list[str], line: int) -> Card:
    kind, rest = fields[0].upper(), fields[1:]
    if kind in REFUSED_BOUNDS:
        raise ValueError(f"line {line}: it has {REFUSED_BOUNDS[kind]}")
    value = ""
    # Some programs write a number, which means nothing, for a bound that needs none.
    if rest and (kind in BOUNDS_WITH_VALUE or len(rest) == 3):
        value = _number(rest.pop(), line, "BOUNDS", may_be_infinite=True)
    if kind not in BOUNDS_WITH_VALUE + BOUNDS_WITHOUT_VALUE or len(rest) not in (1, 2):
        raise _FieldsError(line, "BOUNDS")
    owner = rest[0] if len(rest) == 2 else ""
    return Card(line, owner, rest[-1], value if kind in BOUNDS_WITH_VALUE else "", kind)


def _number(word: str, line: int, section: str, may_be_infinite: bool) -> str:
    if may_be_infinite and INFINITY.fullmatch(word):
        return word
    word = FORTRAN_EXPONENT.sub("e", word)
    try:
        as_float(word, line)
    except ValueError as error:
        raise _FieldsError(line, section, str(error)) from None
    return word
