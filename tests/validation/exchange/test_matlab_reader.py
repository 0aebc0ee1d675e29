from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_equal
from problem_files import optimum, quadprog, sedumi, write
from scipy import sparse

import cvxmetric as cm

CLEAN = sedumi()
ONE_TRIANGLE = CLEAN["A"].toarray()
ONE_TRIANGLE[4, 8:10] = [0, 1]
AS_SAVED = {
    "dense": {"A": CLEAN["A"].toarray()},
    "At": {"A": None, "At": CLEAN["A"].T},
    "transposed under the name A": {"A": CLEAN["A"].T},
    "sparse columns": {name: sparse.csc_array(CLEAN[name][:, None]) for name in "bc"},
    "integers": {"b": CLEAN["b"].astype(np.int16), "c": CLEAN["c"].astype(np.uint8)},
    "capital C": {"c": None, "C": CLEAN["c"]},
    "one triangle": {"A": ONE_TRIANGLE},
    "idle fields": {"K": CLEAN["K"] | {"q": [0, 2], "xcomplex": [], "e": 0}},
}
H, f = quadprog()["H"], quadprog()["f"]
ROWS = np.array([[1.0, 1], [1, 0], [0, 1]])
OSQP = {"P": H, "q": f, "A": ROWS, "l": [1.5, 0, 0], "u": np.full(3, np.inf), "m": 3, "n": 2}
QUADRATIC = {
    "OSQP": (OSQP | {"r": 1}, -1.25),
    "OSQP's triangle": (OSQP | {"P": sparse.csc_array(np.triu(H))}, -2.25),
    "bounded rows": ({"Q": H, "c": f, "A": ROWS[:1], "rl": 3, "ru": 3, "ub": [2, 9]}, 1),
    "equalities": ({"H": H, "f": f, "Aeq": ROWS[:1], "beq": 3, "A": [], "b": []}, 0),
    "no constraints": ({"H": H, "f": f}, -3),
    "linprog": ({"f": f, "Aineq": ROWS, "bineq": [4, 2, 9]}, -6),
}


@pytest.fixture
def read(tmp_path):
    def from_variables(variables):
        kept = {name: value for name, value in variables.items() if value is not None}
        return cm.read_problem(write(tmp_path / "p.mat", kept))

    return from_variables


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("form", AS_SAVED)
def test_a_file_as_people_save_it_is_the_same_problem(read, form):
    assert_equal(read(CLEAN | AS_SAVED[form]).arguments(), read(CLEAN).arguments())


def test_the_variables_may_be_fields_of_one_struct(read):
    assert_equal(read({"problem": CLEAN}).arguments(), read(CLEAN).arguments())


@pytest.mark.parametrize(("name", "value"), [("A", 2), ("At", 3)])
def test_the_name_settles_a_square_matrix(read, name, value):
    square = {name: [[1, 1], [0, 1]], "b": [2, 3 if name == "At" else 1], "c": [1, 1]}
    assert optimum(read(square | {"K": {"l": 2}})) == pytest.approx(value)


def test_a_lone_zero_is_a_vector_of_zeros(read):
    assert not read(CLEAN | {"c": 0}).form.c.any()


def test_mirrored_entries_are_not_summed_with_rounding(read):
    c = np.array([1, 0.1, 0.2, 1])
    problem = read({"A": [[0, 1, 0, 0]], "b": 1, "c": c, "K": {"s": 2}})
    assert sum(map(Fraction, problem.form.c)) == sum(map(Fraction, c))
    assert optimum(problem) == pytest.approx(2.3)
    assert cm.certify(problem, [1, 1, 1, 1]).violation == 0


def test_a_variable_that_is_left_out_is_named(read):
    with pytest.warns(UserWarning, match="'ub' is not part of the problem"):
        read(CLEAN | {"ub": np.ones(11)})


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("layout", QUADRATIC)
def test_each_layout_of_a_quadratic_program(read, layout):
    variables, value = QUADRATIC[layout]
    assert optimum(read(variables)) == pytest.approx(value, abs=1e-6)


def test_the_usual_number_for_infinity_is_read_with_a_warning(read):
    with pytest.warns(UserWarning, match=r"1e\+20 or more in size are read as infinite"):
        problem = read(OSQP | {"u": np.full(3, 1e20)})
    assert_equal(problem.arguments(), read(OSQP).arguments())


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        (CLEAN | {"K": CLEAN["K"] | {"scomplex": 1}}, "it has K.scomplex"),
        (CLEAN | {"K": CLEAN["K"] | {"l": 2}}, "A is 5 x 11, and there are 12 variables"),
        (CLEAN | {"K": CLEAN["K"] | {"l": 0.5}}, "K.l must hold sizes"),
        (CLEAN | {"b": np.ones(4)}, "b must be a vector of length 5"),
        (CLEAN | {"b": np.full(5, np.nan)}, "b contains NaN"),
        (CLEAN | {"A": CLEAN["A"] * 1j}, "A is complex"),
        (CLEAN | {"A": CLEAN["A"] * np.inf}, "A contains NaN or infinity"),
        (CLEAN | {"c": "text"}, "c is not a matrix of numbers"),
        (CLEAN | {"c": None}, "no c"),
        (CLEAN | {"K": None}, "looks like a linear or quadratic program, which is not read"),
        ({"blk": ["s"], "At": [1], "C": [1], "b": [1]}, "SDPT3's layout .* is not read"),
        ({"P": H, "q": f, "G": ROWS, "h": np.ones(3)}, "looks like .* which is not read"),
        (quadprog() | {"H": -H}, "its quadratic objective is not convex"),
        (quadprog() | {"H": np.tril(H)}, "H is triangular"),
        (quadprog() | {"b": None}, "it has A, but no b"),
        (quadprog() | {"intcon": 1}, "integer variables"),
        (quadprog() | {"lb": [0, np.inf]}, r"a lower bound of \+infinity"),
        ({"X": np.ones((4, 3)), "y": [1, 2, 1, 2]}, "not those of SeDuMi .* or of a quadratic"),
    ],
)
def test_a_faulty_file_is_refused_with_its_cause(read, variables, message):
    with pytest.raises(ValueError, match=f"p.mat: .*{message}"):
        read(variables)
