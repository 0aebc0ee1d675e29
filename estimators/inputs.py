"""From what users pass to `fit` and `transform` to checked arrays, classes and a generator."""

from __future__ import annotations

import inspect
import warnings
from numbers import Integral
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils.validation import column_or_1d

from cvxmetric.estimators.metric_learn import advice_on_tuples
from cvxmetric.formulations.checks import Array, Indices

Matrix = Any  # a dense or sparse samples x features array


def same_rows(views: list[Matrix]) -> list[Matrix]:
    rows = [view.shape[0] for view in views]
    if len(set(rows)) > 1:
        raise ValueError(f"views must have the same number of rows, not {rows}")
    return views


def as_flag(value: Any, name: str) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def dense(view: Matrix) -> Array:
    return view.toarray() if sparse.issparse(view) else view


def stored_entries(view: Matrix) -> int:
    return view.nnz if sparse.issparse(view) else view.size


def class_numbers(y: Any, n_samples: int) -> Indices:
    """Classes numbered by first appearance, so that renaming them changes nothing."""
    labels = _one_a_sample(y, n_samples)
    remedy = "drop those samples, or pass unlabelled=numpy.nan"
    if labels.dtype.kind == "f" and not np.isfinite(labels).all():
        raise ValueError(f"y contains NaN or infinity: {remedy}")
    if labels.dtype.kind == "f" and (labels != np.rint(labels)).any():
        raise ValueError("Unknown label type: y is continuous, but class labels are needed")
    try:
        _, first, classes = np.unique(labels, return_index=True, return_inverse=True)
    except TypeError:
        raise ValueError("y has missing labels, or mixes numbers and text") from None
    if (labels != labels).any():
        raise ValueError(f"y has missing labels: {remedy}")
    if len(first) == 1:
        raise ValueError("y has 1 class, but learning a metric takes two or more")
    if len(first) == n_samples:
        raise ValueError("every class in y has 1 sample, so no two samples are similar")
    return np.argsort(np.argsort(first))[classes]


def labelled_rows(y: Any, n_samples: int, marker: Any) -> tuple[Indices, Indices]:
    """The rows whose label is not `marker`, and their class numbers. NaN matches None too."""
    if marker is None:
        return np.arange(n_samples), class_numbers(y, n_samples)
    import pandas as pd

    labels = _one_a_sample(y, n_samples)
    if np.ndim(marker) or (isinstance(marker, str) and labels.dtype.kind in "biuf"):
        raise ValueError(f"unlabelled must be one value that y could hold, not {marker!r}")
    if pd.isna(marker):  # NumPy turns a list of text and numbers into text
        marked = labels == "nan" if labels.dtype.kind == "U" else pd.isna(labels)
    else:
        marked = pd.Series(labels).isin([marker, str(marker)]).to_numpy()
    rows = np.flatnonzero(~marked)
    if not rows.size:
        raise ValueError(f"every label in y is {marker!r}, which marks a sample as unlabelled")
    return rows, class_numbers(labels[rows], len(rows))


def _one_a_sample(y: Any, n_samples: int) -> Array:
    if y is None:
        raise ValueError("fit requires y to be passed, but the target y is None")
    labels = column_or_1d(y, warn=True)
    if len(labels) != n_samples:
        raise ValueError(f"X has {n_samples} samples, but y has {len(labels)} labels")
    return labels


def pair_signs(y: Any, n_pairs: int) -> Array:
    """+1 and -1 for pairs labelled +1 and -1, 1 and 0, or True and False."""
    labels = _one_a_sample(y, n_pairs)
    found = set(labels.tolist())
    if not (found <= {1, -1} or found <= {1, 0}):
        shown = ", ".join(sorted(map(repr, found))[:5])
        raise ValueError(
            "pairs are labelled +1 (similar) and -1, 1 and 0, or True and False, "
            f"but y holds {shown}"
        )
    return np.where(labels == 1, 1.0, -1.0)


def holds_pairs(X: Any) -> bool:
    """Whether X is count x 2 x features. As a list of views, it would be too short to fit."""
    if isinstance(X, list | tuple):
        return bool(X) and not sparse.issparse(X[0]) and np.shape(X[0])[:-1] == (2,)
    return isinstance(X, np.ndarray) and X.ndim == 3


def distinct_samples(tuples: Any, size: int, name: str) -> tuple[Array, Indices]:
    """An array of count x size x features as its distinct samples, and rows of their numbers."""
    given = np.asarray(tuples)
    if given.ndim != 3 or given.shape[1] != size or not given.size:
        raise ValueError(
            f"{name} must have shape (count, {size}, features), not {given.shape}"
            + advice_on_tuples(given.shape, size)
        )
    samples = given.reshape(-1, given.shape[2])
    if samples.dtype.hasobject:
        samples = samples.astype(np.float64)
    seen: dict[bytes, int] = {}
    firsts = [seen.setdefault(sample.tobytes(), row) for row, sample in enumerate(samples)]
    rows, numbers = np.unique(firsts, return_inverse=True)
    return samples[rows], numbers.reshape(-1, size)


def generator(random_state: Any) -> np.random.Generator:
    """NumPy's global state is never used: None draws fresh entropy."""
    if isinstance(random_state, np.random.RandomState):
        return np.random.default_rng(random_state.randint(2**31 - 1))
    if random_state is None or isinstance(random_state, np.random.Generator):
        return np.random.default_rng(random_state)
    if not isinstance(random_state, Integral) or int(random_state) < 0:
        raise ValueError(
            f"random_state must be None, a whole number from 0 or a generator, not {random_state!r}"
        )
    return np.random.default_rng(int(random_state))


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """A warning that points at the line which called the estimator."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").startswith("cvxmetric.estimators"):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
