"""CVXPY models of many kinds, none with a dual written. Each takes a seed and a size."""

import cvxpy as cp
import numpy as np

import cvxmetric as cm

LISTED, DEGENERATE = {}, {}


def into(table):
    return lambda model: table.setdefault(model.__name__, model)


def regression(seed, size):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(4 * size, size))
    y = X @ (rng.normal(size=size) * (rng.random(size) < 0.5)) + rng.normal(size=len(X))
    return X, y, cp.Variable(size, name="w")


def laplacian(seed, size):
    W = np.triu(np.random.default_rng(seed).random((size, size)) < 0.5, 1).astype(float)
    return np.diag((W + W.T).sum(axis=0)) - W - W.T


@into(LISTED)
def lasso(seed=0, size=8):
    X, y, w = regression(seed, size)
    return cp.Problem(cp.Minimize(cp.sum_squares(X @ w - y) / 2 + 3 * cp.norm1(w)))


@into(LISTED)
def svm(seed=0, size=8):
    (X, y, w), b = regression(seed, size), cp.Variable(name="b")
    hinges = cp.pos(1 - cp.multiply(np.sign(y), X @ w + b))
    return cp.Problem(cp.Minimize(cp.sum_squares(w) / 2 + cp.sum(hinges)))


@into(LISTED)
def logistic(seed=0, size=8):
    X, y, w = regression(seed, size)
    losses = cp.logistic(-cp.multiply(np.sign(y), X @ w))
    return cp.Problem(cp.Minimize(cp.sum(losses) + 0.5 * cp.norm1(w)))


@into(LISTED)
def max_cut(seed=0, size=14):
    X = cp.Variable((size, size), PSD=True, name="X")
    return cp.Problem(cp.Maximize(cp.trace(laplacian(seed, size) @ X) / 4), [cp.diag(X) == 1])


@into(LISTED)
def completion(seed=0, size=7):
    rng = np.random.default_rng(seed)
    M, seen = (
        rng.normal(size=(size, 2)) @ rng.normal(size=(2, size)),
        rng.random((size, size)) < 0.6,
    )
    X = cp.Variable((size, size), name="X")
    return cp.Problem(cp.Minimize(cp.normNuc(X)), [cp.multiply(seen, X) == seen * M])


@into(LISTED)
def graphical_lasso(seed=0, size=5):
    S, P = np.cov(regression(seed, size)[0].T), cp.Variable((size, size), symmetric=True, name="P")
    return cp.Problem(cp.Maximize(cp.log_det(P) - cp.trace(S @ P) - 0.1 * cp.sum(cp.abs(P))))


@into(LISTED)
def linear(seed=0, size=8):
    rng, x = np.random.default_rng(seed), cp.Variable(3 * size, name="x")
    A = rng.normal(size=(size, x.size))
    return cp.Problem(
        cp.Minimize(rng.random(x.size) @ x), [A @ x == A @ rng.random(x.size), x >= 0]
    )


@into(LISTED)
def power_cone(seed=0, size=8):
    rng = np.random.default_rng(seed)
    x, y, z = (cp.Variable(size, name=name) for name in "xyz")
    constraints = [cp.PowCone3D(x, y, z, rng.uniform(0.1, 0.9, size)), cp.sum(x + 2 * y) <= 3]
    return cp.Problem(cp.Maximize(cp.sum(z)), constraints)


@into(LISTED)
def capped_step(seed=0, size=0):
    step = cm.instance("step-S").to_cvxpy()
    return cp.Problem(step.objective, [*step.constraints, cp.diag(step.var_dict["M"]) <= 1])


@into(DEGENERATE)
def split_variable(seed=0, size=6):
    X, y, _ = regression(seed, size)
    u, v = cp.Variable(size, nonneg=True, name="u"), cp.Variable(size, nonneg=True, name="v")
    return cp.Problem(cp.Minimize(cp.norm1(X @ (u - v) - y)))


