"""Hard instances, judged in exact rationals: is any claim false, and how many end with a proof?

The instances and the judge are those of the tests. They use public names only, so this script also
runs against another version of the package.
"""

import argparse
import sys
import warnings
from pathlib import Path

from harness import print_header, print_row
from joblib import Parallel, delayed

import cvxmetric as cm

TESTS = str(Path(__file__).parents[1] / "tests")
FAMILIES = {"MetricStep": "hard_step", "GroupLasso": "hard_lasso"}
LEAST_PROVED = 0.995
SHOWN = 20  # seeds of each kind of failure


def outcome(family, seed):
    """The instance's status, and what is untrue in its solution."""
    if TESTS not in sys.path:
        sys.path.append(TESTS)
    import hard_instances
    from rational_judge import false_claims

    warnings.simplefilter("ignore")
    _, problem = getattr(hard_instances, family)(seed)
    try:
        solution = cm.solve(problem)
    except cm.SolverError:
        return "error", []
    return str(solution.status), false_claims(problem, solution)


def listed(seeds):
    return f"{len(seeds)}" + (f" (seeds {', '.join(map(str, seeds[:SHOWN]))})" if seeds else "")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=500, help="instances of each problem")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--jobs", type=int, default=-1, help="processes")
    arguments = parser.parse_args()
    seeds = range(arguments.first, arguments.first + arguments.count)

    columns = ["problem", "instances", "optimal", "infeasible", "not proved", "with a false claim"]
    print_header("Hard instances", columns)
    failed = False
    for name, family in FAMILIES.items():
        results = Parallel(arguments.jobs)(delayed(outcome)(family, seed) for seed in seeds)
        statuses = [status for status, _ in results]
        rows = list(zip(seeds, results, strict=True))
        unproved = [seed for seed, (status, _) in rows if status not in ("optimal", "infeasible")]
        false = [seed for seed, (_, claims) in rows if claims]
        proved = statuses.count("optimal"), statuses.count("infeasible")
        print_row(name, len(seeds), *proved, listed(unproved), listed(false))
        failed |= bool(false) or sum(proved) < LEAST_PROVED * len(seeds)
    raise SystemExit(failed)


if __name__ == "__main__":
    main()
