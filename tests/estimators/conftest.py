from functools import partial

import pytest

import cvxmetric as cm
from cvxmetric.estimators.methods import METHODS


@pytest.fixture(params=METHODS)
def method(request):
    """Each of the thirteen estimator classes."""
    return getattr(cm, request.param)


@pytest.fixture
def learner(method):
    """The method, seeded, for the two views of `X`."""
    few_kernel_axes = {"max_features": 8} if method is cm.MKE else {}
    return partial(method, views=[3, 3], random_state=0, **few_kernel_axes)
