"""The checker accepts what is proved and nothing else. The samples must keep passing."""

import ast
import copy
import itertools
import json
import math
import subprocess
import sys
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from flint import arb, ctx, fmpq
from hypothesis import given
from hypothesis import strategies as st
from rational_judge import exact, pivots

import cvxmetric as cm
from cvxmetric.proof import checker

SAMPLES = Path(__file__).parent / "samples"
CLAIMS = {
    "eq3": "0.5528077324657778",
    "eq4": "1.9931970105972706",
    "infeasible": "no point is feasible",
    "doublets": "4.9651780499187138",
    "kernels": "2.8519142884153530",
}


def sample(name):
    return json.loads((SAMPLES / f"v1-{name}.json").read_text())


def check(document):
    return checker.check(json.dumps(document).encode())


def leaves(value, path=()):
    if isinstance(value, dict | list):
        for key, part in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(part, (*path, key))
    else:
        yield path, value


def changed(document, path, value):
    part = document = copy.deepcopy(document)
    for key in path[:-1]:
        part = part[key]
    part[path[-1]] = value
    return document


def holds(document):
    """The file's claim, decided from its meaning by plain fractions."""
    problem, point, dual = document["problem"], document["point"], exact(document["dual"])
    if "views" in problem:
        i, j = np.transpose(problem["pairs"])
        U = [exact(X)[i] - exact(X)[j] for X in problem["views"]]
    if problem["kind"] == "GroupLasso":
        Ks = exact(problem["kernels"]) if "kernels" in problem else [u.dot(u.T) ** 2 for u in U]
        z, lam, A, norms = map(exact, (problem["z"], problem["lam"], point["A"], point["norms"]))
        upper = sum(((z - K.dot(a)) ** 2).sum() for K, a in zip(Ks, A.T, strict=True))
        reach = sum(K.T.dot(t) ** 2 for K, t in zip(Ks, dual.T, strict=True))
        return (
            all(norms >= 0)
            and all(norms**2 >= (A**2).sum(axis=1))
            and max(reach) <= lam**2
            and upper + lam * norms.sum() <= Fraction(document["upper"])
            and (dual * (z[:, None] - dual / 4)).sum() >= Fraction(document["lower"])
        )
    y, hard, alpha = np.array(problem["labels"]), problem["C"] == "inf", Fraction(problem["alpha"])
    b = np.where(y > 0, Fraction(problem["mu"]), Fraction(problem["beta"]))
    c = np.where(y > 0, alpha, 1 - alpha) * (0 if hard else Fraction(problem["C"]))
    G, value = sum((u.T * (y * dual)).dot(u) for u in U) / len(U), -(y * b).dot(dual)
    if min(dual) < 0 or not (hard or all(dual <= c)):
        return False
    if document["lower"] == "inf":
        return hard and value > 0 and pivots(G) is not None
    L, N = exact(point["factor"]), exact(point["core"])
    M = L.dot(N).dot(L.T)
    hinges = np.maximum(y * (sum((u.dot(M) * u).sum(axis=1) for u in U) / len(U) - b), 0)
    return (
        pivots(N) is not None
        and pivots(G + exact(np.eye(len(G)))) is not None
        and not (hard and hinges.any())
        and M.trace() + c.dot(hinges) <= Fraction(document["upper"])
        and value >= Fraction(document["lower"])
    )


@pytest.mark.parametrize("name", CLAIMS)
def test_the_samples_of_version_1_keep_passing(name, run):
    status, out, _ = run(f"verify {SAMPLES}/v1-{name}.json --json")
    assert (status, json.loads(out)["passed"], holds(sample(name))) == (0, True, True)
    assert json.loads(out)["proved"].startswith(CLAIMS[name])


@pytest.mark.parametrize("name", CLAIMS)
def test_a_change_to_any_one_number_passes_only_if_the_claim_still_holds(name):
    document, rejected = sample(name), set()
    for path, old in leaves(document):
        if path[-1] in ("format", "version", "kind") or old in ("inf", None):
            continue
        if isinstance(old, int):
            news = (
                [-old] if "labels" in path else [(old + 1) % len(document["problem"]["views"][0])]
            )
        else:
            nudge = (abs(Fraction(old)) or 1) * Fraction(1, 10**15)
            news = [str(Fraction(old) + step) for step in (nudge, -nudge, 10**15 * nudge)]
            news.append("0")
        for new in news:
            altered = changed(document, path, new)
            try:
                passed = bool(check(altered))
            except checker.NotProved:
                passed = False
                rejected.add(path[:2] if path[0] in ("problem", "point") else path[:1])
            assert passed == holds(altered), (path, new)
    parts = {path[-1] for path in rejected}
    assert "dual" in parts
    assert parts & {"views", "kernels"}
    assert name == "infeasible" or ({"lower", "upper"} <= parts and parts & {"factor", "A"})


