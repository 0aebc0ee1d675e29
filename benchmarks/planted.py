"""CVXPY models with known optima: is any claim false, and how many of each kind end with a proof?

The models and the judge are those of the tests. To compare two versions of the package, run one
with `--save FILE` and the other with `--against FILE`.
"""

import argparse
import json
import sys
import warnings
from collections import defaultdict
from pathlib import Path

from harness import print_header, print_row
from joblib import Parallel, delayed

import cvxmetric as cm

TESTS = str(Path(__file__).parents[1] / "tests")
PROVED = ("optimal", "infeasible", "unbounded")


def outcome(seed):
    if sys.path[0] != TESTS:
        sys.path.insert(0, TESTS)  # ahead of this script, which has the same name
    from planted import false_claims, planted

    warnings.simplefilter("ignore")
    case = planted(seed)
    row = {"seed": seed, "kind": case.kind, "cone": case.cone, "false": [], "rounded": False}
    try:
        solution = cm.solve(case.model)
    except Exception as error:  # any crash is a finding, and the other seeds still count
        return row | {"status": f"{type(error).__name__}: {error}", "raised": True}
    return row | {
        "status": str(solution.status),
        "false": false_claims(case, solution),
        "rounded": getattr(solution, "to_rounding", False),
    }


def is_proved(row):
    return row["status"] in PROVED and not row["false"]


def print_shares(rows, key):
    groups = defaultdict(list)
    for row in rows:
        groups[row[key]].append(row)
    for name, group in groups.items():
        print_share(name, group)


def print_share(name, rows):
    proved = sum(map(is_proved, rows))
    rounded = sum(is_proved(row) and row["rounded"] for row in rows)
    false = sum(bool(row["false"]) for row in rows)
    print_row(name, len(rows), f"{proved / len(rows):.1%}", rounded, false)


def print_seeds(title, rows):
    groups = defaultdict(list)
    for row in rows:
        groups[row["kind"], ", ".join(row["false"]) or row["status"]].append(row)
    print(f"\n{title}: {len(rows)}")
    for (kind, finding), group in sorted(groups.items()):
        print(f"- {kind}, {finding}:", ", ".join(f"{r['seed']} ({r['cone']})" for r in group))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=320, help="models")
    parser.add_argument("--seed", type=int, default=0, help="the first seed")
    parser.add_argument("--jobs", type=int, default=1, help="processes")
    parser.add_argument("--unproved", action="store_true", help="list the seeds without a proof")
    parser.add_argument("--save", type=Path, help="write each model's outcome to this JSON file")
    parser.add_argument("--against", type=Path, help="list the proofs that only that file has")
    arguments = parser.parse_args()

    seeds = range(arguments.seed, arguments.seed + arguments.count)
    rows = Parallel(arguments.jobs)(delayed(outcome)(seed) for seed in seeds)
    if arguments.save:
        arguments.save.write_text(json.dumps(rows))

    print_header("Planted models", ["kind", "models", "proved", "to rounding", "false claims"])
    print_shares(rows, "kind")
    print_shares(rows, "cone")
    print_share("all", rows)
    false = [row for row in rows if row["false"]]
    raised = [row for row in rows if row.get("raised")]
    print_seeds("False claims", false)
    print_seeds("Errors", raised)
    unproved = [row for row in rows if not is_proved(row)]
    if arguments.unproved:
        print_seeds("Not proved", unproved)
    if arguments.against:
        others = {
            row["seed"] for row in json.loads(arguments.against.read_text()) if is_proved(row)
        }
        print_seeds(
            "Proved only by the other version", [r for r in unproved if r["seed"] in others]
        )
    raise SystemExit(bool(false or raised))


if __name__ == "__main__":
    main()
