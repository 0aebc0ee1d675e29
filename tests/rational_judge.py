"""Every claim of a solution, checked in exact rationals. It shares no code with the package.

Logarithms and roots are taken to 120 digits.
"""

import math
from decimal import Decimal, localcontext
from fractions import Fraction
from itertools import combinations

import numpy as np
from flint import ctx, fmpq, fmpq_mat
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


def eigenvalues(matrix):
    """In rising order and to 100 digits, for a matrix whose eigenvalues are all real."""
    rows = [[fmpq(v.numerator, v.denominator) for v in row] for row in matrix]
    with ctx.workprec(400):
        roots = fmpq_mat(rows).charpoly().complex_roots()
        parts = [root.real.mid().man_exp() for root, times in roots for _ in range(times)]
    return sorted(int(digits) * Fraction(2) ** int(power) for digits, power in parts)


def identity(side):
    return exact(np.eye(side))


def log_determinant(matrix):
    """None unless the matrix is definite."""
    found = pivots(matrix)
    return log(math.prod(found)) if found and all(found) else None


def softplus(value):
    return max(value, 0) + log(1 + exp(-min(abs(value), 1000)))


def negative_entropy(a):
    if a < 1e-40:  # log(1 - a) would need more digits
        return a and a * log(a) + a * a / 2 - a
    return a * log(a) + ((1 - a) and (1 - a) * log(1 - a))


def differences(view, pairs):
    rows = exact(view)
    return rows[pairs[:, 0]] - rows[pairs[:, 1]]


def forms(view, pairs, M):
    u = differences(view, pairs)
    return (u.dot(exact(M)) * u).sum(axis=1)


def scatter(view, pairs, weights):
    u = differences(view, pairs)
    return (u.T * weights).dot(u)


def covariance(view):
    centred = exact(view) - exact(view).sum(axis=0) / len(view)
    return centred.T.dot(centred) / len(view)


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
    """A comparison method. `bound` is what a solution's dual proves: None if it is infeasible."""

    unit = 1

    def __init__(self, problem):
        self.p = problem
        self.y = getattr(problem, "labels", np.empty(0)).astype(int).astype(object)

    def point(self, x):
        return self.objective(*(x if isinstance(x, list) else [x])), 0

    @property
    def joined(self):
        return np.hstack(self.p.views)

    def distances(self, M):
        return forms(self.joined, self.p.pairs, M)


class Triplets(Method):
    """LMNN, HMML and MKE."""

    def __init__(self, problem):
        super().__init__(problem)
        classes = problem.impostors
        others = [np.flatnonzero(classes != own) for own in classes]
        listed = np.array([(i, j, k) for i, j in problem.neighbours for k in others[i]])
        self.near, self.far = listed[:, [0, 1]], listed[:, [0, 2]]
        if hasattr(problem, "beta"):
            self.pull, self.price, self.trace_price = 0, Fraction(problem.beta) / len(listed), 1
        else:
            self.price = Fraction(problem.mu)
            self.pull = 1 - self.price
            self.trace_price = Fraction(problem.trace_price)

    def objective(self, *Ms):
        def d(pairs):
            return sum(forms(view, pairs, M) for view, M in zip(self.p.views, Ms, strict=True))

        hinges = positive(1 + d(self.near) - d(self.far)).sum()
        traces = sum(exact(M).trace() for M in Ms)
        pulls = d(self.p.neighbours).sum()
        return self.pull * pulls + self.price * hinges + self.trace_price * traces

    def bound(self, solution):
        lam = exact(solution.dual)
        for X in self.p.views:
            cost = scatter(X, self.p.neighbours, self.pull) + self.trace_price * identity(len(X.T))
            if pivots(cost + scatter(X, self.near, lam) - scatter(X, self.far, lam)) is None:
                return None
        return lam.sum() if min(lam) >= 0 and max(lam) <= self.price else None


