"""The classifiers of the HM3L paper's tables, on embedded samples."""

from __future__ import annotations

import re
import warnings
from collections.abc import Sequence

import numpy as np
from sklearn.metrics.pairwise import pairwise_kernels
from sklearn.neighbors import NearestNeighbors
from sklearn.svm import SVC

from cvxmetric.formulations.checks import Array, Indices

NEIGHBOURS = (1, 3, 5, 10, 20)
SVMS = {"linear SVM": "linear", "RBF SVM": "rbf"}
CLASSIFIERS = (*(f"{k}-NN" for k in NEIGHBOURS), *SVMS)
SVM_PENALTY = 10.0
GRAM_SAMPLES = 8_000  # up to here a stored kernel is far faster than libsvm's own


def known_classifier(given: str, known: Sequence[str] = CLASSIFIERS) -> str:
    """The column that `given` means, whatever its case, spaces and hyphens: "linear-svm"."""
    for name in known:
        if re.sub(r"[\W_]", "", name).lower() == re.sub(r"[\W_]", "", str(given)).lower():
            return name
    raise ValueError(f"unknown classifier {given!r}; known: {', '.join(known)}")


def sample_weights(y: Indices) -> Array:
    """Weights under which every class counts alike, which gives the mean per-class accuracy."""
    return 1 / np.bincount(y)[y]


def by_neighbours(train: Array, y: Indices, test: Array) -> dict[str, Indices]:
    """Majority votes, for each k that the sample allows. A tie goes to the nearest voter."""
    search = NearestNeighbors(n_neighbors=min(max(NEIGHBOURS), len(y)), algorithm="brute")
    voters = y[search.fit(train).kneighbors(test, return_distance=False)]
    predictions = {}
    for k in (k for k in NEIGHBOURS if k <= len(y)):
        votes = (voters[:, :k, None] == voters[:, None, :k]).sum(axis=2)
        predictions[f"{k}-NN"] = voters[np.arange(len(test)), votes.argmax(axis=1)]
    return predictions


def by_svms(train: Array, y: Indices, test: Array) -> dict[str, Indices]:
    """A metric's scale is arbitrary, so the training points first get a total variance of 1."""
    centre = train.mean(axis=0)
    spread = np.sqrt(train.var(axis=0).sum()) or 1.0
    train, test = (train - centre) / spread, (test - centre) / spread
    predictions = {}
    for name, kernel in SVMS.items():
        known, new = train, test
        if len(y) <= GRAM_SAMPLES:
            known = pairwise_kernels(train, metric=kernel, filter_params=True, gamma=1.0)
            new = pairwise_kernels(test, train, metric=kernel, filter_params=True, gamma=1.0)
            kernel = "precomputed"
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The number of unique classes")  # they are classes
            model = SVC(C=SVM_PENALTY, kernel=kernel, gamma=1.0).fit(known, y)
        predictions[name] = model.predict(new)
    return predictions
