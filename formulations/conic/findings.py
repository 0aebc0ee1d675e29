"""What is wrong with a point, in terms of the user's own constraints."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from cvxmetric.formulations.checks import Array, Indices
from cvxmetric.formulations.conic.form import ConicForm
from cvxmetric.formulations.conic.variables import Variables
from cvxmetric.formulations.problem import Finding
from cvxmetric.proof.conic.program import Program
from cvxmetric.proof.conic.scoring import Values

MOST_NAMED = 10
MINOR = 1e-6  # a constraint with less of the largest multiplier has no part in a conflict


def broken(values: Values, owners: Indices, names: Sequence[str]) -> list[Finding]:
    sizes = np.zeros(len(names) + 1)
    np.maximum.at(sizes, owners, values.violations)
    found = []
    for k in _largest(sizes):
        name = names[k] if k < len(names) else "a variable's attribute"
        rows = values.violations[owners == (k if k < len(names) else -1)]
        found.append(Finding("feasibility", sizes[k], f"{name} is broken", _worst(rows)))
    if not np.isfinite(values.objective.mid):
        found.append(Finding("domain", math.inf, "the objective is not finite at this point"))
    return found


def slack(
    values: Values, y: Array, program: Program, form: ConicForm, names: Sequence[str]
) -> list[Finding]:
    """The gap is the sum of multiplier times slack, plus the Lagrangian's excess over its least."""
    rows = program.rows
    owned = np.flatnonzero(rows.owners >= 0)
    products = y[owned] * values.registers.mid[rows.registers[owned]]
    sizes = np.bincount(rows.owners[owned], products, len(names))
    found = [
        Finding("complementarity", sizes[k], f"{names[k]} has slack where it should hold tight")
        for k in _largest(sizes)
    ]
    gap = values.registers.mid[program.model.objective] - (form.offset - form.b @ y)
    if math.isfinite(gap - sizes.sum()):
        detail = "the point does not minimise the objective plus the constraints' priced terms"
        found.append(Finding("stationarity", gap - sizes.sum(), detail))
    return found


def _in_use(form: ConicForm, y: Array) -> Array:
    weights = np.abs(y / form.units[0])
    return weights > MINOR * weights.max(initial=0.0)


def conflicting(form: ConicForm, y: Array, owners: Indices) -> tuple[int, ...]:
    """The numbers of the constraints that a proof of infeasibility uses."""
    return tuple(np.unique(owners[_in_use(form, y) & (owners >= 0)]).tolist())


def conflict(
    form: ConicForm, y: Array, owners: Indices, names: Sequence[str], variables: Variables
) -> Finding:
    is_used, numbers = _in_use(form, y), conflicting(form, y, owners)
    parties = [names[k] for k in numbers[:MOST_NAMED]]
    parties += [f"{len(numbers) - MOST_NAMED} more"] if len(numbers) > MOST_NAMED else []
    # A row that no constraint owns, and that holds no atom, is an attribute or a domain.
    holds_atom = form.largest_in_cone(np.diff(form.A[:, len(variables) :].indptr)) > 0
    limited = form.A[np.flatnonzero(is_used & (owners < 0) & ~holds_atom)].indices
    parties += [
        f"the domain of {n}" for n, c in variables.columns.items() if np.isin(c, limited).any()
    ]
    detail = "no point meets " + (" and ".join(parties) or "the domains of the atoms")
    return Finding("feasibility", math.inf, detail, numbers[:MOST_NAMED])


def _largest(sizes: Array) -> list[int]:
    return [k for k in np.argsort(-sizes)[:MOST_NAMED].tolist() if sizes[k] > 0]


def _worst(sizes: Array) -> tuple[int, ...]:
    """Entries of a constraint, unless all are alike, as those of one cone are."""
    return tuple(_largest(sizes)) if len(np.unique(sizes)) > 1 else ()