class LM3LStep(Method):
    def __init__(self, problem):
        super().__init__(problem)
        self.prices = exact(problem.prices) / len(self.y)
        self.intercepts = Fraction(problem.tau) - self.y * Fraction(problem.mu)

    def cost(self):
        p, whole = self.p, covariance(self.joined)
        cost = Fraction(p.ridge) / len(p.views) * identity(len(whole))
        both = list(combinations(p.spans, 2))
        for first, second in both:
            signs = np.zeros(len(whole), dtype=int)
            signs[first] = 1
            signs[second] = -1
            cost += Fraction(p.eta) / len(both) * whole * np.outer(signs, signs).astype(object)
        return cost

    def objective(self, Q):
        p, total = self.p, (self.cost() * exact(Q)).sum()
        for view, span, price in zip(p.views, p.spans, self.prices, strict=True):
            residuals = self.intercepts + self.y * forms(view, p.pairs, Q[span, span])
            total += price * positive(residuals).sum()
        return total

    def bound(self, solution):
        p, slack = self.p, self.cost()
        lam = exact(solution.dual).reshape(len(p.views), -1)
        for view, span, own in zip(p.views, p.spans, lam, strict=True):
            slack[span, span] += scatter(view, p.pairs, self.y * own)
        is_capped = (lam >= 0).all() and (self.prices >= lam.T).all()
        return lam.dot(self.intercepts).sum() if is_capped and pivots(slack) is not None else None


class LM3L(Method):
    """With its view weights, for a whole exponent. It has no dual."""

    def point(self, x):
        step, weights = LM3LStep(self.p.uniform), exact(x.weights)
        shares = len(weights) * weights / weights.sum()
        step.prices = shares ** int(self.p.q) / len(weights) / len(step.y)
        return step.objective(x.Q), 0

    def bound(self, solution):
        return 0


def divergence(M):
    return exact(M).trace() - log_determinant(exact(M)) - len(M)


class LogDet(Method):
    def dual_value(self, views, rho, lam, conjugates):
        """rho sum_k logdet(I + G_k / rho), less the conjugates."""
        sums = (scatter(view, self.p.pairs, lam) / (len(views) * rho) for view in views)
        logs = [log_determinant(identity(len(G)) + G) for G in sums]
        return None if None in logs or min(self.y * lam) < 0 else rho * sum(logs) - sum(conjugates)


class ITML(LogDet):
    @property
    def targets(self):
        return exact(np.where(self.p.labels > 0, *self.p.bounds))

    def objective(self, M):
        ratios = self.distances(M) / self.targets
        wrong = ratios[self.y * (ratios - 1) > 0]
        return divergence(M) + Fraction(self.p.gamma) * sum(r - 1 - log(r) for r in wrong)

    def bound(self, solution):
        lam, gamma = exact(solution.dual), Fraction(self.p.gamma)
        rest = 1 - lam * self.targets / gamma
        if min(rest) <= 0:
            return None
        return self.dual_value([self.joined], 1, lam, [-gamma * log(r) for r in rest])


class PMML(LogDet):
    def __init__(self, problem):
        super().__init__(problem)
        self.price = Fraction(problem.gamma) / len(self.y)
        self.intercepts = Fraction(problem.tau) - self.y * Fraction(problem.mu)

    def objective(self, *Ms):
        p = self.p
        d = sum(forms(view, p.pairs, M) for view, M in zip(p.views, Ms, strict=True)) / len(Ms)
        hinges = positive(self.y * d + self.intercepts).sum()
        return sum(map(divergence, Ms)) / len(Ms) + self.price * hinges

    def bound(self, solution):
        lam, views = exact(solution.dual), self.p.views
        if max(abs(lam)) > self.price:
            return None
        return self.dual_value(views, Fraction(1, len(views)), lam, -abs(lam) * self.intercepts)


class LDML(LogDet):
    def objective(self, M):
        """At a bias found in float64 from exact distances, whose error is of second order."""
        d, y = self.distances(M), self.p.labels
        for _ in range(3):  # each round shifts the distances that matter nearer to zero
            near = d.astype(float)
            ends = (
                near.min() - 50 - 1e-9 * abs(near.min()),
                near.max() + 50 + 1e-9 * abs(near.max()),
            )
            d = d - Fraction(brentq(lambda b, d=near: y @ expit(y * (d - b)), *ends, maxiter=2000))
        return Fraction(self.p.rho) * divergence(M) + sum(map(softplus, self.y * d))

    def bound(self, solution):
        lam = exact(solution.dual)
        if lam.sum() or max(abs(lam)) > 1:
            return None
        conjugates = map(negative_entropy, abs(lam))
        return self.dual_value([self.joined], Fraction(self.p.rho), lam, conjugates)


