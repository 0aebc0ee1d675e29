"""Fit one of metric-learn's methods and store its metric and time.

Other benchmarks run this in metric-learn's own environment: METHOD INPUT.npz OUTPUT.npz
"""

import sys
import time
import warnings

import metric_learn
import numpy as np


def fit(method, data):
    X, pairs, labels = data["X"], data["pairs"], data["labels"]
    if method == "LMNN":
        model = metric_learn.LMNN(n_neighbors=int(data["n_neighbors"]), regularization=0.5)
        return model.fit(X, data["y"])
    if method == "ITML":
        model = metric_learn.ITML(gamma=1.0, prior="identity")
        return model.fit(X[pairs], labels, bounds=data.get("bounds"))
    return metric_learn.MMC().fit(X[pairs], labels)


if __name__ == "__main__":
    warnings.simplefilter("ignore", FutureWarning)  # scikit-learn's, of metric-learn's calls
    method, source, target = sys.argv[1:]
    data = dict(np.load(source))
    began = time.perf_counter()
    model = fit(method, data)
    seconds = time.perf_counter() - began
    np.savez(target, M=model.get_mahalanobis_matrix(), seconds=seconds)
