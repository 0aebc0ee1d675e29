"""Every command that reads a data set takes the option that the error for NaN names."""

import numpy as np
import pytest

import cvxmetric as cm

LINES = [
    "describe gaps.npz",
    "check gaps.npz --d 2 --pairs 30 --doublets 10 --solvers auto",
    "check gaps.npz --method gmml --solvers auto",
    "export gaps.npz out.npz --problem step --d 2 --pairs 30",
    "export gaps.npz out.npz --method itml",
    "evaluate gaps.npz --method gmml --splits 1 --no-rivals --no-each-view",
]


@pytest.fixture(autouse=True)
def files(run):
    """The second view is a function of the first, so a prediction can restore it."""
    y = np.arange(200) % 2
    first = np.random.default_rng(0).normal(size=(200, 2)) + y[:, None]
    second = 3 + first @ [[1, 2], [0, 1]]
    np.savez("whole.npz", first=first, second=second, y=y)
    second[::5] = np.nan
    np.savez("gaps.npz", first=first, second=second, y=y)


@pytest.mark.parametrize("line", LINES)
def test_the_advice_works(run, line):
    status, _, error = run(line)
    assert status == 2
    assert "--missing-views" in error
    assert run(f"{line} --missing-views")[0] == 0


def test_a_problem_is_posed_on_the_predicted_views(run):
    for name in ("whole", "gaps"):
        run(f"export {name}.npz {name}-lasso.npz --problem lasso --missing-views")
    whole, gaps = (cm.load_problem(f"{name}-lasso.npz").views[1] for name in ("whole", "gaps"))
    # Filling in the means would leave all of the norm as error.
    assert np.linalg.norm((gaps - whole)[::5]) < 0.1 * np.linalg.norm(whole[::5])
