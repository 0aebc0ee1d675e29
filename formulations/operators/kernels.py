"""The group lasso's kernels as operators: stored, or implicit in the doublets."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

import numpy as np
from scipy import sparse

from cvxmetric.formulations.checks import Array, Indices
from cvxmetric.formulations.operators.differences import Differences, incidence_matrix
from cvxmetric.formulations.operators.moments import features
from cvxmetric.proof.deadline import chunks

STORED_ENTRIES = 1 << 25  # what all views together may keep beyond the data: 256 MiB
READ_COST = 24  # streaming a number from memory, in the flops of a matrix product
SPARSE_SET_UP = 2e7  # the fixed cost of a few calls to scipy.sparse
STRIP = 128  # rows of a half-stored kernel that are formed and read together
EXPECTED_PRODUCTS = 20  # over which the cost of storing a kernel is spread
NARROW = 64  # features, below which sorting doublets by sign costs more than the flops it saves


def tiles(count: int, width: int) -> Iterator[slice]:
    """Slices of rows so few that they and their product with a matrix stay in the nearer cache."""
    return chunks(count, 4 * width, least=max(2 * width, 256))


def binary_unit(values: Array) -> float:
    """A power of two near the largest value. Dividing by it changes no digit."""
    return math.ldexp(0.5, math.frexp(np.abs(values).max(initial=0.0))[1])


def row_norms(matrix: Array) -> Array:
    """The length of each row, also where its squares would overflow or vanish."""
    unit = binary_unit(matrix)
    scaled = matrix / unit
    return unit * np.sqrt(np.einsum("nm,nm->n", scaled, scaled))


class Kernel(ABC):
    """One view's N x N matrix K."""

    cost: float  # of a dense product, in flops

    @abstractmethod
    def apply(self, a: Array) -> Array:
        """K a, at a cost that falls with the number of non-zeros in a."""

    def adjoint(self, theta: Array) -> Array:
        """K' theta."""
        return self.apply(theta)

    @abstractmethod
    def columns(self, chosen: Indices, part: slice = slice(None)) -> Array:
        """K[part, chosen]', a new array with one column of K in each row."""

    def magnitudes(self) -> Kernel:
        """The kernel of the entries' absolute values."""
        return self

    @abstractmethod
    def column_norms(self) -> Array:
        """An upper bound on the length of each column."""

    @abstractmethod
    def largest_entry(self) -> float: ...


class StoredKernel(Kernel):
    def __init__(self, transposed: Array) -> None:
        self.transposed = transposed
        self.cost = READ_COST * transposed.size

    def apply(self, a: Array) -> Array:
        used = np.flatnonzero(a)
        return a[used] @ self.transposed[used] if 4 * len(used) < len(a) else a @ self.transposed

    def adjoint(self, theta: Array) -> Array:
        return self.transposed @ theta

    def columns(self, chosen: Indices, part: slice = slice(None)) -> Array:
        return self.transposed[chosen, part]

    def magnitudes(self) -> Kernel:
        return self if self.transposed.min() >= 0 else StoredKernel(np.abs(self.transposed))

    def column_norms(self) -> Array:
        return row_norms(self.transposed)

    def largest_entry(self) -> float:
        return float(max(self.transposed.max(), -self.transposed.min()))


class DoubletKernel(Kernel):
    """K[i, j] = (u_i' u_j)^2, never formed."""

    lengths: Array  # |u_i|^2

    def column_norms(self) -> Array:
        """sum_j K_ij^2 <= max_j K_ij sum_j K_ij, and K_ij <= |u_i|^2 |u_j|^2."""
        sums = np.maximum(self.apply(np.ones(len(self.lengths))), 0)
        return np.sqrt(self.lengths * self.lengths.max()) * np.sqrt(sums)

    def largest_entry(self) -> float:
        return float(self.lengths.max() ** 2)


