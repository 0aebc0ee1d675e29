"""The linear map inside the hinges: A(M)_p = sum_k <A_pk, M_k>, never stored per hinge."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np
from scipy import sparse

from cvxmetric.formulations.checks import Array, Indices
from cvxmetric.formulations.operators.differences import Differences
from cvxmetric.formulations.operators.psd import signed_factors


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
        yield slice(0, len(self)), self.forward(factors)

    def adjoint_of(self, rows: Indices, weights: Array) -> list[Array]:
        """`adjoint` of weights that are zero outside these rows."""
        return self.adjoint(np.bincount(rows, weights, len(self)))

    def adjoint_product(self, weights: Array, factors: Sequence[Array]) -> list[Array]:
        """G_k F_k."""
        return [G @ F for G, F in zip(self.adjoint(weights), factors, strict=True)]

    def apply(self, blocks: Sequence[Array]) -> Array:
        """A(M) for any symmetric blocks."""
        positive, negative = zip(*map(signed_factors, blocks), strict=True)
        return self.forward(positive) - self.forward(negative)


@dataclass(frozen=True, eq=False)
class PairHinges(HingeOperator):
    """A_pk = sum_q mixing[p, q] B_qk over the pairs q that all blocks share."""

    blocks: tuple[Differences, ...]
    mixing: sparse.csr_array

    def __len__(self) -> int:
        return int(self.mixing.shape[0])

    @property
    def sides(self) -> tuple[int, ...]:
        return tuple(block.side for block in self.blocks)

    @cached_property
    def _unmixing(self) -> sparse.csc_array:
        return self.mixing.T

    def forward(self, factors: Sequence[Array]) -> Array:
        used = [(B, F) for B, F in zip(self.blocks, factors, strict=True) if F.size]
        if not used:
            return np.zeros(len(self))
        return self.mixing @ reduce(np.add, (B.congruent(F).traces() for B, F in used))

    def adjoint(self, weights: Array) -> list[Array]:
        pair_weights = self._unmixing @ weights
        return [block.weighted_sum(pair_weights) for block in self.blocks]

    def adjoint_of(self, rows: Indices, weights: Array) -> list[Array]:
        pair_weights = self.mixing[rows].T @ weights
        return [block.weighted_sum(pair_weights) for block in self.blocks]

    def magnitude(self, weights: Array) -> list[Array]:
        pair_weights = weights @ abs(self.mixing)
        return [block.weighted_sum(pair_weights) for block in self.blocks]

    def adjoint_product(self, weights: Array, factors: Sequence[Array]) -> list[Array]:
        pair_weights = self._unmixing @ weights
        return [
            block.weighted_product(pair_weights, factor)
            for block, factor in zip(self.blocks, factors, strict=True)
        ]

    def linearised(self, factors: Sequence[Array]) -> tuple[Array, Callable[[Array], list[Array]]]:
        """`forward`, and `adjoint_product` as a function of the weights, from one mapping."""
        mapped = [B.congruent(F) for B, F in zip(self.blocks, factors, strict=True)]

        def products(weights: Array) -> list[Array]:
            shares = self._unmixing @ weights
            return [B.mapped_product(shares, Z) for B, Z in zip(self.blocks, mapped, strict=True)]

        distances = sum((Z.traces() for Z in mapped if Z.side), np.zeros(self.mixing.shape[1]))
        return self.mixing @ distances, products

    def congruent(self, bases: Sequence[Array]) -> PairHinges:
        mapped = (block.congruent(T) for block, T in zip(self.blocks, bases, strict=True))
        return PairHinges(tuple(mapped), self.mixing)

    def take(self, rows: Indices) -> PairHinges:
        kept = self.mixing[rows]
        used, renumbered = kept.indices, np.arange(kept.nnz, dtype=kept.indices.dtype)
        if not (used[1:] > used[:-1]).all():  # one pair a hinge, in order, needs no sorting
            used, renumbered = np.unique(used, return_inverse=True)
        mixing = sparse.csr_array(
            (kept.data, renumbered, kept.indptr), shape=(len(rows), len(used))
        )
        return PairHinges(tuple(block.take(used) for block in self.blocks), mixing)

    def inner(self, matrices: Sequence[Array]) -> Array:
        """A(M) without factoring M, which is quicker for few hinges or a full rank."""
        return self.mixing @ sum(B.inner(M) for B, M in zip(self.blocks, matrices, strict=True))

    def row_sizes(self) -> Array:
        """sum_k tr |A_pk|, which bounds each hinge's norm."""
        return abs(self.mixing) @ sum(block.traces() for block in self.blocks)
