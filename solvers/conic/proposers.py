"""Clarabel and HiGHS, called directly on a conic form. What they say of their answers is ignored.

Clarabel is an interior-point method (Goulart and Chen, 2024), and HiGHS runs the dual simplex
method (Huangfu and Hall, 2018).
"""

from __future__ import annotations

import math
from collections.abc import Generator, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from cvxmetric.formulations.checks import Array
from cvxmetric.formulations.conic import ConicProblem
from cvxmetric.formulations.conic.faces import Face
from cvxmetric.formulations.conic.form import ConicForm
from cvxmetric.proof.conic.cones import Kind, side_of, triangle_places
from cvxmetric.proof.conic.equations import gram_matrix
from cvxmetric.proof.deadline import interruptibly
from cvxmetric.solvers.conic.offers import Offers
from cvxmetric.solvers.solver import Candidate, Iterate, Request, Solver
from cvxmetric.solvers.threads import blas_threads_for

MOST_FILL = 10  # times the entries of Z, that Z'Z may have in a quadratic objective
TIGHTEST = 1e-12  # of Clarabel's tolerances
MOST_ITERATIONS = 200  # Clarabel's own default


@dataclass(frozen=True)
class _Proposer(Solver):
    solves = ConicProblem

    def threads(self, problem: ConicProblem) -> AbstractContextManager[object]:
        return blas_threads_for(problem.form.A.nnz * 1e3)


@dataclass(frozen=True)
class Clarabel(_Proposer):
    name = "clarabel"
    iteration_limit = 3 * MOST_ITERATIONS

    def iterates(self, problem: ConicProblem, request: Request) -> Generator[Iterate, None, str]:
        offers, form = Offers(problem, request.tol), problem.form
        with request.building():
            posed = _Quadratic(form)
        first = min(max(request.tol / 1000, 100 * TIGHTEST), 1e-8)
        for tolerance in (first, TIGHTEST):
            answer = posed.solved(tolerance, request)
            if "PrimalInfeasible" in answer.status:
                yield from offers.conflict(answer.y, answer.steps)
            elif "DualInfeasible" in answer.status:
                yield from self._unbounded(offers, answer, request)
            else:
                yield from offers.answer(answer.x, answer.y, answer.steps)
            if answer.status != "Solved" or offers.upper - offers.lower == math.inf:
                break
        return "Clarabel's answer could not be proved"

    def _unbounded(self, offers: Offers, answer: _Answer, request: Request) -> Iterator[Candidate]:
        """A ray proves nothing without a feasible point, which a cost of zero gives."""
        form = offers.problem.form
        feasible = _Quadratic(replace(form, c=0 * form.c)).solved(1e-9, request)
        if "PrimalInfeasible" in feasible.status:
            yield from offers.conflict(feasible.y, answer.steps)
        elif np.isfinite(feasible.x).all():
            yield replace(offers.point(feasible.x, 0 * form.b), ray=answer.x, steps=answer.steps)


class _Answer(NamedTuple):
    status: str
    x: Array
    y: Array
    steps: int


class _Quadratic:
    """A conic form in Clarabel's terms, with the squares that only the cost holds moved into it.

    Such a cone is 2 u v >= |z|^2, where v is constant and u is a column that nothing else holds.
    """

    def __init__(self, whole: ConicForm) -> None:
        self.whole, A = whole, whole.A
        first = whole.starts[whole.kinds == Kind.ROTATED]
        sizes, lengths = whole.sizes[whole.kinds == Kind.ROTATED], np.diff(A.indptr)
        is_plain = (lengths[first] == 1) & (lengths[first + 1] == 0) & (whole.b[first + 1] > 0)
        first, sizes = first[is_plain], sizes[is_plain]
        columns, scales = A.indices[A.indptr[first]], A.data[A.indptr[first]]
        is_lone = (np.diff(whole.transposed.indptr)[columns] == 1) & (whole.c[columns] * scales > 0)
        self.first, self.columns, self.scales = first[is_lone], columns[is_lone], scales[is_lone]
        self.owners = np.repeat(np.arange(len(self.first)), sizes[is_lone] - 2)
        shifts = self.first + 2 - (np.cumsum(sizes[is_lone] - 2) - (sizes[is_lone] - 2))
        self.squared = np.arange(len(self.owners)) + shifts[self.owners]
        self.prices = whole.c[self.columns] / self.scales  # of each u
        self.weights = (self.prices / whole.b[self.first + 1])[self.owners]  # of each z^2 / 2
        is_kept = np.ones(len(whole.b), dtype=bool)
        is_kept[self.first] = is_kept[self.first + 1] = is_kept[self.squared] = False
        self.face = Face.of(whole, is_kept, dual=True)
        self.free = np.setdiff1d(np.arange(len(whole.c)), self.columns)

    def _data(self) -> tuple[Any, Array, Any, Array, list[Any]]:
        import clarabel

        whole, form = self.whole, self.face.form
        Z, constants = whole.A[self.squared][:, self.free], whole.b[self.squared]
        lengths = np.diff(Z.indptr).astype(float)
        fill = min(np.sum(lengths**2), len(np.unique(Z.indices)) ** 2)
        # A long row gets a variable of its own.
        is_long = (lengths > MOST_FILL) & (fill > MOST_FILL * Z.nnz)
        short, weights = Z[~is_long], self.weights[~is_long]
        P = gram_matrix((sparse.diags_array(np.sqrt(weights)) @ short).T.tocsr())
        P = sparse.block_diag([sparse.triu(P), sparse.diags_array(self.weights[is_long])])
        q = whole.c[self.free] + (weights * constants[~is_long]) @ short
        self.turn, cones = _cones(form)
        count = int(is_long.sum())
        A = sparse.block_array(
            [[-(self.turn @ form.A)[:, self.free], None], [-Z[is_long], sparse.eye_array(count)]]
        )
        b = np.append(self.turn @ form.b, constants[is_long])
        cones += [clarabel.ZeroConeT(count)] * bool(count)
        return sparse.csc_matrix(P), np.append(q, np.zeros(count)), sparse.csc_matrix(A), b, cones

    def solved(self, tolerance: float, request: Request) -> _Answer:
        import clarabel

        settings = clarabel.DefaultSettings()
        settings.verbose = settings.presolve_enable = settings.chordal_decomposition_enable = False
        settings.tol_gap_abs = settings.tol_gap_rel = settings.tol_feas = tolerance
        settings.max_iter = int(min(request.iterations_left, MOST_ITERATIONS))
        settings.time_limit = max(request.seconds_left, 1e-3)
        data = self._data()
        try:
            result = interruptibly(
                lambda: clarabel.DefaultSolver(*data, settings).solve(), data[2].nnz
            )
        except BaseException as error:
            if type(error).__name__ != "PanicException":  # Rust's, which derives from no Exception
                raise
            raise np.linalg.LinAlgError(str(error)) from None
        whole, status = self.whole, str(result.status)
        x = np.zeros(len(whole.c))
        x[self.free] = result.x[: len(self.free)]
        y = self.face.extended(np.array(result.z[: len(self.face.rows)]) @ self.turn, len(whole.b))
        if "Infeasible" not in status:
            z = whole.A[self.squared] @ x + whole.b[self.squared]
            v = whole.b[self.first + 1]
            u = np.bincount(self.owners, z * z, len(v)) / (2 * v)
            x[self.columns] = (u - whole.b[self.first]) / self.scales
            y[self.first], y[self.first + 1] = self.prices, self.prices * u / v
            y[self.squared] = -self.weights * z
        return _Answer(status, x, y, result.iterations)