class HalfKernel(DoubletKernel):
    """The lower triangle of K, in strips of rows. Forming a kernel is mostly touching memory."""

    def __init__(self, vectors: Array) -> None:
        self.lengths = np.vecdot(vectors, vectors)
        self.cost = READ_COST * len(vectors) ** 2
        self.strips = []
        for start in range(0, len(vectors), STRIP):
            inner = vectors[start : start + STRIP] @ vectors[: start + STRIP].T
            self.strips.append((start, start + len(inner), np.square(inner, out=inner)))

    def apply(self, a: Array) -> Array:
        used = np.flatnonzero(a)
        if 16 * len(used) < len(a):
            return a[used] @ self.columns(used)
        product = np.empty(len(a))
        for start, stop, strip in self.strips:
            product[start:stop] = strip @ a[:stop]
            product[:start] += a[start:stop] @ strip[:, :start]
        return product

    def columns(self, chosen: Indices, part: slice = slice(None)) -> Array:
        found = np.empty((len(chosen), len(self.lengths)))
        for start, stop, strip in self.strips:
            above = chosen < start
            within = (start <= chosen) & (chosen < stop)
            found[above, start:stop] = strip[:, chosen[above]].T
            found[within, :stop] = strip[chosen[within] - start]
        return found[:, part]


class FeatureKernel(DoubletKernel):
    """(K a)_i = u_i' D u_i with D = sum_j a_j u_j u_j'. Suits views with few features."""

    def __init__(self, differences: Differences, keep: bool = False) -> None:
        self.given = differences
        self.differences = Differences(differences.vectors(slice(None))) if keep else differences
        self.lengths = self.differences.traces()
        self.cost = self.cost_of(len(differences), differences.side)
        self.rank = math.comb(differences.side + 1, 2)  # at most

    @staticmethod
    def cost_of(count: int, width: int) -> float:
        return 3 * count * width * (width + 2 * READ_COST)

    def _vectors(self, rows: slice | Indices) -> Array:
        return self.differences.vectors(rows)[:, 0]

    def apply(self, a: Array) -> Array:
        used = np.flatnonzero(a)
        width = self.differences.side
        product = np.zeros(len(a))
        if len(used) < width / 2:
            for part in chunks(len(a), width, least=width) if len(used) else ():
                product[part] = a[used] @ self.columns(used, part)
            return product
        metric = self._metric(a, used)
        for part in tiles(len(a), width):
            vectors = self._vectors(part)
            np.vecdot(vectors @ metric, vectors, out=product[part])
        return product

    def _metric(self, a: Array, used: Indices) -> Array:
        width = self.differences.side
        if width >= NARROW:
            return self.differences.weighted_sum(a)
        metric = np.zeros((width, width))
        dense = 2 * len(used) > len(a)
        for part in tiles(len(a) if dense else len(used), width):
            rows = part if dense else used[part]
            vectors = self._vectors(rows)
            metric += (vectors.T * a[rows]) @ vectors
        return metric

    def columns(self, chosen: Indices, part: slice = slice(None)) -> Array:
        inner = self._vectors(chosen) @ self._vectors(part).T
        return np.square(inner, out=inner)

    def column_tiles(self, chosen: Indices) -> Iterator[Array]:
        """`columns`, a few hundred doublets at a time."""
        others = self._vectors(chosen).T.copy()
        for part in chunks(len(self.lengths), 6 * len(chosen), least=256):
            inner = self._vectors(part) @ others
            yield np.square(inner, out=inner).T

    def features(self, rows: slice | Indices) -> Array:
        """These rows of the F with K = F F': the upper triangle of each u_i u_i'."""
        return features(self._vectors(rows))


