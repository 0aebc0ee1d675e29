"""The central path of a conic form, in as many bits as each step needs.

The form is embedded in a homogeneous self-dual one (Ye, Todd and Mizuno, 1994), and each iterate
is divided by its tau. So it tends to a solution, or else grows along a ray while kappa does.

Float64 follows the path as far as it safely can, and centres its last iterate. From there the
predictor and the corrector (Mehrotra, 1992) leave so little error that each step gains more digits
than the last, if the solution is strictly complementary. Otherwise a step gains about one digit.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from cvxmetric.formulations.checks import TooLargeError
from cvxmetric.formulations.conic.form import ConicForm
from cvxmetric.formulations.conic.newton import NewtonSystem as FloatSystem
from cvxmetric.proof.checker import Conic
from cvxmetric.proof.deadline import checkpoint
from cvxmetric.proof.rational import arb
from cvxmetric.solvers.conic import central_path
from cvxmetric.solvers.exact import arithmetic as exact
from cvxmetric.solvers.exact.arithmetic import Balls, Exact, midpoints
from cvxmetric.solvers.exact.balanced import Balanced
from cvxmetric.solvers.exact.cones import CLASSES, Cones, Nonsymmetric, OutsideError
from cvxmetric.solvers.exact.newton import Change, NewtonSystem, Pattern

FLOAT_GAP = 1e-9  # relative; further on, float64 can no longer centre an iterate well
FLOAT_STEPS = 100
CENTRING_STEPS = 12
CENTRED = 1e-3  # the size of a centring step, after which the next would be mostly rounding
SPARE_BITS = 64
ACCURACY = 2.0**-30  # of a Newton step's equations, as a multiple of mu
MOST_RETRIES = 4  # each with more than twice the spare bits
HARMLESS = 0.1  # the size, in the cones' own norms, of a step that removes the residuals at once
LEAST_SIGMA = 0.1  # of a step with a search, so that it also centres
LONGEST_LEAP = 0.3  # the largest factor on mu for which a full step is tried without a search
FURTHEST = 0.9  # that an exponential or power cone may be off its centre
TO_BOUNDARY = 0.9
SHORTEST_STEP = 1e-3


@dataclass(frozen=True, eq=False)
class Iterate:
    x: Balls
    s: Balls
    y: Balls
    kappa: Any
    tau: Any  # by which it was divided
    gap: Any  # s'y + kappa
    is_feasible: bool = False  # on both sides, but for rounding

    @property
    def depth(self) -> int:
        """The bits by which the embedding's gap lies below 1."""
        return -exact.log2(self.gap * self.tau**2)

    @property
    def is_ray(self) -> bool:
        return exact.log2(self.kappa) > 0 and exact.log2(self.tau) < -self.depth // 2


class _Direction(NamedTuple):
    change: Change
    growth: Any  # the iterate also grows by this multiple of itself
    kappa: Any


class _Second(NamedTuple):
    """A direction's second-order terms."""

    cones: Balls
    kappa: Any


def follow(form: Conic, bits: int, from_floats: bool = True) -> Iterator[tuple[Exact, Exact, Any]]:
    """x, y and their complementarity at each iterate, for a form with an interior on both sides.

    It goes far past `bits`, since a solution much larger than the start shows only late.
    """
    balanced = Balanced(form)
    pattern = Pattern(balanced)
    path = Path(pattern, start(pattern, from_floats))

    def wanted(here: Iterate) -> Any:
        return min(here.gap, abs(np.dot(pattern.c, here.x)).mid()) * arb(2) ** -bits

    pattern.round_data()
    for here in path.follow(wanted):
        x, y = (np.array(v, dtype=object) for v in (balanced.point(here.x), balanced.dual(here.y)))
        yield x, y, exact.rational(here.gap) * balanced.value_unit
        if -exact.log2(here.gap) > 4 * bits + 2 * balanced.spread + 200:
            return