class MMC(Method):
    def budget(self):
        S = scatter(self.joined, self.p.pairs[self.y > 0], 1)
        return S + Fraction(self.p.ridge) * (S.trace() / len(S) or 1) * identity(len(S))

    def point(self, M):
        spent = (self.budget() * exact(M)).sum()
        return -sum(map(sqrt, self.distances(M)[self.y < 0])), max(spent - 1, 0)

    def bound(self, solution):
        """The weights prove the bound -g if S - t W is PSD for t = sum(1 / w) / g^2."""
        w, claimed = exact(solution.dual), Fraction(solution.lower_bound)
        if min(w) <= 0 or claimed >= 0:
            return None
        W = scatter(self.joined, self.p.pairs[self.y < 0], w)
        return None if pivots(self.budget() - sum(1 / w) / claimed**2 * W) is None else claimed


class GMML(Method):
    """Its optimum has a closed form, which is the best of all bounds."""

    def sums(self, view):
        ridge = Fraction(self.p.ridge) * identity(len(view.T))
        return [ridge + scatter(view, self.p.pairs[self.y == y], 1) for y in (1, -1)]

    def loss(self, view, M):
        (S, D), M = self.sums(view), exact(M)
        return (S * M).sum() + (D * inverse(M)).sum() - 2 * len(M) * Fraction(self.p.ridge)

    def least_loss(self, view):
        S, D = self.sums(view)
        return 2 * sum(map(sqrt, eigenvalues(S.dot(D)))) - 2 * len(S) * Fraction(self.p.ridge)

    def objective(self, M):
        return self.loss(self.joined, M)

    def bound(self, solution):
        return self.least_loss(self.joined)


class WeightedGMML(GMML):
    def objective(self, M):
        (S, D), M, t = self.sums(self.joined), exact(M), Fraction(self.p.t)
        return (1 - t) * self.squared_length(S.dot(M)) + t * self.squared_length(inverse(M).dot(D))

    def bound(self, solution):
        (S, D), t = self.sums(self.joined), Fraction(self.p.t)
        return t * (1 - t) * self.squared_length(S.dot(D))

    @staticmethod
    def squared_length(quotient):
        return sum(log(value) ** 2 for value in eigenvalues(quotient))


class EMGMML(GMML):
    def objective(self, *Ms):
        return self.weighed(map(self.loss, self.p.views, Ms))

    def bound(self, solution):
        return self.weighed(map(self.least_loss, self.p.views))

    def weighed(self, losses):
        losses, gamma = np.array(sorted(losses)), Fraction(self.p.gamma)
        price = min((2 * gamma + losses[:k].sum()) / k for k in range(1, len(losses) + 1))
        w = positive(price - losses) / (2 * gamma)
        return w.dot(losses) + gamma * w.dot(w)


class MWH(Method):
    def __init__(self, problem):
        super().__init__(problem)
        similar, self.apart = (problem.pairs[self.y == y] for y in (1, -1))
        pull = 2 * Fraction(problem.pull) / len(similar)
        self.reward = covariance(self.joined) - scatter(self.joined, similar, pull)
        self.share = Fraction(problem.push) / len(self.apart)
        self.margin = Fraction(problem.margin)
        self.smoothing = Fraction(0.01) * self.margin

    def objective(self, W):
        W = exact(W)
        d = (differences(self.joined, self.apart).dot(W) ** 2).sum(axis=1)
        hinges = self.smoothing * sum(map(softplus, (self.margin - d) / self.smoothing))
        barrier = log_determinant(identity(len(W.T)) - W.T.dot(W))
        return self.share * hinges - ((self.reward.dot(W) * W).sum() + barrier) / 2

    def bound(self, solution):
        a = exact(solution.dual)
        if min(a) < 0 or max(a) > 1:
            return None
        tangent = self.reward + scatter(self.joined, self.apart, 2 * self.share * a)
        leading = [e for e in eigenvalues(tangent)[-self.p.n_components :] if e > 1]
        intercepts = self.margin * a.sum() - self.smoothing * sum(map(negative_entropy, a))
        return self.share * intercepts - sum(e - 1 - log(e) for e in leading) / Fraction(2)


