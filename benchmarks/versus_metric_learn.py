"""ITML, LMNN and MMC against metric-learn: the same data, pairs, parameters and objective.

metric-learn needs scikit-learn 1.7, so it gets an environment of its own, .venv-metric-learn, which
is made on first use. It runs with its default stopping rules. Ours runs from the arrays to the
estimators' tolerance, or to a tighter one where its objective needs that to be as low. Both get
the same number of threads. The exit status is 1 if ours is not as good and five times sooner.

    python benchmarks/versus_metric_learn.py [--quick] [--threads N]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import venv
from functools import partial
from importlib.metadata import version
from pathlib import Path

import numpy as np
from harness import print_header, print_row, timed
from sklearn.datasets import load_wine
from sklearn.decomposition import PCA
from sklearn.preprocessing import scale
from threadpoolctl import threadpool_limits

import cvxmetric as cm
from cvxmetric.estimators.pairs import nearest_neighbours, random_pairs
from cvxmetric.formulations.logdet import ITMLProblem
from cvxmetric.formulations.mmc import MMCProblem
from cvxmetric.formulations.triplets.methods import LMNNProblem

HERE = Path(__file__).resolve().parent
ENVIRONMENT = HERE.parent / ".venv-metric-learn"
PEER = ["metric-learn==0.7.0", "scikit-learn==1.7.*"]
TOLERANCES = (1e-4, 1e-6, 1e-8, 1e-10)
ROUNDING = 1e-10  # objectives this close, relatively, are equal
N_NEIGHBORS = 3
TARGET = 5


def peer_python():
    """metric-learn's interpreter, with the same NumPy and SciPy as ours."""
    python = ENVIRONMENT / "bin" / "python"
    if not python.exists():
        venv.create(ENVIRONMENT, with_pip=True)
    shared = [f"{name}=={version(name)}" for name in ("numpy", "scipy")]
    subprocess.run([python, "-m", "pip", "install", "-qq", *PEER, *shared], check=True)
    return python


def instances(quick):
    """(name, standardised features, classes, number of pairs)."""
    X, y = load_wine(return_X_y=True)
    yield "wine", scale(X), y, 240
    if quick:
        return
    digits = cm.load("handwritten")
    for n, d, n_pairs in [(500, 20, 1000), (1000, 50, 3600)]:
        # Some digits occur twice, and metric-learn divides by a pair's length.
        distinct = np.unique(digits.X, axis=0, return_index=True)[1]
        rows = np.random.default_rng(0).permutation(distinct)[:n]
        X = PCA(d, svd_solver="full").fit_transform(scale(digits.X[rows]))
        yield "handwritten", X / np.sqrt(X.var(axis=0).mean()), digits.y[rows], n_pairs


def pose(method, data):
    X, y, pairs, labels = (data[name] for name in ("X", "y", "pairs", "labels"))
    if method == "LMNN":
        return LMNNProblem(X, nearest_neighbours([X], y, N_NEIGHBORS)[0], y, mu=0.5, ridge=0)
    if method == "ITML":
        return ITMLProblem([X], pairs, labels, gamma=1.0)
    return MMCProblem([X], pairs, labels, ridge=0)


def ours(method, data, tol):
    return cm.solve(pose(method, data), tol=tol)


def peer_metric(method, data, python, threads):
    """metric-learn's Mahalanobis matrix, and the seconds that it took."""
    limits = {f"{library}_NUM_THREADS": str(threads) for library in ("OMP", "OPENBLAS", "MKL")}
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "input.npz"), Path(folder, "output.npz")
        np.savez(source, **data)
        command = [python, HERE / "metric_learn_peer.py", method, source, target]
        subprocess.run(command, check=True, env=os.environ | limits)
        with np.load(target) as answer:
            return answer["M"], float(answer["seconds"])


def theirs(method, data, python, threads):
    """metric-learn's time, and its objective as our problem computes it."""
    problem = pose(method, data)
    settings = {"n_neighbors": N_NEIGHBORS, "bounds": getattr(problem, "bounds", ())}
    M, seconds = peer_metric(method, data | settings, python, threads)
    if method == "MMC":  # its budget on the similar pairs is not 1, which only scales the answer
        M = problem.normalised(M)
    return seconds, problem.objective(problem.project(M))


def compare(method, name, data, python, threads):
    their_seconds, their_objective = theirs(method, data, python, threads)
    for tol in TOLERANCES:
        seconds, solution = timed(partial(ours, method, data, tol), repeats=3)
        if as_good := solution.objective <= their_objective + ROUNDING * abs(their_objective):
            break
    met = as_good and their_seconds >= TARGET * seconds
    print_row(
        method,
        name,
        f"{their_objective:.8g}",
        f"{solution.objective:.8g}",
        solution.gap,
        their_seconds,
        seconds,
        their_seconds / seconds,
        "yes" if met else "no",
    )
    return met


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--quick", action="store_true", help="the smallest instance only")
    parser.add_argument("--threads", type=int, default=1, help="BLAS threads for both")
    options = parser.parse_args()
    python, met = peer_python(), []
    with threadpool_limits(options.threads):
        objectives = ["their objective", "our objective", "our proved gap"]
        times = ["their seconds", "our seconds", "times sooner"]
        print_header("Against metric-learn 0.7.0", ["method", "data", *objectives, *times, "met"])
        for name, X, y, n_pairs in instances(options.quick):
            pairs, labels = random_pairs(y, n_pairs, np.random.default_rng(0))
            data = {"X": X, "y": y, "pairs": pairs, "labels": labels}
            for method in ("ITML", "LMNN", "MMC"):
                shown = f"{name}, {len(X)} x {X.shape[1]}"
                shown += "" if method == "LMNN" else f", {n_pairs} pairs"
                met.append(compare(method, shown, data, python, options.threads))
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
