"""cvxmetric export: write an instance for solvers in other languages."""

from __future__ import annotations

import json
import sys
from contextlib import redirect_stdout
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import cvxmetric as cm
from cvxmetric import data_options as reading
from cvxmetric.problem_options import FILES, Class, given_problem, is_model

if TYPE_CHECKING:
    from cvxmetric.formulations.problem import Problem

# From the format that holds most to the one that holds least.
WRITERS = {".npz": "save", ".mat": "save", ".cbf": "write_cbf", ".dat-s": "write_sdpa"}


class Kind(StrEnum):
    STEP = "step"
    LASSO = "lasso"


SETTINGS = {
    Kind.STEP: {"pairs", "d", "C", "mu", "beta", "alpha"},
    Kind.LASSO: {"doublets", "lam_ratio"},
}


def _setting(flag: str, text: str, default: str) -> Any:
    return typer.Option(flag, help=text, show_default=default, rich_help_panel="With --problem")


def command(
    source: Annotated[
        str,
        typer.Argument(
            metavar="SOURCE",
            help=f"A named instance such as step-S or lasso-M, a saved problem, {FILES}, "
            "module:function, or, with --problem or --method, DATA: a .mat, .npz or CSV file, a "
            "folder of CSV files, or 'handwritten'.",
        ),
    ],
    files: Annotated[
        list[Path],
        typer.Argument(metavar="FILE...", help="What to write: .npz, .mat, .dat-s (SDPA) or .cbf."),
    ],
    problem: Annotated[Kind | None, typer.Option(help="The problem to pose on DATA.")] = None,
    method: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Pose this method's problem, on a small part of DATA."),
    ] = None,
    kind: Class = None,
    seed: Annotated[int, typer.Option(min=0, help="Draws the pairs.")] = 0,
    pairs: Annotated[int | None, _setting("--pairs", "The M-step's pairs.", "1000")] = None,
    d: Annotated[int | None, _setting("--d", "The side of M.", "10")] = None,
    C: Annotated[
        float | None, _setting("--C", "inf gives hard constraints.", "1000 / pairs")
    ] = None,
    mu: Annotated[float | None, _setting("--mu", "The similar pairs' threshold.", "0.5")] = None,
    beta: Annotated[float | None, _setting("--beta", "The other pairs' threshold.", "1.5")] = None,
    alpha: Annotated[float | None, _setting("--alpha", "The similar pairs' share.", "0.5")] = None,
    doublets: Annotated[int | None, _setting("--doublets", "The lasso's doublets.", "300")] = None,
    lam_ratio: Annotated[float | None, _setting("--lam-ratio", "lam / lam_max.", "0.1")] = None,
    labels: reading.Labels = None,
    views: reading.Views = None,
    samples: reading.Samples = None,
    ignore: reading.Ignore = None,
    header: reading.Header = None,
    decimal: reading.Decimal = None,
    encoding: reading.Encoding = None,
    missing_views: reading.MissingViews = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON document.")] = False,
) -> None:
    """Write an instance for other solvers. Keep an .npz or .mat copy for `certify`."""
    _check_destinations(files, source)
    shaping = _given(pairs=pairs, d=d, C=C, mu=mu, beta=beta, alpha=alpha)
    shaping |= _given(doublets=doublets, lam_ratio=lam_ratio)
    reader = _given(labels=labels, views=views, samples=samples, ignore=ignore)
    reader |= _given(header=header, decimal=decimal, encoding=encoding)
    reader |= _given(missing_views=missing_views or None)
    if sum(flag is not None for flag in (problem, method, kind)) > 1:
        raise ValueError("give only one of --problem, --method and --class")
    idle = shaping.keys() - (SETTINGS[problem] if problem else set())
    if flag := min(idle | (set() if problem or method else reader.keys()), default=None):
        kinds = " or ".join([each for each in Kind if flag in SETTINGS[each]] or Kind)
        raise ValueError(f"--{flag.replace('_', '-')} needs DATA and --problem {kinds}")
    if method is not None:
        from cvxmetric.estimators.posing import small_problem

        data = _complete_data(source, reader)
        posed = small_problem(method, data.views, data.y, seed)
    elif problem is not None:
        posed = _posed(problem, _complete_data(source, reader), seed, **shaping)
    else:
        # A user's function may print.
        with redirect_stdout(sys.stderr), reading.warnings_as_notes():
            posed = _existing(source, seed, kind)
    # A format that refuses the problem does so before any file is written.
    for path in sorted(files, key=lambda path: -list(WRITERS).index(path.suffix.lower())):
        getattr(cm, WRITERS[path.suffix.lower()])(posed, path)
    names = list(map(str, files))
    document = json.dumps({"problem": repr(posed), "files": names}, indent=2)
    print(document if as_json else f"{posed!r}\nwrote {', '.join(names)}")


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _check_destinations(files: list[Path], source: str) -> None:
    from cvxmetric.validation.files import require_writable

    for path in map(require_writable, files):
        if path.suffix.lower() not in WRITERS:
            raise ValueError(f"cannot write {path}: its name must end in {', '.join(WRITERS)}")
        if path.resolve() == Path(source).resolve():
            raise ValueError(f"cannot write {path}: it is the source")


def _existing(source: str, seed: int, kind: str | None) -> Problem:
    from cvxmetric.datasets.limits import ForeignFileError

    advice = "to pose a problem on a data set, add --problem step, --problem lasso or --method NAME"
    if source == "handwritten":
        raise ValueError(f"{source} is a data set; {advice}")
    if not (kind or is_model(source) or Path(source).exists() or Path(source).suffix[1:].isalpha()):
        return cm.instance(source, seed)
    try:
        return given_problem(source, kind, seed)
    except ForeignFileError as error:
        raise ValueError(f"{error}; {advice}") from None


def _complete_data(source: str, reader: dict[str, Any]) -> cm.Dataset:
    from cvxmetric.validation.instances.from_data import completed

    return completed(reading.load_data(source, **reader))


def _posed(kind: Kind, data: cm.Dataset, seed: int, **given: Any) -> Problem:
    from cvxmetric.validation.instances.from_data import lasso_from_data, step_from_data

    if kind is Kind.LASSO:
        return lasso_from_data(data, given.get("doublets", 300), given.get("lam_ratio", 0.1), seed)
    pairs, d = given.pop("pairs", 1000), given.pop("d", 10)
    given.setdefault("C", 1000 / max(pairs, 1))
    return step_from_data(data, d, pairs, seed, **given)
