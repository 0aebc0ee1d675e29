import re

import highspy
import numpy as np
import pytest
from numpy.testing import assert_equal
from problem_files import MPS, QPS, optimum, write

import cvxmetric as cm

FREE = re.sub(" +", " ", MPS)
AS_SAVED = {
    "free": FREE,
    "windows": "\ufeff" + FREE.replace(" ", "\t").replace("\n", " \r\n\r\n"),
    "unindented": FREE.replace("\n ", "\n"),
    "comments": "* a title\n" + FREE.replace("X ROOM 1.0", "X ROOM 1.0 $ a note\n* another"),
    "lower case": re.sub("ROWS|COLUMNS|BOUNDS|ENDATA|UP| G ", lambda m: m[0].lower(), FREE),
    "no names of sets": re.sub(" (RHS|RNG|BND) ", " ", FREE),
    "sets named as a row and a column": FREE.replace(" RHS ", " LINK ").replace("BND", "X"),
    "columns named as keywords": FREE.replace(" X ", " NAME ").replace(" Y ", " OBJSENSE "),
    "spaces in names": MPS.replace("X    ", "X 1 2").replace("RNG ", "R NG"),
    "a column in two places": FREE.replace(" X ROOM 1.0\n", "").replace(
        "RHS\n", " X ROOM 1\nRHS\n"
    ),
    "fortran": FREE.replace("1.5", "0.15D+01"),
    "infinite bounds": FREE.replace("FR BND Z", "LO BND Z -inf\n UP BND Z Infinity"),
    "a number for a free bound": FREE.replace("FR BND Z", "FR BND Z 0"),
    "a stated sense": FREE.replace("ROWS", "OBJSENSE\n MINIMIZE\nROWS"),
    "a range above": FREE.replace(" L ROOM", " G ROOM").replace("ROOM 4.0", "ROOM 1"),
    "a range of an equality": FREE.replace(" L ROOM", " E ROOM").replace("ROOM 3.0", "ROOM -3"),
}


@pytest.fixture
def read(tmp_path):
    return lambda text: cm.read_problem(write(tmp_path / "p.mps", text))


@pytest.mark.parametrize("form", AS_SAVED)
def test_a_file_as_people_save_it_is_the_same_problem(read, form):
    assert_equal(read(AS_SAVED[form]).arguments(), read(MPS).arguments())


@pytest.mark.parametrize(
    "section", ["QMATRIX\n y x 1", "QSECTION cost", "QUADOBJ\n* either triangle"]
)
def test_each_spelling_of_a_quadratic_objective(read, section):
    text = QPS.replace("QUADOBJ", section)
    text = text.replace("x y 1", "y x 1") if "either" in section else text
    assert read(text).objective([1, 2]) == 1 + 2 + 4 - 3


@pytest.mark.parametrize("sense", ["OBJSENSE\n MAX", "OBJSENSE MAXIMIZE", "OBJSENSE\nMAX"])
def test_a_maximum_keeps_its_sense(read, sense):
    problem = read(MPS.replace("ROWS", f"{sense}\nROWS"))
    assert optimum(problem) == pytest.approx(12)  # x + y + 9, with x + y + 1 <= 4


def test_a_concave_maximum(read):
    text = QPS.replace("ROWS", "OBJSENSE MAX\nROWS").replace("cost -3", "cost 3")
    problem = read(re.sub(r"( [xy] [xy]) ", r"\1 -", text))
    assert optimum(problem) == pytest.approx(2.25)


def test_bounds_are_the_variables_and_rows_keep_their_names(read):
    problem = read(MPS.replace("DEMAND", "NEED 1"))
    assert problem.constraints == ("row NEED 1", "row LINK", "row ROOM")
    assert_equal(problem.variables.lower, [0, 0, -np.inf])
    assert_equal(problem.variables.upper, [1.5, np.inf, np.inf])


def test_a_conflict_names_its_rows(read):
    solution = cm.solve(read(FREE.replace("DEMAND 2.0", "DEMAND 5.0")))
    assert solution.status == "infeasible"
    assert "row DEMAND and row LINK and row ROOM" in solution.message


def test_crossed_bounds_are_infeasible(read):
    problem = read(FREE.replace("BOUNDS", "BOUNDS\n LO BND X 2"))
    assert cm.solve(problem).status == "infeasible"


@pytest.mark.parametrize("number", [1e-300, 1e-13, 1e-12, 2e-12, 0.1, 1e16, 1e25])
def test_no_coefficient_is_dropped_or_changed(read, number):
    assert number in read(FREE.replace("Y LINK 1.0", f"Y LINK {number}")).form.A.data
    assert number in read(FREE.replace("Y COST 2.0", f"Y COST {number}")).form.c
    assert number in read(FREE.replace("X 1.5", f"X {number}")).variables.upper
    squares = read(QPS.replace(" x y 1\n", "").replace("y y 2", f"y y {number}"))
    assert squares.objective([0, 1]) == number / 2


def test_a_tiny_entry_off_the_diagonal_counts_twice(read):
    text = QPS.replace("cost -3 ", "").replace(" 2\n", " 2e-20\n").replace("y 1\n", "y 1e-20\n")
    assert read(text).objective([1, 1]) == pytest.approx(3e-20, rel=1e-12, abs=0)


def test_the_end_of_a_range_is_the_float_nearest_to_the_written_sum(read):
    text = FREE.replace(" L ROOM", " G ROOM").replace("ROOM 4.0", "ROOM 0.1")
    assert 0.1 + 0.2 != 0.3
    assert 0.3 in read(text.replace("ROOM 3.0", "ROOM 0.2")).form.b


