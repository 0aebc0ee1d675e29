"""The checker accepts what is proved and nothing else. The samples must keep passing."""

import ast
import copy
import json
import subprocess
import sys
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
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
