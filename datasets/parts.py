"""Data sets that are stored as a training part, a test part and perhaps a validation part."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from scipy import sparse

from cvxmetric.datasets.account import Account
from cvxmetric.datasets.assembly import Labelled
from cvxmetric.datasets.naming import (
    MARKERS,
    base_of,
    hints_at_labels,
    names_labels,
    part_of,
    stem,
    words,
)
from cvxmetric.datasets.options import Options, listed, option

ELSEWHERE = "belongs to another part of the data than the labels"


def in_the_part_of(labels: str, names: Sequence[str]) -> list[str]:
    """The names that go with these labels: those of their part, if there are several parts."""
    own = [name for name in names if part_of(name) == part_of(labels)]
    elsewhere = set(map(base_of, set(names).difference(own)))
    is_split = any(base_of(name) in elsewhere for name in own if name != labels)
    return own if is_split else list(names)


def read_in_parts(
    names: Sequence[str], options: Options, account: Account, read: Callable[[Options], Labelled]
) -> Labelled:
    """Stack the parts if each has its labels, unless `options` names those of one part."""
    labels = _labels_of_parts(names, options.labels)
    if not labels:
        return read(options)
    found = []
    for name in labels:
        others = in_the_part_of(name, names)
        own = {words(base_of(key)): other for other in others for key in (stem(other), other)}
        views = [own.get(words(base_of(view)), view) for view in options.named_views]
        found.append(read(replace(options, labels=name, views=views or options.views)))
    layouts = [{base_of(key): view for key, view in part.views.items()} for part in found]
    sizes = [{key: view.shape[1] for key, view in layout.items()} for layout in layouts]
    alone = f"to read one part, name its labels, as in {option('labels', labels[0])}"
    if any(other != sizes[0] for other in sizes):
        raise ValueError(f"the parts of the data have different views or widths, {sizes}; {alone}")
    counts = " + ".join(str(len(part.y)) for part in found)
    account.note(f"the parts labelled by {listed(labels)} are stacked ({counts} samples); {alone}")
    stacked = {}
    for key in layouts[0]:
        blocks = [layout[key] for layout in layouts]
        is_sparse = any(map(sparse.issparse, blocks))
        stacked[key] = (
            sparse.vstack(list(map(sparse.csr_array, blocks))) if is_sparse else np.vstack(blocks)
        )
    titles = {base_of(key): columns for key, columns in found[0].titles.items()}
    return Labelled(stacked, np.concatenate([part.y for part in found]), titles)


def _labels_of_parts(names: Sequence[str], asked: str | None) -> list[str]:
    """The label names, in the order of `MARKERS`, if two parts or more have them; else none."""

    def is_labels(name: str, guess: Callable[[str], bool]) -> bool:
        return (
            guess(stem(name)) if asked is None else words(asked) in (words(name), words(stem(name)))
        )

    if any(is_labels(name, names_labels) for name in names):
        return []
    groups = defaultdict(list)
    for part in MARKERS:
        members = [name for name in names if part_of(name) == part]
        for name in members if len(members) > 1 else ():
            if is_labels(base_of(name), hints_at_labels):
                groups[words(base_of(name))].append(name)
    several = [group for group in groups.values() if len(group) > 1]
    return several[0] if len(several) == 1 else []
