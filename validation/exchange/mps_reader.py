"""An MPS or QPS file as a problem: x'Q x / 2 + c'x, with bounds on x and on the rows of A x.

Each data line, or card, is split into its fields, and the arrays are filled from the cards. A
solver's own reader would not do for a referee. HiGHS, for one, reads "1,5" as 1, drops the
coefficients below 1e-12, and mistakes a set of right-hand sides for a row of the same name.
"""

from __future__ import annotations

import decimal
import re
from collections.abc import Hashable, Iterable
from typing import NamedTuple

import numpy as np
from scipy import sparse

from cvxmetric.datasets.account import Account
from cvxmetric.formulations.checks import Array
from cvxmetric.formulations.conic import ConicProblem
from cvxmetric.formulations.conic.variables import Variables
from cvxmetric.validation.exchange.assembly import (
    Objective,
    assembled,
    bounded_rows,
    refuse_large,
    with_infinities,
)
from cvxmetric.validation.exchange.text import FORTRAN_EXPONENT, SHOWN, as_float

INFINITE = 1e30  # how programs write infinity in MPS
INFINITY = re.compile(r"[+-]?inf(inity)?", re.IGNORECASE)
DECIMALS = decimal.Context(prec=700, traps=[])  # the digits from 1e308 down to 1e-324, and more
# The fixed format's fields begin in the columns 2, 5, 15, 25, 40 and 50.
FIXED = re.compile(r" (..) (.{8})  (.{8})  (.{12})   (.{8})  (.{12}) *")
FIXED_WIDTH = 61

PAIRS = "then one or two pairs of a {}'s name and a number"
FIELDS = {
    "ROWS": "N, E, L or G, then a name",
    "COLUMNS": "a column's name, " + PAIRS.format("row"),
    "RHS": "a set's name, " + PAIRS.format("row"),
    "RANGES": "a set's name, " + PAIRS.format("row"),
    "BOUNDS": "LO, UP, FX, FR, MI or PL, then a set's name, a column's name and a number",
    "QUADOBJ": "a column's name, " + PAIRS.format("column"),
    "QMATRIX": "a column's name, " + PAIRS.format("column"),
}
INTEGER = "integer variables, so it is not convex"
REFUSED_SECTIONS = {
    "SOS": "SOS constraints, so it is not convex",
    "SETS": "SOS constraints, so it is not convex",
    "INDICATORS": "indicator constraints, so it is not convex",
    "QCMATRIX": "quadratic constraints, which are not read from MPS: write it as CBF",
    "CSECTION": "cones, which are not read from MPS: write it as CBF",
}
OTHER_SECTIONS = {*REFUSED_SECTIONS, "NAME", "OBJSENSE", "OBJNAME", "QSECTION", "ENDATA"}
REFUSED_BOUNDS = dict.fromkeys(["BV", "LI", "UI", "SI"], INTEGER)
REFUSED_BOUNDS["SC"] = "semi-continuous variables, so it is not convex"
LOWER, UPPER = 0, 1
FINITE_BOUNDS = {"LO": [LOWER], "UP": [UPPER], "FX": [LOWER, UPPER]}
INFINITE_BOUNDS = {"MI": [LOWER], "PL": [UPPER], "FR": [LOWER, UPPER]}
IS_MAXIMUM = {"MIN": False, "MAX": True}  # by the first three letters of the sense
REPEAT = "an earlier line has the same entry"

Numbering = dict[str, int]


class Card(NamedTuple):
    """One statement. A line with two numbers gives two."""

    line: int
    owner: str  # a column, a set, or the type of a row
    name: str  # of a row or a column
    value: str = ""
    bound: str = ""  # the type of a bound

    def fault(self, cause: str) -> ValueError:
        return ValueError(f"line {self.line}: {cause}")


