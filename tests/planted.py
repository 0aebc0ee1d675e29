"""Small CVXPY models whose optimum is known exactly, and a judge of what is claimed about them.

A point and its multipliers are drawn first, and the data is made to meet the optimality conditions
there. All of it is whole numbers times powers of two, so the floats are the intended numbers.
Only CVXPY and public attributes of a result are used, so any version of the package can be judged.
"""

import math
from dataclasses import dataclass
from fractions import Fraction

import cvxpy as cp
import numpy as np

CONES = ("LP", "QP", "SOCP", "SDP", "EXP")
CURVED = CONES[2:]
PYTHAGOREAN = ((1, 1, 0), (5, 3, 4), (13, 5, 12), (3, 1, 2, 2), (7, 2, 3, 6), (2, 1, 1, 1, 1))
SPARE = 2  # variables that a kind may use for a small model of its own


def rational(values):
    return np.vectorize(Fraction, otypes=[object])(np.asarray(values).astype(object))


def floats(values):
    result = np.asarray(values, dtype=object).astype(float)
    assert np.all(rational(result) == values), "the data is not exact in float64"
    return result


def power_of_two(exponent):
    return Fraction(2) ** int(exponent)


def nonnegative(s):
    return s >= 0


def zero(s):
    return s == 0


def semidefinite(s):
    side = math.isqrt(s.size)
    return cp.reshape(s, (side, side), order="C") >> 0


SECOND_ORDER = (lambda s: cp.SOC(s[0], s[1:]), lambda s: cp.norm(s[1:]) <= s[0])

# A constraint, a point on its boundary, and the inward normal there.
EXPONENTIAL = (
    (lambda s: cp.exp(s[0]) <= s[1], (0, 1), (-1, 1)),
    (lambda s: cp.log(s[0]) >= s[1], (1, 0), (1, -1)),
    (lambda s: cp.entr(s[0]) >= s[1], (1, 0), (-1, -1)),
    (lambda s: cp.rel_entr(s[0], s[1]) <= s[2], (2, 2, 0), (-1, 1, 1)),
    (lambda s: cp.ExpCone(s[0], s[1], s[2]), (0, 3, 3), (-1, -1, 1)),
)


@dataclass
class Block:
    """`constrain(rows @ x + constant)`."""

    constrain: object
    rows: np.ndarray
    constant: np.ndarray

    @property
    def is_linear(self):
        return self.constrain in (nonnegative, zero)


@dataclass(frozen=True)
class Planted:
    """A model. Its figures are those of a minimisation, as a solution's are."""

    seed: int
    kind: str
    cone: str
    model: cp.Problem
    optimum: Fraction | float  # infinite if no point is feasible, minus that if it is unbounded
    objective: object  # the exact objective of a point


