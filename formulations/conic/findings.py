"""What is wrong with a point, in terms of the user's own constraints."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from cvxmetric.formulations.checks import Array, Indices
from cvxmetric.formulations.conic.form import ConicForm
from cvxmetric.formulations.conic.model import Values
from cvxmetric.formulations.conic.variables import Variables
from cvxmetric.formulations.problem import Finding

MOST_NAMED = 10
MINOR = 1e-6  # a constraint with less of the largest multiplier has no part in a conflict


def broken(values: Values, owners: Indices, names: Sequence[str]) -> list[Finding]:
    sizes = np.zeros(len(names) + 1)
    np.maximum.at(sizes, owners, values.violations)
    found = []
    for k in _largest(sizes):
        name, rows = [*names, "a variable's attribute"][k], values.violations[owners == k]
        found.append(Finding("feasibility", sizes[k], f"{name} is broken", _worst(rows)))
    if not np.isfinite(values.objective.rad):
        found.append(Finding("domain", math.inf, "the objective is not finite at this point"))
    return found


def slack(
    values: Values, y: Array, gap: float, rows: Indices, outer_rows: Indices, names: Sequence[str]
) -> list[Finding]:
    """The gap is the sum of multiplier times slack, plus the Lagrangian's excess over its least."""
    counts = [np.bincount(r + 1, minlength=len(names) + 1) for r in (rows, outer_rows)]
    is_matched = np.append((counts[0] == counts[1])[1:], False)
    inner, outer = (np.flatnonzero(is_matched[r]) for r in (rows, outer_rows))
    inner, outer = (
        k[np.argsort(r[k], kind="stable")] for k, r in ((inner, rows), (outer, outer_rows))
    )
    sizes = np.bincount(rows[inner], y[inner] * values.slacks.mid[outer], len(names))
    found = [
        Finding("complementarity", sizes[k], f"{names[k]} has slack where it should hold tight")
        for k in _largest(sizes)
    ]
    if math.isfinite(rest := gap - sizes.sum()):
        detail = "the point does not minimise the objective plus the constraints' priced terms"
        found.append(Finding("stationarity", rest, detail))
    return found


def conflict(
    form: ConicForm, y: Array, owners: Indices, names: Sequence[str], variables: Variables
) -> Finding:
    weights = np.abs(y / form.units[0])
    is_used = weights > MINOR * weights.max()
    numbers = np.unique(owners[is_used & (owners >= 0)])
    parties = [names[k] for k in numbers[:MOST_NAMED]]
    parties += [f"{len(numbers) - MOST_NAMED} more"] if len(numbers) > MOST_NAMED else []
    # A row that no constraint owns, and that holds no atom, is an attribute or a domain.
    holds_atom = form.largest_in_cone(np.diff(form.A[:, len(variables) :].indptr)) > 0
    limited = form.A[np.flatnonzero(is_used & (owners < 0) & ~holds_atom)].indices
    parties += [
        f"the domain of {n}" for n, c in variables.columns.items() if np.isin(c, limited).any()
    ]
    detail = "no point meets " + (" and ".join(parties) or "the domains of the atoms")
    return Finding("feasibility", math.inf, detail, tuple(numbers[:MOST_NAMED].tolist()))


def _largest(sizes: Array) -> list[int]:
    return [k for k in np.argsort(-sizes)[:MOST_NAMED].tolist() if sizes[k] > 0]


def _worst(sizes: Array) -> tuple[int, ...]:
    """Entries of a constraint, unless all are alike, as those of one cone are."""
    return tuple(_largest(sizes)) if len(np.unique(sizes)) > 1 else ()
