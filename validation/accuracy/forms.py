"""Whether a row is a method as published, or has steps or readings of ours."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from cvxmetric.estimators.methods import METHODS, method_class


@dataclass(frozen=True)
class Form:
    """It is read from the estimators' parameters, never from a row's title."""

    additions: tuple[str, ...] = ()
    our_reading: bool = False
    from_a_paper: bool = False  # False for a rival, or a transformer of the user's

    @classmethod
    def of(cls, model: Any) -> Form:
        """The form of our estimators in this one, which may be a pipeline or a search."""
        model = getattr(model, "best_estimator_", model)
        kinds = tuple(method_class(name) for name in METHODS)
        return cls.joined(
            cls(tuple(part.additions), part.our_reading, type(part) in kinds)
            for part in (model, *model.get_params().values())
            if isinstance(part, kinds)
        )

    @classmethod
    def joined(cls, parts: Iterable[Form]) -> Form:
        forms = list(parts)
        return cls(
            tuple(dict.fromkeys(step for form in forms for step in form.additions)),
            any(form.our_reading for form in forms),
            any(form.from_a_paper for form in forms),
        )

    def __str__(self) -> str:
        if self.our_reading:
            return "our reading and additions" if self.additions else "our reading"
        return "our additions" if self.additions else "as published" if self.from_a_paper else ""