def parse_mps(text: str, account: Account) -> ConicProblem:
    """Each row is a constraint of its name. x has the columns in the file's order."""
    deck = _read_deck(text.split("\n"))
    cards = deck.cards
    refuse_large(len(cards["ROWS"]), "rows")
    _refuse_ambiguous(cards)
    rows = _numbered(card.name for card in cards["ROWS"])
    quadratic = cards["QUADOBJ"] + cards["QMATRIX"]
    columns = _numbered(
        [card.owner for card in cards["COLUMNS"] + quadratic] + [card.name for card in quadratic]
    )

    A = _matrix(cards["COLUMNS"], rows, columns)
    lower, upper, right_side = _row_limits(cards, rows)
    objective = deck.objective
    costs, offset = np.zeros(len(columns)), 0.0
    if objective:
        costs = A[[rows[objective]]].toarray().ravel()
        offset = -right_side[rows[objective]]
    for name in deck.free_rows:
        if name != objective:
            account.leave(f"row {name!r}", "is of the type N and is not the objective")

    names = [card.name for card in cards["ROWS"] if card.owner != "N"]
    kept = [rows[name] for name in names]
    limits = with_infinities(lower[kept], upper[kept], INFINITE, account)
    bounds = with_infinities(*_column_bounds(cards["BOUNDS"], columns), INFINITE, account)
    return assembled(
        Objective(costs, offset, _hessian(cards, columns), deck.maximised),
        bounded_rows(A[kept], *limits, np.arange(len(kept))),
        [f"row {name}" for name in names],
        Variables.vector(*bounds),
    )


# From cards to arrays


def _numbered(names: Iterable[str]) -> Numbering:
    return {name: place for place, name in enumerate(dict.fromkeys(names))}


def _place(card: Card, numbering: Numbering, what: str = "row") -> int:
    if card.name not in numbering:
        raise card.fault(f"there is no {what} {card.name!r}")
    return numbering[card.name]


def _refuse_ambiguous(cards: dict[str, list[Card]]) -> None:
    """What programs read in different ways."""
    for section in ("RHS", "RANGES", "BOUNDS"):
        for card in cards[section]:
            if card.owner != cards[section][0].owner:
                raise card.fault(f"{section} has a second set, {card.owner!r}; keep one")
    if cards["QUADOBJ"] and cards["QMATRIX"]:
        raise cards["QMATRIX"][0].fault("it has both QUADOBJ and QMATRIX; keep one")
    for section in ("ROWS", "COLUMNS", "RHS", "RANGES", "QUADOBJ", "QMATRIX"):
        seen: set[Hashable] = set()
        for card in cards[section]:
            key = card.name if section == "ROWS" else (card.owner, card.name)
            if key in seen or (section == "QUADOBJ" and key[::-1] in seen):
                raise card.fault(REPEAT)
            seen.add(key)


def _matrix(cards: list[Card], rows: Numbering, columns: Numbering) -> sparse.csr_array:
    places = [_place(card, rows) for card in cards], [columns[card.owner] for card in cards]
    values = [float(card.value) for card in cards]
    return sparse.csr_array((values, places), (len(rows), len(columns)), dtype=np.float64)


def _hessian(cards: dict[str, list[Card]], columns: Numbering) -> sparse.csr_array:
    """QUADOBJ lists each pair of columns once, and QMATRIX lists the whole matrix."""
    if cards["QUADOBJ"]:
        half = _matrix(cards["QUADOBJ"], columns, columns)
        return half + (sparse.triu(half, 1) + sparse.tril(half, -1)).T
    entries = {(card.owner, card.name): float(card.value) for card in cards["QMATRIX"]}
    for card in cards["QMATRIX"]:
        if entries.get((card.name, card.owner), 0.0) != float(card.value):
            raise card.fault("QMATRIX is not symmetric; one triangle belongs in QUADOBJ")
    return _matrix(cards["QMATRIX"], columns, columns)


