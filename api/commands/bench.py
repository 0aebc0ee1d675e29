"""`cvxmetric bench`: solvers by instances by seeds, resumable, with a report."""

from __future__ import annotations

import json
import re
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from cvxmetric.figure_options import Every, Rates, parsed_rates

if TYPE_CHECKING:
    from cvxmetric.validation.sweeps.rows import Row

DEFAULTS = {"instances": ["step-S", "lasso-S"], "out": "bench-results"}


def _flag(metavar: str, text: str, *names: str, default: Any = False) -> Any:
    return typer.Option(*names, metavar=metavar, help=text, show_default=default)


def command(
    file: Annotated[
        Path | None,
        typer.Argument(
            metavar="FILE", help="A TOML file, which flags override, or a problem's file."
        ),
    ] = None,
    instances: Annotated[
        list[str] | None,
        _flag(
            "A,B",
            "Names, 'planted-step(d=5, pairs=[100, 1000])', module:function, or files: "
            "ours, MPS, QPS, CBF, SDPA or SeDuMi.",
            "--instance",
            "--instances",
            default="step-S,lasso-S",
        ),
    ] = None,
    solvers: Annotated[
        list[str] | None,
        _flag(
            "A,B",
            "Names, module:function or file.py:function.",
            "--solver",
            "--solvers",
            default="all",
        ),
    ] = None,
    seeds: Annotated[str | None, _flag("N|A,B", "A count, or a list.", default="1")] = None,
    tol: Annotated[float | None, _flag("GAP", "The gap to prove.", default="1e-6")] = None,
    max_iter: Annotated[int | None, _flag("N", "The iteration limit of each run.")] = None,
    max_time: Annotated[
        float | None, _flag("SECONDS", "The time limit of each run.", default="60")
    ] = None,
    clock: Annotated[str | None, _flag("wall|cpu", "Which time counts.", default="wall")] = None,
    out: Annotated[
        Path | None, _flag("FOLDER", "For the rows and the report.", default=DEFAULTS["out"])
    ] = None,
    figures: Annotated[str | None, _flag("pdf|svg|png", "Also save each figure.")] = None,
    every: Every = None,
    rates: Rates = None,
    jobs: Annotated[int | None, _flag("N", "Runs at once on this machine.", default="1")] = None,
    threads: Annotated[int | None, _flag("N", "Threads for each run.", default="1")] = None,
    scheduler: Annotated[str | None, _flag("ADDRESS", "Run on this Dask scheduler.")] = None,
    retry_failed: Annotated[
        bool, typer.Option("--retry-failed", help="Run the stored failures again.")
    ] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print the rows as JSON.")] = False,
) -> None:
    """Race solvers on instances and write a report. Run it again to resume.

    The exit status is 1 if a run raised, crashed or hung.
    """
    from cvxmetric.validation.curves import as_rates
    from cvxmetric.validation.plots import require_figure_format
    from cvxmetric.validation.sweeps.entries import instance_entries, names_a_file, solver_entries
    from cvxmetric.validation.sweeps.settings_file import read_settings
    from cvxmetric.validation.sweeps.sweep import sweep

    listed = _split(instances)
    if file is not None and names_a_file(str(file)):
        listed = [str(file), *(listed or [])]
        file = None
    flags = {
        "instances": listed,
        "solvers": _split(solvers),
        "seeds": _seeds(seeds),
        "tol": tol,
        "max_iter": max_iter,
        "max_time": max_time,
        "clock": clock,
        "out": out,
        "figures": figures,
        "every": every,
        "rates": parsed_rates(rates),
        "jobs": jobs,
        "threads": threads,
        "scheduler": scheduler,
        "retry_failed": retry_failed or None,
    }
    flags = {name: value for name, value in flags.items() if value is not None}
    written = {} if file is None else read_settings(file)
    if jobs is not None or scheduler is not None:  # either flag says where to run
        written = {k: v for k, v in written.items() if k not in ("jobs", "scheduler")}
    settings: dict[str, Any] = DEFAULTS | written | flags
    figures = settings.pop("figures", None)
    require_figure_format(figures)
    exponents = as_rates(settings.pop("rates", []))

    with redirect_stdout(sys.stderr):  # a user's module may print when it is imported
        for name, entries in (("solvers", solver_entries), ("instances", instance_entries)):
            if file is not None and name in written and name not in flags:
                settings[name] = entries(written[name], file.parent)
        results = sweep(**settings, on_row=_progress)
    results.save(settings["out"], figures, rates=exponents)
    print(json.dumps(results.to_dict(), indent=2) if as_json else results)
    reused = f"{results.reused} of {len(results.rows)} rows were stored already. "
    report = Path(settings["out"], "report.html")
    print(f"{reused if results.reused else ''}The report is {report}", file=sys.stderr)
    raise typer.Exit(1 if results.failures else 0)


def _split(given: list[str] | None) -> list[str] | None:
    """At the commas outside brackets."""
    if given is None:
        return None
    parts = (part.strip() for text in given for part in re.split(r",(?![^(]*\))", text))
    return [part for part in parts if part]


def _seeds(text: str | None) -> int | list[int] | None:
    if text is None:
        return None
    try:
        return [int(part) for part in text.split(",") if part.strip()] if "," in text else int(text)
    except ValueError:
        raise ValueError(f"--seeds takes a count or a list such as 3,4,5, not {text!r}") from None


def _progress(row: Row, done: int, total: int) -> None:
    ending = f": {row.message}" if row.message else f" in {row.seconds:.3g} s"
    run = f"{row.solver} on {row.instance}, seed {row.seed}"
    print(f"[{done}/{total}] {run}: {row.status}{ending}", file=sys.stderr)
