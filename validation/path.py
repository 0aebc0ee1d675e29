"""One problem solved at many values of its parameter, each from the answer before."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from cvxmetric.formulations.checks import as_number
from cvxmetric.formulations.problem import Problem
from cvxmetric.solvers.driver import run
from cvxmetric.solvers.reference import Reference
from cvxmetric.solvers.registry import SolverLike, require_problem, resolve
from cvxmetric.solvers.solution import Solution, Status
from cvxmetric.validation import plots
from cvxmetric.validation.files import PathLike
from cvxmetric.validation.labels import for_matplotlib
from cvxmetric.validation.tables import Cell, Number, Table, Tabular

if TYPE_CHECKING:
    import cvxpy as cp
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class SolutionPath(Tabular):
    """A certified `Solution` for each value, in the order given. Index it or iterate over it.

    It prints as a table, and has `to_frame`, `to_csv` and `to_latex`.

    Attributes
    ----------
    parameter : str
        The name of what varies: "lam" or "C" for our own problems.
    values : tuple of float
    solutions : tuple of Solution
    measure : str
        "support" or "rank".
    sizes : tuple of int or None
        That measure of each answer; None where the problem is infeasible.
    """

    parameter: str
    values: tuple[float, ...]
    solutions: tuple[Solution, ...]
    measure: str
    sizes: tuple[int | None, ...]

    def __len__(self) -> int:
        return len(self.solutions)

    def __getitem__(self, index: int) -> Solution:
        return self.solutions[index]

    def __iter__(self) -> Iterator[Solution]:
        return iter(self.solutions)

    @property
    def converged(self) -> bool:
        """Whether every point is proved optimal or infeasible."""
        return all(solution.converged for solution in self)

    def plot(
        self, path: PathLike | None = None, *, show: str | None = None, ax: Axes | None = None
    ) -> Figure:
        """The support or rank, and the objective, against the parameter.

        Parameters
        ----------
        path : str or path, optional
            Where to save it, as .png, .pdf or .svg.
        show : str, optional
            Draw only "objective", or only the `measure`, at the width of one column of a paper.
        ax : matplotlib.axes.Axes, optional
            Draw the panel here. It shows the `measure` by default.

        Returns
        -------
        matplotlib.figure.Figure
        """
        if show not in (None, "objective", self.measure):
            raise ValueError(f"show must be 'objective' or {self.measure!r}, not {show!r}")
        if show is not None or ax is not None:
            with plots.panel(ax, path) as axes:
                self._draw_panel(axes, show or self.measure)
                plots.legend_within(axes)
            return plots.figure_of(axes)
        figure = plots.new_figure(9, 3.4)
        left, right = figure.subplots(1, 2, sharex=True)
        self._draw_panel(left, self.measure)
        self._draw_panel(right, "objective")
        plots.legend_within(left)
        plots.save_figure(figure, path)
        return figure

    def _draw_panel(self, axes: Any, show: str) -> None:
        from matplotlib.ticker import MaxNLocator

        places = _place_values(axes, self.values)
        if show == "objective":
            _draw(axes, places, [solution.objective for solution in self], self.solutions)
        else:
            _draw(axes, places, self.sizes, self.solutions)
            axes.yaxis.set_major_locator(MaxNLocator(integer=True))
        axes.set(xlabel=for_matplotlib(self.parameter), ylabel=for_matplotlib(show))

    def _table(self) -> Table:
        rows = []
        for value, solution, size in zip(self.values, self, self.sizes, strict=True):
            row: list[Cell] = [Number(value, f"{value:.4g}"), str(solution.status)]
            if size is None:
                row += [None] * 3
            else:
                row += [Number.of(solution.objective, ".7g"), Number.of(solution.gap, ".1e")]
                row.append(Number.of(size, "d"))
            rows.append(row)
        header = (self.parameter, "status", "objective", "gap", self.measure)
        return Table(header, rows, (self.parameter,))


def solve_path(
    problem: Problem,
    values: Iterable[float],
    solver: SolverLike = "auto",
    tol: float = 1e-6,
    max_iter: int | None = None,
    max_time: float | None = None,
) -> SolutionPath:
    """Solve at each value of `lam` or `C`, in the order given.

    Each point starts from the one before and is certified on its own. A conic reference compiles
    once.

    Parameters
    ----------
    problem : Problem
        A `GroupLasso`, a `MetricStep`, a variant of either, or any problem that has a
        `path_parameter`. Its own value of that parameter is ignored.
    values : iterable of float
    solver : str, Solver or callable
        As in `solve`.
    tol : float
        The gap to prove at each point.
    max_iter : int, optional
        The iteration limit of each point.
    max_time : float, optional
        The time limit of each point, in seconds.

    Returns
    -------
    SolutionPath

    Warns
    -----
    ConvergenceWarning
        Once, if any points miss `tol`.
    """
    require_problem(problem)
    name = problem.path_parameter
    if name is None:
        raise ValueError(f"{type(problem).__name__} has no parameter to vary along a path")
    grid = _as_grid(problem, name, values)
    first, *others = resolve(solver, problem, as_number(tol, "tol"))
    if isinstance(first, Reference) and not others and first.declare is None:
        solver = replace(first, declare=_CompiledOnce(name))

    solutions, sizes, start = [], [], None
    for value in grid:
        point = problem.at(value)
        solution = run(point, solver, tol, max_iter, max_time, start)
        measure, size = point.complexity(solution.x)
        feasible = solution.status is not Status.INFEASIBLE
        solutions.append(solution)
        sizes.append(size if feasible else None)
        start = solution if feasible else start

    missed = [(v, s) for v, s in zip(grid, solutions, strict=True) if not s.converged]
    if missed:
        from sklearn.exceptions import ConvergenceWarning

        value, worst = max(missed, key=lambda miss: miss[1].gap)
        warnings.warn(
            f"{len(missed)} of {len(grid)} points missed tol {tol:g}; the worst is "
            f"{name} = {value:g}, with status {worst.status} at a proved gap of {worst.gap:.2g}",
            ConvergenceWarning,
            stacklevel=2,
        )
    return SolutionPath(name, grid, tuple(solutions), measure, tuple(sizes))


def _as_grid(problem: Problem, name: str, values: Iterable[float]) -> tuple[float, ...]:
    if not isinstance(values, Iterable) or getattr(values, "ndim", 1) != 1:
        raise ValueError(f"values must be a flat list of values of {name}")
    grid = tuple(as_number(value, name, most=math.inf) for value in values)
    if not grid:
        raise ValueError(f"there are no values of {name}")
    for extreme in {min(grid), max(grid)}:
        problem.at(extreme)  # so that a value is refused before any time is spent
    return grid


class _CompiledOnce:
    """Gives the reference one parametric declaration, set to each problem's value in turn."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.parametric: tuple[cp.Problem, cp.Parameter] | None = None

    def __call__(self, problem: Problem) -> cp.Problem:
        value = getattr(problem, self.name)
        has_form = type(problem).to_parametric_cvxpy is not Problem.to_parametric_cvxpy
        if math.isinf(value) or not has_form:  # hard constraints are another program
            return problem.to_cvxpy()
        self.parametric = self.parametric or problem.to_parametric_cvxpy()
        declared, parameter = self.parametric
        parameter.value = value
        return declared


