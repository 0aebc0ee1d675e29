"""How problems are solved: one driver, one judge, the conic references, and a folder a family."""

import lazy_loader

from cvxmetric.solvers import (  # noqa: F401  (each registers its solvers)
    conic,
    exact,
    gmml,
    group_lasso,
    hierarchical,
    hinge,
    lm3l,
    logdet,
    mmc,
    mwh,
    stochastic,
    variants,
)

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
