"""`problem.solve(method="cvxmetric")`, which is registered whenever CVXPY comes to be imported."""

from __future__ import annotations

import sys
from importlib.util import find_spec
from typing import Any

NAME = "cvxmetric"


def method(problem: Any, *, gp: bool = False, verbose: bool = False, **options: Any) -> float:
    """Solve with `cvxmetric.solve` and these options, and fill in the variables and the duals.

    The `Solution` is `problem.solver_stats.extra_stats`. A geometric program needs no `gp`.
    """
    from cvxmetric.solvers.conic.write_back import write_back
    from cvxmetric.solvers.driver import solve

    solution = solve(problem, **options)
    if verbose:
        print(solution)
    write_back(problem, solution)
    return float(problem.value)


class AfterImport:
    """An import hook, so that programs which need no CVXPY do not wait for it."""

    def find_spec(self, name: str, *_: object, **__: object) -> Any:
        if name != "cvxpy":
            return None
        sys.meta_path.remove(self)
        spec: Any = find_spec(name)
        sys.meta_path.insert(0, self)
        if spec is not None:
            run = spec.loader.exec_module

            def run_and_register(module: Any) -> None:
                run(module)
                module.Problem.register_solve(NAME, method)

            spec.loader.exec_module = run_and_register
        return spec


if hasattr(sys.modules.get("cvxpy"), "Problem"):
    sys.modules["cvxpy"].Problem.register_solve(NAME, method)
else:
    sys.meta_path.insert(0, AfterImport())