class SampleKernel(DoubletKernel):
    """K from the samples' inner products G. Suits wide views whose samples recur in many pairs.

    With the pairs' incidence matrix E, K a is the diagonal of E G (E' diag(a) E) G E'.
    """

    def __init__(self, centred: Array, pairs: Indices) -> None:
        self.gram = centred @ centred.T
        self.pairs = pairs
        self.incidence = incidence_matrix(pairs, len(centred))
        self.lengths = np.maximum(self._between_pairs(self.gram), 0)
        self.cost = self.cost_of(len(pairs), len(centred))

    @staticmethod
    def cost_of(count: int, n_samples: int) -> float:
        return 2 * n_samples**3 + 2 * READ_COST * count * n_samples + SPARSE_SET_UP

    @property
    def accurate(self) -> bool:
        """False when the doublets are so short, beside the samples, that digits would cancel."""
        return bool(self.lengths.max() >= 0.1 * self.gram.diagonal().max())

    def _between_pairs(self, inner: Array) -> Array:
        i, j = self.pairs.T
        return (inner[i, i] - inner[i, j]) - (inner[j, i] - inner[j, j])

    def apply(self, a: Array) -> Array:
        used = np.flatnonzero(a)
        edges = self.incidence[used]
        if len(used) < len(self.gram):
            products = edges @ self.gram
            return self._between_pairs(products.T @ (a[used, None] * products))
        laplacian = edges.T @ sparse.diags_array(a[used]) @ edges
        return self._between_pairs(self.gram @ (laplacian @ self.gram))

    def columns(self, chosen: Indices, part: slice = slice(None)) -> Array:
        i, j = self.pairs[chosen].T
        inner = self.incidence[part] @ np.ascontiguousarray((self.gram[i] - self.gram[j]).T)
        return np.square(inner, out=inner).T


class Kernels:
    """The kernels of all views. Arrays have a row for each doublet and a column for each view."""

    def __init__(self, each: Iterable[Kernel]) -> None:
        self.each = tuple(each)
        self.cost = sum(K.cost for K in self.each)
        self._latest: tuple[Array, Array] | None = None

    @classmethod
    def of_matrices(cls, matrices: Iterable[Array]) -> Kernels:
        rows = (K if np.array_equal(K, K.T) else np.ascontiguousarray(K.T) for K in matrices)
        return cls(map(StoredKernel, rows))

    @classmethod
    def of_doublets(cls, views: Sequence[Array], pairs: Indices) -> Kernels:
        allowance = STORED_ENTRIES // len(views)
        paired = np.bincount(pairs.ravel()) > 0
        used = np.flatnonzero(paired)
        renumbered = (np.cumsum(paired) - 1)[pairs]
        return cls(_cheapest(view, pairs, used, renumbered, allowance) for view in views)

    def apply(self, A: Array) -> Array:
        return np.column_stack([K.apply(a) for K, a in zip(self.each, A.T.copy(), strict=True)])

    def adjoint(self, theta: Array) -> Array:
        """Keeps its latest result, since a solver and then its certificate ask for the same."""
        unit = binary_unit(theta)
        scaled = theta / unit
        latest = self._latest
        if latest is None or not np.array_equal(scaled, latest[0]):
            columns = zip(self.each, scaled.T.copy(), strict=True)
            latest = self._latest = scaled, np.column_stack([K.adjoint(t) for K, t in columns])
        return unit * latest[1]

    @cached_property
    def column_norms(self) -> Array:
        """For each doublet, a bound on the length of its column in every view."""
        return np.max([K.column_norms() for K in self.each], axis=0)

    @cached_property
    def largest_entry(self) -> float:
        return max(K.largest_entry() for K in self.each)


def _cheapest(
    view: Array, pairs: Indices, used: Indices, renumbered: Indices, allowance: int
) -> Kernel:
    """The form with the cheapest products whose memory follows the data or the allowance."""
    count = len(pairs)
    n = len(used)
    width = view.shape[1]
    allowance = max(allowance, 2 * view.size)
    by_features, by_samples = FeatureKernel.cost_of(count, width), SampleKernel.cost_of(count, n)
    from_samples = n * n <= allowance and by_samples < by_features
    entry = 4 * READ_COST if from_samples and 2 * n < count else width + 2 * READ_COST
    stored = count**2 * (READ_COST + entry / EXPECTED_PRODUCTS)
    store = count**2 <= allowance and stored < min(by_features, by_samples)
    if from_samples and (not store or 2 * n < count):
        samples = view[used]
        kernel = SampleKernel(samples - samples.mean(axis=0), renumbered)
        if kernel.accurate:
            return StoredKernel(kernel.columns(np.arange(count)).T) if store else kernel
    differences = Differences(view[:, None], pairs)
    if store:
        vectors = differences.vectors(slice(None))[:, 0]
        if count > 4 * STRIP:
            return HalfKernel(vectors)
        inner = vectors @ vectors.T
        return StoredKernel(np.square(inner, out=inner))
    return FeatureKernel(differences, keep=count * width <= allowance)
