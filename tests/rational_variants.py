"""A variant's claims, checked in exact rationals. It shares no code with the package."""

import math
from fractions import Fraction

import numpy as np
from flint import ctx, fmpq, fmpq_mat
from hard_instances import hard_lasso, hard_step
from rational_judge import Lasso, differences, exact, forms, log, pivots, positive, sqrt
from rational_judge import exp as exponential

import cvxmetric as cm


def loss_value(loss, r):
    match loss.name:
        case "Hinge":
            return max(r, 0)
        case "SquaredHinge":
            return max(r, 0) ** 2
        case "Huber":
            delta = Fraction(loss.delta)
            return r - delta / 2 if r > delta else max(r, 0) ** 2 / (2 * delta)
    tail = exponential(-min(abs(r), 1000))
    return max(r, 0) + (log(1 + tail) if abs(r) < 150 else tail)


def loss_conjugate(loss, s):
    """None outside its domain."""
    if s < 0 or (s > 1 and loss.name != "SquaredHinge"):
        return None
    if loss.name == "Logistic":
        tiny = s < 1e-40  # log(1 - s) would need more digits
        return (s and s * log(s)) + (s * s / 2 - s if tiny else (1 - s) and (1 - s) * log(1 - s))
    width = {"Hinge": 0, "SquaredHinge": 0.5}.get(loss.name, getattr(loss, "delta", None))
    return Fraction(width) * s * s / 2


def centre(h):
    return 0 if h.centre is None else exact(h.centre)


def penalty_value(h, x):
    """None where a cap is broken."""
    match h.name:
        case "Frobenius":
            return Fraction(h.rho) / 2 * ((x - centre(h)) ** 2).sum()
        case "L1":
            return Fraction(h.rho) * abs(x).sum()
        case "RowNorms":
            return Fraction(h.rho) * sum(map(sqrt, (x**2).sum(axis=1)))
        case "DiagonalCap":
            return 0 if max(x.diagonal()) <= h.c else None
    return None if pivots(exact(h.c * np.eye(len(x))) - x) is None else 0


def penalty_conjugate(h, Z):
    """None outside its domain. For a cap, the most that <Z, M> is on the PSD matrices within it."""
    match h.name:
        case "Frobenius":
            return (Z * (Z / (2 * Fraction(h.rho)) + centre(h))).sum()
        case "L1":
            return 0 if abs(Z).max() <= h.rho else None
        case "RowNorms":
            return 0 if max((Z**2).sum(axis=1)) <= Fraction(h.rho) ** 2 else None
        case "DiagonalCap":
            return Fraction(h.c) * abs(Z).sum()
    return Fraction(h.c) * positive_part(Z)


def positive_part(Z):
    """The sum of the positive eigenvalues, from above and to 50 digits."""
    rows = [[fmpq(v.numerator, v.denominator) for v in row] for row in (Z + Z.T) / 2]
    with ctx.workprec(200):
        roots = fmpq_mat(rows).charpoly().complex_roots()
        ends = [(root.real.upper().man_exp(), times) for root, times in roots]
    return sum(max(int(m) * Fraction(2) ** int(e), 0) * times for (m, e), times in ends)


def summed(parts):
    parts = list(parts)
    return None if any(part is None for part in parts) else sum(parts)