def _cones(form: ConicForm) -> tuple[sparse.csr_array, list[Any]]:
    """The map from the form's slacks to Clarabel's, and Clarabel's cones."""
    import clarabel

    count = len(form.b)
    sources, factors = np.arange(count), np.ones(count)
    is_linear = form.kinds <= Kind.NONNEGATIVE
    begins = np.flatnonzero(~is_linear | (np.diff(form.kinds, prepend=-1) != 0))
    starts, cones = form.starts[begins], []
    for k, start, size in zip(begins, starts, np.diff(starts, append=count).tolist(), strict=True):
        match form.kinds[k]:
            case Kind.ZERO:
                cones.append(clarabel.ZeroConeT(size))
            case Kind.NONNEGATIVE:
                cones.append(clarabel.NonnegativeConeT(size))
            case Kind.SECOND_ORDER | Kind.ROTATED:
                cones.append(clarabel.SecondOrderConeT(size))
            case Kind.EXPONENTIAL:
                cones.append(clarabel.ExponentialConeT())
            case Kind.POWER:
                cones.append(clarabel.PowerConeT(float(form.alphas[k])))
            case Kind.SEMIDEFINITE:  # by columns, and with sqrt(2) off the diagonal
                i, j = np.tril_indices(side_of(size))
                sources[start : start + size] = start + triangle_places(side_of(size))[i, j]
                factors[start : start + size] = np.where(i == j, 1.0, math.sqrt(2))
                cones.append(clarabel.PSDTriangleConeT(side_of(size)))
    # 2 u v >= |z|^2 is u + v >= |(u - v, sqrt(2) z)|.
    u, half = form.starts[form.kinds == Kind.ROTATED], math.sqrt(0.5)
    factors[u], factors[u + 1] = half, -half
    rows, columns = np.r_[np.arange(count), u, u + 1], np.r_[sources, u + 1, u]
    entries = np.r_[factors, np.full(2 * len(u), half)]
    return sparse.csr_array((entries, (rows, columns)), (count, count)), cones


@dataclass(frozen=True)
class Highs(_Proposer):
    name = "highs"
    iteration_limit = 10_000_000

    def iterates(self, problem: ConicProblem, request: Request) -> Generator[Iterate, None, str]:
        import highspy

        form = problem.form
        highs: Any = highspy.Highs()  # its annotations lack `getDualRay`
        options = {
            "output_flag": False,
            "small_matrix_value": 1e-12,  # the least that it takes
            "large_matrix_value": math.inf,
            "primal_feasibility_tolerance": 1e-9,
            "dual_feasibility_tolerance": 1e-9,
            "simplex_iteration_limit": int(request.iterations_left),
            "time_limit": max(request.seconds_left, 1e-3),
        }
        for name, value in options.items():
            highs.setOptionValue(name, value)
        free, A = np.full(len(form.c), np.inf), form.A
        highs.addCols(len(free), form.c, -free, free, 0, [], [], [])
        upper = np.where(form.equalities, -form.b, np.inf)
        highs.addRows(len(upper), -form.b, upper, A.nnz, A.indptr[:-1], A.indices, A.data)
        interruptibly(highs.run, A.nnz)
        steps, solution = max(highs.getInfo().simplex_iteration_count, 0), highs.getSolution()
        offers, status = Offers(problem, request.tol), highs.getModelStatus()
        if status == highspy.HighsModelStatus.kOptimal:
            x, y = np.array(solution.col_value), np.array(solution.row_dual)
            yield from offers.answer(x, y, steps)
        elif status == highspy.HighsModelStatus.kInfeasible:
            *_, ray = interruptibly(highs.getDualRay, A.nnz)
            yield from offers.conflict(np.array(ray), steps)
        else:
            yield Candidate(None, steps=steps)
        return "HiGHS's answer could not be proved"
