"""Retrieval: each test sample ranks the training samples, and those of its class are relevant."""

from __future__ import annotations

import numpy as np
from sklearn.metrics import pairwise_distances_chunked

from cvxmetric.formulations.checks import Array, Indices
from cvxmetric.validation.accuracy.classifiers import NEIGHBOURS

RETRIEVAL = ("mAP", *(f"P@{k}" for k in NEIGHBOURS))
WORKING_MEBIBYTES = 64  # of distances at a time, so that memory does not grow with the queries


def retrieval_scores(
    gallery: Array, y: Indices, queries: Array, truth: Indices
) -> dict[str, Array]:
    """Each query's average precision, and its precision at each k that the gallery allows."""
    cutoffs = np.array([k for k in NEIGHBOURS if k <= len(y)])
    chunks = pairwise_distances_chunked(queries, gallery, working_memory=WORKING_MEBIBYTES)
    rows = (distances for chunk in chunks for distances in chunk)
    scores = []
    for distances, label in zip(rows, truth, strict=True):
        ranked = np.sort(distances)
        relevant = np.sort(distances[y == label])
        scores.append(
            [_average_precision(ranked, relevant), *_precisions(ranked, relevant, cutoffs)]
        )
    return dict(zip(RETRIEVAL, np.transpose(scores), strict=False))


def _average_precision(ranked: Array, relevant: Array) -> float:
    """The mean precision at each relevant sample's distance, as `average_precision_score` has it.

    Both arguments are sorted distances. A query with nothing relevant scores 0.
    """
    hits = np.searchsorted(relevant, relevant, "right")
    retrieved = np.searchsorted(ranked, relevant, "right")
    return float(np.sum(hits / retrieved)) / max(len(relevant), 1)


def _precisions(ranked: Array, relevant: Array, cutoffs: Indices) -> Array:
    """Samples that tie for the last places share them, so the gallery's order plays no part."""
    last = ranked[cutoffs - 1]
    nearer = np.searchsorted(ranked, last)
    tied = np.searchsorted(ranked, last, "right") - nearer
    nearer_hits = np.searchsorted(relevant, last)
    tied_hits = np.searchsorted(relevant, last, "right") - nearer_hits
    return (nearer_hits + tied_hits * (cutoffs - nearer) / tied) / cutoffs
