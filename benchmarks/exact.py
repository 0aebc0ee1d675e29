"""Exact solutions: a race with SDPA-GMP on SDPLIB, the named instances, and hostile instances.

Both sides run on one thread, and times are CPU seconds.
"""

import argparse
import gzip
import math
import statistics
import sys
import tempfile
import time
import warnings
from collections import defaultdict
from pathlib import Path

import cvxpy as cp
import numpy as np
from harness import print_header, print_row
from threadpoolctl import threadpool_limits

import cvxmetric as cm
from cvxmetric.proof import checker

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))  # its planted.py, not the benchmark

NAMED = ["step-S", "step-M", "step-M-tight", "lasso-S-0.1", "lasso-S-0.01", "lasso-S-0.001"]
# 200 bits is SDPA-GMP's own default precision.
SDPA = {"epsilonStar": 1e-30, "epsilonDash": 1e-30, "mpfPrecision": 200, "maxIteration": 500}
SAME = 1e-13  # its Python interface takes and returns float64
LEAST_RATIO, LEAST_REACHED = 100, 0.98
SDPLIB = ["truss2", "truss5", "control3", "theta1", "mcp100"]
LEAST_SDPLIB_RATIO = 3
ILL = ("weakly infeasible", "duality gap", "not attained")  # their paths crawl: 8 digits are asked


def cpu_timed(job, *arguments, **options):
    began = time.process_time()
    result = job(*arguments, **options)
    return time.process_time() - began, result


def saved(proof):
    with tempfile.TemporaryDirectory() as folder:
        proof.save(path := Path(folder, "proof.json"))
        return path.read_bytes()


def named(arguments):
    columns = ["instance", "digits", "solve s", "save s", "verify s", "file MB"]
    print_header("50 digits", columns)
    reached = []
    for name in NAMED:
        solving, proof = cpu_timed(cm.solve_exactly, cm.instance(name), 50)
        saving, content = cpu_timed(saved, proof)
        verifying, _ = cpu_timed(checker.check, content)
        print_row(name, proof.digits, solving, saving, verifying, len(content) / 1e6)
        reached.append(proof.digits >= 50)
    return all(reached)


def declared_dual(step):
    """Eq. 4's dual, which has fewer unknowns than the primal in SDPA's form."""
    i, j = step.pairs.T
    u, y = np.stack([X[i] - X[j] for X in step.views]), step.labels
    A = np.einsum("kpi,kpj,p->ijp", u, u, y / len(u)).reshape(-1, len(y))
    b, c = np.where(y > 0, step.mu, step.beta), np.where(y > 0, step.alpha, 1 - step.alpha)
    lam = cp.Variable(len(y))
    slack = np.eye(step.d) + cp.reshape(A @ lam, (step.d, step.d), order="C")
    return cp.Problem(cp.Maximize(-(y * b) @ lam), [lam >= 0, lam <= step.C * c, slack >> 0])


def sdpa_seconds(declared):
    data, chain, inverse = declared.get_problem_data("SDPA")  # not on its clock
    options = SDPA | {"numThreads": 1}
    seconds, answer = cpu_timed(chain.solve_via_data, declared, data, solver_opts=options)
    declared.unpack_results(answer, chain, inverse)
    return seconds


def sdpa(arguments):
    """SDPA-GMP is given the primal and the dual, and the ratio is to the faster of the two."""
    import sdpap

    if not sdpap.sdpacall.sdpacall.get_backend_info()["gmp"]:
        raise SystemExit("this needs sdpa-multiprecision, not sdpa-python")
    columns = ["pairs", "ours s", "digits", "SDPA-GMP s, primal", "dual", "difference", "ratio"]
    print_header("30 digits on step-S's first pairs", columns)
    whole, agree = cm.instance("step-S"), True
    cm.solve_exactly(whole, 5)  # loads the modules, as `import sdpap` has done for the peer
    for count in arguments.pairs:
        step = cm.MetricStep(whole.views, whole.pairs[:count], whole.labels[:count], C=whole.C)
        ours, proof = cpu_timed(cm.solve_exactly, step, 30)
        forms = step.to_cvxpy(), declared_dual(step)
        theirs = [sdpa_seconds(form) for form in forms]
        difference = max(abs(form.value / float(proof.upper) - 1) for form in forms)
        print_row(count, ours, proof.digits, *theirs, difference, ratio := min(theirs) / ours)
        solved = proof.digits >= 30 and all(form.status == "optimal" for form in forms)
        agree &= solved and difference < SAME
    return agree and ratio >= LEAST_RATIO


