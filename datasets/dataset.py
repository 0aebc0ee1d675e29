"""A labelled data set whose features come in views."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from cvxmetric.datasets.account import first, sentences, shown
from cvxmetric.datasets.arrays import Matrix, absent_rows


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """Labelled samples with several views, and an account of how they were read.

    Parameters
    ----------
    name : str
        The name of the file or folder.
    views : list of arrays of shape (n_samples, width)
        float64, one sample per row. A view is a ``scipy.sparse.csr_array`` only where `load` says
        so. Under ``missing_views=True``, a sample that lacks a view has a row of NaN there.
    view_names : list of str
        One name per view.
    y : ndarray of shape (n_samples,)
        The labels as the file has them: integers, other numbers, or text.
    read_as : dict of str to str, optional
        The role of each variable, file or column that was used: ``"labels"``, ``"views"``,
        ``"view names"``, ``"class names"``, ``"sample names"`` or ``"mask"``.
    left_out : dict of str to str, optional
        Why each of the others was not used.
    notes : list of str, optional
        Whatever else the reader did that the file's owner should check.
    class_names : dict, optional
        The name of each label's class, which `evaluate`'s plots show.

    Attributes
    ----------
    X : array of shape (n_samples, sum(widths))
        The views side by side, as a new array. It is sparse if any view is.
    widths : list of int
        The number of features in each view: the estimators' `views`.

    See Also
    --------
    load : Read a data set from a file or a folder.
    """

    name: str
    views: list[Matrix]
    view_names: list[str]
    y: NDArray[Any]
    read_as: dict[str, str] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    class_names: dict[Any, str] = field(default_factory=dict)

    @property
    def X(self) -> Matrix:
        if any(map(sparse.issparse, self.views)):
            return sparse.hstack([sparse.csr_array(view) for view in self.views], format="csr")
        return np.hstack(self.views)

    @property
    def widths(self) -> list[int]:
        return [view.shape[1] for view in self.views]

    def describe(self, most: int | None = None) -> str:
        """Say what was read as what, and what was left out and why.

        Parameters
        ----------
        most : int, optional
            List at most so many sources in a line, and so many omissions and notes.

        Returns
        -------
        str
            A line of sizes, then one line for each role, omission and note.
        """
        lines = [self._sizes()]
        for role in sorted(set(self.read_as.values())):
            sources = [shown(source) for source, used in self.read_as.items() if used == role]
            lines.append(f"{role}: {', '.join(first(sources, most))}")
        lines += [f"left out: {text}" for text in first(sentences(self.left_out, most), most)]
        lines += [f"note: {text}" for text in first(self.notes, most)]
        return "\n  ".join(lines)

    def to_dict(self) -> dict[str, Any]:
        """The content of `describe` as plain values, for JSON.

        Returns
        -------
        dict
            ``name``, ``samples``, ``classes`` (each with its ``label`` and ``samples``),
            ``views`` (each with its ``name``, ``width``, ``sparse`` and the number of samples
            ``missing``), ``class_names``, ``read_as``, ``left_out`` and ``notes``.
        """
        labels, counts = (part.tolist() for part in np.unique(self.y, return_counts=True))
        return {
            "name": self.name,
            "samples": len(self.y),
            "classes": [{"label": k, "samples": n} for k, n in zip(labels, counts, strict=True)],
            "views": [
                {
                    "name": name,
                    "width": view.shape[1],
                    "sparse": sparse.issparse(view),
                    "missing": int(absent_rows(view).sum()),
                }
                for name, view in zip(self.view_names, self.views, strict=True)
            ],
            "class_names": {str(label): name for label, name in self.class_names.items()},
            "read_as": dict(self.read_as),
            "left_out": dict(self.left_out),
            "notes": list(self.notes),
        }

    def _sizes(self) -> str:
        views = []
        for name, view in zip(self.view_names, self.views, strict=True):
            missing = absent_rows(view).sum()
            remarks = ", sparse" if sparse.issparse(view) else ""
            remarks += f", {missing} missing" if missing else ""
            views.append(f"{name} ({view.shape[1]}{remarks})")
        classes = len(np.unique(self.y))
        return f"{self.name}: {len(self.y)} samples, {classes} classes, views {', '.join(views)}"

    def __repr__(self) -> str:
        return f"<Dataset {self._sizes()}>"

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Earlier releases pickled no account, or no class names.
        vars(self).update({"read_as": {}, "left_out": {}, "notes": [], "class_names": {}} | state)
