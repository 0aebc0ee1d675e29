"""Multiple kernel embedding."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import linalg
from sklearn.metrics.pairwise import euclidean_distances

from cvxmetric.estimators.budget import FLOPS_AN_ENTRY
from cvxmetric.estimators.comparison.triplets import TripletLearner
from cvxmetric.estimators.inputs import Matrix
from cvxmetric.estimators.preparation import EIGH_FLOPS
from cvxmetric.estimators.training import Training
from cvxmetric.formulations.checks import Array, Indices, as_count, as_number
from cvxmetric.formulations.triplets.methods import MKEProblem

NOISE = 1e-10  # of the kernel matrix's diagonal: smaller eigenvalues are dropped
KERNEL_PASSES = 8  # over a kernel matrix, to make it from inner products
FEWEST_LANDMARKS = 100  # that a short `max_time` leaves: above the default number of axes


@dataclass(frozen=True, eq=False)
class KernelFeatures:
    """Coordinates along the principal axes of the landmarks in a Gaussian kernel's feature space.

    With all axes kept, squared distances between landmarks are the kernel's: 2 - 2 k(x, x').
    """

    landmarks: Array
    width: float  # k(x, x') = exp(-|x - x'|^2 / width)
    centre: Array
    axes: Array

    @classmethod
    def fit(cls, landmarks: Array, bandwidth: float, most: int | None) -> KernelFeatures:
        squared = euclidean_distances(landmarks, squared=True)
        apart = squared[squared > NOISE * squared.max()]
        width = bandwidth**2 * (float(np.median(apart)) if apart.size else 1.0)
        kernel = np.exp(-squared / width)
        centre = kernel.mean(axis=0)
        n = len(kernel)
        kernel -= np.add.outer(centre, centre) - centre.mean()
        values, vectors = linalg.eigh(kernel, subset_by_index=(n - min(most or n, n), n - 1))
        kept = np.flatnonzero(values > NOISE * n)[::-1]
        axes = vectors[:, kept] / np.sqrt(values[kept]) if kept.size else np.zeros((n, 1))
        return cls(landmarks, width, centre, np.ascontiguousarray(axes - axes.mean(axis=0)))

    def __call__(self, scaled: Matrix, offset: Array) -> Array:
        landmarks = self.landmarks + offset if offset.any() else self.landmarks
        squared = euclidean_distances(scaled, landmarks, squared=True)
        return (np.exp(-squared / self.width) - self.centre) @ self.axes


class MKE(TripletLearner):
    """Multiple kernel embedding (our reading of McFee and Lanckriet, JMLR 2011).

    It learns a projection of each view's Gaussian kernel features from comparisons of distances.
    `metrics_` acts on those features, and there is no `components_`.

    Parameters
    ----------
    beta : float
        The price of the mean hinge loss.
    bandwidth : float
        The kernels' width, in units of each view's median distance.
    n_landmarks : int
        The most samples that span the features. The model keeps them, also when it is saved.
    max_features : int or None
        Keep this many principal axes of each kernel.
    """

    beta: float = 1e5
    bandwidth: float = 1.0
    n_landmarks: int = 500
    max_features: int | None = 60

    our_reading = True

    _remedy = "raise beta"
    _kernel = True

    def _feature_maps(self, data: Training, most: int | None) -> Iterator[KernelFeatures]:
        bandwidth = as_number(self.bandwidth, "bandwidth", positive=True)
        count = self._landmark_count(data)
        for view, scaling in zip(data.raw, self.scalings_, strict=True):
            landmarks = scaling.apply(view[np.sort(data.rng.permutation(len(data))[:count])])
            yield KernelFeatures.fit(np.ascontiguousarray(landmarks), bandwidth, most)

    def _landmark_count(self, data: Training) -> int:
        """As many as were asked for, if the kernels of all views then leave time to solve."""
        wanted = min(as_count(self.n_landmarks, "n_landmarks", 2), len(data))
        an_entry = sum(2 * view.shape[1] + KERNEL_PASSES * FLOPS_AN_ENTRY for view in data.raw)

        def flops(count: int) -> float:
            return (len(data) + count) * count * an_entry + len(data.raw) * EIGH_FLOPS * count**3

        count = data.budget.most(wanted, FEWEST_LANDMARKS, flops, share=1 / 3)
        if count < wanted:
            data.budget.cuts.append(f"{count:,} landmarks")
        return count

    def _problem(self, views: list[Array], neighbours: Indices, impostors: Indices) -> MKEProblem:
        return MKEProblem(views, neighbours, impostors, self.beta)
