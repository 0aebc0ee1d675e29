"""Hard instances, judged in exact rationals: is any claim false, and how many end with a proof?

The instances and the judge are those of the tests. They use public names only, so this script also
runs against another version of the package.
"""

import argparse
import math
import sys
import warnings
from itertools import cycle
from pathlib import Path

from harness import print_header, print_row
from joblib import Parallel, delayed

import cvxmetric as cm

TESTS = str(Path(__file__).parents[1] / "tests")
FAMILIES = {"MetricStep": "hard_step", "GroupLasso": "hard_lasso"}
TOL, LEAST_PROVED = 1e-6, 0.995
SHOWN = 20  # seeds of each kind of failure


def instance(family, seed):
    if TESTS not in sys.path:
        sys.path.append(TESTS)
    import hard_instances

    warnings.simplefilter("ignore")
    return getattr(hard_instances, family)(seed)[1]


def outcome(family, seed):
    """The instance's status, and what is untrue in its solution."""
    problem = instance(family, seed)
    from rational_judge import false_claims

    try:
        solution = cm.solve(problem)
    except cm.SolverError:
        return "error", []
    return str(solution.status), false_claims(problem, solution)


def is_beyond_float64(family, seed):
    """Whether the optimum is found exactly, and misses the tolerance once it is rounded."""
    problem = instance(family, seed)
    from rational_judge import Lasso, Step

    if not hasattr(cm, "solve_exactly"):
        return False
    exact = cm.solve_exactly(problem, digits=12)
    if not (exact.upper < math.inf and exact.upper - exact.lower <= 1e-9 * exact.upper):
        return False
    judge = (Step if isinstance(problem, cm.MetricStep) else Lasso)(problem)
    objective, violation = judge.point(exact.x)
    return abs(objective - exact.upper) > TOL * objective or violation > TOL * judge.unit


def listed(seeds):
    return f"{len(seeds)}" + (f" (seeds {', '.join(map(str, seeds[:SHOWN]))})" if seeds else "")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--count", type=int, nargs="+", default=[500], help="instances of both problems, or of each"
    )
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--jobs", type=int, default=-1, help="processes")
    arguments = parser.parse_args()

    columns = ["problem", "instances", "optimal", "infeasible", "beyond float64", "not proved"]
    print_header("Hard instances", [*columns, "with a false claim"])
    failed, parallel = False, Parallel(arguments.jobs)
    for (name, family), count in zip(FAMILIES.items(), cycle(arguments.count)):
        seeds = range(arguments.first, arguments.first + count)
        results = parallel(delayed(outcome)(family, seed) for seed in seeds)
        rows = dict(zip(seeds, results, strict=True))
        proved = [[s for s in seeds if rows[s][0] == kind] for kind in ("optimal", "infeasible")]
        rest = sorted(set(seeds).difference(*proved))
        excused = parallel(delayed(is_beyond_float64)(family, seed) for seed in rest)
        unproved = [seed for seed, is_excused in zip(rest, excused, strict=True) if not is_excused]
        false = [seed for seed in seeds if rows[seed][1]]
        counts = len(seeds), *map(len, proved), sum(excused)
        print_row(name, *counts, listed(unproved), listed(false))
        failed |= bool(false) or len(unproved) > (1 - LEAST_PROVED) * (len(seeds) - sum(excused))
    raise SystemExit(failed)


if __name__ == "__main__":
    main()