@into(DEGENERATE)
def unused_entries(seed=0, size=6):
    X, y, w = regression(seed, size)
    return cp.Problem(cp.Minimize(cp.norm(X[:, 2:] @ w[2:] - y)), [w[0] >= 1])


@into(DEGENERATE)
def zero_weight(seed=0, size=6):
    X, y, w = regression(seed, size)
    idle = (
        cp.norm1(w) + cp.sum_squares(w) + cp.norm(w) + cp.sum(cp.exp(w)) + cp.lambda_max(cp.diag(w))
    )
    return cp.Problem(
        cp.Minimize(cp.sum_squares(X @ w - y) + cp.Parameter(value=0, nonneg=True) * idle)
    )


@into(DEGENERATE)
def one_hot_and_intercept(seed=0, size=6):
    (X, y, w), b = regression(seed, size), cp.Variable(name="b")
    groups = np.eye(size)[np.arange(len(X)) % size]
    return cp.Problem(cp.Minimize(cp.sum(cp.huber(groups @ w + b - y))))


@into(DEGENERATE)
def softmax(seed=0, size=4):
    rng, W = np.random.default_rng(seed), cp.Variable((size, 3), name="W")
    scores, labels = (
        rng.normal(size=(10 * size, size)) @ W,
        np.eye(3)[rng.integers(3, size=10 * size)],
    )
    b = cp.Variable((1, 3), name="b")
    scores += np.ones((10 * size, 1)) @ b
    loss = cp.sum(cp.log_sum_exp(scores, axis=1)) - cp.sum(cp.multiply(labels, scores))
    return cp.Problem(cp.Minimize(loss + cp.sum_squares(W)))


@into(DEGENERATE)
def transport(seed=0, size=6):
    P, costs = (
        cp.Variable((size, size), nonneg=True, name="P"),
        np.random.default_rng(seed).random((size, size)),
    )
    return cp.Problem(
        cp.Minimize(cp.sum(cp.multiply(costs, P))), [P.sum(axis=0) == 1, P.sum(axis=1) == 1]
    )


@into(DEGENERATE)
def more_columns_than_rows(seed=0, size=6):
    X, y, _ = regression(seed, size)
    w = cp.Variable(len(X), name="w")
    return cp.Problem(cp.Minimize(cp.norm(X.T @ w - y[:size]) + 1))


@into(DEGENERATE)
def unsymmetric_matrix(seed=0, size=6):
    X = cp.Variable((size, size), name="X")
    return cp.Problem(cp.Maximize(cp.trace(laplacian(seed, size) @ X)), [X >> 0, cp.diag(X) == 1])


@into(DEGENERATE)
def embedding(seed=0, size=6):
    """A Gram matrix from distances, which leave its translation free."""
    points, G = (
        np.random.default_rng(seed).normal(size=(size, 2)),
        cp.Variable((size, size), PSD=True, name="G"),
    )
    i, j = np.triu_indices(size, 1)
    measured = np.abs(points[i] - points[j]).sum(axis=1) ** 2
    return cp.Problem(cp.Minimize(cp.norm1(G[i, i] + G[j, j] - 2 * G[i, j] - measured)))


@into(DEGENERATE)
def no_primal_interior(seed=0, size=6):
    X, y, w = regression(seed, size)
    return cp.Problem(
        cp.Minimize(cp.sum_squares(X @ w - y)), [cp.sum(w) >= 1, cp.sum(w) <= 1, w >= 0]
    )


def every_symmetric_cone(sense=cp.Maximize):
    """Apart from each other: 5 + 2 + 1 - 1/4 and a constant 10, at x = (3, 4), X = all ones."""
    x, X, t = (
        cp.Variable(2, name="x"),
        cp.Variable((2, 2), PSD=True, name="X"),
        cp.Variable(name="t"),
    )
    gain = (0.6 * x[0] + 0.8 * x[1]) + cp.trace(X) + X[0, 1] - (cp.square(t) - t + 0.5) + 10
    objective = gain if sense is cp.Maximize else -gain + 30
    return cp.Problem(sense(objective), [cp.norm(x) <= 5, cp.diag(X) == 1])