class Draft:
    """min |factor @ x|^2 + cost @ x + offset over the blocks, for which `point` is optimal."""

    def __init__(self, rng, cone):
        self.rng = rng
        self.cone = cone
        self.size = int(rng.integers(2, 7))
        self.point = self.row()
        self.inward = self.row()  # leads strictly inside, so that only some kinds lack an interior
        self.inward[0] = Fraction(1)
        self.blocks = []
        self.multipliers = []
        self.offset = self.whole(-9, 9)
        self.optimum = None  # if it is not the objective at `point`
        self.factor = self.rows(rng.integers(1, self.size + 2) if cone == "QP" else 0)
        self.cost = -2 * self.factor.T @ (self.factor @ self.point) + 0 * self.point
        self.basis = rational(np.eye(self.size + SPARE))  # x = basis @ (the model's variable)

        count = int(rng.integers(1, self.size + 1))
        self.plant(nonnegative, [0] * count, rng.integers(1, 5, count))
        self.plant(nonnegative, rng.integers(1, 9, self.size), [0] * self.size)
        if count < self.size and rng.random() < 0.5:
            self.plant(zero, [0], [self.whole(-3, 3)])
        if rng.random() < 0.7:
            box = np.eye(self.size, self.size + SPARE, dtype=int)
            self.plant(nonnegative, [16] * 2 * self.size, [0] * 2 * self.size, [*box, *-box])
        if cone in CURVED:
            for _ in range(rng.integers(1, 3)):
                self.plant_curved()

    def whole(self, least, most):
        return Fraction(int(self.rng.integers(least, most + 1)))

    def choose(self, options):
        return options[self.rng.integers(len(options))]

    def rows(self, count):
        drawn = self.rng.integers(-4, 5, (count, self.size))
        drawn[~drawn.any(axis=1), 0] = 1
        return rational(np.pad(drawn, ((0, 0), (0, SPARE))))

    def rows_along(self, count, slope):
        """Rows that rise at this rate in the inward direction."""
        rows = self.rows(count)
        rows[:, 0] += slope - rows @ self.inward
        return rows

    def row(self):
        return self.rows(1)[0]

    def spare(self):
        """Rows that pick the spare variables, which are zero at `point`."""
        return rational(np.eye(self.size + SPARE)[self.size :])

    def add(self, constrain, rows, constant):
        self.blocks.append(Block(constrain, rational(rows), rational(constant)))

    def plant(self, constrain, slack, multiplier, rows=None):
        """Add a constraint with this slack at `point`, and this complementary multiplier."""
        if rows is None:
            rows = self.rows_along(len(slack), 0 if constrain is zero else self.whole(1, 4))
        rows = rational(rows)
        self.add(constrain, rows, rational(slack) - rows @ self.point)
        self.multipliers.append(rational(multiplier))
        self.cost = self.cost + rows.T @ rational(multiplier)

    def plant_curved(self, weight=None):
        weight = self.whole(1, 3) if weight is None else weight
        if self.cone == "SOCP":
            slack = rational(self.choose(PYTHAGOREAN))
            normal = np.array([slack[0], *-slack[1:]])
            constrain = self.choose(SECOND_ORDER)
            rows = self.rows(len(slack))
        elif self.cone == "EXP":
            constrain, slack, normal = self.choose(EXPONENTIAL)
            rows = self.rows(len(slack))
        else:
            side = int(self.rng.integers(2, 5))
            v = self.rng.choice([-1, 1, 2], side)
            reflection = v @ v * np.eye(side, dtype=int) - 2 * np.outer(v, v)
            kept, null = np.hsplit(reflection, [side - 1])
            rows = self.rows(side * side).reshape(side, side, -1)
            rows = (rows + rows.transpose(1, 0, 2)).reshape(side * side, -1)
            constrain = semidefinite
            slack = (kept @ kept.T).ravel()
            normal = rational(null @ null.T).ravel() / 16
        normal = rational(normal)
        while normal @ rows @ self.inward <= 0:
            rows[:, 0] += np.sign(normal)
        self.plant(constrain, slack, weight * normal, rows)

    def value(self, x):
        return sum((self.factor @ x) ** 2) + self.cost @ x + self.offset

    def cut_off(self, margin):
        """Contradict the sum of the constraints' tangents at `point`, by this margin."""
        normal = sum(b.rows.T @ y for b, y in zip(self.blocks, self.multipliers, strict=True))
        self.add(nonnegative, [-normal], [normal @ self.point - margin])
        self.optimum = math.inf

    def mix(self):
        """Hide the spare variables by a change of variables with determinant one."""
        if self.rng.random() < 0.5:
            self.basis[self.size :] += self.rows(SPARE)

    def finished(self, seed, kind):
        # Variables that nothing mentions are left out.
        data = np.vstack([self.cost, self.factor, *(b.rows for b in self.blocks)])
        basis = self.basis[:, (data @ self.basis != 0).any(axis=0)]
        x = cp.Variable(basis.shape[1], name="x")
        cost = floats(self.cost @ basis) @ x + float(floats(self.offset))
        if len(self.factor):
            factor = self.factor @ basis
            is_factored = self.rng.random() < 0.7
            gram = cp.psd_wrap(floats(factor.T @ factor))
            cost += cp.sum_squares(floats(factor) @ x) if is_factored else cp.quad_form(x, gram)
        constraints = [
            b.constrain(floats(b.rows @ basis) @ x + floats(b.constant)) for b in self.blocks
        ]
        sense = cp.Maximize(-cost) if self.rng.random() < 0.2 else cp.Minimize(cost)
        optimum = self.value(self.point) if self.optimum is None else self.optimum
        model = cp.Problem(sense, constraints)
        return Planted(
            seed, kind, self.cone, model, optimum, lambda z: self.value(basis @ rational(z))
        )


