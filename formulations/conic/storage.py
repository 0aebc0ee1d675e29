"""A model as the arrays of a file, and back. What comes from a file is checked."""

from __future__ import annotations

import json
from fractions import Fraction
from typing import Any

import numpy as np
from scipy import sparse

from cvxmetric.formulations.checks import Indices, as_floats
from cvxmetric.formulations.conic import functions
from cvxmetric.formulations.conic.form import ConicForm, as_indices, loaded_matrix
from cvxmetric.formulations.conic.multipliers import Layout
from cvxmetric.formulations.conic.quadratic import Deficit, quad_form
from cvxmetric.proof.conic.atoms import ATOMS
from cvxmetric.proof.conic.cones import Kind, side_of, triangle_places
from cvxmetric.proof.conic.program import Model, Rows
from cvxmetric.proof.conic.tape import FIRST_CONSTANTS, SUM, Requirement, Step, Tape
from cvxmetric.proof.sparse import BallMatrix


def stored_model(model: Model) -> dict[str, Any]:
    tape = model.tape
    given = np.flatnonzero(~np.isnan(tape.numbers[: tape.count]))
    rows = Rows(tape.requirements)
    return {
        "registers": tape.count,
        "constants": given,
        "numbers": tape.numbers[given],
        "fractions": json.dumps(
            {k: [hex(n) for n in f.as_integer_ratio()] for k, f in tape.fractions.items()}
        ),
        # Indices are stored as floats, like every array of a saved problem.
        "steps": [
            {"name": name, "inputs": [1.0 * part for part in inputs], "outputs": 1.0 * outputs}
            for name, inputs, outputs in model.steps
        ],
        "rows": rows.registers,
        "alphas": rows.alphas,
        "owners": rows.owners[rows.starts],
        # For each requirement: its kind, the number and size of its cones, and if it is implied.
        "requirements": np.array(
            [[r.kind, *r.registers.shape, r.is_implied] for r in tape.requirements], float
        ).reshape(-1, 4),
        "objective": model.objective,
    }


def loaded_tape(stored: dict[str, Any], variables: int, owners: int) -> tuple[Tape, Indices, Any]:
    """The tape, its variables and its objective. The variables follow the first constants."""
    count = int(stored["registers"])
    outputs = sum(np.size(step["outputs"]) for step in stored["steps"])
    # The tape is allocated at once, so its length must be in proportion to the file's.
    most = 2 * (variables + outputs + np.size(stored["numbers"]))
    if not len(FIRST_CONSTANTS) + variables <= count <= most:
        raise ValueError("damaged: its registers do not add up")
    tape = Tape()
    columns = tape.variables(variables)
    tape.variables(count - tape.count)
    is_written = np.arange(count) < columns[-1] + 1
    constants = as_indices(stored["constants"], "constants", count)[len(FIRST_CONSTANTS) :]
    if is_written[constants].any():
        raise ValueError("damaged: a variable is also a constant")
    tape.numbers[constants] = np.ravel(stored["numbers"])[len(FIRST_CONSTANTS) :]
    tape.is_constant[constants] = is_written[constants] = True
    for register, ratio in json.loads(stored["fractions"]).items():
        if int(register) not in constants or not int(ratio[1], 16):
            raise ValueError("damaged: a fraction is no constant")
        tape.fractions[int(register)] = Fraction(*(int(n, 16) for n in ratio))
    for step in stored["steps"]:
        _add_step(tape, is_written, **step)
    _add_requirements(tape, stored, owners)
    objective = int(as_indices(stored["objective"], "objective", count)[0])
    needed = np.append(Rows(tape.requirements).registers, objective)
    if not is_written[needed].all():
        raise ValueError("damaged: it uses a register that no step writes")
    tape.is_constant[:count] |= ~is_written  # a NaN that nothing uses
    return tape, columns, objective


def _add_step(tape: Tape, is_written: Any, name: str, inputs: Any, outputs: Any) -> None:
    if name != SUM and name not in ATOMS:
        raise ValueError(f"it has an unknown atom, {name!r}")
    parts = tuple(as_indices(part, "inputs", tape.count).reshape(np.shape(part)) for part in inputs)
    outputs = as_indices(outputs, "outputs", tape.count).reshape(np.shape(outputs))
    read = parts[1:] if name == SUM else parts
    if len(parts) != (3 if name == SUM else len(ATOMS[name].slopes)):
        raise ValueError(f"damaged: {name} has the wrong number of inputs")
    if name == SUM:
        fits = tape.is_constant[parts[1]].all() and (parts[0] < len(outputs)).all()
        varies = np.bincount(parts[0][~tape.is_constant[parts[2]]], minlength=len(outputs)) > 0
    else:
        fits = all(len(part) == len(outputs) for part in parts)
        lines = [~tape.is_constant[part].reshape(len(part), -1).all(axis=1) for part in parts]
        varies = np.any(lines, axis=0).reshape(-1, *[1] * (outputs.ndim - 1))
    if not fits or is_written[outputs].any() or not all(is_written[part].all() for part in read):
        raise ValueError("damaged: its steps are out of order")
    tape.is_constant[outputs] = ~varies
    tape.depths[outputs] = tape._depth_after(*read)
    is_written[outputs] = True
    tape.steps.append(Step(name, parts, outputs))


