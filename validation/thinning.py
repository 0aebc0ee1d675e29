"""Certify a long run at a few hundred of its iterates instead of at all of them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from cvxmetric.solvers.solver import Candidate, Request

SPACING = 0.02  # the iterations between two certified ones, as a share of those so far


def thinned(
    candidates: Iterator[Candidate], request: Request, every: int | None = None
) -> Iterator[Candidate]:
    """Each of the first 50 iterates, then ever fewer, and always the last and each `every`-th."""
    steps = 0
    for count, candidate in enumerate(candidates, start=1):
        steps += 1
        due = steps >= min(SPACING * count, request.iterations_left) or (
            every and not count % every
        )
        if due or request.seconds_left <= 0:
            yield replace(candidate, steps=steps)
            steps = 0
    if steps:
        yield replace(candidate, steps=steps)