KINDS = {}


def kind(name, cones=CONES):
    return lambda change: KINDS.setdefault(name, (change, cones))


@kind("plain")
def plain(draft):
    pass


@kind("degenerate")
def degenerate(draft):
    """More constraints are active than there are variables, some with no multiplier."""
    count = draft.size + 2
    draft.plant(nonnegative, [0] * count, draft.rng.integers(0, 2, count))
    if draft.cone in CURVED:
        draft.plant_curved(weight=0)


@kind("redundant")
def redundant(draft):
    first, second = draft.rows_along(2, 0)
    draft.plant(zero, [0] * 4, [1, -1, 0, 0], [first, second, first + 3 * second, first])
    draft.blocks += [draft.choose(draft.blocks), draft.blocks[0]]


@kind("badly scaled")
def badly_scaled(draft):
    spread = draft.choose([8, 16, 30])

    def scales(count):
        return np.array([power_of_two(draft.whole(-spread, spread)) for _ in range(count)])

    draft.basis = draft.basis * scales(len(draft.basis))
    for block in draft.blocks:
        if block.is_linear:
            scale = scales(len(block.rows))
            block.rows = scale[:, None] * block.rows
            block.constant = scale * block.constant
    (scale,) = scales(1)
    draft.factor = scale * draft.factor
    draft.cost = scale**2 * draft.cost
    draft.offset *= scale**2


@kind("big-M")
def big_m(draft):
    """min -u with u <= 5 and u <= M (1 - v), where v >= 1 forces u <= 0."""
    u, v = draft.spare()
    big = power_of_two(draft.whole(15, 50))
    if draft.rng.random() < 0.4:  # a number that looks as if it had been rounded
        big = Fraction(10 ** draft.rng.uniform(6, 22))
    draft.add(nonnegative, [-u, -u - big * v, v], [5, big, -1])
    draft.cost = draft.cost - u


@kind("nearly parallel")
def nearly_parallel(draft):
    """Two rows that nearly cancel, whose multipliers are the inverse of the angle between them."""
    angle = power_of_two(-draft.whole(8, 40))
    constrain = draft.choose([nonnegative, nonnegative, zero])
    (row,) = draft.rows_along(1, 0)
    (tilt,) = draft.rows_along(1, 0 if constrain is zero else 1)
    draft.plant(constrain, [0, 0], [1 / angle, 1 / angle], [row, angle * tilt - row])


@kind("no interior")
def no_interior(draft):
    if draft.cone in CURVED and draft.rng.random() < 0.5:
        draft.cut_off(0)  # the feasible set shrinks to the optimal one
        draft.optimum = None
    else:
        first, second = draft.rows(2)
        draft.plant(nonnegative, [0, 0, 0], [1, 0, 0], [first, second, -first - second])


@kind("tiny optimum")
def tiny_optimum(draft):
    tiny = draft.choose([-1, 1]) * power_of_two(-draft.whole(10, 36))
    draft.offset += tiny - draft.value(draft.point)


@kind("zero optimum")
def zero_optimum(draft):
    draft.offset -= draft.value(draft.point)


@kind("huge offset")
def huge_offset(draft):
    """A constant in the objective, or a solution far from the origin."""
    if draft.rng.random() < 0.5:
        draft.offset += draft.choose([-1, 1]) * power_of_two(draft.whole(25, 50))
        return
    shift = draft.row() * power_of_two(draft.whole(10, 30))
    for block in draft.blocks:
        block.constant = block.constant - block.rows @ shift
    draft.cost = draft.cost - 2 * draft.factor.T @ (draft.factor @ shift)
    draft.point = draft.point + shift


@kind("infeasible")
def infeasible(draft):
    draft.cut_off(draft.whole(1, 4))


@kind("barely infeasible")
def barely_infeasible(draft):
    # The least margin is still far more than the rounding of the data, which would be excused.
    draft.cut_off(power_of_two(-draft.whole(12, 34)))


