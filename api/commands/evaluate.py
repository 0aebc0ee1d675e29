"""`cvxmetric evaluate`: accuracy tables in the papers' form."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from cvxmetric import data_options as reading
from cvxmetric.estimators.methods import METHODS, OURS

if TYPE_CHECKING:
    from cvxmetric.datasets import Dataset
    from cvxmetric.datasets.options import Options
    from cvxmetric.validation.accuracy.outputs import Outputs
    from cvxmetric.validation.accuracy.report import Evaluation

BOTH_FORMS = (*OURS, *(f"{name}-published" for name in OURS))
INTERRUPTED = 130  # the shell's exit status for Ctrl-C
SOURCE = "A variable or column of DATA, a FILE of one column, or FILE:NAME."


def _option(panel: str, text: str, metavar: str | None = None, *flags: str) -> Any:
    return typer.Option(*flags, metavar=metavar, help=text, rich_help_panel=panel)


def command(
    context: typer.Context,
    data: reading.Data = "handwritten",
    more: Annotated[
        list[str] | None,
        typer.Argument(metavar="MORE", help="More data sets, for a table with a column each."),
    ] = None,
    method: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help=f"{', '.join(dict.fromkeys(BOTH_FORMS + METHODS))}, Xing+MWH, ITML+MWH, or all; "
            "with parameters, 'HM3L(C=0.1)'. Repeat it, or use commas.",
            show_default=",".join(BOTH_FORMS),
        ),
    ] = None,
    published: Annotated[
        bool | None,
        typer.Option(
            help="Add HM3L and MTSRML as published beside ours.",
            show_default="without --method, and with all",
        ),
    ] = None,
    rivals: Annotated[bool, typer.Option(help="Add scaled Euclidean, NCA and LDA.")] = True,
    each_view: Annotated[
        bool, typer.Option(help="Also fit to each view alone.", show_default="for one data set")
    ] = True,
    view_group: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=A,B", help="Also fit to this group of views. Repeat it."),
    ] = None,
    jobs: Annotated[int, typer.Option(help="Processes; -1 uses all cores.")] = 1,
    splits: Annotated[int, _option("Splits", "The number of stratified splits.")] = 5,
    test_size: Annotated[float, _option("Splits", "The share of samples held out.")] = 0.2,
    seed: Annotated[int, _option("Splits", "The first split's seed.")] = 0,
    cv: Annotated[
        str | None,
        _option(
            "Splits",
            "A number of stratified folds, or any scikit-learn splitter, such as "
            "'RepeatedStratifiedKFold(n_splits=5, n_repeats=2)'.",
            "SPLITTER",
        ),
    ] = None,
    test_set: Annotated[
        str | None,
        _option("Splits", f"A fixed split: 1 or 'test' marks a test sample. {SOURCE}", "SOURCE"),
    ] = None,
    groups: Annotated[
        str | None,
        _option(
            "Splits", f"Each sample's group or object, never cut by a split. {SOURCE}", "SOURCE"
        ),
    ] = None,
    tune: Annotated[
        bool, _option("Tuning", "Tune each method on its stated grid.", None, "--tune")
    ] = False,
    grid: Annotated[
        list[str] | None,
        _option("Tuning", "Tune a method on your own: 'HM3L(C=[0.1, 1])'. Repeat it.", "GRID"),
    ] = None,
    inner_cv: Annotated[
        str, _option("Tuning", "The folds within each training part, as for --cv.", "SPLITTER")
    ] = "3",
    per_class: Annotated[
        bool, _option("Scores", "Score by mean per-class accuracy.", None, "--per-class")
    ] = False,
    classifier: Annotated[
        str, _option("Scores", "The column that is tuned, compared and plotted.", "NAME")
    ] = "1-NN",
    baseline: Annotated[
        str | None, _option("Scores", "Take differences from this row, not the first.", "NAME")
    ] = None,
    as_json: Annotated[bool, _option("Output", "Print JSON.", None, "--json")] = False,
    csv: Annotated[Path | None, _option("Output", "Save the figures as CSV.", "FILE")] = None,
    latex: Annotated[Path | None, _option("Output", "Save the tables as LaTeX.", "FILE")] = None,
    columns: Annotated[
        str | None, _option("Output", "Give one table with only these columns.", "A,B")
    ] = None,
    compare: Annotated[
        str | None,
        _option(
            "Output",
            "Give one table of this column, for each data set and group of views. For several "
            "data sets the default is --classifier.",
            "COLUMN",
        ),
    ] = None,
    caption: Annotated[str | None, _option("Output", "The LaTeX table's caption.", "TEXT")] = None,
    figures: Annotated[str, _option("Output", "The format of --plots.", "pdf|svg|png")] = "png",
    plots: Annotated[
        Path | None,
        _option(
            "Output",
            "Save the plots confusion, objective, embedding and, for HM3L-published, convergence.",
            "FOLDER",
        ),
    ] = None,
    labels: reading.Labels = None,
    views: reading.Views = None,
    samples: reading.Samples = None,
    ignore: reading.Ignore = None,
    header: reading.Header = None,
    decimal: reading.Decimal = None,
    encoding: reading.Encoding = None,
    missing_views: reading.MissingViews = False,
    missing_if_empty: reading.MissingIfEmpty = False,
) -> None:
    """Tabulate accuracy and retrieval after each method, beside scaled Euclidean, NCA and LDA.

    Rows that have our additions say so. Ctrl-C still prints and saves the finished rows. The exit
    status is 1 if a method failed; the other rows are still given.
    """
    from cvxmetric.datasets.options import Options, as_names
    from cvxmetric.validation.accuracy.evaluation import UNCHOSEN, evaluate
    from cvxmetric.validation.accuracy.outputs import Outputs
    from cvxmetric.validation.accuracy.view_groups import checked_groups
    from cvxmetric.validation.labels import printable
    from cvxmetric.validation.sweeps.entries import unused

    if test_set is not None and cv is not None:
        raise ValueError("give --test-set or --cv, not both")
    outputs = Outputs(
        bool(more), as_json, csv, latex, as_names(columns), compare, caption, plots, figures
    )
    outputs.check()
    source = context.get_parameter_source("each_view")
    if more and source and source.name == "DEFAULT":
        each_view = False  # the one table would not show those fits
    settings: dict[str, Any] = {
        "methods": _listed(method) or UNCHOSEN,
        "splits": splits,
        "test_size": test_size,
        "seed": seed,
        "rivals": rivals,
        "each_view": each_view,
        "n_jobs": jobs,
        "verbose": True,
        "published": published,
        "cv": None if cv is None else _splitter(cv, "--cv"),
        "tune": tune,
        "grid": _grids(grid),
        "inner_cv": _splitter(inner_cv, "--inner-cv"),
        "per_class": per_class,
        "classifier": classifier,
        "baseline": baseline,
        "missing_views": "empty" if missing_if_empty else missing_views,
        "view_groups": _view_groups(view_group),
    }
    load = partial(
        reading.load_data,
        labels=labels,
        views=views,
        samples=samples,
        header=header,
        decimal=decimal,
        encoding=encoding,
        missing_views=missing_views or missing_if_empty,
    )
    spelling = Options(decimal=decimal, encoding=encoding or Options.encoding)
    # Every data set is read before the first fit, so that a mistake in the last costs no time.
    studies = []
    names: set[str] = set()
    for text in [data, *(more or ())]:
        dataset, splitting = _read(text, groups, test_set, ignore, load, spelling, outputs)
        checked_groups(settings["view_groups"], dataset)
        studies.append((replace(dataset, name=unused(dataset.name, names)), splitting))

    results: list[Evaluation] = []
    status = 0
    try:
        for dataset, splitting in studies:
            if results:
                print(f"next: {printable(dataset.name)}", file=sys.stderr)
            results.append(evaluate(dataset, **settings | splitting))
    except KeyboardInterrupt as interruption:
        status = INTERRUPTED
        cut_short = getattr(interruption, "evaluation", None)
        if cut_short is not None and cut_short.rows:
            results.append(cut_short)
        if not results:
            raise  # an earlier run's files are worth more than empty ones
    except ValueError as error:
        if not results:
            raise
        outputs.write(results)
        raise ValueError(f"{dataset.name}: {error}") from None
    outputs.write(results)
    raise typer.Exit(status or int(any(result.failed for result in results)))


def _read(
    data: str,
    groups: str | None,
    test_set: str | None,
    ignore: str | None,
    load: Callable[..., Dataset],
    spelling: Options,
    outputs: Outputs,
) -> tuple[Dataset, dict[str, Any]]:
    """The data set, and the arguments of `evaluate` that --groups and --test-set give for it."""
    from cvxmetric.datasets.sample_values import Source, as_test_mask

    path = Path(data).expanduser()
    given = {"groups": groups, "test": test_set}
    sources = {role: Source.parse(text, path) for role, text in given.items() if text is not None}
    outputs.refuse_to_overwrite([path, *(source.path for source in sources.values())])
    choices = [source.to_ignore(path) for source in sources.values()]
    dataset = _load_without(
        [names for names in choices if names], ignore, lambda left_out: load(data, ignore=left_out)
    )
    values = {role: source.values(dataset, path, spelling) for role, source in sources.items()}
    splitting: dict[str, Any] = {"groups": values.get("groups")}
    if "test" in values:
        tested = as_test_mask(values["test"])
        splitting["cv"] = [(~tested, tested)]
    return dataset, splitting


def _load_without(
    choices: list[list[str]], ignore: str | None, load: Callable[[str | None], Dataset]
) -> Dataset:
    """Leave out one name of each list as well: the first with which the data can be read."""
    import numpy as np

    errors = []
    for names in product(*choices):
        try:
            dataset = load(",".join([*filter(None, [ignore]), *names]) if names else ignore)
        except ValueError as error:
            errors.append(error)
            continue
        # The reader keeps a row counter once anything is ignored, which the user did not ask for.
        for name, view in zip(dataset.view_names, dataset.views, strict=True):
            if (
                names
                and ignore is None
                and (np.diff(view @ np.eye(view.shape[1], 1)[:, 0]) == 1).all()
            ):
                raise ValueError(
                    f"the first column of view {name!r} only counts the rows: leave it out with "
                    "--ignore, or keep it with --ignore ''"
                )
        return dataset
    raise errors[0]


def _view_groups(texts: list[str] | None) -> dict[str, list[str] | None]:
    from cvxmetric.datasets.options import as_names

    groups = {}
    for text in texts or ():
        name, equals, members = text.partition("=")
        if not equals or name.strip() in groups:
            raise ValueError(f"--view-group takes a new name and views, as in RGB=a,b: {text!r}")
        groups[name.strip()] = as_names(members)
    return groups


def _listed(values: list[str] | None) -> list[str]:
    """Cut at the commas outside brackets."""
    parts = []
    for value in values or ():
        parts.append("")
        for piece in re.split("(,)", value):
            if piece == "," and parts[-1].count("(") <= parts[-1].count(")"):
                parts.append("")
            else:
                parts[-1] += piece
    return parts


def _grids(texts: list[str] | None) -> dict[str, list[dict[str, list[Any]]]]:
    from cvxmetric.validation.sweeps.specs import expand

    grids: dict[str, list[dict[str, list[Any]]]] = {}
    for spec in (spec for text in _listed(texts) for spec in expand(text)):
        grids.setdefault(spec.name, []).append({k: [v] for k, v in spec.arguments.items()})
    return grids


def _splitter(text: str, flag: str) -> Any:
    from sklearn import model_selection

    from cvxmetric.validation.sweeps.specs import expand

    if re.fullmatch(r"\s*-?\d+\s*", text):
        return int(text)
    spec, *others = expand(text)
    known = [
        name
        for name in model_selection.__all__
        if name.endswith(("Fold", "Out", "Split")) and not name.startswith(("Base", "Predefined"))
    ]
    name = {name.lower(): name for name in known}.get(spec.name.lower())
    if name is None or others:
        raise ValueError(
            f"{flag} must be a number of folds, or one of {', '.join(known)}: {text!r}"
        )
    try:
        return getattr(model_selection, name)(**spec.arguments)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{flag} {text}: {error}") from None
