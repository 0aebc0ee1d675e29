"""The variants against SCS and Clarabel, and at 200,000 pairs: CPU time to a proved 1e-6."""

import argparse
import math
import multiprocessing
import os
import signal
import statistics
import time
import warnings

import numpy as np
from harness import in_fresh_process, peak_gib, print_header, print_row
from threadpoolctl import threadpool_limits

import cvxmetric as cm
from cvxmetric.losses import Hinge, Huber, Logistic, SquaredHinge
from cvxmetric.penalties import L1, DiagonalCap, Frobenius, RowNorms, SpectralCap
from cvxmetric.validation.instances.from_data import step_from_data

PEERS = ("scs", "clarabel")
LOSSES = [Hinge(), SquaredHinge(), Huber(0.1), Logistic()]
# Each is strong enough to raise step-M's optimum by a tenth or more.
PENALTIES = [Frobenius(1), L1(0.3), RowNorms(1), SpectralCap(2), DiagonalCap(0.5)]
STEP_PARTS = {
    "losses": {repr(loss): {"loss": loss} for loss in LOSSES},
    "penalties": {repr(h): {"penalties": [h]} for h in PENALTIES},
}
STEP_CHANGES = STEP_PARTS["losses"] | STEP_PARTS["penalties"]
PARTS = [*STEP_PARTS, "lasso", "scale"]


def lasso_changes(lasso):
    changes = {repr(h): {"penalties": [h]} for h in (Frobenius(100), L1(2.5), RowNorms(2.5))}
    weights = np.random.default_rng(0).uniform(0.5, 2, len(lasso.z))
    return changes | {"weights from 0.5 to 2": {"weights": weights}}


def measure(problem, changes, solver):
    """A new variant shares no work with its problem, so the time is from arrays."""
    with threadpool_limits(1):
        began = time.process_time()
        solution = cm.solve(problem.variant(**changes), solver)
        return time.process_time() - began, solution.gap, solution.converged


def capped(seconds, *job):
    """`measure` in a child that is ended after this CPU time, which gives None."""

    def child():
        signal.setitimer(signal.ITIMER_PROF, seconds)
        sender.send(measure(*job))

    receiver, sender = multiprocessing.Pipe(duplex=False)
    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    sender.close()  # so that a child that crashed raises EOFError below
    process.join()
    return None if process.exitcode == -signal.SIGPROF else receiver.recv()


def cell(seconds, gap, converged):
    return f"{seconds:.3g}" + ("" if converged else f" (gap {gap:.0e})")


def race(instance, all_changes, cap):
    problem = cm.instance(instance)
    print_header(f"Variants of {instance}: CPU seconds", ["", "auto", *PEERS, "faster peer / auto"])
    for name, changes in all_changes.items():
        ours = statistics.median_low(measure(problem, changes, "auto") for _ in range(5))
        limit = cap * ours[0]
        runs = [capped(limit, problem, changes, peer) for peer in PEERS]
        faster = min((run[0] for run in runs if run), default=math.inf)
        print_row(
            name,
            cell(*ours),
            *(cell(*run) if run else f"over {limit:.2g}" for run in runs),
            f"{faster / ours[0]:.0f}" if faster < math.inf else f"over {cap:g}",
        )


def many_pairs(name):
    step = step_from_data(cm.load("handwritten"), 20, 200_000, C=1000 / 200_000)
    return cell(*measure(step, STEP_CHANGES[name], "auto")), peak_gib()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=PARTS, help=", ".join(PARTS))
    parser.add_argument(
        "--cap", type=float, default=50, help="a peer is stopped at this multiple of our time"
    )
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"no such part: {', '.join(sorted(unknown))}")
    os.environ["RAYON_NUM_THREADS"] = "1"  # Clarabel's idle threads would count as CPU time
    warnings.simplefilter("ignore", cm.ConvergenceWarning)
    for solver in ("auto", *PEERS):  # imports are not timed
        measure(cm.instance("step-S"), {}, solver)

    for part, changes in STEP_PARTS.items():
        if part in options.parts:
            race("step-M", changes, options.cap)
    if "lasso" in options.parts:
        race("lasso-S-0.01", lasso_changes(cm.instance("lasso-S-0.01")), options.cap)
    if "scale" in options.parts:
        print_header("Variants at 200,000 pairs", ["", "CPU seconds", "peak GiB, input included"])
        for name in STEP_CHANGES:
            print_row(name, *in_fresh_process(many_pairs, name))


if __name__ == "__main__":
    main()
