"""An MPS or QPS file as a problem: x'Q x / 2 + c'x, with bounds on x and on the rows of A x.

HiGHS builds the model from the file's cards. Two things that it would change are taken from the
cards instead: coefficients of at most 1e-12, which it drops, and the far ends of ranges, which it
adds up in floats.
"""

from __future__ import annotations

import decimal
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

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
from cvxmetric.validation.exchange.mps_cards import Card, Deck, read_deck

SMALLEST = 1e-12  # the least `small_matrix_value` that HiGHS accepts
INFINITE = 1e30  # how programs write infinity in MPS
OPTIONS = {
    "log_to_console": False,
    "small_matrix_value": SMALLEST,
    "large_matrix_value": np.inf,
    "infinite_bound": np.inf,
    "infinite_cost": np.inf,
}
# Python splits at this character and HiGHS does not. It stands for a space, and it ends each name,
# so that HiGHS takes none for a keyword or for a set.
MARK = "\x1f"
# HiGHS's warnings that mean no loss. Crossed bounds are an infeasible problem.
HARMLESS = ("inconsistent bounds", "No objective row", f"equal to {SMALLEST}")
DECIMALS = decimal.Context(prec=700, traps=[])  # the digits from 1e308 down to 1e-324, and more


def parse_mps(text: str, account: Account) -> ConicProblem:
    """Each row is a constraint of its name. x has the columns in the file's order."""
    deck = read_deck(text)
    refuse_large(len(deck.cards["ROWS"]), "rows")
    _refuse_ambiguous(deck)
    for name in deck.free_rows:
        if name != deck.objective:
            account.leave(f"row {name!r}", "is of the type N and is not the objective")
    model = _highs_model(deck)
    lp = model.lp_
    rows, columns = _places(lp.row_names_), _places(lp.col_names_)

    stored = lp.a_matrix_
    A = sparse.csc_array((stored.value_, stored.index_, stored.start_), (len(rows), len(columns)))
    A += _dropped(deck.cards["COLUMNS"], rows, columns)
    limits = _row_limits(deck, rows, np.array(lp.row_lower_), np.array(lp.row_upper_))
    lower, upper = with_infinities(*limits, INFINITE, account)
    bounds = with_infinities(np.array(lp.col_lower_), np.array(lp.col_upper_), INFINITE, account)
    Q = _hessian(deck, model.hessian_, columns)
    return assembled(
        Objective(np.array(lp.col_cost_), lp.offset_, Q, deck.maximised),
        bounded_rows(A, lower, upper, np.arange(len(rows))),
        [f"row {name}" for name in rows],
        Variables.vector(*bounds),
    )


def _refuse(card: Card, cause: str) -> None:
    raise ValueError(f"line {card.line}: {cause}")


def _refuse_ambiguous(deck: Deck) -> None:
    """What programs read in different ways, and HiGHS would settle in silence."""
    cards = deck.cards
    for section in ("RHS", "RANGES", "BOUNDS"):
        for card in cards[section]:
            if card.owner != cards[section][0].owner:
                _refuse(card, f"{section} has a second set, {card.owner!r}; keep one")
    if cards["QUADOBJ"] and cards["QMATRIX"]:
        _refuse(cards["QMATRIX"][0], "it has both QUADOBJ and QMATRIX; keep one")

    rows = {card.name for card in cards["ROWS"]}
    columns = {card.owner for card in cards["COLUMNS"]}
    quadratic = cards["QUADOBJ"] + cards["QMATRIX"]
    columns.update(name for card in quadratic for name in (card.owner, card.name))
    for section in ("COLUMNS", "RHS", "RANGES", "BOUNDS"):
        what, known = ("column", columns) if section == "BOUNDS" else ("row", rows)
        for card in cards[section]:
            if card.name not in known:
                _refuse(card, f"there is no {what} {card.name!r}")

    _refuse_repeats(cards["ROWS"], [card.name for card in cards["ROWS"]])
    for section in ("COLUMNS", "RHS", "RANGES", "QMATRIX"):
        _refuse_repeats(cards[section], [(card.owner, card.name) for card in cards[section]])
    triangle = cards["QUADOBJ"]
    _refuse_repeats(triangle, [frozenset((card.owner, card.name)) for card in triangle])
    entries = {(card.owner, card.name): float(card.value) for card in cards["QMATRIX"]}
    for card in cards["QMATRIX"]:
        if entries.get((card.name, card.owner), 0.0) != float(card.value):
            _refuse(card, "QMATRIX is not symmetric; one triangle belongs in QUADOBJ")

    has_lower = {card.name for card in cards["BOUNDS"] if card.bound not in ("UP", "PL")}
    for card in cards["BOUNDS"]:
        if card.bound == "UP" and float(card.value) < 0 and card.name not in has_lower:
            cause = "programs disagree on the lower bound of a column whose upper bound is negative"
            _refuse(card, f"{cause}: give {card.name!r} a bound MI or LO")


