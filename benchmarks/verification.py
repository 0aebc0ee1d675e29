"""Verification AUC on pairs of unseen samples, beside metric-learn's ITML and MMC.

Half of each class trains. Every method has its defaults, sees the same random pairs and no class
labels, and is scored on all pairs of the other half. metric-learn gets the views scaled as ours
are, in a basis of the span of all samples, which keeps every distance and spares it matrices of
the data's full width. Its MMC takes minutes there, so it gets the training samples' 30 principal
components, and ITML is run on those too.

    python benchmarks/verification.py [--splits N] [--methods NAME ...] [DATA ...]
"""

import argparse
import sys
import warnings
from pathlib import Path

import numpy as np
from harness import print_header, print_row
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split
from versus_metric_learn import peer_metric, peer_python

import cvxmetric as cm
from cvxmetric.estimators.methods import METHODS
from cvxmetric.estimators.pairs import all_pairs, each_once, random_pairs
from cvxmetric.estimators.scaling import ViewScaling
from cvxmetric.formulations.operators.principal_axes import principal_axes
from cvxmetric.validation.accuracy.learners import build

DRAWN_PAIRS, MOST_SAMPLES = 600, 250  # metric-learn's time grows with both
PEERS = {  # the method, and the principal components that it gets
    "metric-learn ITML": ("ITML", None),
    "metric-learn ITML, 30 components": ("ITML", 30),
    "metric-learn MMC, 30 components": ("MMC", 30),
}
ROWS = ("Euclidean", *PEERS, *METHODS, "HM3L-published", "MTSRML-published")


def areas(data, seed, names, python):
    """Each method's area under the ROC curve on one split."""
    half = min(len(data.y), MOST_SAMPLES) // 2
    sizes = {"train_size": half, "test_size": half}
    train, test = train_test_split(range(len(data.y)), **sizes, stratify=data.y, random_state=seed)
    pairs, labels = each_once(
        *random_pairs(data.y[train], DRAWN_PAIRS, np.random.default_rng(seed))
    )
    asked, truth = all_pairs(data.y[test])
    scaled = np.hstack([ViewScaling.fit(v[train]).apply(v[train + test]) for v in data.views])
    seen, unseen = np.split(scaled @ principal_axes(scaled), 2)
    u = unseen[asked[:, 0]] - unseen[asked[:, 1]]
    for name in names:
        if name == "Euclidean":
            scores = -np.vecdot(u, u)
        elif name in PEERS:
            method, most = PEERS[name]
            axes = np.eye(seen.shape[1]) if most is None else principal_axes(seen, most)
            given = {"X": seen @ axes, "pairs": pairs, "labels": labels}
            M = peer_metric(method, given, python, threads=1)[0]
            scores = -np.vecdot(u @ axes @ M, u @ axes)
        else:
            model = build(name, data.widths, seed)
            scores = model.fit_pairs(data.X[train], pairs, labels).pair_score(data.X[test], asked)
        area = roc_auc_score(truth, scores)
        print(data.name, seed, name, f"{area:.4f}", file=sys.stderr, flush=True)
        yield area


def summary(areas):
    """The mean, and the sample standard deviation if there are several splits."""
    return f"{areas.mean():.3f}" + (f" ± {areas.std(ddof=1):.3f}" if len(areas) > 1 else "")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", nargs="*", default=["handwritten"])
    parser.add_argument("--splits", type=int, default=3)
    parser.add_argument("--methods", nargs="+", choices=ROWS, default=ROWS)
    options = parser.parse_args()
    warnings.simplefilter("once")
    python = peer_python() if PEERS.keys() & options.methods else None
    table = [
        [list(areas(data, seed, options.methods, python)) for seed in range(options.splits)]
        for data in map(cm.load, options.data)
    ]
    print_header("Held-out verification AUC", ["method", *(Path(s).stem for s in options.data)])
    for name, row in zip(options.methods, np.moveaxis(table, 2, 0), strict=True):
        print_row(name, *map(summary, row))


if __name__ == "__main__":
    main()
