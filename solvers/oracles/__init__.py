"""The pieces from which a first-order method of your own is built."""

from cvxmetric.formulations.group_lasso.problem import GroupLasso, LassoVariant
from cvxmetric.formulations.hinge.problem import HingeProblem
from cvxmetric.formulations.problem import Problem
from cvxmetric.solvers.oracles.base import Oracles
from cvxmetric.solvers.oracles.hinge import HingeOracles
from cvxmetric.solvers.oracles.lasso import LassoOracles


def oracles(problem: Problem) -> Oracles:
    """The operator, a subgradient and the prox of a problem, for a method of your own.

    The problem is split as g(x) + sum_p weights_p loss(forward(x)_p - offsets_p), so that a
    proximal subgradient step is `x = o.prox(x - eta * o.subgradient(x), eta)`.

    Parameters
    ----------
    problem : Problem
        A `MetricStep` or a `GroupLasso`, a variant of either, or the problem of LMNN, HMML or MKE.

    Returns
    -------
    Oracles
        With `forward`, `adjoint` and `operator`; `subgradient`, `prox`, `loss_prox` and
        `linear_minimiser`; `whitened`; the operator's `norm`; and a count of `passes`.
    """
    if getattr(problem, "refusal", None):
        raise ValueError(problem.refusal)
    if isinstance(problem, HingeProblem):
        return HingeOracles(problem)
    if isinstance(problem, GroupLasso | LassoVariant):
        return LassoOracles(problem)
    raise ValueError(
        f"{type(problem).__name__} has no oracles: they are for M-steps, group lassos, their "
        "variants and the triplet problems"
    )