class StepVariant:
    def __init__(self, p):
        self.p, self.y, self.hard = p, p.labels.astype(int).astype(object), math.isinf(p.C)
        self.b = exact(
            np.where(p.labels > 0, p.mu, p.beta) if p.thresholds is None else p.thresholds
        )
        self.c = exact(np.ones(len(p.labels)) if p.weights is None else p.weights)
        if not self.hard:
            self.c *= Fraction(p.C) * np.where(
                p.labels > 0, Fraction(p.alpha), 1 - Fraction(p.alpha)
            )

    def point(self, M):
        """The objective, or None outside the domain; and the violation."""
        p = self.p
        r = self.y * (sum(forms(view, p.pairs, M) for view in p.views) / len(p.views) - self.b)
        rest = summed([exact(M).trace(), *(penalty_value(h, exact(M)) for h in p.penalties)])
        if rest is None or pivots(exact(M)) is None:
            return None, 0
        if self.hard:
            return rest, max(positive(r * (self.c > 0)))
        return rest + self.c.dot([loss_value(p.loss, excess) for excess in r]), 0

    def _slack(self, dual):
        lam, Zs = exact(dual["pairs"]), list(map(exact, dual["penalties"]))
        rows = (differences(view, self.p.pairs) for view in self.p.views)
        G = sum((u.T * (self.y * lam)).dot(u) for u in rows) / len(self.p.views)
        return lam, Zs, G + sum((Z + Z.T) / 2 for Z in Zs)

    def dual(self, dual):
        """The value of a dual point, or None if it is not feasible."""
        p, (lam, Zs, G) = self.p, self._slack(dual)
        if pivots(G + exact(np.eye(p.d))) is None or min(lam) < 0 or lam[self.c == 0].any():
            return None
        costs = [(self.y * self.b).dot(lam), *map(penalty_conjugate, p.penalties, Zs)]
        for multiplier, c in () if self.hard else zip(lam, self.c, strict=True):
            conjugate = loss_conjugate(p.loss, multiplier / c) if c else 0
            costs.append(conjugate and c * conjugate)
        return summed(costs) and -summed(costs)

    def refutes(self, ray):
        """Whether sum_p lam_p r_p > 0 for every PSD M within the caps."""
        p, (lam, Zs, G) = self.p, self._slack(ray)
        gain = -(self.y * self.b).dot(lam)
        caps = [(h, Z) for h, Z in zip(p.penalties, Zs, strict=True) if h.name.endswith("Cap")]
        if min(lam) < 0 or lam[self.c == 0].any() or sum(Z.any() for Z in Zs) > len(caps):
            return False
        if not caps:
            return gain > 0 and pivots(G) is not None
        spare = gain - sum(penalty_conjugate(*cap) for cap in caps)
        trace = p.d * Fraction(min(h.c for h, _ in caps))
        return spare > 0 and pivots(trace * G + spare * exact(np.eye(p.d))) is not None


class LassoVariant:
    def __init__(self, p):
        self.p, self.plain = p, Lasso(p)
        self.limits = Fraction(p.lam) * exact(p.row_weights)
        self.doublets = [differences(view, p.pairs) for view in p.views] if p.psd else []

    def point(self, A):
        """The violation is 1 unless every metric that must be PSD is."""
        A, lengths = exact(A), [sqrt(row.dot(row)) for row in exact(A)]
        fit = np.column_stack([K.dot(a) for K, a in zip(self.plain.kernels, A.T, strict=True)])
        value = ((self.plain.z - fit) ** 2).sum() + self.limits.dot(lengths)
        metrics = ((u.T * a).dot(u) for u, a in zip(self.doublets, A.T, strict=False))
        broken = any(pivots(D) is None for D in metrics)
        return value + sum(penalty_value(h, A) for h in self.p.penalties), int(broken)

    def dual(self, dual):
        """The value of a dual point, after an exact repair of what its rounding has cost."""
        p, theta, Zs = self.p, exact(dual["theta"]), list(map(exact, dual["penalties"]))
        G = np.column_stack([K.T.dot(t) for K, t in zip(self.plain.kernels, theta.T, strict=True)])
        for m, F in enumerate(dual["factors"]):
            G[:, m] += (self.doublets[m].dot(exact(F)) ** 2).sum(axis=1)
        G = G - sum(Zs)
        lengths = (sqrt(row.dot(row)) * (1 + Fraction(1, 10**100)) for row in G)
        shares = np.array(
            [min(limit / n, 1) if n else 1 for limit, n in zip(self.limits, lengths, strict=True)]
        )
        excess = G * (1 - shares)[:, None]
        repairs = [
            (min(shares), Zs),
            *((1, [*Zs[:j], Z + excess, *Zs[j + 1 :]]) for j, Z in enumerate(Zs)),
        ]
        values = []
        for t, duals in repairs:
            costs = summed(
                penalty_conjugate(h, t * Z) for h, Z in zip(p.penalties, duals, strict=True)
            )
            if costs is not None:
                values.append((t * theta * (self.plain.z - t * theta / 4)).sum() - costs)
        return max(values, default=None)


