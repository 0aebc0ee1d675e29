"""Old names of modules, under which pickled estimators and released programs look for them."""

from __future__ import annotations

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType

from cvxmetric.estimators import metric_learn

MOVED = {
    "estimators.reduction": "formulations.operators.principal_axes",
    "formulations.conflicts": "formulations.hinge.conflicts",
    "formulations.differences": "formulations.operators.differences",
    "formulations.hierarchical_bound": "formulations.hierarchical.bound",
    "formulations.hierarchical_stationarity": "formulations.hierarchical.stationarity",
    "formulations.hinge_dual": "formulations.repairs",
    "formulations.hinge_operator": "formulations.operators.hinges",
    "formulations.kernels": "formulations.operators.kernels",
    "formulations.lm3l_step": "formulations.lm3l.step",
    "formulations.metric_step": "formulations.hinge.metric_step",
    "formulations.pair_losses": "formulations.logdet.pair_losses",
    "formulations.projection_step": "formulations.hierarchical.projection_step",
    "formulations.psd": "formulations.operators.psd",
    "formulations.triplet_methods": "formulations.triplets.methods",
    "formulations.triplet_operator": "formulations.operators.triplets",
    "formulations.variants": "formulations.penalised",
    "formulations.variants.lasso": "formulations.group_lasso.problem",
    "formulations.variants.step": "formulations.hinge.metric_step",
    "formulations.view_hinges": "formulations.operators.view_hinges",
    "solvers.certificate": "solvers.judge",
    "solvers.triplets": "solvers.hinge",
    "solvers.triplets.augmented": "solvers.hinge.multipliers",
    "solvers.path": "validation.path",
}


class OldNames:
    """An import hook that gives each old name the contents of its new module."""

    def find_spec(self, name: str, *_: object, **__: object) -> ModuleSpec | None:
        package, _dot, rest = name.partition(".")
        if package == "cvxmetric" and rest in metric_learn.CLASSES:
            # `from cvxmetric import name` discards the package's own error, and then asks here.
            raise ImportError(metric_learn.advice_on_class(rest))
        known = package == "cvxmetric" and rest in MOVED
        return ModuleSpec(name, self, is_package=True) if known else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, old: ModuleType) -> None:
        new = import_module(f"cvxmetric.{MOVED[old.__name__.removeprefix('cvxmetric.')]}")
        vars(old).update({k: v for k, v in vars(new).items() if not k.startswith("__")})


sys.meta_path.append(OldNames())
