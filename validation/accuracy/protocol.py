"""How an evaluation splits, scores, tunes and compares."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from cvxmetric.estimators.missing import MissingViews
from cvxmetric.formulations.checks import Indices
from cvxmetric.validation.accuracy.splits import Split


@dataclass(frozen=True, eq=False)
class Protocol:
    """What all rows share. `evaluate` describes the fields that it takes."""

    splits: tuple[Split, ...]
    description: str  # of the splits
    groups: Indices | None
    per_class: bool
    classifier: str
    baseline: str
    missing_views: MissingViews
    view_groups: Mapping[str, list[str]]  # the names of each group's views
    n_views: int

    @property
    def score(self) -> str:
        return "mean per-class accuracy" if self.per_class else "accuracy"

    @property
    def inner_folds(self) -> int:
        """0 if nothing is tuned."""
        return len(self.splits[0].folds)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({"view_groups": {}, "n_views": 0} | state)  # older pickles have no groups
