"""Every fault in every solver, fast operator and repair, on every family: is any claim false?

The tests try each target with one fault in one family. This script tries all that there are.
"""

import argparse
import sys
from itertools import product
from pathlib import Path

from harness import print_header, print_row

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))  # ahead of this script's own name

from sabotage import FAMILIES, FAULTS, Family


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*", default=FAMILIES, help=", ".join(FAMILIES))
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()

    print_header("Sabotage", ["family", "targets", "answers", "proved even so", "false claims"])
    findings = []
    for name in arguments.families:
        family = Family(name)
        answers = proved = false = 0
        for target, fault in product(family.targets(), FAULTS):
            for solution in family.sabotaged(target, fault, arguments.seed):
                claims = family.false_claims(solution)
                answers += 1
                proved += solution.converged
                false += bool(claims)
                findings += [f"- {name}, {target}, {fault}: {claim}" for claim in claims]
        print_row(name, len(family.targets()), answers, proved, false)
    print(*findings, sep="\n")
    raise SystemExit(bool(findings))


if __name__ == "__main__":
    main()
