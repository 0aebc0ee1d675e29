"""The M-step solved without float64: hard constraints, working sets and missing interiors."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from cvxmetric.formulations.checks import Array, Indices, Mask
from cvxmetric.proof.rational import fmpq, fmpz_mat
from cvxmetric.solvers.exact import arithmetic as exact
from cvxmetric.solvers.exact.arithmetic import Exact
from cvxmetric.solvers.exact.enclosure import Enclosure, Visit
from cvxmetric.solvers.exact.feasibility import forced_face, onto_constraints
from cvxmetric.solvers.exact.step import ExactStep, Factored
from cvxmetric.solvers.exact.step_path import DenseProgram, Interior
from cvxmetric.solvers.exact.work import MOST_UNKNOWNS, MOST_WORK, step_work
from cvxmetric.solvers.linalg import smallest

FIRST_STRENGTH = 40  # bits by which a cap exceeds the multiplier of a pair that is alone
CLEARLY = 1000  # times the gap: a cost that the path will not get rid of
LAST_STEPS = 2  # past the wanted gap, after which the caps are raised
NEAR = 1e-3  # of the larger threshold: pairs this near theirs start in the working set


@dataclass(frozen=True, eq=False)
class _Relaxation:
    """M = basis N basis', with weights capped at 2^strength times a lone pair's multiplier.

    Pairs outside `rows` are dropped, or `folded` into one hinge a class (see `Restriction`).
    """

    basis: Exact
    rows: Mask
    folded: Mask
    strength: int


def search(
    step: ExactStep,
    bits: int,
    excess: Array | None = None,
    strength: int = FIRST_STRENGTH,
    try_zero: bool = True,
) -> Iterator[Visit]:
    """Iterates, until those with an enclosure agree to 2^-bits or nothing is left to try.

    `excess`, that of a good point, starts a working set. Without `try_zero` the path is followed
    even if M = 0 is optimal.
    """
    rows, folded = np.ones(len(step.pairs), dtype=bool), np.zeros(len(step.pairs), dtype=bool)
    if excess is not None:
        rows = np.abs(excess) < NEAR * step.problem.violation_unit
        rows[smallest(np.abs(excess), int(rows.sum()) + 4 * step.d + 10)] = True
        folded = ~rows & (excess > 0) & (not step.hard)
        rows |= ~folded & (excess > 0)
    basis = exact.identity(step.d)
    if step.hard and step.mu == 0:  # M must annul every similar difference
        basis = exact.rationals(step.unseen_by(np.flatnonzero(step.similar)))
    best = step.trivial(bits) if try_zero else Enclosure()
    if step.hard:
        stuck = step.distances(Factored.of_factor(basis)) == 0
        first = np.cumsum(stuck & ~step.similar) == 1
        guess = (stuck & (step.similar & (step.mu == 0) | first)).astype(float)
        best |= Enclosure(step.ray(exact.rationals(guess)) or best.lower)
    yield Visit(Factored.of_factor(basis[:, :0]), best)
    yield from _rounds(step, _Relaxation(basis, rows, folded, strength), bits, best)


def _rounds(
    step: ExactStep, relaxation: _Relaxation, bits: int, best: Enclosure
) -> Generator[Visit, None, Enclosure]:
    # Without an interior a bound's error is a root of 1 / cap, and a face needs its data's bits.
    strongest, faces = 16 * bits + 4000, set()
    while not best.within(bits) and relaxation.strength <= strongest:
        count = int(relaxation.rows.sum())
        work = step_work(relaxation.basis.shape[1], step.samples.shape[1], count)
        if work > MOST_WORK or count > MOST_UNKNOWNS:
            break
        run = _Run(step, relaxation, bits, best)
        misplaced = yield from run.follow()
        best = run.best
        if misplaced.any():
            rows, folded = relaxation.rows | misplaced, relaxation.folded & ~misplaced
            relaxation = replace(relaxation, rows=rows, folded=folded)
            continue
        if not run.capped.any():
            break
        if run.arrived and step.hard and not best.within(bits):
            face = forced_face(step, run.multipliers(), relaxation.basis, relaxation.strength)
            if face is not None and (name := str(face.tolist())) not in faces:
                faces.add(name)
                best = yield from _on_face(step, replace(relaxation, basis=face), bits, best)
        relaxation = replace(relaxation, strength=2 * relaxation.strength)
    return best


def _on_face(
    step: ExactStep, relaxation: _Relaxation, bits: int, best: Enclosure
) -> Generator[Visit, None, Enclosure]:
    """Only the point counts here: the face's dual is not feasible for the whole."""
    run = _Run(step, relaxation, bits, best)
    yield from run.follow()
    return run.best


