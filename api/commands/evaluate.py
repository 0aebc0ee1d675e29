"""`cvxmetric evaluate`: accuracy tables in the papers' form."""

from __future__ import annotations

import re
from collections.abc import Callable
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from cvxmetric import data_options as reading
from cvxmetric.estimators.methods import METHODS, OURS

if TYPE_CHECKING:
    from cvxmetric.datasets import Dataset
    from cvxmetric.validation.accuracy.report import Evaluation

PLOTS = ("confusion", "objective", "embedding")
BOTH_FORMS = (*OURS, *(f"{name}-published" for name in OURS))
INTERRUPTED = 130  # the shell's exit status for Ctrl-C
SOURCE = "A variable or column of DATA, a FILE of one column, or FILE:NAME."


def _option(panel: str, text: str, metavar: str | None = None, *flags: str) -> Any:
    return typer.Option(*flags, metavar=metavar, help=text, rich_help_panel=panel)


def command(
    data: reading.Data = "handwritten",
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
    each_view: Annotated[bool, typer.Option(help="Also fit to each view alone.")] = True,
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
        str, _option("Scores", "The column that is tuned and compared.", "NAME")
    ] = "1-NN",
    baseline: Annotated[
        str | None, _option("Scores", "Take differences from this row, not the first.", "NAME")
    ] = None,
    as_json: Annotated[bool, _option("Output", "Print JSON.", None, "--json")] = False,
    csv: Annotated[Path | None, _option("Output", "Save the figures as CSV.", "FILE")] = None,
    latex: Annotated[Path | None, _option("Output", "Save the tables as LaTeX.", "FILE")] = None,
    plots: Annotated[
        Path | None,
        _option(
            "Output",
            f"Save {'.png, '.join(PLOTS)}.png and, for HM3L-published, convergence.png.",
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
) -> None:
    """Tabulate k-NN and SVM accuracy after each method, beside scaled Euclidean, NCA and LDA.

    Rows that have our additions say so. Ctrl-C still prints and saves the finished rows. The exit
    status is 1 if a method failed; the other rows are still given.
    """
    from cvxmetric.datasets.options import Options
    from cvxmetric.datasets.sample_values import Source, as_test_mask
    from cvxmetric.validation.accuracy.evaluation import UNCHOSEN, evaluate

    if test_set is not None and cv is not None:
        raise ValueError("give --test-set or --cv, not both")
    path, given = Path(data).expanduser(), {"groups": groups, "test": test_set}
    sources = {role: Source.parse(text, path) for role, text in given.items() if text is not None}
    inputs = [path, *(source.path for source in sources.values())]
    _check_outputs(inputs, [file for file in (csv, latex) if file], plots)
    splitter = None if cv is None else _splitter(cv, "--cv")
    tuning = {"tune": tune, "grid": _grids(grid), "inner_cv": _splitter(inner_cv, "--inner-cv")}
    dataset = _load_without(
        [names for source in sources.values() if (names := source.to_ignore(path))],
        ignore,
        lambda left_out: reading.load_data(
            data, labels, views, samples, left_out, header, decimal, encoding, missing_views
        ),
    )
    spelling = Options(decimal=decimal, encoding=encoding or Options.encoding)
    values = {role: source.values(dataset, path, spelling) for role, source in sources.items()}
    if "test" in values:
        tested = as_test_mask(values["test"])
        splitter = [(~tested, tested)]
    try:
        result = evaluate(
            dataset,
            _listed(method) or UNCHOSEN,
            splits=splits,
            test_size=test_size,
            seed=seed,
            rivals=rivals,
            each_view=each_view,
            n_jobs=jobs,
            verbose=True,
            published=published,
            cv=splitter,
            groups=values.get("groups"),
            per_class=per_class,
            classifier=classifier,
            baseline=baseline,
            missing_views=missing_views,
            **tuning,
        )
    except KeyboardInterrupt as interruption:
        result = getattr(interruption, "evaluation", None)  # type: ignore[assignment]
        if result is None or not result.rows:
            raise  # an earlier run's files are worth more than empty ones
    _write(result, as_json, csv, latex, plots)
    if result.unfinished or result.failed:
        raise typer.Exit(INTERRUPTED if result.unfinished else 1)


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


def _write(
    result: Evaluation, as_json: bool, csv: Path | None, latex: Path | None, plots: Path | None
) -> None:
    from cvxmetric.validation.accuracy.figures import with_raw_costs

    if csv:
        result.to_csv(csv)
    if latex:
        result.to_latex(latex)
    # After the files, since Ctrl-C also ends the program at the other end of a pipe.
    print(result.to_json().rstrip() if as_json else result, flush=True)
    if plots:
        plots.mkdir(exist_ok=True)
        for name in (*PLOTS, "convergence") if with_raw_costs(result) else PLOTS:
            getattr(result, f"plot_{name}")(plots / f"{name}.png")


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


def _check_outputs(inputs: list[Path], files: list[Path], plots: Path | None) -> None:
    """Refuse a hopeless or harmful destination before the fits."""
    from cvxmetric.validation.files import require_writable

    taken = [path.resolve() for path in inputs]
    for path in files:
        if require_writable(path).resolve() in taken:
            raise ValueError(f"cannot write {path}: it is the data, or another output")
        taken.append(path.resolve())
    if plots and not plots.is_dir() and require_writable(plots).exists():
        raise ValueError(f"cannot write plots in {plots}: it is a file, not a folder")
