"""Small seeded instances on which float64 is likely to go wrong. They use public names only."""

import math

import numpy as np

import cvxmetric as cm

KINDS = [
    "plain", "far row", "far groups", "nearly equal columns", "odd units", "few directions",
    "repeated rows",
]  # fmt: skip


def spoiled(rng, kind, classes, width):
    n = len(classes)
    view = rng.choice([0, 2, 20]) * rng.normal(size=(3, width))[classes] + rng.normal(
        size=(n, width)
    )
    if rng.random() < 0.2:  # whole numbers give exact ties and exact dependence
        view = np.rint(2 * view)
    if kind == "far row":
        view[-1] *= 10 ** rng.uniform(2, 20)
    elif kind == "far groups":
        view[n // 2 :] += 10 ** rng.uniform(2, 12) * rng.normal(size=width)
    elif kind == "nearly equal columns":
        view[:, -1] = view[:, 0] + 10 ** rng.uniform(-10, -1) * view[:, -1]
    elif kind == "odd units":
        view *= 10 ** rng.uniform(-6, 6, size=width if rng.random() < 0.7 else 1)
    elif kind == "few directions":
        mixing = rng.normal(size=(max(width // 2, 1), width))
        view = view[:, : len(mixing)] @ (np.rint(2 * mixing) if rng.random() < 0.5 else mixing)
    elif kind == "repeated rows":
        view = view[np.arange(n) % max(n - 2, 1)]
    return view


def hard_data(rng, widths):
    """(kind, views, pairs, labels, the views' common unit)."""
    n, kind = int(rng.choice([3, 4, 8, 16])), KINDS[rng.integers(len(KINDS))]
    classes, count = rng.integers(3, size=n), rng.choice([1, 2, 3, 6, 12, 30])
    unit = 10 ** rng.uniform(-30, 30) if rng.random() < 0.2 else 1.0
    views = [unit * spoiled(rng, kind, classes, width) for width in widths]
    # Half the time the far rows are paired only among themselves, or not at all.
    apart = kind.startswith("far") and rng.random() < 0.5
    size = n if not apart else n - 1 if kind == "far row" else max(n // 2, 2)
    first = rng.integers(size, size=count)
    pairs = np.column_stack([first, (first + rng.integers(1, size, size=count)) % size])
    if apart and kind == "far groups":
        pairs[::2] = n - 1 - pairs[::2]
    labels = np.where(classes[pairs[:, 0]] == classes[pairs[:, 1]], 1.0, -1.0)
    if rng.random() < 0.15:  # a pair again, with the opposite label
        pairs, labels = np.r_[pairs, pairs[:1]], np.r_[labels, -labels[:1]]
    return kind, views, pairs, labels, unit


def hard_step(seed):
    """(kind, problem), with mu = 0, mu = beta, vast C and barely feasible eq. 3 among them."""
    rng = np.random.default_rng([seed, 10])
    d = int(rng.choice([1, 2, 3, 5]))
    kind, views, pairs, labels, unit = hard_data(rng, [d] * rng.integers(1, 3))
    C = math.inf if rng.random() < 0.35 else 10 ** rng.uniform(-4, rng.choice([4, 16])) / unit**2
    mu, beta = [(0.5, 1.5), (0.5, 1.5), (0.0, 1.0), (1.0, 1.0), (2.0, 1.0), (1e-3, 1e3)][
        rng.integers(6)
    ]
    if math.isinf(C) and rng.random() < 0.25:
        # The first pair in both roles is feasible from mu = beta on.
        pairs, labels = np.r_[pairs, pairs[:1]], np.r_[labels, -labels[:1]]
        mu, kind = beta * (1 + rng.choice([-1, 1]) * 10 ** rng.uniform(-12, -3)), f"{kind}, barely"
    alpha = rng.choice([0, 0.1, 0.5, 0.5, 0.9, 1])
    return kind, cm.MetricStep(views, pairs, labels, mu, beta, C, alpha)


def hard_lasso(seed):
    """(kind, problem), with lam from 1e-10 to 3 times lam_max."""
    rng = np.random.default_rng([seed, 11])
    kind, views, pairs, labels, _ = hard_data(rng, rng.choice([1, 2, 3, 5], rng.integers(1, 4)))
    z = -labels if rng.random() < 0.7 else (1 - labels) / 2
    kernels = [np.inner(u, u) ** 2 for u in (v[pairs[:, 0]] - v[pairs[:, 1]] for v in views)]
    correlations = np.column_stack([K @ z for K in kernels])
    lam_max = 2 * max(math.hypot(*row) for row in correlations) or 1.0
    lam = lam_max * 10 ** rng.uniform(rng.choice([-4, -10]), 0.5)
    if rng.random() < 0.7:
        return kind, cm.GroupLasso.from_doublets(views, pairs, z, lam)
    tilt = 1 + rng.choice([0, 1e-7, 0.5]) * np.triu(np.ones_like(kernels[0]))
    return kind, cm.GroupLasso([K * tilt for K in kernels], z, lam)


METHODS = [
    "LMNN", "HMML", "MKE", "LM3L", "ITML", "PMML", "LDML", "MMC", "GMML", "WeightedGMML", "EMGMML",
    "MWH",
]  # fmt: skip


def hard_method(method, seed, with_view_weights=False):
    """(kind, the problem of a comparison method), or None if it refuses such data."""
    rng = np.random.default_rng([seed, 12])
    kind = KINDS[seed % len(KINDS)]
    classes = np.arange(9) % 3
    views = [spoiled(rng, kind, classes, width) for width in (2, 2)]
    pairs = np.column_stack(np.triu_indices(9, 1))[::2]
    labels = np.where(classes[pairs[:, 0]] == classes[pairs[:, 1]], 1, -1)
    neighbours = np.column_stack([np.arange(9), (np.arange(9) + 3) % 9])
    try:
        if method in ("LMNN", "HMML"):
            data = np.hstack(views) if method == "LMNN" else views
            problem = getattr(cm, f"{method}Problem")(data, neighbours, classes, ridge=1e-3)
        elif method == "MKE":
            problem = cm.MKEProblem(views, neighbours, classes, beta=100.0)
        elif method == "WeightedGMML":
            from cvxmetric.formulations.gmml.problem import WeightedGMMLProblem

            problem = WeightedGMMLProblem(views, pairs, labels, t=0.3)
        else:
            problem = getattr(cm, f"{method}Problem")(views, pairs, labels)
    except ValueError:
        return None
    return kind, problem.uniform if method == "LM3L" and not with_view_weights else problem
