"""The jobs of a sweep. Everything that can be wrong with a request is found here, first."""

from __future__ import annotations

import hashlib
import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

import cloudpickle

from cvxmetric.formulations.problem import Problem
from cvxmetric.solvers.reference import Reference
from cvxmetric.solvers.registry import default_solvers, family_of, has_reference, resolve
from cvxmetric.solvers.solver import Solver
from cvxmetric.validation.sweeps.entries import Entry, built
from cvxmetric.validation.sweeps.fingerprint import Fingerprint, find_module
from cvxmetric.validation.sweeps.rows import KEY_LENGTH, Job, Row, file_digest, versions
from cvxmetric.validation.sweeps.specs import MOST_RUNS


@dataclass(frozen=True)
class Packed:
    """An entry, ready to be sent to another process."""

    pickle: bytes
    fingerprint: Fingerprint

    @classmethod
    def of(cls, entry: Entry) -> Packed:
        try:
            fingerprint = Fingerprint(entry.value)
            return cls(_pickled(entry.value, fingerprint), fingerprint)
        except Exception as error:
            raise ValueError(f"cannot send {entry.label} to another process: {error}") from None


class Plan:
    """Every instance by every solver that applies to it by every seed."""

    def __init__(
        self,
        instances: Sequence[Entry],
        solvers: Sequence[Entry] | None,
        seeds: Sequence[int],
        settings: Row,
    ) -> None:
        if len(instances) * len(solvers or [None]) * len(seeds) > MOST_RUNS:
            raise ValueError(f"a sweep has at most {MOST_RUNS:,} runs: split this one")
        self.seeds, self.settings = seeds, settings
        self.jobs: list[Job] = []
        # Packing comes before any user code runs, since that may change its own state.
        packed = {entry: Packed.of(entry) for entry in [*instances, *(solvers or ())]}
        refusals: dict[str, ValueError] = {}
        for instance in instances:
            problem = self._first_problem(instance)
            earlier = len(self.jobs)
            for solver in solvers or [Entry(name, name) for name in default_solvers(problem)]:
                try:
                    stages = resolve(solver.value, problem, settings.tol)
                except ValueError as error:
                    refusals[solver.label] = error
                    continue
                pair = packed[instance], packed.get(solver) or Packed.of(solver)
                self._add(instance, solver, pair, _imports(problem, stages, pair), problem)
            if len(self.jobs) == earlier:
                cause = next(reversed(refusals.values()), "it has no solver of its own; list one")
                raise ValueError(f"no solver applies to {instance.label}: {cause}")
        used = {job.row.solver for job in self.jobs}
        for label in refusals:
            if label not in used:
                raise refusals[label]

    def _first_problem(self, instance: Entry) -> Problem:
        try:
            return built(instance.value, self.seeds[0])[0]
        except Exception as error:
            raise ValueError(f"cannot build {instance.label}: {error}") from error

    def _add(
        self,
        instance: Entry,
        solver: Entry,
        pair: tuple[Packed, Packed],
        imports: tuple[str, ...],
        problem: Problem,
    ) -> None:
        described = replace(
            self.settings,
            instance=instance.label,
            solver=solver.label,
            problem=type(problem).__name__,
            family=instance.spec.name or instance.label,
            parameters={name: repr(value) for name, value in instance.spec.arguments.items()},
        )
        search_path = tuple(map(os.path.abspath, sys.path))
        pickles = pair[0].pickle, pair[1].pickle
        sources = pair[0].fingerprint.sources | pair[1].fingerprint.sources
        for seed in self.seeds:
            row = replace(described, seed=seed)
            inputs = (row.instance, row.solver, *(part.fingerprint.digest for part in pair))
            limits = (row.seed, row.tol, row.max_iter, row.max_time, row.threads, row.every)
            everything = repr((inputs, limits, row.clock, versions(), _own_code())).encode()
            key = hashlib.sha256(everything).hexdigest()[:KEY_LENGTH]
            self.jobs.append(Job(key, row, *pickles, imports, search_path, sources))


@cache
def _own_code() -> list[str]:
    """Digests of our source, which changes in a checkout while the version stays."""
    packages = ("datasets", "proof", "formulations", "solvers", "estimators", "validation")
    folders = (import_module(f"cvxmetric.{name}").__path__[0] for name in packages)
    return [file_digest(path) for folder in folders for path in sorted(Path(folder).rglob("*.py"))]


def _imports(
    problem: Problem, stages: Sequence[Solver], pair: tuple[Packed, Packed]
) -> tuple[str, ...]:
    """The slow imports of a job, which its supervisor makes once for all its runs."""
    family = family_of(problem)
    modules = [type(solver).__module__ for solver in (family.solvers if family else ())]
    conic = any(isinstance(stage, Reference) for stage in stages)
    if conic or (family is None and has_reference(problem)):
        modules.append("cvxpy")
    for part in pair:
        modules += sorted(part.fingerprint.own_modules | (part.fingerprint.modules & {"cvxpy"}))
    return tuple(name for name in modules if name.startswith(("cvxmetric.", "cvxpy")))


def _pickled(value: Any, fingerprint: Fingerprint) -> bytes:
    """Code that a new process could not import, such as a test module's, travels by value."""
    lost = {top for top in fingerprint.modules if find_module(top) is None}
    modules = [module for name, module in list(sys.modules.items()) if name in lost]
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        return cloudpickle.dumps(value)
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)
