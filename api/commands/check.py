"""cvxmetric check: pose problems on a data set, or read one, and cross-check every solver."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from cvxmetric import data_options as reading
from cvxmetric.figure_options import Every, Rates, parsed_rates
from cvxmetric.problem_options import FILES, is_model, models

if TYPE_CHECKING:
    from cvxmetric.datasets import Dataset
    from cvxmetric.formulations.problem import Problem

TOLERANCE = 1e-6
METHOD_TOLERANCE = 1e-4  # SCS, a first-order method, is slow to go further on some methods
POSING = (
    *("problem", "methods", "d", "pairs", "C", "mu", "beta", "alpha", "doublets", "lam_ratio"),
    *("labels", "views", "samples", "ignore", "header", "decimal", "encoding", "missing_views"),
)


class Kind(StrEnum):
    BOTH = "both"
    STEP = "step"
    LASSO = "lasso"


def _step(flag: str, text: str, default: str | bool = True) -> Any:
    return typer.Option(flag, help=text, show_default=default, rich_help_panel="HM3L's M-step")


def _lasso(flag: str, text: str) -> Any:
    return typer.Option(flag, help=text, rich_help_panel="MT-SRML's group lasso")


def command(
    context: typer.Context,
    data: Annotated[
        str,
        typer.Argument(
            metavar="DATA",
            help="A .mat, .npz or CSV file, a folder of CSV files, or 'handwritten'. Or a problem: "
            f"{FILES}, one that export wrote, or module:function for a function that returns a "
            "cvxpy.Problem.",
        ),
    ] = "handwritten",
    problem: Annotated[
        Kind | None, typer.Option(help="Which convex problem.", show_default="both")
    ] = None,
    methods: Annotated[
        list[str] | None,
        typer.Option(
            "--method",
            "--methods",
            metavar="A,B|all",
            help="Check these methods' own problems instead, on a small part of DATA.",
        ),
    ] = None,
    solvers: Annotated[
        list[str] | None,
        typer.Option(
            "--solver",
            "--solvers",
            metavar="A,B",
            help="Names, or module:function for your own.",
            show_default="all",
        ),
    ] = None,
    tol: Annotated[
        float | None,
        typer.Option(help="The largest gap that passes.", show_default="1e-6; methods 1e-4"),
    ] = None,
    own_tols: Annotated[
        list[str] | None,
        typer.Option("--solver-tol", metavar="NAME=GAP", help="One solver's own tolerance."),
    ] = None,
    max_iter: Annotated[int | None, typer.Option(help="Iterations for each solver.")] = None,
    max_time: Annotated[float | None, typer.Option(help="Seconds for each solver.")] = None,
    digits: Annotated[
        int | None,
        typer.Option(
            metavar="N", help="Add the optimum to N digits, and each solver's true error."
        ),
    ] = None,
    seed: Annotated[int, typer.Option(min=0, help="Draws the pairs.")] = 0,
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Plot the gaps: .png, .pdf or .svg.")
    ] = None,
    every: Every = None,
    rates: Rates = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON document.")] = False,
    d: Annotated[int, _step("--d", "The principal components kept of each view.")] = 10,
    pairs: Annotated[int, _step("--pairs", "Random pairs, half of them similar.")] = 1000,
    C: Annotated[
        float | None,
        _step("--C", "The hinges' weight; inf gives hard constraints.", "1000 / pairs"),
    ] = None,
    mu: Annotated[float, _step("--mu", "The similar pairs' threshold.")] = 0.5,
    beta: Annotated[float, _step("--beta", "The other pairs' threshold.")] = 1.5,
    alpha: Annotated[float, _step("--alpha", "The similar pairs' share of C.")] = 0.5,
    doublets: Annotated[int, _lasso("--doublets", "Random doublets.")] = 300,
    lam_ratio: Annotated[float, _lasso("--lam-ratio", "lam / lam_max.")] = 0.1,
    labels: reading.Labels = None,
    views: reading.Views = None,
    samples: reading.Samples = None,
    ignore: reading.Ignore = None,
    header: reading.Header = None,
    decimal: reading.Decimal = None,
    encoding: reading.Encoding = None,
    missing_views: reading.MissingViews = False,
) -> None:
    """Cross-check every solver against a proved bound, on DATA's two problems or on a given one."""
    from cvxmetric.validation.cross_check import cross_check
    from cvxmetric.validation.cross_check_report import plot_reports
    from cvxmetric.validation.instances.from_data import lasso_from_data, step_from_data
    from cvxmetric.validation.plots import require_plot_path
    from cvxmetric.validation.true_errors import TrueErrors, require_exact

    if plot is not None:
        require_plot_path(plot)
    exponents = parsed_rates(rates) or []
    tols = _tolerances(_listed(own_tols))
    if methods and problem:
        raise ValueError("give --method or --problem, not both")
    reader = (labels, views, samples, ignore, header, decimal, encoding, missing_views)
    dataset = None if is_model(data) else _data_set(data, reader)
    if digits is not None and (methods or dataset is None):
        raise ValueError(
            "--digits is for the M-step and the group lasso, not for --method or a model"
        )
    if dataset is None:
        _refuse_posing_flags(context)
        with _printing_to_stderr(), reading.warnings_as_notes():
            problems = models(data, seed)
    else:
        problems = _method_problems(_listed(methods), dataset, seed)
        if not methods and problem is not Kind.LASSO:
            C = 1000 / max(pairs, 1) if C is None else C
            step = step_from_data(dataset, d, pairs, seed, C=C, mu=mu, beta=beta, alpha=alpha)
            problems["HM3L's M-step"] = step
        if not methods and problem is not Kind.STEP:
            problems["MT-SRML's group lasso"] = lasso_from_data(dataset, doublets, lam_ratio, seed)
    if tol is None:
        tol = METHOD_TOLERANCE if methods else TOLERANCE

    with _printing_to_stderr():
        assigned = _assign(_listed(solvers), problems)
    if idle := [name for name in tols if not any(name in chosen for chosen in assigned.values())]:
        raise ValueError(f"--solver-tol names {idle[0]!r}, which is not among the solvers")
    if digits is not None:
        require_exact((problems[title] for title in assigned), digits)
    reports = {}
    exact = {}
    for title, chosen in assigned.items():
        own = {"default": tol} | {name: tols[name] for name in tols.keys() & chosen.keys()}
        with _printing_to_stderr():
            reports[title] = report = cross_check(
                problems[title],
                chosen,
                own,
                max_iter,
                max_time,
                on_start=partial(_announce, title),
                every=every,
            )
        if not as_json:
            print(f"\n{title}: {report}\n", flush=True)
        if digits is not None:
            _announce(title, f"solve_exactly to {digits} digits")
            exact[title] = TrueErrors.of(report, digits, max_time)
            if not as_json:
                print(f"{exact[title]}\n", flush=True)
    passed = all(report.passed for report in reports.values())
    if as_json:
        listed = [
            {"name": title, **report.to_dict()}
            | ({"exact": exact[title].to_dict()} if exact else {})
            for title, report in reports.items()
        ]
        document = {"passed": passed, "data": data, "seed": seed, "reports": listed}
        print(json.dumps(document, indent=2, allow_nan=False))
    if plot is not None:
        plot_reports(list(reports.values()), plot, rates=exponents)
    raise typer.Exit(0 if passed else 1)


