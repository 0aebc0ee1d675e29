r"""A user's label in LaTeX and in a plot: plain text, except for mathematics between \( and \)."""

from __future__ import annotations

import re
import warnings
from collections.abc import Callable
from functools import cache

MARKED = re.compile(r"\\\((.+?)\\\)")
LATEX = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {character: f"{{{character}}}" for character in "[]*"}  # after \\ they would be options
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "±": r"$\pm$",
    }
)


def printable(text: str) -> str:
    """One line, with nothing in it that would control a terminal."""
    return "".join(character if character.isprintable() else " " for character in text)


def has_mathematics(label: str) -> bool:
    return MARKED.search(label) is not None


def for_latex(label: str) -> str:
    return _converted(printable(label), lambda text: text.translate(LATEX))


def for_matplotlib(label: object) -> str:
    from matplotlib import rcParams

    if rcParams["text.usetex"]:
        return "\n".join(map(for_latex, str(label).splitlines()))
    text = _converted(str(label), lambda text: text.replace("$", r"\$"))
    return " " + text if text.startswith("_") else text  # a legend hides such a label


def _converted(label: str, escape: Callable[[str], str]) -> str:
    plain, *rest = MARKED.split(label)
    parts = [escape(plain)]
    for formula, after in zip(rest[::2], rest[1::2], strict=True):
        parts.append(f"${formula}$" if _is_formula(formula) else escape(rf"\({formula}\)"))
        parts.append(escape(after))
    return "".join(parts)


@cache
def _is_formula(text: str) -> bool:
    r"""Whether matplotlib reads it. A name from a data file can then run no \input in LaTeX."""
    from matplotlib.mathtext import MathTextParser

    try:
        if re.search(r"[$&%#]|\^\^", text):
            raise ValueError("LaTeX gives these characters other meanings")
        MathTextParser("path").parse(f"${text}$")
    except ValueError:
        warnings.warn(
            f"matplotlib cannot read {text!r} as a formula, so it is shown as text", stacklevel=1
        )
        return False
    return True
