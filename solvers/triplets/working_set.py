"""A few of a program's hinges as a function of thin factors, with the rest folded or left out."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from cvxmetric.formulations.checks import Array, Indices
from cvxmetric.formulations.hinge.program import HingeProgram
from cvxmetric.formulations.operators.differences import incidence_matrix


class Multipliers(NamedTuple):
    """Those that are not zero, by rising hinge number."""

    rows: Indices
    values: Array

    def at(self, rows: Indices) -> Array:
        places = np.searchsorted(self.rows, rows)
        return np.where(
            np.append(self.rows, -1)[places] == rows, np.append(self.values, 0)[places], 0
        )


class WorkingSet:
    """The hinges `rows`, and last the weighted mean of those `folded`, as in `Restriction`.

    Here both are lists of hinge numbers, and every product goes through the samples, so a step
    costs nothing for a hinge left out, and for a pair only the factors' width.
    """

    def __init__(self, whole: HingeProgram, rows: Indices, folded: Indices) -> None:
        self.rows, self.folded = rows, folded
        weight = float(whole.weights[folded].sum())
        self.shares = whole.weights[folded] / (weight or 1.0)
        self.offsets = np.append(whole.offsets[rows], self.shares @ whole.offsets[folded])
        self.weights = np.append(whole.weights[rows], weight or 1.0)
        self.mean: list[Array] = []  # the last hinge's matrices; none if nothing is folded
        if weight:
            self.mean = whole.operator.adjoint_of(folded, self.shares)

        hinges = whole.operator.take(rows)
        first = hinges.blocks[0]
        self.n, self.views, _ = first.samples.shape
        self.samples = [block.samples.reshape(-1, block.side) for block in hinges.blocks]
        self.edges = (
            sparse.eye_array(self.n, format="csr")
            if first.pairs is None
            else incidence_matrix(first.pairs, self.n)
        )
        self.mixing, self.unmixing, self.unedges = hinges.mixing, hinges.mixing.T, self.edges.T

    def differences(self, factors: Sequence[Array]) -> Array:
        """Each pair's F_k' z_k, side by side."""
        mapped = zip(self.samples, factors, strict=True)
        return self.edges @ np.hstack([(X @ F).reshape(self.n, -1) for X, F in mapped])

    def products(self, differences: Array, strengths: Array, widths: Sequence[int]) -> list[Array]:
        """sum over pairs of strength z_k z_k' F_k. This overwrites the `differences`."""
        differences *= strengths[:, None]
        sums = np.hsplit(self.unedges @ differences, self.views * np.cumsum(widths)[:-1])
        return [X.T @ Y.reshape(len(X), -1) for X, Y in zip(self.samples, sums, strict=True)]

    def scatters(self, strengths: Array) -> list[Array]:
        """sum over pairs of strength z_k z_k'."""
        laplacian = self.unedges @ (self.edges * strengths[:, None])
        return [X.T @ (laplacian @ X.reshape(self.n, -1)).reshape(X.shape) for X in self.samples]

    def slack(self, lam: Array) -> list[Array]:
        """I + G_k(lam), which a feasible dual keeps PSD."""
        sums = [np.eye(len(G)) + G for G in self.scatters(self.unmixing @ lam[:-1])]
        for G, A in zip(sums, self.mean, strict=False):
            G += lam[-1] * A
        return sums

    def gather(self, lam: Multipliers) -> Array:
        """Multipliers of the whole, as multipliers of this set."""
        return np.append(lam.at(self.rows), lam.at(self.folded).sum())

    def spread(self, lam: Array) -> Multipliers:
        """Multipliers of this set, as those of the whole."""
        rows, values = np.r_[self.rows, self.folded], np.r_[lam[:-1], lam[-1] * self.shares]
        used = np.flatnonzero(values)
        used = used[np.argsort(rows[used], kind="stable")]
        return Multipliers(rows[used], values[used])
