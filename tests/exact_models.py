"""CVXPY models whose optima are known from theory, and a small problem of each kind of ours."""

import itertools
import math

import cvxpy as cp
import numpy as np

import cvxmetric as cm


def gradient_descent(steps):
    """The largest f(x_N) - f* of a convex f with a 1-Lipschitz gradient, from |x_0 - x*| <= 1."""
    G, f = cp.Variable((steps + 2,) * 2, PSD=True, name="G"), cp.Variable(steps + 1, name="f")
    start, *gradients = np.eye(steps + 2)
    points = [(start - sum(gradients[:k]), g, f[k]) for k, g in enumerate(gradients)]
    points.append((0 * start, 0 * start, 0))
    constraints = [G[0, 0] <= 1]
    for (x, g, value), (y, h, other) in itertools.permutations(points, 2):
        constraints.append(value >= other + h @ G @ (x - y) + (g - h) @ G @ (g - h) / 2)
    return cp.Problem(cp.Maximize(f[-1]), constraints)


def lovasz(count, edges):
    X = cp.Variable((count, count), PSD=True, name="X")
    return cp.Problem(cp.Maximize(cp.sum(X)), [cp.trace(X) == 1, *(X[e] == 0 for e in edges)])


def petersen():
    sets = list(itertools.combinations(range(5), 2))
    pairs = itertools.combinations(range(10), 2)
    return lovasz(10, [(i, j) for i, j in pairs if not set(sets[i]) & set(sets[j])])


def pentagon():
    return lovasz(5, [(k, (k + 1) % 5) for k in range(5)])


def quartic():
    """The largest t for which x^4 - 3 x^2 + 1 - t is a sum of squares."""
    Q, t = cp.Variable((3, 3), PSD=True, name="Q"), cp.Variable(name="t")
    sums = [sum(Q[i, k - i] for i in range(3) if 0 <= k - i < 3) for k in range(5)]
    return cp.Problem(cp.Maximize(t), [cp.hstack(sums) == cp.hstack([1 - t, 0, -3, 0, 1])])


def delsarte(length, distance):
    def krawtchouk(k, x):
        return sum((-1) ** j * math.comb(x, j) * math.comb(length - x, k - j) for j in range(k + 1))

    K = np.array([[krawtchouk(k, x) for x in range(length + 1)] for k in range(length + 1)])
    A = cp.Variable(length + 1, nonneg=True, name="A")
    return cp.Problem(cp.Maximize(cp.sum(A)), [A[0] == 1, A[1:distance] == 0, K @ A >= 0])


def own_problems():
    X = np.random.default_rng(0).normal(size=(8, 2))
    views, pairs = [X, X**2], [(i, (i + 1) % 8) for i in range(8)]
    y, near, classes = [1, -1] * 4, [(i, (i + 2) % 8) for i in range(8)], [0, 1] * 4
    step, lasso = cm.MetricStep(views, pairs, y), cm.GroupLasso.from_doublets(views, pairs, y, 1)
    caps = [cm.penalties.SpectralCap(0.5), cm.penalties.RowNorms(0.1)]
    weights = np.arange(8) / 3
    return {
        "step": step,
        "variant": step.variant(cm.losses.SquaredHinge(), [cm.penalties.L1(0.1)]),
        "Huber": step.variant(cm.losses.Huber(0.3), caps, weights, thresholds=weights + 1),
        "logistic": step.variant(cm.losses.Logistic(), [cm.penalties.Frobenius(0.5)]),
        "hard": cm.MetricStep(views, pairs[:2], y[:2], beta=0.6, C=math.inf).variant(
            weights=[0, 2]
        ),
        "lasso": lasso.variant(weights=[math.inf, *weights[1:]], psd=True),
        "LMNN": cm.LMNNProblem(X, near, classes, mu=0.3, ridge=0.01),
        "HMML": cm.HMMLProblem(views, near, classes),
        "MKE": cm.MKEProblem(views, near, classes),
        "ITML": cm.ITMLProblem([X], pairs, y, gamma=0.7),
        "LDML": cm.LDMLProblem([X], pairs, y),
        "PMML": cm.PMMLProblem(views, pairs, y),
    }
