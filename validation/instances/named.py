"""The named benchmark instances, all from the handwritten digits."""

from __future__ import annotations

from cvxmetric.datasets import load
from cvxmetric.formulations.problem import Problem
from cvxmetric.validation.instances.from_data import lasso_from_data, step_from_data

# name: (d, pairs, C times pairs)
STEPS = {
    "step-S": (10, 1_000, 1e3),
    "step-M": (20, 5_000, 1e3),
    "step-L": (30, 20_000, 1e3),
    "step-M-tight": (20, 5_000, 1e5),
}
# name: (doublets, lam / lam_max)
LASSOS = {
    f"lasso-{size}{suffix}": (doublets, ratio)
    for size, doublets in (("S", 300), ("M", 1_000))
    for suffix, ratio in (("", 0.1), ("-0.1", 0.1), ("-0.01", 0.01), ("-0.001", 0.001))
}


def instance(name: str, seed: int = 0) -> Problem:
    """A named benchmark instance, posed on the embedded handwritten digits.

    Parameters
    ----------
    name : str
        "step-S", "step-M" and "step-L" are M-steps with (d, pairs) = (10, 1,000), (20, 5,000) and
        (30, 20,000), at C = 1,000 / pairs. "step-M-tight" has a C 100 times as large. "lasso-S"
        and "lasso-M" are group lassos on 300 and 1,000 doublets at lam = 0.1 lam_max; append
        "-0.01" or "-0.001" for those ratios.
    seed : int
        Draws the pairs.

    Returns
    -------
    MetricStep or GroupLasso
    """
    if name in STEPS:
        d, pairs, total_weight = STEPS[name]
        return step_from_data(load("handwritten"), d, pairs, seed, C=total_weight / pairs)
    if name in LASSOS:
        return lasso_from_data(load("handwritten"), *LASSOS[name], seed)
    raise ValueError(f"unknown instance {name!r}; known: {', '.join([*STEPS, *LASSOS])}")
