"""Everything that can be a row of an accuracy table, by name."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from sklearn.base import clone
from sklearn.pipeline import make_pipeline

from cvxmetric.estimators.methods import METHODS, OURS, canonical_name, method_class
from cvxmetric.estimators.missing import MissingViews
from cvxmetric.validation.accuracy.rivals import RIVALS
from cvxmetric.validation.sweeps.specs import Spec, expand

Learner = Any  # a name, with parameters or without, or a scikit-learn transformer

PUBLISHED = {f"{name}-published": name for name in OURS}
PIPELINES = {"Xing+MWH": "MMC", "ITML+MWH": "ITML"}  # each on MWH's unsupervised embedding
NAMES = (*METHODS, *PUBLISHED, *PIPELINES, *RIVALS)


def named_learners(
    given: Learner | Iterable[Learner] | Mapping[str, Learner], published: bool | None = False
) -> dict[str, Learner]:
    """Rows by their titles. "all" stands for the thirteen methods and the two pipelines.

    `published` appends the published form of each of our two methods that is named. None does so
    only for "all".
    """
    learners: dict[str, Learner] = {}
    if isinstance(given, Mapping):
        for title, item in given.items():
            learners[str(title)], *others = _checked(item)
            if others:
                raise ValueError(f"{item} is {len(others) + 1} rows, but has the one title {title}")
    else:
        single = isinstance(given, str) or hasattr(given, "fit") or not isinstance(given, Iterable)
        items = [given] if single else list(given)
        for item in items:
            everything = isinstance(item, str) and item.strip().lower() == "all"
            published = True if published is None and everything else published
            for learner in (*METHODS, *PIPELINES) if everything else _checked(item):
                title = learner if isinstance(learner, str) else _title(learner, items)
                if learners.setdefault(title, learner) != learner:
                    raise ValueError(f"two methods are called {title}: pass a dict that names each")
    present = {name_of(learner) for learner in learners.values()}
    for name, ours in PUBLISHED.items():
        if published and ours in present and name not in present:
            learners.setdefault(name, name)
    return learners


def name_of(learner: Learner) -> str | None:
    """Which of `NAMES` it is, whatever its parameters; None for any other transformer."""
    if isinstance(learner, str):
        return spec_of(learner).name
    name = type(learner).__name__
    if name not in METHODS or type(learner) is not method_class(name):
        return None
    return f"{name}-published" if name in OURS and not learner.additions else name


def spec_of(text: str) -> Spec:
    return next(expand(text))


def unfitted(learner: Learner) -> Any:
    if not isinstance(learner, str):
        return clone(learner)
    spec = spec_of(learner)
    return _by_name(spec.name).set_params(**spec.arguments)


def build(
    learner: Learner,
    widths: Sequence[int],
    seed: int,
    parameters: Mapping[str, Any] | None = None,
    missing_views: MissingViews = False,
) -> Any:
    """A fresh transformer that knows the views, and is seeded unless it has a seed already."""
    model = unfitted(learner).set_params(**clone(dict(parameters or {}), safe=False))
    first = first_step(model)
    about_data = {"views": list(widths)} | (
        {"missing_views": missing_views} if missing_views else {}
    )
    first.set_params(**{k: v for k, v in about_data.items() if k in first.get_params()})
    unseeded = (
        name
        for name, value in model.get_params().items()
        if name.rpartition("__")[2] == "random_state" and value is None
    )
    return model.set_params(**dict.fromkeys(unseeded, seed))


def first_step(model: Any) -> Any:
    return model.steps[0][1] if hasattr(model, "steps") else model


def require_parameters(learner: Learner, names: Iterable[str], title: str) -> None:
    """Refuse a misspelt parameter before anything is fitted."""
    known = sorted(set(unfitted(learner).get_params()) - {"views"})
    for name in names:
        if name not in known:
            raise ValueError(f"{title} has no parameter {name!r} to set; known: {', '.join(known)}")


def _checked(learner: Learner) -> list[Learner]:
    """The rows that it stands for: "HM3L(C=[1, 2])" is two."""
    if isinstance(learner, str):
        specs = [Spec(canonical_name(s.name, NAMES), s.arguments) for s in expand(learner)]
        require_parameters(specs[0].name, specs[0].arguments, specs[0].name)
        return [str(spec) for spec in specs]
    if isinstance(learner, type) or not all(
        hasattr(learner, a) for a in ("transform", "get_params")
    ):
        raise ValueError(f"a method is a name or a scikit-learn transformer, not {learner!r}")
    return [learner]


def _title(transformer: Any, beside: list[Learner]) -> str:
    """Its class's name, with "-published" only where that has to tell it from our form."""
    title = type(transformer).__name__
    taken = title in (item if isinstance(item, str) else name_of(item) for item in beside)
    return (name_of(transformer) or title) if taken else title


def _by_name(name: str) -> Any:
    if name in PIPELINES:
        embedding = method_class("MWH")().set_params(pull=0.0, push=0.0)
        return make_pipeline(embedding, method_class(PIPELINES[name])(scale=False))
    if name in PUBLISHED:
        ours: Any = method_class(PUBLISHED[name])
        return ours.published()
    return RIVALS[name]() if name in RIVALS else method_class(name)()