def _place_values(axes: Any, values: tuple[float, ...]) -> list[float]:
    """Positions on a logarithmic axis, with 0 and infinity set apart at its ends."""
    ordinary = [value for value in values if 0 < value < math.inf] or [1.0]
    low = math.floor(math.log10(min(ordinary)))
    high = math.ceil(math.log10(max(ordinary)))
    stride = max(math.ceil((high - low) / 7), 1)
    ends = {0.0: (10.0 ** (low - stride), "0"), math.inf: (10.0 ** (high + stride), r"$\infty$")}
    axes.set_xscale("log")
    if present := [ends[end] for end in ends if end in values]:
        decades = [(10.0**k, f"$10^{{{k}}}$") for k in range(low, high + 1, stride)]
        axes.set_xticks(*zip(*sorted(decades + present), strict=True))
        axes.minorticks_off()
    return [ends[value][0] if value in ends else value for value in values]


def _draw(
    axes: Any, places: list[float], heights: Iterable[float | None], solutions: Iterable[Solution]
) -> None:
    points = sorted(zip(places, heights, solutions, strict=True), key=lambda point: point[0])
    feasible = [(x, y) for x, y, s in points if s.status is not Status.INFEASIBLE]
    unproved = [(x, y) for x, y, s in points if not s.converged]
    if feasible:
        axes.plot(*zip(*feasible, strict=True), marker="o", markersize=4)
    if unproved:
        axes.plot(*zip(*unproved, strict=True), "rx", markersize=9, label="missed tol")
    for x in {x for x, _, s in points if s.status is Status.INFEASIBLE}:
        axes.axvline(x, color="red", linestyle=":", label="infeasible")
    plots.tidy(axes)