def _row_limits(cards: dict[str, list[Card]], rows: Numbering) -> tuple[Array, Array, Array]:
    """Each row's lower limit, upper limit and right-hand side.

    The far end of a range is the float that is nearest to the exact sum of the two decimals.
    """
    types = np.array([card.owner for card in cards["ROWS"]], dtype=str)
    written = {_place(card, rows): card.value for card in cards["RHS"]}
    right_side = np.array([float(written.get(row, 0)) for row in range(len(rows))])
    lower = np.where(types == "L", -np.inf, right_side)
    upper = np.where(types == "G", np.inf, right_side)
    for card in cards["RANGES"]:
        row = _place(card, rows)
        if types[row] == "N" or np.isinf(right_side[row]):
            state = "is of the type N" if types[row] == "N" else "has an infinite right-hand side"
            raise card.fault(f"row {card.name!r} {state}, so it has no range")
        side = DECIMALS.create_decimal(written.get(row, "0"))
        width = DECIMALS.create_decimal(card.value)
        if types[row] == "L" or (types[row] == "E" and width < 0):
            lower[row] = DECIMALS.subtract(side, width.copy_abs())
        else:
            upper[row] = DECIMALS.add(side, width.copy_abs())
    return lower, upper, right_side


def _column_bounds(cards: list[Card], columns: Numbering) -> tuple[Array, Array]:
    """A column is nonnegative unless a card says otherwise."""
    bounds = np.array([np.zeros(len(columns)), np.full(len(columns), np.inf)])
    is_given = np.zeros(bounds.shape, dtype=bool)
    for card in cards:
        column = _place(card, columns, "column")
        for side in FINITE_BOUNDS.get(card.bound) or INFINITE_BOUNDS[card.bound]:
            if is_given[side, column]:
                raise card.fault(REPEAT)
            is_given[side, column] = True
            bounds[side, column] = float(card.value or ("-inf" if side == LOWER else "inf"))
    for card in cards:
        if card.bound == "UP" and float(card.value) < 0 and not is_given[LOWER, columns[card.name]]:
            raise card.fault(
                "programs disagree on the lower bound of a column whose upper bound is negative: "
                f"give {card.name!r} a bound MI or LO"
            )
    return bounds[LOWER], bounds[UPPER]


# From lines to cards


class _FieldsError(ValueError):
    """A line does not have its section's fields."""

    def __init__(self, line: int, section: str, message: str = "") -> None:
        super().__init__(message or f"line {line} is not what {section} holds: {FIELDS[section]}")
        self.line = line


def _read_deck(lines: list[str]) -> _Deck:
    """Fields are separated by spaces. Where names contain spaces, they are in fixed columns."""
    errors = []
    for is_fixed in (False, True):
        try:
            return _Deck(lines, is_fixed)
        except _FieldsError as error:
            errors.append(error)
    raise max(errors, key=lambda error: error.line)  # the format that lasts longer is the file's


class _Deck:
    """The cards of each section, and what the file says of its objective."""

    def __init__(self, lines: list[str], is_fixed: bool) -> None:
        self.cards: dict[str, list[Card]] = {section: [] for section in FIELDS}
        self.maximised = False
        self._named = ""  # by OBJNAME
        section = ""
        for line, text in enumerate(lines, 1):
            words = text.split()
            if not words or text[0] == "*":
                continue
            if section == "ENDATA":
                raise ValueError(f"line {line}: there is more after ENDATA")
            if _is_header(text, words, section):
                section = self._section(words, line)
                if section in ("OBJSENSE", "OBJNAME") and len(words) > 1:
                    self._set_objective(section, words[1:], line)
            elif section in FIELDS:
                fields = _fixed_fields(text, line, section) if is_fixed else words
                self.cards[section] += _cards(fields, line, section)
            else:
                self._set_objective(section, words, line)
        if section != "ENDATA":
            raise ValueError("it ends before ENDATA, so it is cut short or is not an MPS file")
        if self._named and self._named not in self.free_rows:
            raise ValueError(f"OBJNAME gives {self._named!r}, which is not a row of the type N")

    @property
    def free_rows(self) -> list[str]:
        return [card.name for card in self.cards["ROWS"] if card.owner == "N"]

    @property
    def objective(self) -> str:
        """The name of its row, if there is one."""
        return self._named or next(iter(self.free_rows), "")

    def _section(self, words: list[str], line: int) -> str:
        name = words[0].upper()
        if name == "QSECTION":
            name = "QUADOBJ" if words[1:] in ([], [self.objective]) else "QCMATRIX"
        if name in REFUSED_SECTIONS:
            raise ValueError(f"line {line}: it has {REFUSED_SECTIONS[name]}")
        if name not in FIELDS and name not in OTHER_SECTIONS:
            raise ValueError(f"line {line}: {words[0][:SHOWN]!r} is not a section that is read")
        return name

    def _set_objective(self, section: str, words: list[str], line: int) -> None:
        if section == "OBJNAME":
            self._named = " ".join(words)
        elif section != "OBJSENSE":
            raise ValueError(
                f"line {line} has {words[0][:SHOWN]!r} outside any section of MPS; "
                "a comment begins with *"
            )
        elif len(words) == 1 and words[0][:3].upper() in IS_MAXIMUM:
            self.maximised = IS_MAXIMUM[words[0][:3].upper()]
        else:
            raise ValueError(f"line {line}: OBJSENSE must be MIN or MAX")


