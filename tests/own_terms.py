"""Terms as a user would write them, and small problems to try them on."""

from dataclasses import dataclass

import cvxpy as cp
import numpy as np

import cvxmetric as cm


@dataclass
class Pinball(cm.losses.Loss):
    """Two-sided, so its multipliers can be negative."""

    tau: float

    def value(self, r):
        return np.maximum(r, -self.tau * r)

    def prox(self, r, step):
        return r - np.clip(r, -self.tau * step, step)

    def conjugate(self, s):
        return np.where((-self.tau <= s) & (s <= 1), 0.0, np.inf)

    def expression(self, r):
        return cp.maximum(r, -self.tau * r)


class Nuclear(cm.penalties.Penalty):
    """Its prox mixes all entries."""

    def __init__(self, rho):
        self.rho = rho

    def value(self, x):
        return self.rho * np.linalg.norm(x, "nuc")

    def prox(self, x, step):
        left, values, right = np.linalg.svd(x, full_matrices=False)
        return left * np.maximum(values - step * self.rho, 0) @ right

    def conjugate(self, z):
        return 0.0 if np.linalg.norm(z, 2) <= self.rho else np.inf

    def expression(self, x):
        return self.rho * cp.normNuc(x)


class Nonnegative(cm.penalties.Penalty):
    """A constraint."""

    entrywise = True

    def value(self, x):
        return 0.0 if x.min() >= 0 else np.inf

    def prox(self, x, step):
        return np.maximum(x, 0)

    def conjugate(self, z):
        return 0.0 if z.max() <= 0 else np.inf

    def expression(self, x):
        return x >= 0


@dataclass
class LogDet(cm.penalties.Penalty):
    """Infinite at zero, and not bounded below."""

    rho: float

    symmetric = True

    def value(self, x):
        values = np.linalg.eigvalsh(x)
        return -self.rho * np.log(values).sum() if values[0] > 0 else np.inf

    def prox(self, x, step):
        values, vectors = np.linalg.eigh(x)
        larger = (np.abs(values) + np.sqrt(values**2 + 4 * step * self.rho)) / 2
        return vectors * np.where(values > 0, larger, step * self.rho / larger) @ vectors.T

    def conjugate(self, z):
        return LogDet.value(self, -z / self.rho) - self.rho * len(z)

    def expression(self, x):
        return -self.rho * cp.log_det(x)


def small_step(seed=0, C=1.0, d=4, count=40):
    """Two noisy views of three classes."""
    rng = np.random.default_rng(seed)
    classes = np.arange(30) % 3
    centres = rng.normal(size=(3, d))[classes]
    views = [(centres + 0.5 * rng.normal(size=centres.shape)) / d for _ in range(2)]
    first = rng.integers(30, size=count)
    pairs = np.column_stack([first, (first + rng.integers(1, 30, size=count)) % 30])
    return cm.MetricStep(views, pairs, np.where(np.equal(*classes[pairs.T]), 1, -1), C=C)


def small_lasso(seed=0, ratio=0.002, widths=(3, 5, 30), count=24):
    """The last view has more features than there are doublets."""
    rng = np.random.default_rng(seed)
    step = small_step(seed, d=max(widths), count=count)
    views = [step.views[0][:, rng.permutation(step.d)[:w]] * step.d / np.sqrt(w) for w in widths]
    lasso = cm.GroupLasso.from_doublets(views, step.pairs, -step.labels, 1.0)
    return lasso.at(ratio * lasso.lam_max)