class Hierarchical(Method):
    """All of HM3L. Its bound comes with no dual, so it can only be held against points."""

    bound = None

    def point(self, x):
        p, (M, Ps) = self.p, x
        mapped = (exact(view).dot(exact(P).T) for view, P in zip(p.views, Ps, strict=True))
        d = sum(forms(view, p.pairs, M) for view in mapped) / len(Ps)
        hinges = positive(self.y * (d - exact(np.where(self.y > 0, p.mu, p.beta))))
        shares = np.where(self.y > 0, Fraction(p.alpha), 1 - Fraction(p.alpha))
        size = sum((exact(P) ** 2).sum() for P in Ps)
        return exact(M).trace() + Fraction(p.gamma) * size + Fraction(p.C) * shares.dot(hinges), 0


JUDGES = {
    "MetricStep": Step,
    "GroupLasso": Lasso,
    "HierarchicalMetric": Hierarchical,
    "LM3LStep": LM3LStep,
    **{f"{name}Problem": Triplets for name in ("LMNN", "HMML", "MKE")},
    **{f"{kind.__name__}Problem": kind for kind in (ITML, PMML, LDML, MMC, MWH, LM3L)},
    **{f"{kind.__name__}Problem": kind for kind in (GMML, WeightedGMML, EMGMML)},
}


def psd_blocks(judge, x):
    if isinstance(judge, Lasso | MWH):
        return []
    if isinstance(judge, Hierarchical | LM3L):
        return [x[0]]
    return x if isinstance(x, list) else [x]


def proved_bound(judge, solution):
    """What its dual proves, or None if that is infeasible. Infinite if there is no dual."""
    if solution.lower_bound == -math.inf:
        return -math.inf
    if solution.lower_bound <= 0 and not isinstance(judge, MMC | MWH):
        return 0  # no term of the objective is negative
    if isinstance(judge, Method):
        return judge.bound(solution) if judge.bound else math.inf
    return judge.dual(solution.dual)


def false_claims(problem, solution, tol=1e-6, others=()):
    """What is untrue in the solution. `others` are more points to hold its bound against."""
    s, judge = solution, JUDGES[type(problem).__name__](problem)
    if getattr(s, "faults", ()):
        return ["a bound was withdrawn, as a point refuted it"]
    if s.status == "infeasible":
        return [] if (judge.dual(s.dual, ray=True) or 0) > 0 else ["no proof of infeasibility"]
    if any(pivots(exact(M)) is None for M in psd_blocks(judge, s.x)):
        return ["the point is not PSD"]
    (objective, violation), proved = judge.point(s.x), proved_bound(judge, s)
    rounding = getattr(s, "rounding", 1e-9 * abs(s.objective))
    upper = getattr(s, "upper_bound", s.objective + rounding if not violation else math.inf)
    points = [(objective, violation), *map(judge.point, others)]
    is_false = {
        "the objective is not the point's": math.isfinite(rounding)
        and abs(objective - Fraction(s.objective)) > rounding,
        "the violation is understated": violation > s.violation,
        "the dual does not prove the bound": proved is None or proved < s.lower_bound,
        "the upper bound is below a proved bound": proved is not None and upper < proved < math.inf,
        "the bound is above a feasible objective": any(
            s.lower_bound > value and not broken for value, broken in points
        ),
    }
    if s.status == "optimal":
        allowed = Fraction(tol) * max(abs(objective), Fraction(problem.gap_floor))
        highest = max(objective, getattr(s, "upper_bound", objective))
        is_within = highest < math.inf and Fraction(highest) - Fraction(s.lower_bound) <= allowed
        is_false["the gap does not hold"] = not (s.gap >= 0 and is_within)
        is_false["a constraint is broken"] = violation > Fraction(tol) * judge.unit
    return [claim for claim, false in is_false.items() if false]
