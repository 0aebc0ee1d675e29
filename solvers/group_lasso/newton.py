"""Newton steps on one weight a row, over a growing working set."""

from __future__ import annotations

from collections.abc import Generator
from contextlib import AbstractContextManager
from dataclasses import dataclass

from cvxmetric.formulations.group_lasso.problem import GroupLasso
from cvxmetric.solvers.group_lasso.search import ROUNDING, Search
from cvxmetric.solvers.solver import Candidate, Iterate, Request, Solver
from cvxmetric.solvers.threads import blas_threads_for

SMALLEST_SAFE_RATIO = 1e-10  # of lam to lam_max; below it rounding may stop the first steps


@dataclass(frozen=True)
class Newton(Solver):
    """Exact answers to the group lasso, at a cost that follows the size of the support.

    An iteration adds rows that break the dual constraint to a working set, solves the problem
    there, and measures every row of the whole problem again. With mu = lam / 2, the penalty of a
    row is ``min over v >= 0 of |a|^2 / v + mu^2 v``. For fixed weights v each view is a ridge
    regression, whose minimum is smooth and convex in v and takes projected Newton steps.

    Parameters
    ----------
    admm : bool, default True
        On a large working set, first try ADMM with Anderson's extrapolation, which factorises
        each view once where Newton's method does so at every step. Newton steps take over when
        it is slow.

    See Also
    --------
    APG : The poster's first-order method, which needs less memory for a large support.

    Notes
    -----
    Gap-safe screening (Ndiaye, Fercoq, Gramfort and Salmon, 2017) bars rows that it proves to be
    zero from coming back. The working set is limited to 4 GiB: 4,831 rows in six views.

    Examples
    --------
    >>> import cvxmetric as cm
    >>> cm.solve(cm.instance("lasso-S"), cm.solvers.Newton(), tol=1e-10).converged
    True
    """

    admm: bool = True

    solves = GroupLasso
    iteration_limit = 500

    @property
    def name(self) -> str:
        return "newton"

    def threads(self, problem: GroupLasso) -> AbstractContextManager[object]:
        return blas_threads_for(max(problem.product_flops, problem.shape[0] ** 3 / 3))

    def iterates(self, problem: GroupLasso, request: Request) -> Generator[Iterate, None, str]:
        if problem.lam >= problem.lam_max:
            yield Candidate(problem.initial_point(), steps=0)
            return ROUNDING
        safe_lam = SMALLEST_SAFE_RATIO * problem.lam_max
        start = request.x
        if problem.lam < safe_lam:
            search = Search(problem.at(safe_lam), start, request, self.admm)
            yield from search.iterates()
            start = search.candidate().x
            if problem.lam < 1e-20 * safe_lam:
                return _too_small(problem)
        reason = yield from Search(problem, start, request, self.admm).iterates()
        return _too_small(problem) if problem.lam < safe_lam else reason


def _too_small(problem: GroupLasso) -> str:
    if problem.lam == 0:
        return "at lam = 0 no rounded dual point is feasible, so no gap can be proved: raise lam"
    return (
        f"rounding hides the gap at lam = {problem.lam / problem.lam_max:.2g} lam_max: "
        "scale the views alike, or raise lam"
    )
