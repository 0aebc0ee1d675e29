"""The linear map inside the hinges: A(M)_p = sum_k <A_pk, M_k>, never stored per hinge."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

import numpy as np
from scipy import sparse

from cvxmetric.formulations.checks import Array, Indices
from cvxmetric.formulations.operators.differences import Differences
from cvxmetric.formulations.operators.psd import signed_factors
from cvxmetric.proof.deadline import chunks


class HingeOperator(ABC):
    """Each A_pk is a signed sum of PSD pair matrices; |A_pk| is that sum without the signs."""

    @abstractmethod
    def __len__(self) -> int:
        """The number of hinges."""

    @property
    @abstractmethod
    def sides(self) -> tuple[int, ...]:
        """The side of each block M_k."""

    @abstractmethod
    def forward(self, factors: Sequence[Array]) -> Array:
        """A(M) at M_k = F_k F_k'."""

    @abstractmethod
    def adjoint(self, weights: Array) -> list[Array]:
        """G_k = sum_p w_p A_pk."""

    @abstractmethod
    def magnitude(self, weights: Array) -> list[Array]:
        """sum_p w_p |A_pk|, for w >= 0."""

    @abstractmethod
    def congruent(self, bases: Sequence[Array]) -> HingeOperator:
        """The operator of T_k' A_pk T_k."""

    @abstractmethod
    def take(self, rows: Indices) -> PairHinges:
        """The operator of these hinges alone."""

    def pieces(self, factors: Sequence[Array]) -> Iterator[tuple[slice, Array]]:
        """`forward` for one run of hinges after another, where all would take much memory."""
        values = self.forward(factors)
        for rows in chunks(len(values), 2):
            yield rows, values[rows]

    @abstractmethod
    def adjoint_of(self, rows: Indices, weights: Array) -> list[Array]:
        """`adjoint` of weights that are zero outside these rows."""

    def apply(self, blocks: Sequence[Array]) -> Array:
        """A(M) for any symmetric blocks."""
        positive, negative = zip(*map(signed_factors, blocks), strict=True)
        return self.forward(positive) - self.forward(negative)


@dataclass(frozen=True, eq=False)
class PairHinges(HingeOperator):
    """A_pk = sum_q mixing[p, q] B_qk over the pairs q that all blocks share.

    Where each hinge has one pair of its own, `mixing` is just its diagonal.
    """

    blocks: tuple[Differences, ...]
    mixing: Any  # a sparse matrix in CSR form, or a vector

    def __len__(self) -> int:
        return int(self.mixing.shape[0])

    @property
    def sides(self) -> tuple[int, ...]:
        return tuple(block.side for block in self.blocks)

    @cached_property
    def _transposed(self) -> Any:
        return self.mixing.T

    def forward(self, factors: Sequence[Array]) -> Array:
        used = [(B, F) for B, F in zip(self.blocks, factors, strict=True) if F.size]
        if not used:
            return np.zeros(len(self))
        return _times(self.mixing, reduce(np.add, (B.distances(F) for B, F in used)))

    def inner(self, matrices: Sequence[Array]) -> Array:
        """A(M) without factoring M, which is quicker for few hinges or a full rank."""
        each = (B.inner(M) for B, M in zip(self.blocks, matrices, strict=True))
        return _times(self.mixing, reduce(np.add, each))

    def adjoint(self, weights: Array) -> list[Array]:
        pair_weights = _times(self._transposed, weights)
        return [block.weighted_sum(pair_weights) for block in self.blocks]

    def adjoint_of(self, rows: Indices, weights: Array) -> list[Array]:
        return self.take(rows).adjoint(weights)

    def magnitude(self, weights: Array) -> list[Array]:
        pair_weights = _times(abs(self._transposed), weights)
        return [block.weighted_sum(pair_weights) for block in self.blocks]

    def row_sizes(self) -> Array:
        """sum_k tr |A_pk|, which bounds each hinge's norm."""
        return _times(abs(self.mixing), reduce(np.add, (B.traces() for B in self.blocks)))

    def linearised(self, factors: Sequence[Array]) -> tuple[Array, Callable[[Array], list[Array]]]:
        """`forward`, and the G_k F_k as a function of the weights, from one mapping."""
        each = [B.linearised(F) for B, F in zip(self.blocks, factors, strict=True)]

        def products(weights: Array) -> list[Array]:
            pair_weights = _times(self._transposed, weights)
            return [product(pair_weights) for _, product in each]

        return _times(self.mixing, reduce(np.add, (distances for distances, _ in each))), products

    def jacobian(self, factors: Sequence[Array], bases: Sequence[Array] | None = None) -> Array:
        """Row p holds the A_pk F_k, or the R_k' A_pk F_k: half the derivative of `forward`."""
        parts = []
        for k, (block, F) in enumerate(zip(self.blocks, factors, strict=True)):
            pairs = Differences(block.vectors(slice(None)))
            left = pairs if bases is None else pairs.congruent(bases[k])
            right = pairs.congruent(F).samples
            if self.mixing.ndim == 1:
                right *= self.mixing[:, None, None]
            # With one view this is an outer product, for which NumPy's matmul is slow.
            multiply = np.multiply if right.shape[1] == 1 else np.matmul
            rows = multiply(left.samples.mT, right).reshape(len(pairs), F.size)
            parts.append(rows if self.mixing.ndim == 1 else self.mixing @ rows)
        return parts[0] if len(parts) == 1 else np.hstack(parts)

    def mixed(self, table: Array) -> Array:
        """From a table with a row for each pair, that with a row for each hinge."""
        return self.mixing[:, None] * table if self.mixing.ndim == 1 else self.mixing @ table

    def scaled(self, scales: Array) -> PairHinges:
        """The operator of the s_p A_pk."""
        mixing = self.mixing * scales if self.mixing.ndim == 1 else self.mixing * scales[:, None]
        return PairHinges(self.blocks, mixing if mixing.ndim == 1 else mixing.tocsr())

    def pair_strengths(self) -> Array:
        """sum_p mixing[p, q]^2 for each pair q."""
        return _times(self._transposed * self._transposed, np.ones(len(self)))

    def congruent(self, bases: Sequence[Array]) -> PairHinges:
        mapped = (block.congruent(T) for block, T in zip(self.blocks, bases, strict=True))
        return PairHinges(tuple(mapped), self.mixing)

    def take(self, rows: Indices) -> PairHinges:
        mixing = self.mixing[rows]
        pairs = rows
        if mixing.ndim == 2:
            pairs, renumbered = np.unique(mixing.indices, return_inverse=True)
            entries = mixing.data, renumbered, mixing.indptr
            mixing = sparse.csr_array(entries, shape=(len(rows), len(pairs)))
        return PairHinges(tuple(block.take(pairs) for block in self.blocks), mixing)


def _times(mixing: Any, vector: Array) -> Array:
    return mixing * vector if mixing.ndim == 1 else mixing @ vector
