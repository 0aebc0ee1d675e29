"""A way out of the middle of a long iteration when the time is up."""

from __future__ import annotations

from dataclasses import dataclass

from cvxmetric.formulations.deadline import TimeIsUpError
from cvxmetric.solvers.solver import Request


@dataclass(frozen=True)
class Watch:
    request: Request

    def __call__(self) -> None:
        if self.request.seconds_left <= 0:
            raise TimeIsUpError
