"""What a solver is: immutable settings and a stream of candidates."""

from __future__ import annotations

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, ClassVar

from cvxmetric.formulations.problem import Dual, Point, Problem


class SolverError(RuntimeError):
    """A solver crashed, or gave something that is no point of the problem."""


@dataclass(frozen=True)
class Candidate:
    """An iterate for the driver to certify. The solver must not change its arrays afterwards.

    Parameters
    ----------
    x : point or None
        None offers the dual alone.
    dual : dual point, optional
        Any guess, which is repaired. By default it is the problem's own guess from x.
    steps : int, default=1
        The iterations since the solver last yielded.
    ray : direction, optional
        Of a CVXPY model that seems to be unbounded: a guess in the variables of its conic form.
    """

    x: Point | None
    dual: Dual | None = None
    steps: int = 1
    ray: Any = None


# A function stands for one iteration that is not worth certifying.
# The driver calls it, before the solver goes on, only at a limit or for a point of a curve.
Iterate = Candidate | Callable[[], Candidate]


@dataclass
class Request:
    """What the driver tells a solver, kept up to date while it runs.

    Parameters
    ----------
    tol : float
        The gap at which the driver will stop.
    x, dual : point and dual point, optional
        A warm start.
    iterations_left : float
        Infinite if there is no limit.
    deadline : float
        When the solver's time ends, on the clock of `time.perf_counter`.
    instead : str
        The solver to recommend when this one refuses the problem.
    """

    tol: float
    x: Point | None = None
    dual: Dual | None = None
    iterations_left: float = math.inf
    deadline: float = math.inf
    instead: str = "auto"
    build_seconds: float = field(default=0.0, init=False)
    prior_bound: float = field(default=-math.inf, init=False)  # as far as the time allowed
    claim: str = field(default="", init=False)  # a backend's word on its answer, for reports only
    passes: float = field(default=math.nan, init=False)  # over the data, if the solver counts them
    has_best_bound: bool = field(default=False, init=False)  # accepted, but no verdict reads it
    timer: Callable[[], float] = field(default_factory=lambda: time.perf_counter, init=False)

    @property
    def seconds_left(self) -> float:
        return self.deadline - time.perf_counter()

    @contextmanager
    def building(self) -> Iterator[None]:
        """Book the enclosed work as set-up, which reports show apart from solving."""
        began = self.timer()
        yield
        self.build_seconds += self.timer() - began


# The request of the solver whose turn it is. The oracles count their passes on it.
RUNNING: ContextVar[Request | None] = ContextVar("running", default=None)


class Solver(ABC):
    """Settings and an update rule. Stopping, limits, timing and history are the driver's."""

    solves: ClassVar[type[Problem]] = Problem  # type: ignore[type-abstract]
    tolerance: ClassVar[float] = 0.0  # cross-checks never ask this method for a smaller gap
    iteration_limit: ClassVar[int] = 100_000  # when the caller sets none
    first_order: ClassVar[bool] = False  # too slow at tight tolerances to be run for a bound
    foreign: ClassVar[bool] = False  # a user's solver: judged on its own iterates alone
    _by_default: ClassVar[bool] = True  # otherwise cross-checks and sweeps run it only by name

    @property
    @abstractmethod
    def name(self) -> str:
        """The name in `solver=` and in reports."""

    def accepts(self, problem: Any) -> bool:
        """Whether a cross-check of all solvers includes this one."""
        return True

    def threads(self, problem: Any) -> AbstractContextManager[object]:
        """The limits on BLAS threads under which the driver runs this solver."""
        return nullcontext()

    @abstractmethod
    def iterates(self, problem: Any, request: Request) -> Iterator[Iterate]:
        """Yield often, so that limits act promptly. To give up, return, with a reason if known."""