def _is_header(text: str, words: list[str], section: str) -> bool:
    """The free format lets a card begin in the first column, and a set is often called RHS."""
    if text[0].isspace() or (section == "OBJSENSE" and text[:3].upper() in IS_MAXIMUM):
        return False
    return len(words) == 1 or words[0].upper() in OTHER_SECTIONS


def _fixed_fields(text: str, line: int, section: str) -> list[str]:
    found = FIXED.fullmatch(text.ljust(FIXED_WIDTH))
    if not found:
        raise _FieldsError(line, section)
    return list(filter(None, map(str.strip, found.groups())))


def _cards(fields: list[str], line: int, section: str) -> list[Card]:
    for place in (3, 5):  # a dollar sign after a whole pair begins a comment
        if fields[place : place + 1] == ["$"]:
            fields = fields[:place]
    if section == "ROWS":
        if len(fields) != 2 or fields[0].upper() not in ("N", "E", "L", "G"):
            raise _FieldsError(line, section)
        return [Card(line, fields[0].upper(), fields[1])]
    if section == "BOUNDS":
        return [_bound(fields, line)]
    if "'MARKER'" in fields:
        cause = REFUSED_SECTIONS["SOS"] if "SOS" in fields[-1] else INTEGER
        raise ValueError(f"line {line}: it has {cause}")
    if section in ("RHS", "RANGES") and len(fields) % 2 == 0:  # the set's name may be left out
        fields = ["", *fields]
    if len(fields) not in (3, 5):
        raise _FieldsError(line, section)
    return [
        Card(line, fields[0], fields[k], _number(fields[k + 1], line, section))
        for k in range(1, len(fields), 2)
    ]


def _bound(fields: list[str], line: int) -> Card:
    kind, rest = fields[0].upper(), fields[1:]
    if kind in REFUSED_BOUNDS:
        raise ValueError(f"line {line}: it has {REFUSED_BOUNDS[kind]}")
    value = ""
    if rest and kind in FINITE_BOUNDS:
        value = _number(rest.pop(), line, "BOUNDS")
    elif len(rest) == 3:  # some programs write a number, which means nothing
        _number(rest.pop(), line, "BOUNDS")
    if not (kind in FINITE_BOUNDS or kind in INFINITE_BOUNDS) or len(rest) not in (1, 2):
        raise _FieldsError(line, "BOUNDS")
    owner = rest[0] if len(rest) == 2 else ""
    return Card(line, owner, rest[-1], value, kind)


def _number(word: str, line: int, section: str) -> str:
    """The word, checked. It stays text, so that a range can be added in decimals."""
    if section in ("RHS", "RANGES", "BOUNDS") and INFINITY.fullmatch(word):
        return word
    word = FORTRAN_EXPONENT.sub("e", word)
    try:
        as_float(word, line)
    except ValueError as error:
        raise _FieldsError(line, section, str(error)) from None
    return word