def start(pattern: Pattern, from_floats: bool) -> Iterate:
    """The centre of the cones, or the furthest iterate that float64 can centre."""
    form = pattern.form.rounded
    y = form.centre()
    here = central_path.Iterate(form, np.zeros(len(form.c)), form.gradient(y), y, 1.0)
    if from_floats and pattern.form.degree and len(form.c):
        with np.errstate(all="ignore"), suppress(np.linalg.LinAlgError, TooLargeError):
            here = _followed_in_floats(form) or here
    x, s, y = map(exact.balls, (here.x, here.s, here.y))
    return Iterate(x, s, y, arb(here.kappa), arb(here.tau), arb(here.s @ here.y + here.kappa))


def _followed_in_floats(form: ConicForm) -> central_path.Iterate | None:
    path: list[central_path.Iterate] = []
    for here in central_path.follow(form):
        checkpoint()
        path.append(here)
        gap = here.s @ here.y + here.kappa
        has_stalled = len(path) > 10 and here.mu * here.tau**2 > path[-5].mu * path[-5].tau ** 2 / 2
        is_close = gap < FLOAT_GAP * abs(here.objective) or gap * here.tau**2 < FLOAT_GAP**1.5
        if is_close or has_stalled or here.tau < FLOAT_GAP or len(path) > FLOAT_STEPS:
            break
    for here in path[:0:-3][:3]:
        with suppress(np.linalg.LinAlgError):
            return _centred_in_floats(here)
    return path[len(path) * 2 // 3]


def _centred_in_floats(here: central_path.Iterate) -> central_path.Iterate:
    """Damped Newton steps to the path of the form itself, which also remove the residuals."""
    form, mu = here.form, here.mu
    last = math.inf
    for _ in range(CENTRING_STEPS):
        checkpoint()
        system = FloatSystem(form, here.s, here.y)
        target = system.target(mu, 0 * here.s, 0 * here.s)
        dx, w, dy = system.solve(-here.dual_residual, target - system.scaled(here.primal_residual))
        ds = np.where(form.equalities, 0.0, form.A @ dx + here.primal_residual)
        reach = min(form.reach(here.s, ds, dual=False), form.reach(here.y, dy, dual=True))
        length = min(1.0, 0.7 * reach)
        if not length > 0.05:
            break
        here = replace(here, x=here.x + length * dx, s=here.s + length * ds, y=here.y + length * dy)
        changes = np.append(w, system.scaled(ds))[np.tile(~form.equalities, 2)]
        size = np.linalg.norm(changes) / np.sqrt(mu)
        is_noise = last / 2 < size < 1 and length == 1
        if size < CENTRED or is_noise:
            return replace(here, kappa=mu)
        last = size
    raise np.linalg.LinAlgError("it cannot be centred")


class Path:
    def __init__(self, pattern: Pattern, here: Iterate) -> None:
        self.pattern = pattern
        self.here = here
        self.spare_bits = SPARE_BITS + min(2 * pattern.form.spread, 32)
        # The Newton matrix's condition number is up to the square of 1 / mu. An exponential or
        # power cone's part of it is itself the inverse of such a matrix.
        classes = [CLASSES[kind] for kind, *_ in pattern.form.groups]
        self._power = 4 if Nonsymmetric in classes else 2
        self._cones: list[Cones] | None = None  # at `here`, and how many bits they have
        self._bits = 0
        self.leaps = True  # whether the last step gained several digits

    @property
    def bits(self) -> int:
        """The precision at the iterate."""
        return self._bits_at(self.here.gap)

    def follow(self, wanted_gap: Any) -> Iterator[Iterate]:
        """Each further iterate, until no step can be taken. It does not leap far past this gap."""
        retries = MOST_RETRIES
        while True:
            try:
                self._step(wanted_gap(self.here))
            except (OutsideError, ZeroDivisionError):
                if not retries:
                    return
                retries -= 1
                self.spare_bits = 2 * self.spare_bits + 2 * self.pattern.form.spread
                self._cones = None
                continue
            yield self.here

    def _bits_at(self, gap: Any) -> int:
        here = self.here
        size = max(0, -exact.log2(here.tau))
        return self.spare_bits + self._power * max(0, -exact.log2(gap * here.tau**2)) + size

    def _step(self, wanted_gap: Any) -> None:
        bits = self._bits_at(self.here.gap)
        with exact.precision(bits):
            self.pattern.round_data()
            if self._cones is None or self._bits < bits - SPARE_BITS // 4:
                self._cones = self._cones_at(self.here)
            step = _Step(self.pattern, self.here, self._cones)
            self._cones = None
            allowed = max(FURTHEST, self._off_centre(self.here, step.cones))
            for moved in step.trials(wanted_gap):
                self._bits = self._bits_at(moved.gap)
                with exact.precision(self._bits), suppress(OutsideError):
                    cones = self._cones_at(moved)
                    if self._off_centre(moved, cones) <= allowed:
                        self.leaps = moved.depth > self.here.depth + 10
                        self.here, self._cones = moved, cones
                        return
        raise OutsideError

    def _off_centre(self, here: Iterate, cones: list[Cones]) -> float:
        mu = here.gap / (self.pattern.form.degree + 1)
        return max((each.off_centre(mu) for each in cones), default=0.0)

    def _cones_at(self, here: Iterate) -> list[Cones]:
        if not (here.kappa > 0 and here.tau > 0):
            raise OutsideError
        return [
            CLASSES[kind](kind, midpoints(alphas), here.s[rows], here.y[rows])
            for kind, rows, alphas in self.pattern.form.groups
        ]


class _Step:
    """The directions at one iterate. They are written around it, so that no right side is large."""

    def __init__(self, pattern: Pattern, here: Iterate, cones: list[Cones]) -> None:
        self.pattern, self.here, self.cones = pattern, here, cones
        self.system = system = NewtonSystem(pattern, cones)
        self.mu = (here.gap / (pattern.form.degree + 1)).mid()
        primal = midpoints(pattern.forward(here.x) + pattern.b - here.s)
        dual = midpoints(pattern.adjoint(here.y) - pattern.c)
        shadow, y = exact.zeros(len(here.y)), exact.zeros(len(here.y))
        for group, each in zip(pattern.form.groups, cones, strict=True):
            shadow[group.rows] = each.shadow
            y[group.rows] = each.y
        sides = [(primal, dual, 0 * y), (None, None, -y), (None, None, self.mu * shadow)]
        self.removal, self.descent, self.centring = system.solve(sides)
        missed = np.abs(midpoints(pattern.adjoint(self.centring.y) * (np.abs(here.x) + 1)))
        if not missed.max(initial=0) < self.mu * ACCURACY:
            raise ZeroDivisionError("the Newton system needs more bits")
        self.value_gap = self._value(Change(here.x, here.s, here.y))
        self.with_tau = _mixed((1, self.removal), (2, self.descent))
        self.slope = self._value(self.with_tau) + self.value_gap - here.kappa
        size = float(abs(np.dot(self.removal.s, self.removal.y) / self.mu))
        self.removes_all = size < HARMLESS**2

    def _value(self, change: Change) -> Any:
        return arb(np.dot(self.pattern.c, change.x) + np.dot(self.pattern.b, change.y)).mid()

    def _direction(self, sigma: Any, second: _Second | None = None) -> _Direction:
        """Towards the path at sigma mu, allowing for these second-order terms."""
        here = self.here
        terms = [(1, self.descent), (1 - sigma, self.removal), (sigma, self.centring)]
        target = sigma * self.mu - here.kappa
        if second is not None:
            terms += zip([1], self.system.solve([(None, None, -second.cones)]), strict=True)
            target -= second.kappa
        change = _mixed(*terms)
        residual = (1 - sigma) * (self.value_gap + here.kappa)
        growth = (-(residual + target + self._value(change)) / self.slope).mid()
        terms = [(1, change), (growth, self.with_tau)]
        if self.removes_all:
            terms.append((sigma, self.removal))
        return _Direction(_mixed(*terms), growth, (target - here.kappa * growth).mid())

    def _second(self, step: _Direction) -> _Second:
        curvature = self.system.each("curvature", *self._whole(step))
        return _Second(midpoints(curvature), step.growth * step.kappa)

    def _size(self, second: _Second) -> Any:
        """In the cone where it is largest, as a multiple of mu."""
        squares = [second.kappa**2]
        for group, cones in zip(self.pattern.form.groups, self.cones, strict=True):
            squares += cones.squared_norms(second.cones[group.rows]).ravel().tolist()
        return (np.abs(midpoints(squares)).max().sqrt() / self.mu).mid()

    def _whole(self, step: _Direction) -> tuple[Balls, Balls]:
        """The changes in s and y, with their growth."""
        ds = step.change.s + step.growth * self.here.s
        return midpoints(ds), midpoints(step.change.y + step.growth * self.here.y)

    def trials(self, wanted_gap: Any) -> Iterator[Iterate]:
        """Ever more cautious steps."""
        predictor = self._direction(0)
        second = self._second(predictor)
        error = self._size(second)
        # A leap's own error is about the square of the predictor's, and must be well below sigma.
        sigma = error * error.sqrt()
        enough = wanted_gap / self.here.gap / 2
        if 30 * error**2 < enough:
            sigma = min(enough.mid(), arb(LONGEST_LEAP / 2))
        least = arb(2) ** -(max(self.here.depth, 0) // 2 + 32)  # the precision allows no more
        sigma = max(sigma.mid(), least)
        while sigma < LONGEST_LEAP:
            # A corrector removes only half of the error in how the optimal face is turned, and all
            # of any other. So the first is taken twice, and the second mends what that overshoots.
            doubled = self._direction(sigma, _Second(2 * second.cones, 2 * second.kappa))
            yield self._moved(self._direction(sigma, self._second(doubled)), 1)
            sigma = sigma.sqrt().mid()

        sigma = arb(max((1 - min(1.0, self._reach(predictor))) ** 2, LEAST_SIGMA))
        weight = (1 - sigma) ** 2
        step = self._direction(sigma, _Second(weight * second.cones, weight * second.kappa))
        length = TO_BOUNDARY * self._reach(step)
        if length < 0.5:  # far from the path, the predictor's second-order term misleads
            centring = self._direction(arb(0.7))
            if TO_BOUNDARY * self._reach(centring) > length:
                step, length = centring, TO_BOUNDARY * self._reach(centring)
        for share in (1, 0.7, 0.4, 0.2):
            if share * length > SHORTEST_STEP:
                yield self._moved(step, share * min(length, 1.0))
        step = self._direction(arb(1))
        length = min(TO_BOUNDARY * self._reach(step), 1.0)
        while length > SHORTEST_STEP:
            yield self._moved(step, length)
            length /= 2

    def _reach(self, step: _Direction) -> float:
        ds, dy = self._whole(step)
        rates = [1e-3, float(-step.growth), float(-step.kappa / self.here.kappa)]
        for group, cones in zip(self.pattern.form.groups, self.cones, strict=True):
            rates.append(cones.rate(ds[group.rows], dy[group.rows]))
        return 1 / max(rates)

    def _moved(self, step: _Direction, length: float) -> Iterate:
        here = self.here
        growth = (1 + length * step.growth).mid()
        x, s, y = _mixed((1, Change(here.x, here.s, here.y)), (length / growth, step.change))
        kappa = ((here.kappa + length * step.kappa) / growth).mid()
        gap = (np.dot(s, y) + kappa).mid()
        is_feasible = here.is_feasible or (self.removes_all and length == 1)
        return Iterate(x, s, y, kappa, (here.tau * growth).mid(), gap, is_feasible)


def _mixed(*terms: tuple[Any, Change]) -> Change:
    (factor, first), *rest = terms
    parts = [part if factor == 1 else factor * part for part in first]
    for factor, change in rest:
        if factor == 0:
            continue
        parts = [total + factor * part for total, part in zip(parts, change, strict=True)]
    return Change(*map(midpoints, parts))
