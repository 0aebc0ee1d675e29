"""The flags of the commands that plot gaps."""

from __future__ import annotations

from typing import Annotated

import typer

Every = Annotated[
    int | None, typer.Option(metavar="N", help="Also judge each N-th iterate, for the plots.")
]
Rates = Annotated[
    str | None, typer.Option(metavar="P,Q", help="Draw lines that fall as 1 / k^P in the plots.")
]


def parsed_rates(text: str | None) -> list[float] | None:
    from cvxmetric.validation.curves import as_rates

    try:
        return None if text is None else as_rates([float(part) for part in text.split(",")])
    except ValueError:
        raise ValueError(f"--rates takes positive numbers such as 0.5,1,2, not {text!r}") from None
