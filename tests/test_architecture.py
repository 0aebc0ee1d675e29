import ast
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
MAY_IMPORT = {
    "datasets": set(),
    "proof": set(),
    "formulations": {"proof"},
    "solvers": {"proof", "formulations"},
    "estimators": {"proof", "formulations", "solvers"},
    "validation": {"proof", "formulations", "solvers", "estimators", "datasets"},
}


def imported_folders(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        else:
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        for package, folder, *_ in (f"{name}.".split(".") for name in names):
            if package == "cvxmetric":
                yield folder


@pytest.mark.parametrize("folder", MAY_IMPORT)
def test_imports_run_one_way(folder):
    used = {name for path in (ROOT / folder).rglob("*.py") for name in imported_folders(path)}
    assert used - MAY_IMPORT[folder] == {folder}


@pytest.mark.slow
def test_our_own_solvers_load_neither_cvxpy_nor_matplotlib():
    program = """
import sys, cvxmetric as cm
for name in cm.__all__:
    getattr(cm, name)
cm.solve(cm.instance("step-S")), cm.solve(cm.instance("lasso-S"))
print(sorted({"cvxpy", "matplotlib"} & sys.modules.keys()))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "[]"


def imported_modules(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom):
            yield from (node.module, *(f"{node.module}.{alias.name}" for alias in node.names))
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def test_the_kernel_needs_only_numerical_libraries():
    used = {
        name.partition(".")[0]
        for path in (ROOT / "proof").rglob("*.py")
        for name in imported_modules(path)
    }
    assert used - sys.stdlib_module_names <= {
        "cvxmetric",
        "flint",
        "numba",
        "numpy",
        "qdldl",
        "scipy",
    }


def test_a_declaration_is_one_function_that_uses_nothing_of_ours():
    paths = list(ROOT.glob("formulations/*/*declaration.py"))
    assert len(paths) >= 14  # HM3L has two
    for path in paths:
        assert not [name for name in imported_modules(path) if name.startswith("cvxmetric")], path
        body = ast.parse(path.read_text(encoding="utf-8")).body
        assert sum(isinstance(node, ast.FunctionDef | ast.ClassDef) for node in body) == 1, path


def test_no_modules_import_each_other_in_a_circle():
    """Imports inside functions and for annotations count too."""
    paths = (path for folder in MAY_IMPORT for path in (ROOT / folder).rglob("*.py"))
    imports = {
        ".".join(["cvxmetric", *path.relative_to(ROOT).with_suffix("").parts]): path
        for path in paths
    }
    graph = {name: set(imported_modules(path)) & imports.keys() for name, path in imports.items()}
    assert len(list(TopologicalSorter(graph).static_order())) == len(graph)
