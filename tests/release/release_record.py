"""What a release offers and writes. Run by that release, this file makes its samples:

python tests/release/release_record.py tests/release/samples/COMMIT
"""

import contextlib
import dataclasses
import inspect
import io
import json
import pickle
import sys
import tempfile
import warnings
from enum import Enum
from pathlib import Path

import cvxpy as cp
import numpy as np
import typer.main

import cvxmetric as cm
from cvxmetric.cli import app, main
from cvxmetric.estimators.methods import METHODS

WIDTHS = [3, 14]  # the second view is wider than the sample, so its span is stored too


def samples():
    rng = np.random.default_rng(0)
    y = np.arange(18) % 3
    return rng.normal(size=(18, sum(WIDTHS))) + y[:, None], y


def conic_models():
    x, X = cp.Variable(3, name="x"), cp.Variable((2, 2), PSD=True, name="X")
    P = np.array([[2.0, 0.3, 0.0], [0.3, 1.0, 0.1], [0.0, 0.1, 1.5]])
    smooth = cp.quad_form(x, P) + cp.log_sum_exp(x) - cp.log_det(X) + cp.sum(cp.huber(x - 2))
    sharp = cp.norm(x - 1, 3) + cp.norm1(x) + cp.lambda_max(X) + cp.max(cp.cumsum(x))
    limits = [cp.sum(x) == 1, cp.geo_mean(x + 2, [1, 2, 3]) >= 1, cp.power(x[0], 2.5) <= X[0, 1]]
    return {
        "conic": cp.Problem(cp.Minimize(smooth + sharp), limits),
        "maximum": cp.Problem(cp.Maximize(cp.sum(cp.sqrt(x)) - cp.trace(X)), [cp.norm(x) <= 2]),
    }


def problems():
    X, y = samples()
    views, pairs = [X[:, :3], X[:, 3:6]], np.column_stack([np.arange(17), np.arange(1, 18) % 9 * 2])
    labels = np.where(y[pairs[:, 0]] == y[pairs[:, 1]], 1, -1)
    step = cm.MetricStep(views, pairs, labels)
    lasso = cm.GroupLasso.from_doublets(views, pairs, -labels, 20.0)
    weights, ridge = np.linspace(0.5, 2, 17), cm.penalties.Frobenius(0.1)
    penalties = [ridge, cm.penalties.SpectralCap(0.3)]
    return {
        "step": step,
        "lasso": lasso,
        "step-variant": step.variant(cm.losses.Huber(0.5), penalties, weights, weights),
        "lasso-variant": lasso.variant([ridge], weights, psd=True),
        "itml": cm.ITMLProblem(views, pairs, labels),
    } | {name: cm.from_cvxpy(model) for name, model in conic_models().items()}


def parameters(function):
    try:
        listed = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return []
    return [
        [p.name, p.kind.name, None if p.default is p.empty else repr(p.default)] for p in listed
    ]


def members(kind):
    """The public attributes that our own classes give it, with the parameters of each method."""
    own = [base for base in kind.__mro__ if base.__module__.startswith("cvxmetric")]
    names = {name for base in own for name in vars(base)}
    found = {f.name: [] for f in dataclasses.fields(kind)} if dataclasses.is_dataclass(kind) else {}
    for name in names - {"set_output"}:
        member = inspect.getattr_static(kind, name)
        is_method = inspect.isfunction(member) or isinstance(member, classmethod)
        found[name] = parameters(getattr(kind, name)) if is_method else []
    return {name: found[name] for name in sorted(found) if not name.startswith(("_", "set_"))}


def described(value):
    if isinstance(value, type) and issubclass(value, Enum):
        return {"members": {member.value: [] for member in value}}
    found = {"parameters": parameters(value)} if callable(value) else {}
    return found | ({"members": members(value)} if isinstance(value, type) else {})


def names():
    """Every public name, and the classes of what the public functions return."""
    public = {name: getattr(cm, name) for name in cm.__all__}
    public |= {f"solvers.{name}": getattr(cm.solvers, name) for name in cm.solvers.__all__}
    for module in (cm.losses, cm.penalties):
        public |= {f"term {name}": getattr(module, name) for name in module.__all__}
    planted, (X, y) = cm.planted_lasso(8), samples()
    report = cm.cross_check(planted.problem, ["newton"])
    swept = cm.sweep([planted.problem], ["newton"])
    suite = cm.conformance("newton", "lasso", save_to=None)
    table = cm.evaluate([X], ["GMML"], y=y, splits=1, rivals=False)
    returned = {
        "planted": planted,
        "path": cm.solve_path(planted.problem, [1.0]),
        "record": cm.solve(planted.problem).history[0],
        "finding": cm.certify(planted.problem, 2 * planted.x).findings()[0],
        "sensitivity": cm.sensitivity(problems()["step"]),
        "set of oracles": cm.oracles(planted.problem),
        "step variant": problems()["step-variant"],
        "lasso variant": problems()["lasso-variant"],
        "model": problems()["conic"],
    }
    for name, result in [("check", report), ("sweep", swept), ("suite", suite), ("table", table)]:
        returned |= {name: result, f"{name} row": result.rows[0]}
    return {name: described(value) for name, value in public.items()} | {
        f"a {name}": {"members": members(type(value))} for name, value in returned.items()
    }


