"""The settings among which tuning chooses: a stated grid for each method, or the user's own."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from sklearn.model_selection import ParameterGrid

from cvxmetric.estimators.methods import canonical_name
from cvxmetric.validation.accuracy.learners import (
    NAMES,
    Learner,
    name_of,
    require_parameters,
    spec_of,
    unfitted,
)

Candidates = tuple[dict[str, Any], ...]

MOST_CANDIDATES = 10_000
# Three values each, so that no method gets more tries than another.
# The default comes first, since a tie goes to the earlier. No value changes a method's form.
GRIDS: dict[str, dict[str, list[Any]]] = {
    "NCA": {"iterations": [50, 10, 3]},
    "LDA": {"shrinkage": [0.5, 0.1, 0.9]},
    "HM3L": {"n_neighbors": [4, 1, 10]},
    "HM3L-published": {"C": [None, 1.0, 100.0]},
    "MTSRML": {"mix": [0.5, 0.1, 0.9]},
    "MTSRML-published": {"lam_ratio": [0.003, 0.0003, 0.03]},
    "MMC": {"ridge": [1.0, 0.1, 10.0]},
    "ITML": {"gamma": [1.0, 0.1, 10.0]},
    "LMNN": {"ridge": [0.01, 0.001, 0.1]},
    "LDML": {"rho": [1.0, 0.1, 10.0]},
    "GMML": {"t": [0.5, 0.1, 0.9]},
    "HMML": {"ridge": [0.01, 0.001, 0.1]},
    "PMML": {"gamma": [100.0, 10.0, 1000.0]},
    "LM3L": {"eta": [0.1, 0.01, 1.0]},
    "EMGMML": {"ridge": [0.001, 0.0001, 0.01]},
    "MKE": {"bandwidth": [1.0, 0.5, 2.0]},
    "MWH": {"push": [1.0, 0.1, 10.0]},
    "Xing+MWH": {"mmc__ridge": [1.0, 0.1, 10.0]},
    "ITML+MWH": {"itml__gamma": [1.0, 0.1, 10.0]},
}


def candidates_by_title(
    learners: Mapping[str, Learner], tune: bool, own: Mapping[str, Any] | None
) -> dict[str, Candidates]:
    """Each row's candidates; none for a row that is not tuned."""
    found = {title: _stated(learner) if tune else () for title, learner in learners.items()}
    if own is not None and not isinstance(own, Mapping):
        raise ValueError("grid must be a dict by method, such as {'HM3L': {'C': [0.1, 1]}}")
    for key, grid in (own or {}).items():
        for title in _titles(key, learners):
            found[title] = _checked(grid, learners[title], title)
    return found


def described(candidates: Candidates) -> str:
    """Each parameter with its values, as in "C: 1, 10; mu: 0.5"."""
    values: dict[str, dict[str, None]] = {}
    for name, value in (item for candidate in candidates for item in candidate.items()):
        values.setdefault(name, {})[str(value)] = None
    return "; ".join(f"{name}: {', '.join(listed)}" for name, listed in values.items())


def _stated(learner: Learner) -> Candidates:
    """The method's grid, less the parameters that the user has set."""
    name = name_of(learner)
    if name not in GRIDS:
        return ()
    given = unfitted(learner).get_params()
    default = unfitted(name).get_params()
    fixed = _in_the_title(learner) | {key for key in GRIDS[name] if given[key] != default[key]}
    grid = {key: values for key, values in GRIDS[name].items() if key not in fixed}
    return tuple(ParameterGrid(grid)) if grid else ()


def _titles(key: str, learners: Mapping[str, Learner]) -> list[str]:
    """The row of this title, or else all rows of this method."""
    if key in learners:
        return [key]
    try:
        name = canonical_name(str(key), NAMES)
    except ValueError:
        name = key
    if titles := [title for title, learner in learners.items() if name_of(learner) == name]:
        return titles
    raise ValueError(f"there is a grid for {key!r}, but the rows are {', '.join(learners)}")


def _checked(grid: Any, learner: Learner, title: str) -> Candidates:
    try:
        points = ParameterGrid(grid)
    except (TypeError, ValueError) as error:
        raise ValueError(f"cannot use the grid for {title}: {error}") from None
    names = {name for part in points.param_grid for name in part}
    if not names:
        raise ValueError(f"the grid for {title} is empty")
    if len(points) > MOST_CANDIDATES:
        raise ValueError(f"the grid for {title} has more than {MOST_CANDIDATES:,} points")
    require_parameters(learner, sorted(names), title)
    if both := names & _in_the_title(learner):
        raise ValueError(f"{title} fixes {min(both)}, so its grid cannot also tune it")
    return tuple(points)


def _in_the_title(learner: Learner) -> set[str]:
    return set(spec_of(learner).arguments) if isinstance(learner, str) else set()
