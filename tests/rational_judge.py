"""Every claim of a solution, checked in exact rationals. It shares no code with the package.

Logarithms and roots are taken to 120 digits.
"""

import math
from decimal import Decimal, localcontext
from fractions import Fraction
from itertools import combinations

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit

exact = np.frompyfunc(Fraction, 1, 1)


def _in_decimals(method):
    def function(value):
        with localcontext(prec=120, Emax=10**15, Emin=-(10**15)):
            value = Fraction(value)
            return Fraction(getattr(Decimal(value.numerator) / value.denominator, method)())

    return function


log, exp, sqrt = map(_in_decimals, ("ln", "exp", "sqrt"))


def pivots(matrix):
    """The pivots of a symmetric matrix, or None if it is not PSD."""
    A, found = np.array(matrix, dtype=object), []
    while len(A):
        if A[0, 0] < 0 or (A[0, 0] == 0 and A[0].any()) or (A[0] != A[:, 0]).any():
            return None
        found.append(A[0, 0])
        A = A[1:, 1:] - np.outer(A[1:, 0], A[0, 1:]) / (A[0, 0] or Fraction(1))
    return found


def inverse(matrix):
    n = len(matrix)
    A = np.hstack([matrix, exact(np.eye(n))])
    for k in range(n):
        A[k] = A[k] / A[k, k]
        A -= np.outer(A[:, k] * (np.arange(n) != k), A[k])
    return A[:, n:]


def differences(view, pairs):
    rows = exact(view)
    return rows[pairs[:, 0]] - rows[pairs[:, 1]]


def forms(view, pairs, M):
    u = differences(view, pairs)
    return (u.dot(exact(M)) * u).sum(axis=1)


def positive(values):
    return np.array([max(value, 0) for value in values], dtype=object)


class Step:
    def __init__(self, step):
        self.step, self.y = step, step.labels.astype(int).astype(object)
        self.b = exact(np.where(step.labels > 0, step.mu, step.beta))
        self.hard, self.unit = math.isinf(step.C), Fraction(step.beta or step.mu or 1)
        shares = np.where(step.labels > 0, Fraction(step.alpha), 1 - Fraction(step.alpha))
        self.c = None if self.hard else Fraction(step.C) * shares

    def point(self, M):
        """The objective and the violation."""
        step = self.step
        dist = sum(forms(view, step.pairs, M) for view in step.views) / len(step.views)
        hinges, trace = positive(self.y * (dist - self.b)), exact(M).trace()
        return (trace, max(hinges)) if self.hard else (trace + self.c.dot(hinges), 0)

    def dual(self, lam, ray=False):
        """The value of a feasible dual point, or of a ray; None if it is not feasible."""
        step, lam = self.step, exact(lam)
        rows = (differences(view, step.pairs) for view in step.views)
        G = sum((u.T * (self.y * lam)).dot(u) for u in rows) / len(step.views)
        capped = self.hard or (not ray and all(lam <= self.c))
        is_psd = pivots(G + exact(np.eye(step.d) * (not ray))) is not None
        return -(self.y * self.b).dot(lam) if min(lam) >= 0 and capped and is_psd else None


class Lasso:
    unit = 1

    def __init__(self, lasso):
        self.z, self.lam = exact(lasso.z)[:, None], Fraction(lasso.lam)
        if lasso.kernels is None:
            rows = (differences(view, lasso.pairs) for view in lasso.views)
            self.kernels = [u.dot(u.T) ** 2 for u in rows]
        else:
            self.kernels = list(map(exact, lasso.kernels))

    def point(self, A):
        A = exact(A)
        fit = np.column_stack([K.dot(a) for K, a in zip(self.kernels, A.T, strict=True)])
        return ((self.z - fit) ** 2).sum() + self.lam * sum(map(sqrt, (A**2).sum(axis=1))), 0

    def dual(self, theta, ray=False):
        theta = exact(theta)
        reach = sum(K.T.dot(t) ** 2 for K, t in zip(self.kernels, theta.T, strict=True))
        feasible = max(reach) <= self.lam**2 and not ray
        return (theta * (self.z - theta / 4)).sum() if feasible else None