def _data_set(data: str, reader: tuple[Any, ...]) -> Dataset | None:
    """None if the file turns out to hold a problem."""
    from cvxmetric.datasets.problem_files import ProblemFileError
    from cvxmetric.validation.instances.from_data import completed

    try:
        return completed(reading.load_data(data, *reader))
    except ProblemFileError:
        return None


@contextmanager
def _printing_to_stderr() -> Iterator[None]:
    """What a solver prints, from Python or from C, must not reach a --json document."""
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(saved, 1)
        os.close(saved)


def _refuse_posing_flags(context: typer.Context) -> None:
    for option in context.command.params:
        source = context.get_parameter_source(option.name or "")
        if option.name in POSING and source and source.name != "DEFAULT":
            raise ValueError(f"{option.opts[0]} is for a data set, and DATA is a problem already")


def _tolerances(given: list[str]) -> dict[str, float]:
    try:
        return {name: float(gap) for name, gap in (text.rsplit("=", 1) for text in given)}
    except ValueError:
        raise ValueError("--solver-tol takes NAME=GAP, such as subgradient=1e-3") from None


def _announce(title: str, solver: str) -> None:
    print(f"{title}: running {solver}", file=sys.stderr)


def _listed(values: list[str] | None) -> list[str]:
    return [name.strip() for value in values or [] for name in value.split(",") if name.strip()]


def _method_problems(names: list[str], data: Dataset, seed: int) -> dict[str, Problem]:
    from cvxmetric.estimators.methods import METHODS, canonical_name
    from cvxmetric.estimators.posing import small_problem

    chosen = METHODS if "all" in map(str.lower, names) else [*map(canonical_name, names)]
    return {name: small_problem(name, data.views, data.y, seed) for name in chosen}


def _assign(names: list[str], problems: dict[str, Problem]) -> dict[str, dict[str, Any]]:
    """Each problem gets those of the named solvers that can solve it."""
    from cvxmetric.solvers.registry import default_solvers, resolve, solver_names
    from cvxmetric.validation.sweeps.specs import imported

    if not names or names == ["all"]:
        return {title: {n: n for n in default_solvers(p)} for title, p in problems.items()}
    assigned: dict[str, dict[str, Any]] = {title: {} for title in problems}
    for name in names:
        solver = imported(name, Path()) if ":" in name else name
        for title, problem in problems.items():
            with suppress(ValueError):
                resolve(solver, problem, TOLERANCE)
                assigned[title][name] = solver
        if not any(name in chosen for chosen in assigned.values()):
            known = dict.fromkeys(n for p in problems.values() for n in solver_names(p))
            raise ValueError(
                f"unknown solver {name!r} for {' or '.join(problems)}; "
                f"known: {', '.join(['auto', *known])}"
            )
    return {title: chosen for title, chosen in assigned.items() if chosen}