def false_claims(problem, s, tol=1e-6, others=()):
    """What is untrue in the solution. `others` are more points to hold its bound against."""
    is_step = hasattr(problem, "loss")
    judge = StepVariant(problem) if is_step else LassoVariant(problem)
    if s.status == "infeasible":
        return [] if judge.refutes(s.dual) else ["no proof of infeasibility"]
    objective, violation = judge.point(s.x)
    if objective is None:
        return [] if s.violation > 0 and s.status != "optimal" else ["the point is outside"]
    points = [(objective, violation), *map(judge.point, others)]
    unit = max(abs(objective), Fraction(problem.gap_floor))
    # Rows of weight zero have no feasible dual in floats, so their bound meets only the points.
    has_dual = s.lower_bound > 0 and (is_step or judge.limits.all())
    claims = {
        "the objective is not the point's": abs(objective - Fraction(s.objective)) > s.rounding,
        "the violation is understated": violation > s.violation
        if is_step
        else violation > (s.violation > 0),
        "the dual does not prove the bound": has_dual and (judge.dual(s.dual) or 0) < s.lower_bound,
        "the bound is above a feasible objective": any(
            value is not None and not broken and s.lower_bound > value for value, broken in points
        ),
        "the gap does not hold": s.status == "optimal"
        and not (s.gap >= 0 and objective - Fraction(s.lower_bound) <= Fraction(tol) * unit),
    }
    return [claim for claim, untrue in claims.items() if untrue]


def _penalties(rng, shape, unit, slope, kinds):
    """Up to two, for entries of x near `unit` and a price near `slope` on each."""
    chosen = []
    for kind in rng.choice(kinds, rng.integers(3), replace=False):
        rho, c = 10 ** rng.uniform(-3, 2, size=2) * (slope, 10 * unit)
        middle = unit * rng.normal(size=shape) if rng.random() < 0.5 else None
        settings = {"Frobenius": (rho / unit, middle), "L1": (rho,), "RowNorms": (rho,)}
        chosen.append(getattr(cm.penalties, kind)(*settings.get(kind, (c,))))
    return chosen


def _weights(rng, count):
    weights = 10 ** rng.uniform(-2, 2, count) * (rng.random(count) < rng.choice([0.8, 1]))
    return weights if rng.random() < 0.5 else None


def hard_variant(seed):
    """(kind, problem): a random variant of an instance on which float64 is likely to go wrong."""
    rng, finite = np.random.default_rng([seed, 13]), ["Frobenius", "L1", "RowNorms"]
    if seed % 2:
        kind, lasso = hard_lasso(seed)
        shape, size = lasso.initial_point().shape, lasso.operator.largest_entry or 1.0
        penalties = _penalties(rng, shape, 1 / size, lasso.lam, finite)
        psd = lasso.kernels is None and rng.random() < 0.4
        return kind, lasso.variant(penalties, _weights(rng, shape[0]), bool(psd))
    kind, step = hard_step(seed)
    losses = [
        cm.losses.Hinge(),
        cm.losses.SquaredHinge(),
        cm.losses.Huber(0.2),
        cm.losses.Logistic(),
    ]
    unit, count = 1 / (np.median(step.distances(np.eye(step.d))) or 1.0), len(step.pairs)
    return kind, step.variant(
        losses[rng.integers(3 if math.isinf(step.C) else 4)],
        _penalties(rng, (step.d,) * 2, unit, 1.0, [*finite, "SpectralCap", "DiagonalCap"]),
        _weights(rng, count),
        rng.uniform(0, 2, count) if rng.random() < 0.3 else None,
    )
