"""From checked views to the blocks that a method learns on: scaled, completed and reduced."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from cvxmetric.estimators.budget import FEWEST_FEATURES, FEWEST_SAMPLES, FLOPS_AN_ENTRY, Budget
from cvxmetric.estimators.components import (
    DENSE_ENTRY_LIMIT,
    is_sketched,
    leading_axes,
    stays_sparse,
)
from cvxmetric.estimators.inputs import Matrix, dense, stored_entries
from cvxmetric.estimators.missing import imputing_flops, most_axes, present, refuse_absent_views
from cvxmetric.estimators.scaling import ViewScaling
from cvxmetric.estimators.training import Block
from cvxmetric.formulations.operators.principal_axes import principal_axes

SET_UP_SHARE = 0.5  # of `max_time`; the rest is the solver's
PASSES = 20  # over the data, to scale it and to copy it into a problem
EIGH_FLOPS = 10  # times the side cubed, at a matrix product's speed
SKETCH_PRODUCTS = 12  # of a randomised SVD, and of mapping the data on its axes


@dataclass(frozen=True)
class Reduction:
    """How a method wants its views grouped and cut down."""

    groups: list[tuple[int, ...]]  # the views of each block
    most: int | None  # principal components per block
    to_span: bool  # whether a block wider than the sample is reduced to its span
    kernel: bool  # whether `most` counts a feature map's outputs, not the views' own components
    set_up_flops: Callable[[int, int], float]  # of the method, for samples and features
    imputes: bool = False  # whether missing views are predicted first

    def stored_for_work(self, views: Sequence[Matrix]) -> list[Matrix]:
        """Sparse where a block is thin and only its leading components are needed; else dense."""
        kept_sparse: set[int] = set()
        for group in self.groups:
            members = [views[k] for k in group]
            if (self.kernel or self._cuts(members)) and stays_sparse([*map(present, members)]):
                kept_sparse.update(group)
        made_dense = (v for k, v in enumerate(views) if sparse.issparse(v) and k not in kept_sparse)
        if (entries := sum(v.shape[0] * v.shape[1] for v in made_dense)) > DENSE_ENTRY_LIMIT:
            raise ValueError(
                f"sparse X has {entries:,} entries once centred; the limit is "
                f"{DENSE_ENTRY_LIMIT:,}: set max_features below its width, to 100 for example, "
                "which reduces it as TruncatedSVD does and keeps it sparse"
            )
        return [sparse.csr_array(v) if k in kept_sparse else dense(v) for k, v in enumerate(views)]

    def block(self, views: Sequence[Matrix], block: Block) -> Block:
        """The block with the basis that it needs, if any."""
        members = [views[k] for k in block.members]
        if self.most is not None and self._cuts(members):
            basis = leading_axes(members, block.scalings, self.most)
            return replace(block, basis=basis, most=self.most)
        if self.to_span and sum(view.shape[1] for view in members) >= members[0].shape[0]:
            return replace(block, basis=np.ascontiguousarray(principal_axes(block.features(views))))
        return block

    def within(
        self, budget: Budget, views: Sequence[Matrix], may_drop: bool
    ) -> tuple[Reduction, int]:
        """This reduction or a harsher one, and a number of samples, whose set-up has time."""
        n = views[0].shape[0]
        widest = max(sum(views[k].shape[1] for k in g) for g in self.groups)
        wanted = min(n, widest, self.most or widest)

        def flops(rows: int, most: int) -> float:
            plan = self if most == wanted else replace(self, most=most)
            blocks = sum(plan._flops([views[k] for k in group], rows) for group in self.groups)
            return blocks + (_imputer_flops(views, rows) if self.imputes else 0.0)

        fewest, rows = min(FEWEST_FEATURES, wanted), n
        if may_drop:
            least = lambda rows: min(flops(rows, fewest), flops(rows, wanted))  # noqa: E731
            rows = budget.most(n, FEWEST_SAMPLES, least, SET_UP_SHARE)
        most = budget.most(wanted, fewest, lambda most: flops(rows, most), SET_UP_SHARE)
        if most < wanted and flops(rows, most) < flops(rows, wanted):
            budget.cuts.append(f"{most} principal components")
            return replace(self, most=most), rows
        return self, rows

    def _cuts(self, members: Sequence[Matrix]) -> bool:
        return self.most is not None and sum(view.shape[1] for view in members) > self.most

    def _flops(self, members: Sequence[Matrix], n: int) -> float:
        """About the work on n samples of one block before a solver's first iteration."""
        width = sum(view.shape[1] for view in members)
        side = min(n, width)
        kept = min(n, width, self.most or width)
        entries = n * width
        if self._cuts(members):
            entries = sum(map(stored_entries, members)) * n // members[0].shape[0]
        work = PASSES * FLOPS_AN_ENTRY * entries + self.set_up_flops(n, kept)
        if self._cuts(members) and is_sketched((n, width), self.most):
            # Thin products and factorisations wait for memory, so each column is a pass.
            return work + SKETCH_PRODUCTS * kept * (8 * entries + 5 * FLOPS_AN_ENTRY * (n + width))
        if kept < width:
            return work + 2 * entries * (side + 2 * kept) + EIGH_FLOPS * side**3
        return work


def _imputer_flops(views: Sequence[Matrix], n: int) -> float:
    axes = Reduction([], most_axes(len(views)), False, False, lambda n, width: 0.0)
    widths = [view.shape[1] for view in views]
    return sum(axes._flops([view], n) for view in views) + 2 * imputing_flops(n, widths)


def fitted_scalings(
    views: Sequence[Matrix], choices: Sequence[bool | str], names: Sequence[str]
) -> list[ViewScaling]:
    """Each view's scaling, from the samples that have it."""
    refuse_absent_views(views, names)
    return [ViewScaling.fit(present(v), how) for v, how in zip(views, choices, strict=True)]
