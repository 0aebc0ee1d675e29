"""A count of the passes over the data."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager

from cvxmetric.solvers.solver import Request


class Passes:
    """One pass is a product of every view's N x N kernel with a vector, in whatever form.

    It counts on the request, after any solver that ran before. Factorisations are not counted.
    """

    def __init__(self, n_doublets: int, request: Request | None = None) -> None:
        self.n_doublets, self.request = n_doublets, request or Request(0.0)
        if math.isnan(self.request.passes):
            self.request.passes = 0.0

    def add(self, rows: int | None = None, columns: int | None = None) -> None:
        """A product with a block of this shape in every view. A side is N by default."""
        n = self.n_doublets
        entries = (n if rows is None else rows) * (n if columns is None else columns)
        self.request.passes += int(entries) / n**2

    @contextmanager
    def uncounted(self) -> Iterator[None]:
        before = self.request.passes
        try:
            yield
        finally:
            self.request.passes = before