class Method:
    """A comparison method's objective. Its bounds are held against points, not duals."""

    unit, dual = 1, None

    def __init__(self, problem):
        self.p = problem
        self.y = getattr(problem, "labels", np.empty(0)).astype(int).astype(object)

    def point(self, x):
        name = type(self.p).__name__.removesuffix("Problem").lower()
        value = getattr(self, name)(x if isinstance(x, list) else [x])
        return value if isinstance(value, tuple) else (value, 0)

    def _joint(self, M):
        return forms(np.hstack(self.p.views), self.p.pairs, M)

    def _triplets(self, Ms):
        p = self.p

        def d(pairs):
            return sum(forms(view, pairs, M) for view, M in zip(p.views, Ms, strict=True))

        classes = p.impostors
        listed = [(i, j, k) for i, j in p.neighbours for k in np.flatnonzero(classes != classes[i])]
        listed = np.array(listed)
        hinges = positive(1 + d(listed[:, [0, 1]]) - d(listed[:, [0, 2]]))
        return d(p.neighbours).sum(), hinges, sum(exact(M).trace() for M in Ms)

    def hmml(self, Ms):
        (pull, hinges, traces), mu = self._triplets(Ms), Fraction(self.p.mu)
        return (1 - mu) * pull + mu * hinges.sum() + Fraction(self.p.trace_price) * traces

    lmnn = hmml

    def mke(self, Ms):
        _, hinges, traces = self._triplets(Ms)
        return traces + Fraction(self.p.beta) * hinges.sum() / len(hinges)

    def lm3lstep(self, Qs):
        p, (Q,), K = self.p, Qs, len(self.p.views)
        mu, tau, eta, ridge = map(Fraction, (p.mu, p.tau, p.eta, p.ridge))
        total, points = ridge / K * exact(Q).trace(), []
        for view, span, price in zip(p.views, p.spans, p.prices, strict=True):
            hinges = positive(tau + self.y * (forms(view, p.pairs, Q[span, span]) - mu))
            total += Fraction(price) * hinges.sum() / len(hinges)
            points.append(exact(np.zeros((len(view), len(Q)))))
            points[-1][:, span] = exact(view) - exact(view).sum(axis=0) / len(view)
        apart = [((X - Z).dot(exact(Q)) * (X - Z)).sum() for X, Z in combinations(points, 2)]
        return total + eta * sum(apart) / (len(p.views[0]) * max(len(apart), 1))

    def _divergence(self, M):
        return exact(M).trace() - log(math.prod(pivots(exact(M)))) - len(M)

    def itml(self, Ms):
        ratios = self._joint(Ms[0]) / exact(np.where(self.p.labels > 0, *self.p.bounds))
        wrong = ratios[self.y * (ratios - 1) > 0]
        return self._divergence(Ms[0]) + Fraction(self.p.gamma) * sum(r - 1 - log(r) for r in wrong)

    def pmml(self, Ms):
        p = self.p
        d = sum(forms(view, p.pairs, M) for view, M in zip(p.views, Ms, strict=True)) / len(Ms)
        hinges = positive(self.y * (d - Fraction(p.mu)) + Fraction(p.tau))
        return sum(map(self._divergence, Ms)) / len(Ms) + Fraction(p.gamma) * hinges.sum() / len(d)

    def ldml(self, Ms):
        """At a bias found in float64 from exact distances, whose error is of second order."""
        d, y = self._joint(Ms[0]), self.p.labels
        for _ in range(3):  # each round shifts the distances that matter nearer to zero
            near = d.astype(float)
            ends = (
                near.min() - 50 - 1e-9 * abs(near.min()),
                near.max() + 50 + 1e-9 * abs(near.max()),
            )
            d = d - Fraction(brentq(lambda b, d=near: y @ expit(y * (d - b)), *ends, maxiter=2000))
        margins = self.y * d
        losses = (max(m, 0) + log(1 + exp(-min(abs(m), 1000))) for m in margins)
        return Fraction(self.p.rho) * self._divergence(Ms[0]) + sum(losses)

    def mmc(self, Ms):
        p, d = self.p, self._joint(Ms[0])
        spread = self._joint(np.eye(len(Ms[0])))[self.y > 0].sum() / len(Ms[0]) or 1
        spent = d[self.y > 0].sum() + Fraction(p.ridge) * spread * exact(Ms[0]).trace()
        return -sum(map(sqrt, d[self.y < 0])), max(spent - 1, 0)

    def _gmml_loss(self, view, M):
        u, M, ridge = differences(view, self.p.pairs), exact(M), Fraction(self.p.ridge)
        S, D = (u[self.y == y].T.dot(u[self.y == y]) for y in (1, -1))
        W = inverse(M)
        return (S * M).sum() + (D * W).sum() + ridge * (M.trace() + W.trace() - 2 * len(M))

    def gmml(self, Ms):
        return self._gmml_loss(np.hstack(self.p.views), Ms[0])

    def emgmml(self, Ms):
        losses = np.array(sorted(map(self._gmml_loss, self.p.views, Ms)))
        gamma, counts = Fraction(self.p.gamma), range(1, len(Ms) + 1)
        price = min((2 * gamma + losses[:k].sum()) / k for k in counts)
        w = positive(price - losses) / (2 * gamma)
        return w.dot(losses) + gamma * w.dot(w)


def false_claims(problem, solution, tol=1e-6, others=()):
    """What is untrue in the solution. `others` are more points to hold its bound against."""
    s, name = solution, type(problem).__name__
    judge = {"MetricStep": Step, "GroupLasso": Lasso}.get(name, Method)(problem)
    if s.status == "infeasible":
        return [] if (judge.dual(s.dual, ray=True) or 0) > 0 else ["no proof of infeasibility"]
    blocks = [] if name == "GroupLasso" else s.x if isinstance(s.x, list) else [s.x]
    if any(pivots(exact(M)) is None for M in blocks):
        return ["the point is not PSD"]
    claims, (objective, violation) = [], judge.point(s.x)
    rounding = getattr(s, "rounding", 1e-9 * abs(s.objective))
    if math.isfinite(rounding) and abs(objective - Fraction(s.objective)) > rounding:
        claims.append("the objective is not the point's")
    if violation > s.violation:
        claims.append("the violation is understated")
    if judge.dual and s.lower_bound > 0:
        proved = judge.dual(s.dual)
        claims += ["the dual does not prove the bound"] * (proved is None or proved < s.lower_bound)
    points = [(objective, violation), *map(judge.point, others)]
    if any(s.lower_bound > value and not broken for value, broken in points):
        claims.append("the bound is above a feasible objective")
    if s.status == "optimal":
        unit = max(abs(objective), Fraction(problem.gap_floor))
        if not (s.gap >= 0 and objective - Fraction(s.lower_bound) <= Fraction(tol) * unit):
            claims.append("the gap does not hold")
        if violation > Fraction(tol) * judge.unit:
            claims.append("a constraint is broken")
    return claims