def test_a_claim_of_infeasibility_needs_hard_constraints_and_a_gain():
    ray = sample("infeasible")
    zeros = ["0"] * len(ray["dual"])
    lies = [changed(ray, ("problem", "C"), "1000000"), changed(ray, ("dual",), zeros)]
    lies += [changed(sample(name), ("lower",), "inf") for name in ("eq3", "eq4", "kernels")]
    for lie in [*lies, changed(sample("eq4"), ("point",), None)]:
        with pytest.raises(checker.NotProved):
            check(lie)


@given(st.lists(st.integers(-2, 2), min_size=12, max_size=12), st.integers(-1, 1))
def test_the_test_for_psd_agrees_with_plain_elimination(entries, shift):
    F = np.reshape(entries, (4, 3))
    for matrix in (F @ F.T + shift * np.diag([0, 0, 1, 0]), F[:3] + F[:3].T, F[:3]):
        assert checker.is_psd(matrix.tolist()) == (pivots(exact(matrix.astype(float))) is not None)


@given(st.integers(-(10**3000), 10**3000), st.integers(0, 1000))
def test_long_integers_are_read_exactly(n, zeros):
    assert checker.integer("-" * (n < 0) + "0" * zeros + str(abs(n))) == n
    assert checker.integer(str(n * 10**zeros + 1)) == n * 10**zeros + 1


@pytest.mark.parametrize("shift", [-1, 0, 1])
def test_the_test_for_psd_tells_a_singular_matrix_from_its_neighbours(shift):
    F = np.random.default_rng(0).integers(-9, 9, (12, 7)).astype(object) * 10**40 + 1
    assert checker.is_psd((F @ F.T + shift * np.eye(12, dtype=object)).tolist()) == (shift >= 0)


def test_junk_in_a_row_that_no_pair_uses_breaks_the_file(run):
    document = claim_on([["1", "0"], ["2", "0"], ["3", "0"]], [[0, 1]])
    assert check(document)
    junk = changed(document, ("problem", "views", 0, 2), [float("nan"), {"a": None}])
    Path("proof.json").write_text(json.dumps(junk))
    assert run("verify proof.json")[0] == 2


def claim_on(rows, pairs):
    """A true claim about an M-step on these rows."""
    data = {"views": [rows], "pairs": pairs, "labels": [1] * len(pairs)}
    document = sample("eq4") | {"lower": "0", "upper": "inf", "point": None}
    return document | {"problem": document["problem"] | data, "dual": ["0"] * len(pairs)}


@pytest.mark.parametrize(
    "rows",
    [
        [["1"] * 3000, ["2"] * 3000],
        [[f"1/{10**9 + n}"] for n in range(20_000)],
        [["1/" + "7" * 70_000 + str(n)] for n in range(1, 60)],
    ],
    ids=["wide", "many denominators", "long denominators"],
)
def test_costly_data_is_refused_before_any_product(rows, monkeypatch):
    assert check(claim_on([["1"], ["2"]], [[0, 1]]))["proved"] == "0 <= optimum <= inf"
    monkeypatch.setattr(checker, "times", None)
    with pytest.raises(ValueError, match="too large to check"):
        check(claim_on(rows, [[n, n - 1] for n in range(1, len(rows))]))