def sdplib(arguments):
    """Our time includes the proof, which SDPA-GMP does not give. Neither's includes the reading."""
    import sdpap

    if not sdpap.sdpacall.sdpacall.get_backend_info()["gmp"]:
        raise SystemExit("this needs sdpa-multiprecision, not sdpa-python")
    columns = ["problem", "ours s", "digits", "verify s", "SDPA-GMP s", "its status", "ratio"]
    print_header("30 digits on SDPLIB", columns)
    ratios, agree = [], True
    for name in arguments.problems:
        [path] = arguments.sdplib.glob(f"{name}.dat-s*")
        problem = cm.read_problem(path)
        if not ratios:  # loads the modules, as `import sdpap` has done for the peer
            cm.solve_exactly(problem, 1, max_time=0.1)
        ours, proof = cpu_timed(cm.solve_exactly, problem, 30)
        verifying, _ = cpu_timed(checker.check, saved(proof))
        with tempfile.TemporaryDirectory() as folder:
            plain = Path(folder, "problem.dat-s")
            content = path.read_bytes()
            plain.write_bytes(gzip.decompress(content) if path.suffix == ".gz" else content)
            data = sdpap.importsdpa(str(plain))
        options = SDPA | {"numThreads": 1, "print": "no"}
        theirs, (_, _, found, _, _) = cpu_timed(sdpap.solve, *data, options)
        ratios.append(theirs / ours)
        print_row(name, ours, proof.digits, verifying, theirs, found["phasevalue"], ratios[-1])
        difference = abs(abs(found["primalObj"] / float(proof.upper)) - 1)
        agree &= proof.digits >= 30 and difference < SAME
    mean = statistics.geometric_mean(ratios)
    print(f"\nGeometric mean of the ratios: {mean:.1f}. The optima agree: {agree}.")
    return agree and mean >= LEAST_SDPLIB_RATIO


def planted(arguments):
    from planted import planted as drawn

    results = defaultdict(list)
    for seed in range(arguments.first, arguments.first + arguments.count):
        case = drawn(seed)
        digits = 8 if case.kind in ILL else 30
        seconds, proof = cpu_timed(cm.solve_exactly, case.model, digits)
        checker.check(saved(proof))
        holds = proof.lower <= (-case.optimum if proof.maximised else case.optimum) <= proof.upper
        for name in (case.kind, "all"):
            results[name].append((holds, proof.digits >= digits, proof.digits == math.inf, seconds))
    columns = ["kind", "models", "true", "digits reached", "equal bounds", "median s"]
    print_header("Planted models, whose files all pass the checker", columns)
    for name in sorted(results, key="all".__eq__):
        *counts, seconds = zip(*results[name], strict=True)
        print_row(name, len(seconds), *map(sum, counts), statistics.median(seconds))
    return all(counts[0])


def hostile(arguments):
    from exact_instances import hostile as drawn

    results = defaultdict(list)
    for number in range(arguments.first, arguments.first + arguments.count):
        family, problem = drawn(number)
        seconds, proof = cpu_timed(cm.solve_exactly, problem, 30)
        try:
            checked = bool(checker.check(saved(proof)))
        except (checker.NotProved, ValueError) as error:
            checked = False
            print(f"instance {number}: {error}", file=sys.stderr)
        if proof.digits < 30:
            print(f"instance {number}: {proof.digits} digits", file=sys.stderr)
        for name in (family, "all"):
            results[name].append((checked, proof.digits >= 30, proof.infeasible, seconds))
    columns = ["pass the checker", "30 digits or infeasible", "infeasible", "median s", "longest s"]
    print_header("Hostile instances", ["family", "instances", *columns])
    for name in sorted(results, key="all".__eq__):
        *counts, seconds = zip(*results[name], strict=True)
        print_row(name, len(seconds), *map(sum, counts), statistics.median(seconds), max(seconds))
    return all(counts[0]) and statistics.mean(counts[1]) >= LEAST_REACHED


def main():
    parts = {part.__name__: part for part in (sdplib, named, sdpa, planted, hostile)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts, help="one of the parts")
    parser.add_argument("--sdplib", type=Path, help="the folder of SDPLIB's files, for that part")
    parser.add_argument("--problems", nargs="+", default=SDPLIB, help="of SDPLIB")
    parser.add_argument("--pairs", type=int, nargs="+", default=[100, 300], help="for SDPA-GMP")
    parser.add_argument("--count", type=int, default=1000, help="planted or hostile instances")
    parser.add_argument("--first", type=int, default=0, help="the first one's number")
    arguments = parser.parse_args()
    if arguments.sdplib is None:
        if arguments.only == "sdplib":
            parser.error("give --sdplib FOLDER")
        del parts["sdplib"]
    warnings.simplefilter("ignore", cm.ConvergenceWarning)
    with threadpool_limits(1):
        met = [part(arguments) for name, part in parts.items() if arguments.only in (None, name)]
    raise SystemExit(not all(met))


if __name__ == "__main__":
    main()
