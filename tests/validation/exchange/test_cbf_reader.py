import math

import numpy as np
import pytest
from numpy.testing import assert_equal
from problem_files import CBF, optimum, write

import cvxmetric as cm

AS_SAVED = {
    "windows": "\ufeff" + CBF.replace(" ", "\t").replace("\n", " \r\n"),
    "comments": "# a title\n" + CBF.replace("\n\n", "\n# a note\n"),
    "lower case": CBF.lower(),
    "no blank lines": CBF.replace("\n\n", "\n").rstrip(),
    "no integers": CBF.replace("\nCON", "\nINT\n0\nCON"),
    "fortran": CBF.replace("0.5", "5.0D-01"),
}
# min x + tr X with <[0 1; 1 0], X> = 4 and [x 3; 3 x] PSD: x = 3, and X is all twos.
MATRICES = """VER 1; OBJSENSE MIN; PSDVAR 1, 2; VAR 1 1, F 1; PSDCON 1, 2; CON 1 1, L= 1;
OBJFCOORD 2, 0 0 0 1, 0 1 1 1; OBJACOORD 1, 0 1; FCOORD 1, 0 0 1 0 1; BCOORD 1, 0 -4;
HCOORD 2, 0 0 0 0 1, 0 0 1 1 1; DCOORD 1, 0 1 0 3"""
# A cone, any weights, its entries with None for the variable, the sense, and the optimum.
CONES = [
    ("L+", [], [None], "MIN", 0),
    ("L-", [], [None], "MAX", 0),
    ("L=", [], [None], "MAX", 0),
    ("Q", [], [None], "MIN", 0),
    ("Q", [], [None, -3], "MIN", 3),
    ("Q", [], [None, 3, 4], "MIN", 5),
    ("QR", [], [1, None], "MIN", 0),
    ("QR", [], [None, 1, 3, 4], "MIN", 12.5),
    ("EXP", [], [None, 2, 4], "MIN", 2 * math.e**2),
    ("EXP*", [], [None, -6, -2], "MIN", 2 * math.e**2),  # x0 >= -x2 exp(x1 / x2 - 1)
    ("POW", [1, 2], [8, 27, None], "MAX", 18),
    ("POW", [1, 2], [8, 1, None, 1.2], "MAX", 1.6),
    ("POW", [1, 1, 2], [16, 1, 9, None], "MAX", 6),
    ("POW", [3], [5, 3, None], "MAX", 4),
    ("POW", [1, 2], [None, 1], "MIN", 0),
    ("POW*", [1, 3], [4, 0.75, None], "MAX", 2),
    ("POW*", [1, 1, 2], [4, 0.25, 4.5, None], "MAX", 6),
]


@pytest.fixture
def read(tmp_path):
    return lambda text: cm.read_problem(write(tmp_path / "p.cbf", text))


def in_lines(text):
    """From sections that end in semicolons, with commas between their lines."""
    sections = (part.strip().replace(" ", "\n", 1).replace(", ", "\n") for part in text.split(";"))
    return "\n\n".join(sections)


def listed(keyword, lines):
    return f"{keyword} " + ", ".join([str(len(lines)), *lines])


def one_cone(name, weights, entries, sense, of_variables):
    """The cone holds rows, or else variables of which equalities fix all but one."""
    size, free = len(entries), entries.index(None)
    fixed = [(k, value) for k, value in enumerate(entries) if value is not None]
    cone = f"{'@0:' * bool(weights)}{name} {size}"
    parts = ["VER 3", f"OBJSENSE {sense}"]
    if weights:
        parts += [f"{name}CONES 1 {len(weights)}, {len(weights)}, {str(weights)[1:-1]}"]
    if of_variables:
        parts += [f"VAR {size} 1, {cone}", f"CON {size} 1, L= {size}", f"OBJACOORD 1, {free} 1"]
        parts += [listed("ACOORD", [f"{k} {k} -1" for k, _ in fixed])]
    else:
        parts += ["VAR 1 1, F 1", f"CON {size} 1, {cone}", "OBJACOORD 1, 0 1"]
        parts += [f"ACOORD 1, {free} 0 1"]
    return in_lines(";".join([*parts, listed("BCOORD", [f"{k} {value}" for k, value in fixed])]))


@pytest.mark.parametrize("of_variables", [False, True])
@pytest.mark.parametrize(("name", "weights", "entries", "sense", "value"), CONES)
def test_each_cone(read, name, weights, entries, sense, value, of_variables):
    problem = read(one_cone(name, weights, entries, sense, of_variables))
    assert problem.initial_point().shape == (len(entries) if of_variables else 1,)
    assert optimum(problem) == pytest.approx(value, rel=1e-6, abs=1e-6)