@pytest.mark.parametrize("name", CLAIMS)
def test_a_wrong_type_anywhere_is_refused_without_a_crash(name):
    document = sample(name)
    paths = {path[:n] for path, _ in leaves(document) for n in range(1, len(path) + 1)}
    for path in (path for path in paths if all(isinstance(k, str) or k == 0 for k in path)):
        for junk in (
            [],
            {},
            [[]],
            True,
            1.5,
            "1e5",
            "1/0",
            "",
            10**6,
            "\N{ARABIC-INDIC DIGIT ONE}",
        ):
            with pytest.raises((ValueError, checker.NotProved)):
                check(changed(document, path, junk))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "Expecting value"),
        (b"\x89PNG\r\n", "decode"),
        (b"[" * 100_000, "recursion"),
        (b"[1]", "not a proof"),
        (b'{"format": "cvxmetric-proof", "version": 3}', "version must be the integer 1 or 2"),
        (b'{"format": "cvxmetric-proof", "format": 1}', "twice"),
        (b"[" + b"0," * 5_000_000, "past the limit"),
        (json.dumps(sample("eq4") | {"lower": "9" * 10**6}).encode(), "too large to check"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_broken_or_oversized_file_gets_one_clear_line(content, cause, run):
    Path("proof.json").write_bytes(content)
    status, out, err = run("verify proof.json")
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert "proof.json is not a readable proof file" in err
    assert cause in err


def test_the_checker_stands_alone(run):
    assert run("verify --checker referee.py")[0] == 0
    source = Path("referee.py").read_text()
    nodes = list(ast.walk(ast.parse(source)))
    modules = {n.module for n in nodes if isinstance(n, ast.ImportFrom)}
    modules |= {alias.name for n in nodes if isinstance(n, ast.Import) for alias in n.names}
    assert {module.partition(".")[0] for module in modules} <= sys.stdlib_module_names
    assert not [n for n in nodes if isinstance(n, ast.Constant) and isinstance(n.value, float)]

    Path("true.json").write_text(json.dumps(sample("eq4")))
    Path("false.json").write_text(json.dumps(sample("eq4") | {"upper": "0"}))
    for name, status in (("true.json", 0), ("false.json", 1), ("referee.py", 2), ("none", 2)):
        command = [sys.executable, "-I", "-S", "referee.py", name]
        alone = subprocess.run(command, capture_output=True, text=True, check=False)
        ours = run(f"verify {name}")
        assert (alone.returncode, alone.stderr) == (status, "") == (ours[0], "")
        assert status == 2 or alone.stdout == ours[1]


def test_the_checker_never_replaces_a_proof(run):
    Path("proof.json").write_text("mine")
    assert run("verify --checker proof.json")[0] == run("verify")[0] == 2
    assert Path("proof.json").read_text() == "mine"


def test_a_file_holds_the_rows_in_use_and_keeps_to_the_limits(tmp_path, monkeypatch):
    proof = cm.solve_exactly(cm.MetricStep([[[0.1], [7], [1], [3]]], [[0, 2], [3, 0]], [1, -1]))
    proof.save(path := tmp_path / "proof.json")
    problem = json.loads(before := path.read_text())["problem"]
    assert problem["views"] == [[[str(Fraction(0.1))], ["1"], ["3"]]]
    assert problem["pairs"] == [[0, 1], [2, 0]]
    monkeypatch.setattr(checker, "MOST_BYTES", 100)
    with pytest.raises(ValueError, match="past the limit"):
        proof.save(path)
    assert path.read_text() == before


CONIC_CLAIMS = {
    "symmetric": "0.718245836",
    "curved": "3.4781633055421",
    "infeasible": "no point is feasible",
    "unbounded": "the objective is unbounded",
}


def conic_sample(name):
    return json.loads((SAMPLES / f"v2-{name}.json").read_text())


def is_inside(kind, v, alpha=None, dual=False):
    """By each cone's definition, in 400-bit balls where it is not algebraic."""
    if kind in ("zero", "nonnegative"):
        return min(v) >= 0 if kind == "nonnegative" else dual or not any(v)
    if kind in ("second-order", "rotated"):
        head = 1 + (kind == "rotated")
        return min(v[:head]) >= 0 and head * v[0] * v[head - 1] >= v[head:].dot(v[head:])
    if kind == "semidefinite":
        side = math.isqrt(2 * len(v))
        upper = exact(np.zeros((side, side)))
        upper[np.triu_indices(side)] = v
        return pivots(upper + upper.T - (not dual) * np.diag(np.diagonal(upper))) is not None
    with ctx.workprec(400):
        a, b, c = (arb(fmpq(n.numerator, n.denominator)) for n in map(Fraction, v))
        if kind == "exponential":
            edge = (a == 0 and b >= 0 if dual else b == 0 and a <= 0) and c >= 0
            if dual:
                return edge or (a < 0 and -a * (b / a - 1).exp() <= c)
            return edge or (b > 0 and b * (a / b).exp() <= c)
        p = arb(fmpq(*Fraction(alpha).as_integer_ratio()))
        a, b = (a / p, b / (1 - p)) if dual else (a, b)
        return a >= 0 and b >= 0 and (c == 0 or a**p * b ** (1 - p) >= abs(c))


def conic_claim_holds(document):
    problem = document["problem"]
    sign = 1 if problem["goal"] == "minimum" else -1
    c, b, offset = sign * exact(problem["cost"]), exact(problem["b"]), Fraction(problem["offset"])
    A = exact(np.zeros((len(b), len(c))))
    for i, k, entry in problem["A"]:
        A[i, k] = Fraction(entry)
    bounds = (document[name] for name in ("lower", "upper"))
    lower, upper = [sign * (float(t) if "inf" in t else Fraction(t)) for t in bounds][::sign]

    def inside(v, dual=False):
        parts = np.split(v, np.cumsum([cone[1] for cone in problem["cones"]]))
        each = zip(problem["cones"], parts, strict=False)
        return all(is_inside(cone[0], part, *cone[2:], dual=dual) for cone, part in each)

    if document["dual"] is not None:
        y = exact(document["dual"])
        if lower == math.inf:
            return inside(y, True) and not A.T.dot(y).any() and b.dot(y) < 0
        if not (inside(y, True) and all(A.T.dot(y) == c) and sign * offset - b.dot(y) >= lower):
            return False
    x = exact(document["point"])
    if document["ray"] is not None:
        ray = exact(document["ray"])
        return inside(A.dot(x) + b) and inside(A.dot(ray)) and c.dot(ray) < 0
    return inside(A.dot(x) + b) and c.dot(x) + sign * offset <= upper


@pytest.mark.parametrize("name", CONIC_CLAIMS)
def test_the_samples_of_version_2_keep_passing(name):
    assert check(conic_sample(name))["proved"].startswith(CONIC_CLAIMS[name])
    assert conic_claim_holds(conic_sample(name))


@pytest.mark.parametrize("name", CONIC_CLAIMS)
def test_a_change_to_one_number_of_a_conic_proof_passes_only_if_the_claim_still_holds(name):
    document, rejected = conic_sample(name), set()
    for path, old in leaves(document):
        if not (isinstance(old, str) and checker.NUMBER.fullmatch(old)):
            continue
        number = Fraction(old)
        nudges = [(abs(number) or 1) * Fraction(1, 10**k) for k in (2, 40)]
        news = [number + sign * nudge for nudge in nudges for sign in (1, -1)]
        for new in news + ([] if "cones" in path else [0, -number]):
            altered = changed(document, path, str(new))
            try:
                passed = bool(check(altered))
            except checker.NotProved:
                passed = False
                rejected.add(path[1] if path[0] == "problem" else path[0])
            assert passed == conic_claim_holds(altered), (path, new)
    assert {"A", "b"} <= rejected
    assert rejected & {"dual", "ray"}


def test_no_conic_claim_passes_without_its_witness():
    for name, key in itertools.product(CONIC_CLAIMS, ("point", "ray", "dual")):
        if conic_sample(name)[key] is not None:
            with pytest.raises(checker.NotProved):
                check(conic_sample(name) | {key: None})
    for name, bound in itertools.product(("symmetric", "curved"), ("inf", "-inf")):
        with pytest.raises(checker.NotProved):
            check(conic_sample(name) | {"lower": bound, "upper": bound})
    with pytest.raises(checker.NotProved):
        check(changed(conic_sample("unbounded"), ("problem", "goal"), "minimum"))


@pytest.mark.parametrize("name", ["symmetric", "curved", "unbounded"])
def test_a_wrong_type_anywhere_in_a_conic_proof_is_refused_without_a_crash(name):
    document = conic_sample(name)
    paths = {path[:n] for path, _ in leaves(document) for n in range(1, len(path) + 1)}
    for path, junk in itertools.product(paths, ({}, [[]], True, 1.5, "1e5", "1/0", 10**6, -1)):
        with pytest.raises((ValueError, checker.NotProved)):
            check(changed(document, path, junk))


@pytest.mark.parametrize("kind", ["exponential", "power"])
def test_the_curved_cones_agree_with_their_definitions(kind):
    alpha = Fraction(101, 304) if kind == "power" else None
    cone = checker.Cone(kind, 3, alpha)
    for v in itertools.product(map(Fraction, (-3, 0, "1/2", 2, 7)), repeat=3):
        is_on_boundary = (v[0] == v[1] == abs(v[2])) if alpha else (v[0] == 0 and v[1] == v[2])
        assert checker.in_cone(cone, v) == (
            is_inside(kind, v, alpha) or (is_on_boundary and v[1] >= 0)
        )
        assert checker.in_dual_cone(cone, v) == is_inside(kind, v, alpha, dual=True)