def test_the_usual_number_for_infinity_is_read_with_a_warning(read):
    with pytest.warns(UserWarning, match=r"1e\+30 or more in size are read as infinite"):
        problem = read(FREE.replace("FR BND Z", "LO BND Z -1e30"))
    assert_equal(problem.arguments(), read(MPS).arguments())


@pytest.mark.parametrize("rows", ["ROWS\n N COST\n N IDLE", "OBJNAME COST\nROWS\n N IDLE\n N COST"])
def test_a_second_free_row_is_left_out_with_a_warning(read, rows):
    text = FREE.replace("ROWS\n N COST", rows).replace("X ROOM 1.0", "X ROOM 1.0 IDLE 7")
    with pytest.warns(UserWarning, match="row 'IDLE' is of the type N"):
        problem = read(text.replace("RANGES", " RHS IDLE 5\nRANGES"))
    assert_equal(problem.arguments(), read(MPS).arguments())


def test_a_file_without_an_objective_or_without_rows(read):
    assert optimum(read("NAME\nROWS\n G r\nCOLUMNS\n x r 1\nRHS\n b r 1\nENDATA")) == 0
    assert optimum(read("NAME\nROWS\n N c\nCOLUMNS\n x c 1\nBOUNDS\n LO b x 3\nENDATA")) == 3


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("COLUMNS", "COLUMNS\n M 'MARKER' 'INTORG'", "line 8: it has integer variables"),
        ("UP BND X 1.5", "BV BND X", "line 20: it has integer variables"),
        ("UP BND", "SC BND", "line 20: it has semi-continuous variables"),
        ("ENDATA", "SOS\n S1 SOS s 1\nENDATA", "line 22: it has SOS constraints"),
        ("ENDATA", "QCMATRIX ROOM\n X X 1\nENDATA", "quadratic constraints"),
        ("ENDATA", "QSECTION ROOM\n X X 1\nENDATA", "quadratic constraints"),
        ("ENDATA", "QUADOBJ\n X Y 1\nENDATA", "its quadratic objective is not convex"),
        ("ENDATA", "QUADOBJ\n X X -1\nENDATA", "its quadratic objective is not convex"),
        ("ENDATA", "QUADOBJ\n X Y 1\n Y X 1\nENDATA", "line 24: an earlier line has the same"),
        ("ENDATA", "QMATRIX\n X Y 1\nENDATA", "line 23: QMATRIX is not symmetric"),
        ("ENDATA", "LAZYCONS\n L R\nENDATA", "'LAZYCONS' is not a section that is read"),
        ("ENDATA\n", "", "ends before ENDATA"),
        ("ENDATA\n", "ENDATA\n" + FREE, "line 23: there is more after ENDATA"),
        ("X 1.5", "X 1,5", "line 20 has the word '1,5'"),
        ("X 1.5", "X nan", "line 20 has the word 'nan'"),
        ("X 1.5", "X 1e999", "line 20 has a number beyond"),
        ("X 1.5", "X -1.5", "line 20: programs disagree .* give 'X' a bound MI or LO"),
        ("X 1.5", "W 1.5", "line 20: there is no column 'W'"),
        ("X 1.5", "X 1.5\n UP BND X 2", "line 21: an earlier line has the same entry"),
        ("X ROOM 1.0", "X ROM 1.0", "line 9: there is no row 'ROM'"),
        ("X ROOM 1.0", "X ROOM", "line 9 is not what COLUMNS holds"),
        ("X ROOM 1.0", "X COST 1.0", "line 9: an earlier line has the same entry"),
        ("Z ROOM 1.0", "Z ROOM 1.0\n X ROOM 1", "line 14: an earlier line has the same entry"),
        (" E LINK", " E LINK\n L LINK", "line 6: an earlier line has the same entry"),
        ("RHS LINK", "OTHER LINK", "line 16: RHS has a second set, 'OTHER'"),
        ("RNG ROOM", "RNG COST", "line 18: row 'COST' is of the type N"),
        ("NAME", "A title\nNAME", "line 1 has 'A' outside any section"),
    ],
    ids=lambda value: value[:20],
)
def test_a_faulty_file_is_refused_with_its_cause(read, old, new, message):
    with pytest.raises(ValueError, match=f"p.mps: .*{message}"):
        read(FREE.replace(old, new))


def test_a_fault_in_the_fixed_format_is_not_blamed_on_a_name(read):
    with pytest.raises(ValueError, match="line 20 has the word '1,5'"):
        read(AS_SAVED["spaces in names"].replace("1.5", "1,5"))


def test_a_large_indefinite_objective_is_refused_without_a_dense_matrix(read):
    count = 13_000  # past the limit on a dense factor, which has another message
    columns = "".join(f" x{k} c 1\n" for k in range(count))
    band = "".join(f" x{k} x{k} 1\n x{k} x{(k + 1) % count} 0.9\n" for k in range(count))
    with pytest.raises(ValueError, match="its quadratic objective is not convex"):
        read(f"NAME\nROWS\n N c\nCOLUMNS\n{columns}QUADOBJ\n{band}ENDATA\n")


@pytest.mark.slow
def test_netlib_is_read_as_highs_reads_it(shared_data):
    paths = sorted((shared_data / "libraries/netlib").iterdir())
    assert paths
    for path in paths:
        highs = highspy.Highs()
        highs.silent()
        highs.readModel(str(path))
        highs.run()
        problem, lp = cm.read_problem(path), highs.getLp()
        assert_equal(problem.variables.lower, lp.col_lower_)
        assert_equal(problem.variables.upper, lp.col_upper_)
        assert_equal(problem.form.c, lp.col_cost_)
        at_optimum = problem.evaluate(np.array(highs.getSolution().col_value))
        assert at_optimum.objective == pytest.approx(highs.getObjectiveValue(), rel=1e-9), path
        assert at_optimum.violation < 1e-5, path
