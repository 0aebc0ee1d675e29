"""Multi-view metric learning with a proved distance from the optimum.

The public names are listed in `__init__.pyi`. Each is imported on first use, so that a script
which only solves does not wait for scikit-learn, pandas or CVXPY.
"""

import lazy_loader

from cvxmetric import moved, solve_method  # noqa: F401  (each installs an import hook)
from cvxmetric.estimators import metric_learn as _metric_learn

_public, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    if name in _metric_learn.CLASSES:
        raise AttributeError(_metric_learn.advice_on_class(name))
    return _public(name)
