"""A model's objective and constraints at a point of its own variables, in ball arithmetic.

The conic form has a variable for each atom, which a user's point lacks. So the model is kept a
second time, with the atoms' values as further variables, and with the steps that compute them.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from cvxmetric.formulations.checks import Array, Indices, as_floats
from cvxmetric.formulations.conic.atoms import ATOMS
from cvxmetric.formulations.conic.form import ConicForm, as_indices, loaded_matrix, stored_matrix
from cvxmetric.formulations.conic.membership import violations
from cvxmetric.proof.ball import Ball
from cvxmetric.proof.sparse import affine

CANCELLATION = 1e-6  # a row is no smaller than this share of its terms: float64 could not meet it


class Step(NamedTuple):
    """One nonlinear atom."""

    atom: str  # its name in ATOMS
    parameter: Array
    inputs: tuple[Indices, ...]  # for each argument, the rows of `Model.inputs` in its shape
    outputs: Indices  # the columns that it fills


class Values(NamedTuple):
    objective: Ball
    slacks: Ball
    violations: Array  # one a row
    sizes: Array  # against which each of those is measured


@dataclass(frozen=True, eq=False)
class Model:
    outer: ConicForm  # its columns are the variables' entries, then the atoms' values
    inputs: sparse.csr_array  # the atoms' arguments, with their constants in a last column
    steps: tuple[Step, ...]

    def at(self, entries: Array) -> Values:
        form = self.outer
        mid, rad = np.zeros((2, len(form.c) + 1))
        mid[: len(entries)], mid[-1] = entries, 1.0
        for step in self.steps:
            first, last = min(r.min() for r in step.inputs), max(r.max() for r in step.inputs)
            inputs = affine(self.inputs[first : last + 1], Ball(mid, rad))
            value = ATOMS[step.atom](step.parameter, *(inputs[r - first] for r in step.inputs))
            mid[step.outputs], rad[step.outputs] = np.ravel(value.mid), np.ravel(value.radii)
        known = Ball(mid[:-1], np.nan_to_num(rad[:-1], nan=np.inf, posinf=np.inf))
        slacks = affine(form.A, known, form.b)
        objective = affine(sparse.csr_array(form.c[None]), known, form.offset)[0]
        return Values(objective, slacks, violations(form, slacks), self._sizes(known.mid))

    def _sizes(self, values: Array) -> Array:
        """A row's constant, or its largest coefficient times the size that the data give x."""
        form, magnitudes = self.outer, abs(self.outer.A)
        peaks = magnitudes.max(axis=1).toarray() if magnitudes.nnz else np.zeros(len(form.b))
        telling = (peaks > 0) & (form.b != 0)
        unit = np.median(np.abs(form.b[telling]) / peaks[telling]) if telling.any() else 1.0
        # The cap keeps a point from buying tolerance by being huge.
        terms = magnitudes @ np.fmin(CANCELLATION * np.abs(values), max(unit, 1.0))
        return form.largest_in_cone(np.maximum.reduce([abs(form.b), min(unit, 1.0) * peaks, terms]))

    def arguments(self) -> dict[str, Any]:
        return {
            "outer": self.outer.arguments(),
            "count": self.inputs.shape[0],
            "inputs": stored_matrix(self.inputs),
            "steps": [step._asdict() for step in self.steps],
        }

    @classmethod
    def from_arguments(cls, outer: Any, count: int, inputs: Any, steps: Any) -> Model:
        form, checked = ConicForm.from_arguments(**outer), []
        for atom, parameter, given, outputs in (Step(**step) for step in steps):
            if atom not in ATOMS:
                raise ValueError(f"it has an unknown atom, {atom!r}")
            rows = tuple(as_indices(r, "inputs", count).reshape(np.shape(r)) for r in given)
            outputs = as_indices(outputs, "outputs", len(form.c))
            checked.append(Step(atom, as_floats(parameter, "parameter"), rows, outputs))
        if count != max((r.max() + 1 for step in checked for r in step.inputs), default=0):
            raise ValueError("its atoms do not match their inputs")
        return cls(form, loaded_matrix(inputs, (count, len(form.c) + 1)), tuple(checked))