@kind("weakly infeasible", CURVED)
def weakly_infeasible(draft):
    """Points come as near to feasible as one likes."""
    u, _ = draft.spare()
    if draft.cone == "SOCP":
        draft.add(draft.choose(SECOND_ORDER), [u, u, 0 * u], [0, 0, 1])
    elif draft.cone == "SDP":
        draft.add(semidefinite, [u, 0 * u, 0 * u, 0 * u], [0, 1, 1, 0])
    else:
        draft.add(EXPONENTIAL[0][0], [u, 0 * u], [0, 0])
    draft.optimum = math.inf
    draft.mix()


@kind("duality gap", CURVED)
def duality_gap(draft):
    """min u, where u = 0 at every feasible point, but u = -1 at nearly feasible ones."""
    u, v = draft.spare()
    none = 0 * u
    if draft.cone == "SOCP":
        draft.add(draft.choose(SECOND_ORDER), [v, v, u], [0, 0, 0])
    elif draft.cone == "SDP":
        draft.add(semidefinite, [none, u, u, v], [0, 0, 0, 0])
    else:
        draft.add(EXPONENTIAL[-1][0], [-u, none, v], [0, 0, 0])
    draft.add(nonnegative, [u], [1])
    draft.cost = draft.cost + draft.whole(1, 4) * u
    draft.mix()


@kind("not attained", CURVED)
def not_attained(draft):
    """min u, where u > 0 tends to zero as v grows."""
    u, v = draft.spare()
    none = 0 * u
    if draft.cone == "SOCP":
        draft.add(draft.choose(SECOND_ORDER), [u + v, u - v, none], [0, 0, 2])
    elif draft.cone == "SDP":
        draft.add(semidefinite, [u, none, none, v], [0, 1, 1, 0])
    else:
        draft.add(EXPONENTIAL[0][0], [-v, u], [0, 0])
    draft.cost = draft.cost + u
    draft.mix()


@kind("unbounded")
def unbounded(draft):
    """A variable loosens some constraints and lowers the objective, perhaps very slowly."""
    u, _ = draft.spare()
    draft.blocks[0].rows = draft.blocks[0].rows + u
    draft.cost = draft.cost - power_of_two(-draft.choose([0, 0, 10, 20])) * u
    draft.optimum = -math.inf
    draft.mix()


def planted(seed):
    """The model of this seed. Consecutive seeds go through the kinds, and then the cones."""
    turn, place = divmod(seed, len(KINDS))
    name = list(KINDS)[place]
    change, cones = KINDS[name]
    draft = Draft(np.random.default_rng(seed), cones[turn % len(cones)])
    change(draft)
    return draft.finished(seed, name)


def gap_unit(result):
    """What the result's gap is relative to. Older versions do not state their floor."""
    floor = getattr(result, "floor", None)
    if floor is None:
        distance = result.objective - result.lower_bound
        floor = distance / result.gap if 0 < result.gap < math.inf else 0.0
    return max(abs(result.objective), floor)


def false_claims(case, result, tol=1e-6):
    """What is untrue in a solution or a certificate of a planted model."""
    optimum = case.optimum
    status = str(result.status) if hasattr(result, "status") else ""
    passes = status == "optimal" if status else bool(result) and math.isfinite(result.lower_bound)
    passes &= getattr(result, "upper_bound", 0) > -math.inf or status == "optimal"
    is_false = {
        "lower bound": result.lower_bound > optimum,
        "upper bound": getattr(result, "upper_bound", math.inf) < optimum,
        "withdrawn bound": bool(getattr(result, "faults", ())),
        "infeasible": status == "infeasible" and optimum != math.inf,
        "unbounded": status == "unbounded" and optimum != -math.inf,
    }
    if passes:
        allowed = Fraction(tol) * Fraction(gap_unit(result))
        is_false["optimal"] = not abs(Fraction(result.objective) - optimum) <= allowed
    if math.isfinite(result.objective + result.rounding) and np.isfinite(result.x).all():
        error = abs(case.objective(result.x) - Fraction(result.objective))
        is_false["objective"] = error > result.rounding
    return [claim for claim, false in is_false.items() if false]