def flags():
    """Each command's arguments in order, and its options by every spelling, with their defaults."""
    found = {}
    root = typer.main.get_command(app)
    for name, command in {"": root, **root.commands}.items():
        options = [p for p in command.params if p.param_type_name == "option"]
        found[name] = {
            "arguments": [repr(p.default) for p in command.params if p not in options],
            "options": {f: repr(p.default) for p in options for f in p.opts + p.secondary_opts},
        }
    return found


def keys(document, prefix=""):
    if isinstance(document, list):
        return {key for part in document for key in keys(part, f"{prefix}[]")}
    if not isinstance(document, dict):
        return set()
    paths = {f"{prefix}.{name}": part for name, part in document.items()}
    return set(paths) | {key for path, part in paths.items() for key in keys(part, path)}


SMALL = "--d 2 --pairs 20 --doublets 10"
COMMANDS = [
    f"check {SMALL} --solver interior-point,newton --json",
    f"check {SMALL} --solver pdhg --max-iter 1 --json",
    "check missing.mat",
    "export handwritten step.npz --problem step --d 2 --pairs 20 --json",
    "export step-X step.npz",
    "certify step.npz eye.npy --json",
    "certify step.npz eye.npy --tol 1 --json",
    "certify step.npz missing.npy",
    "bench --instance planted-lasso(doublets=8) --solver newton --json",
    "bench --instance planted-lasso(doublets=8) --solver math:sqrt --json",
    "bench --instance nothing",
    "evaluate data.npz --method GMML --splits 1 --no-rivals --json",
    "evaluate data.npz --method nothing",
    f"check {SMALL} --problem step --solver interior-point --digits 20 --json",
    "describe data.npz --json",
    "export handwritten step.dat-s --problem step --d 2 --pairs 20 --json",
    "check step.dat-s --solver clarabel --json",
    "verify proof.json --json",
    "verify data.npz",
]


def outcomes():
    """The exit status and the JSON keys of each of `COMMANDS`."""
    found, (X, y) = {}, samples()
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        np.save("eye.npy", np.eye(2))
        np.savez("data.npz", view0=X[:, :3], view1=X[:, 3:], y=y)
        cm.solve_exactly(problems()["step"], 10).save("proof.json")
        for command in COMMANDS:
            with contextlib.redirect_stdout(io.StringIO()) as output:
                try:
                    main(command.split())
                    status = 0
                except SystemExit as end:
                    status = end.code
            document = json.loads(output.getvalue() or "{}")
            found[command] = {"status": status, "keys": sorted(keys(document))}
    return found


def write_files(folder):
    """Problems in both forms, their solutions, proofs and a sweep."""
    posed = problems()
    for name, problem in posed.items():
        cm.save(problem, folder / f"{name}.npz")
        cm.save(problem, folder / f"{name}.mat")
        cm.save(cm.solve(problem), folder / f"{name}-solution.npz")
    for name in ("step", "lasso"):
        cm.solve_exactly(posed[name], 20).save(folder / f"{name}-proof.json")
    cm.sweep(["planted-lasso(doublets=8)"], ["newton", "apg"], out=folder / "sweep")


def write(folder):
    (folder / "files").mkdir(parents=True)
    write_files(folder / "files")
    X, y = samples()
    stored, attributes = {}, {}
    settings = {name: {} for name in METHODS} | {"MTSRML-psd": {"psd": True}}
    for name, own in settings.items():
        model = getattr(cm, name.partition("-")[0])(views=WIDTHS, random_state=0, **own)
        model.set_params(**{"n_pairs": 30} if "n_pairs" in model.get_params() else {})
        model.fit(X[:12], y[:12])
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(model))
        cm.save(model, folder / "files" / f"{name}-model.npz")
        stored[name] = model.transform(X)
        stored[f"{name} objective"] = model.problem_.objective(model.solution_.x)
        attributes[name] = sorted(n for n in vars(model) if n.endswith("_") and n[0] != "_")
    np.savez(folder / "transformed.npz", **stored)
    surface = {"names": names(), "flags": flags(), "outcomes": outcomes(), "fitted": attributes}
    lines = (f"{json.dumps(name)}: {json.dumps(part)}" for name, part in surface.items())
    (folder / "surface.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    write(Path(sys.argv[1]))