def _refuse_repeats(cards: list[Card], keys: list[Any]) -> None:
    seen = set()
    for card, key in zip(cards, keys, strict=True):
        if key in seen:
            _refuse(card, "an earlier line has the same entry")
        seen.add(key)


def _highs_model(deck: Deck) -> Any:
    import highspy

    highs, log = highspy.Highs(), list[str]()
    for name, value in OPTIONS.items():
        highs.setOptionValue(name, value)
    highs.cbLogging.subscribe(lambda event: log.append(event.message))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "cards.mps")
        with path.open("w", encoding="utf-8") as stream:
            stream.writelines(_free_format(deck))
        status = highs.readModel(str(path))
    for message in log:
        level, _, cause = message.partition(":")
        if level in ("WARNING", "ERROR") and not any(text in cause for text in HARMLESS):
            cause = cause.replace(f'{MARK}"', '"').replace(MARK, " ")
            raise ValueError(f"HiGHS cannot read it whole: {cause.strip()}")
    if status == highspy.HighsStatus.kError:
        raise ValueError("HiGHS cannot read it")
    return highs.getModel()


def _free_format(deck: Deck) -> Iterator[str]:
    """The file for HiGHS. It has no ranges, and no free row but the objective."""
    idle = set(deck.free_rows) - {deck.objective}
    yield "NAME\nROWS\n"
    for card in deck.cards["ROWS"]:
        if card.name not in idle:
            yield f" {card.owner} {_marked(card.name)}\n"
    yield "COLUMNS\n"
    for card in deck.cards["COLUMNS"]:
        # A column may have no entry but those in idle rows.
        name, value = (deck.objective, 0) if card.name in idle else (card.name, card.value)
        yield f" {_marked(card.owner)} {_marked(name)} {value}\n"
    for section in ("RHS", "BOUNDS"):
        yield f"{section}\n"
        for card in deck.cards[section]:
            if section == "BOUNDS" or card.name not in idle:
                yield f" {card.bound} set {_marked(card.name)} {card.value}\n"
    for section in ("QUADOBJ", "QMATRIX"):
        if deck.cards[section]:
            yield f"{section}\n"
        for card in deck.cards[section]:
            yield f" {_marked(card.owner)} {_marked(card.name)} {card.value}\n"
    yield "ENDATA\n"


def _marked(name: str) -> str:
    return name.replace(" ", MARK) + MARK


def _places(marked: list[str]) -> dict[str, int]:
    return {name[:-1].replace(MARK, " "): place for place, name in enumerate(marked)}


def _dropped(cards: list[Card], rows: dict[str, int], columns: dict[str, int]) -> sparse.csc_array:
    """The entries that are too small for HiGHS."""
    small = [card for card in cards if abs(float(card.value)) <= SMALLEST and card.name in rows]
    places = [rows[card.name] for card in small], [columns[card.owner] for card in small]
    values = [float(card.value) for card in small]
    return sparse.csc_array((values, places), (len(rows), len(columns)), dtype=np.float64)


def _hessian(deck: Deck, stored: Any, columns: dict[str, int]) -> Any:
    """HiGHS keeps the lower triangle."""
    if not (deck.cards["QUADOBJ"] or deck.cards["QMATRIX"]):
        return None
    lower = sparse.tril(_dropped(deck.cards["QMATRIX"], columns, columns))
    either = _dropped(deck.cards["QUADOBJ"], columns, columns)
    lower += sparse.tril(either) + sparse.triu(either, 1).T
    if stored.dim_:
        lower += sparse.csc_array((stored.value_, stored.index_, stored.start_), lower.shape)
    return lower + sparse.tril(lower, -1).T


def _row_limits(
    deck: Deck, rows: dict[str, int], lower: Array, upper: Array
) -> tuple[Array, Array]:
    """With the far end of each range, as the float that is nearest to the exact sum."""
    types = {card.name: card.owner for card in deck.cards["ROWS"]}
    sides = {card.name: card.value for card in deck.cards["RHS"]}
    for card in deck.cards["RANGES"]:
        if card.name not in rows:
            _refuse(card, f"row {card.name!r} is of the type N, so it has no range")
        side = DECIMALS.create_decimal(sides.get(card.name, "0"))
        width = DECIMALS.create_decimal(card.value)
        if not side.is_finite():
            _refuse(card, f"row {card.name!r} has an infinite right-hand side, so it has no range")
        if types[card.name] == "L" or (types[card.name] == "E" and width < 0):
            lower[rows[card.name]] = DECIMALS.subtract(side, width.copy_abs())
        else:
            upper[rows[card.name]] = DECIMALS.add(side, width.copy_abs())
    return lower, upper