class _Run:
    """One run of the interior-point method on a relaxation, judged on the whole problem."""

    at: Interior

    def __init__(self, step: ExactStep, relaxation: _Relaxation, bits: int, best: Enclosure):
        self.step, self.relaxation, self.bits, self.best = step, relaxation, bits, best
        self.arrived = False
        basis = exact.integers(relaxation.basis)[0]
        self.basis, side = exact.rationals(basis), basis.shape[1]
        costly = step.hard | (step.weights > 0)
        rows, (i, j) = np.flatnonzero(relaxation.rows & costly), np.triu_indices(side)
        u = exact.product(step.differences(rows).reshape(-1, step.d), basis, kind=fmpz_mat)
        u = u.reshape(len(rows), step.samples.shape[1], side)
        matrices = list((u[:, :, i] * u[:, :, j]).sum(axis=1))
        groups: list[Indices] = list(rows[:, None])
        for members in (step.similar, ~step.similar):
            groups.append(np.flatnonzero(relaxation.folded & costly & members))
            u = step.differences(groups[-1]).reshape(-1, step.d)
            matrices.append(exact.product(basis.T, u.T, u, basis, kind=fmpz_mat)[i, j])
        moving = [k for k, A in enumerate(matrices) if A.any()]  # the other hinges are constants
        self.groups, first = [groups[k] for k in moving], [groups[k][0] for k in moving]
        signed = np.array([2 * matrices[k] for k in moving]).reshape(-1, len(i))
        cost = exact.product(basis.T, basis, kind=fmpz_mat) * int(1 / step.unit)

        sizes = (signed[:, i == j] / exact.rationals(np.diagonal(cost))).sum(axis=1)
        caps = [exact.power_of_two(relaxation.strength - exact.log2(size)) for size in sizes]
        self.capped = step.hard | (np.array(caps) < step.weights[first])
        weights = np.where(self.capped, np.array(caps, dtype=object), step.weights[first])
        offsets = np.array([step.offsets[group].sum() for group in self.groups], dtype=object)
        signed = exact.rationals(signed * step.labels[first][:, None]) / 2
        self.program = DenseProgram(exact.rationals(cost), signed, offsets, weights)

    def multipliers(self) -> Exact:
        lam = self.step.weights * (self.step.offsets < 0)  # of the constant hinges
        lam[~self.relaxation.rows & ~self.relaxation.folded] = fmpq(0)
        for group, value in zip(self.groups, self.at.lam if self.groups else (), strict=True):
            lam[group] = exact.rational(value)
        return lam

    def follow(self) -> Generator[Visit, None, Mask]:
        """Returns the pairs outside the working set that lie on the side not assumed."""
        step, nothing = self.step, np.zeros(len(self.step.pairs), dtype=bool)
        if not (self.program.offsets < 0).any():  # no hinge pushes, so M = 0 solves this one
            zero = Factored.of_factor(self.basis[:, :0])
            return self._misplaced(zero)
        last_steps = LAST_STEPS
        from_floats = self.relaxation.strength <= FIRST_STRENGTH  # larger caps are beyond them
        path = self.program.central_path(self.bits + 4, from_floats)
        for count, at in enumerate(islice(path, 3000 + 2 * self.bits)):
            self.at = at
            point = Factored(self.basis, at.N / step.unit)
            accuracy, binding = self._progress(at)
            self.arrived = accuracy >= self.bits + 2
            if (self.arrived or binding) and not self.program.is_resolved(at):
                self.arrived = binding = False
            proved = Enclosure()
            if self.arrived or binding:
                proved = self._enclosure(point, binding)
                self.best |= proved
            yield Visit(point, proved)
            if self.best.within(self.bits):
                break
            due = self.arrived or binding or (accuracy > 20 and count % 3 == 0)
            if due and (misplaced := self._misplaced(point)).any():
                return misplaced
            last_steps -= bool(self.arrived and self.capped.any())
            if binding or last_steps <= 0:
                break
        return nothing

    def _progress(self, at: Interior) -> tuple[int, bool]:
        """The bits of the relaxation's optimum found so far, and whether a cap holds it down."""
        program, gap = self.program, at.gap
        value = -(program.offsets @ at.lam)
        accuracy = exact.log2(value / gap) if value > 0 else 0
        return accuracy, bool((program.weights * at.over)[self.capped].sum() > CLEARLY * gap)

    def _enclosure(self, point: Factored, binding: bool) -> Enclosure:
        step, lam = self.step, self.multipliers()
        if binding and (ray := step.ray(lam)):
            return Enclosure(ray)
        proved = Enclosure(step.lower(lam, self.bits))
        if exact.is_psd(point.core):  # the step's length was found in floats
            proved |= Enclosure(upper=step.upper(point))
        if self.capped.any() and not binding and not proved.within(self.bits):
            strict = np.zeros(len(lam), dtype=bool)
            strict[np.concatenate([self.groups[k] for k in np.flatnonzero(self.capped)])] = True
            if (moved := onto_constraints(step, point, strict)) is not None:
                proved |= Enclosure(upper=step.upper(moved))
        return proved

    def _misplaced(self, point: Factored) -> Mask:
        rows, folded = self.relaxation.rows, self.relaxation.folded
        if rows.all():
            return ~rows
        excess = self.step.excess(point)
        return ~rows & np.where(folded, excess < 0, excess > 0)