def _add_requirements(tape: Tape, stored: dict[str, Any], owners: int) -> None:
    rows, alphas = (as_indices(stored[name], name, tape.count) for name in ("rows", "alphas"))
    table = as_indices(stored["requirements"], "requirements", 2**53).reshape(-1, 4)
    each = np.column_stack([alphas, as_indices(stored["owners"], "owners", owners, -1)])
    for kind, count, size, is_implied in table.tolist():
        ConicForm.check_cone(kind, size)
        if count * size > len(rows) or count > len(each):
            raise ValueError("damaged: its cones do not match its rows")
        lines = rows[: count * size].reshape(count, size)
        own_alphas, own_owners = each[:count].T
        tape.requirements.append(
            Requirement(Kind(kind), lines, own_alphas, own_owners, bool(is_implied))
        )
        rows, each = rows[count * size :], each[count:]


def loaded_layout(stored: dict[str, Any], registers: int) -> Layout:
    shapes = json.loads(stored["shapes"])
    count = sum(int(np.prod(shape)) for each in shapes for shape in each)
    factors = as_floats(stored["real"], "real").ravel()
    if np.any(stored["imaginary"]):
        factors = factors + 1j * as_floats(stored["imaginary"], "imaginary").ravel()
    entries = as_indices(stored["entries"], "entries", max(count, 1))
    return Layout(shapes, entries, as_indices(stored["registers"], "registers", registers), factors)


def write_form(
    tape: Tape, form: ConicForm, columns: Indices, owners: Indices
) -> tuple[Indices, Indices]:
    """Write a conic form's cones in these registers. Give its objective and its rows."""
    rows = tape.add(tape.product(form.A, columns), tape.constants(form.b))
    keys = np.column_stack([form.kinds, form.sizes])
    changes = np.flatnonzero(np.diff(keys, axis=0, prepend=-2).any(axis=1))
    for first, last in zip(changes, [*changes[1:], len(keys)], strict=False):
        kind, size = keys[first].tolist()
        tape.owner = owners[form.starts[first:last]]
        lines = rows[form.starts[first:last, None] + np.arange(size)]
        lines = lines[:, triangle_places(side_of(size))] if kind == Kind.SEMIDEFINITE else lines
        tape.require(Kind(kind), lines, tape.constants(form.alphas[first:last]))
    objective = tape.add(tape.dot(tape.constants(form.c), columns), tape.constants(form.offset))
    return objective, rows


def version_2_tape(
    stored: dict[str, Any], variables: int, owners: Any
) -> tuple[Tape, Indices, Indices, list[Deficit]]:
    """Version 2 held a conic form in the variables and atoms' values, and each atom's inputs."""
    outer, tape = ConicForm.from_arguments(**stored["outer"]), Tape()
    if variables > len(outer.c) or np.size(owners) != len(outer.b):
        raise ValueError("damaged: its parts do not fit together")
    columns = np.zeros(len(outer.c) + 1, dtype=np.intp)
    columns[:variables], columns[-1] = tape.variables(variables), tape.constants(1.0)
    inputs = loaded_matrix(stored["inputs"], (int(stored["count"]), len(columns)))
    deficits: list[Deficit] = []
    for step in stored["steps"]:
        rows = [
            as_indices(r, "inputs", inputs.shape[0]).reshape(np.shape(r)) for r in step["inputs"]
        ]
        arguments = [tape.product(inputs[r.ravel()], columns).reshape(r.shape) for r in rows]
        if step["atom"] == "dotsort":
            arguments[1] = tape.constants(inputs[rows[1].ravel()][:, [-1]].toarray())
        name, parameter = step["atom"], as_floats(step["parameter"], "parameter")
        if name == "QuadForm":
            P = BallMatrix.exact(
                sparse.csr_array(inputs[rows[1].ravel()] @ inputs[rows[0].ravel()].T)
            )
            x, image = (part.ravel() for part in arguments)
            value = quad_form(tape, x, P, image.copy, deficits)
        else:
            value = _version_2_atom(tape, name, parameter, arguments)
        columns[as_indices(step["outputs"], "outputs", len(outer.c))] = value.ravel()
    objective, _ = write_form(tape, outer, columns[:-1], owners)
    return tape, columns[:variables], objective, deficits


def _version_2_atom(tape: Tape, name: str, parameter: Any, arguments: list[Indices]) -> Indices:
    """Their domains are among the form's rows."""
    if name == "identity":
        return arguments[0]
    if name not in functions.FUNCTIONS:
        raise ValueError(f"it has an unknown atom, {name!r}")
    if name == "GeoMean":
        weights = np.broadcast_to(parameter, arguments[0].shape)
        return functions.geo_mean(tape, arguments[0], tape.constants(weights))
    has_number = name in ("HuberAtom", "lambda_sum_largest", "Pnorm", "Power", "sum_largest")
    settings = [float(parameter)] * has_number + [True] * (name == "Power")
    return functions.FUNCTIONS[name](tape, *arguments, *settings)