def test_a_broken_derived_cone_is_named_and_survives_saving(read, tmp_path):
    cm.save(
        read(one_cone("POW*", [1, 1, 2], [4, 0.25, 4.5, None], "MAX", False)), tmp_path / "p.npz"
    )
    assert (
        "cone 0 of CON (POW*) is broken"
        in cm.certify(cm.read_problem(tmp_path / "p.npz"), [7]).explain()
    )


def test_matrix_variables_and_matrix_constraints(read):
    problem = read(in_lines(MATRICES))
    solution = cm.solve(problem, tol=1e-8)
    assert problem.constraints == ("cone 0 of CON (L=)", "PSDCON 0", "PSDVAR 0")
    assert solution.objective == pytest.approx(7)
    assert solution.x["x"] == pytest.approx([3])
    assert solution.x["X0"] == pytest.approx(np.full((2, 2), 2), abs=1e-3)


def test_a_matrix_variable_alone(read):
    text = "VER 1; OBJSENSE MAX; PSDVAR 1, 2; CON 1 1, L= 1; OBJFCOORD 1, 0 1 0 1;"
    problem = read(in_lines(text + "FCOORD 2, 0 0 0 0 1, 0 0 1 1 1; BCOORD 1, 0 -2"))
    assert problem.initial_point().shape == (2, 2)
    assert optimum(problem) == pytest.approx(2)


def test_a_second_order_cone_has_the_files_own_rows(read):
    form = read(CBF).form
    assert_equal(form.A.toarray()[-3:], [[1, 0], [0, 0], [0, 0]])
    assert_equal(form.b[-3:], [0, 3, 4])


def test_a_free_row_constrains_nothing(read):
    assert optimum(read(CBF.replace("L- 1", "F 1"))) == pytest.approx(2)


@pytest.mark.parametrize("form", AS_SAVED)
def test_a_file_as_people_save_it_is_the_same_problem(read, form):
    assert_equal(read(AS_SAVED[form]).arguments(), read(CBF).arguments())


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("\nCON", "\nINT\n1\n0\nCON", "line 12: it has integer variables"),
        ("3 0.5\n", "3 0.5\nCHANGE\n", "CHANGE begins a second problem"),
        ("3 0.5\n", "", "ends before the last of the 3 lines of BCOORD"),
        ("3 0.5\n", "3 0.5\n0 1\n", "line 35 has '0 1' where a keyword must be"),
        ("3 0.5\n", "3 0.5\nBCOORD\n0", "BCOORD occurs twice"),
        ("3 0.5", "3 0,5", "line 34 has the word '0,5'"),
        ("3 0.5", "3 inf", "line 34 has the word 'inf'"),
        ("3 0.5", "4 0.5", "line 34: the constraints are numbered 0 to 3"),
        ("3 0.5", "2 0.5", "line 34: an earlier line has the same entry"),
        (
            "3 1 -1.0",
            "3 1",
            "line 28 has 2 numbers where these must be: constraint, variable, value",
        ),
        ("3 1 -1.0", "3 0.5 -1.0", "line 28: the variables are numbered 0 to 1"),
        ("ACOORD\n2\n0 0", "ACOORD\n3\n0 0", "line 30 has the word 'BCOORD'"),
        ("Q 3", "Q 2", "CON declares 4 entries, and its cones hold 3"),
        ("Q 3", "SVECPSD 3", "line 14 has 'SVECPSD 3', not a cone"),
        ("Q 3", "@0:POW 3", "line 14: no POWCONES before it has a cone 0"),
        ("L- 1", "EXP 1", "line 15: a cone EXP cannot have the size 1"),
        ("VER\n1", "VER\n9", "its version is 9"),
        ("VER\n1", "", "begins with VER"),
        ("OBJSENSE\nMAX", "", "no OBJSENSE"),
        ("MAX", "UP", "OBJSENSE must be MIN or MAX"),
    ],
)
def test_a_faulty_file_is_refused_with_its_cause(read, old, new, message):
    with pytest.raises(ValueError, match=f"p.cbf: .*{message}"):
        read(CBF.replace(old, new))


@pytest.mark.parametrize(
    ("entries", "message"), [("2, 0 1 0 3, 0 0 1 3", "same entry"), ("1, 0 2 0 3", "outside")]
)
def test_a_faulty_entry_of_a_matrix_is_refused(read, entries, message):
    with pytest.raises(ValueError, match=message):
        read(in_lines(MATRICES.replace("DCOORD 1, 0 1 0 3", f"DCOORD {entries}")))


@pytest.mark.parametrize("weight", [0, -1, 5e-324])
def test_a_weight_that_is_no_exponent_is_refused(read, weight):
    with pytest.raises(ValueError, match="weight must be clearly positive"):
        read(one_cone("POW*", [1, weight], [4, 1, None], "MAX", False))
