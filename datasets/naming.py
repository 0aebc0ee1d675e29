"""What the name of a variable, a file or a column says about its content."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from cvxmetric.datasets.options import listed

TEXT_SUFFIXES = (".csv", ".tsv", ".txt")
NO_COINCIDENCE = 5  # so many values that agree, or that count up by one, do not do so by chance

LABEL_NAME = re.compile(
    r"((true|class) ?)?labels?|class(es)?( id)?|label id|targets?|category"
    r"|(ground ?)?truth|gnd|gt|y"
)
_THING = "(sample|subject|patient|participant|specimen|record|row|case|item|obs|observation|file)"
# These never head a feature.
ID_NAME = re.compile(rf"(.* )?(id|ids|uuid)|{_THING} ?(id|name|number|no|nr)s?|unnamed 0")
# These head sample names if no value repeats.
LIKELY_ID_NAME = re.compile(rf"{_THING}s?|names?|index|idx|no|nr|")
# These hold the user's protocol, and neither features nor labels.
SPLIT_NAME = re.compile(
    r"((cv|k|data|(is )?(train(ing)?|test)( test)?) ?)?(folds?|splits?|partitions?|(sub)?sets?)"
    r"( ?(ids?|idx|ind|index|no|number))?|cv( ?(idx|ind|index))?|(is ?)?(train(ing)?|test)"
)
INDEX_WORD = re.compile(
    r"(train|test|tr|te)?(idx|inds?|index|indices|indexes|masks?|folds?|splits?|perm|order|ids?)"
)
MASK_WORD = re.compile(r"miss|presen[tc]|avail|observed|exist|indicator")
SUMMARY = re.compile(r"(grand )?totals?|sum|mean|average")  # a row that is no sample
# Files that lie beside the views.
PROSE = re.compile(r"(?i)(readme|licen[cs]e|changelog)\b.*|.*\.(md|py|m|r|pdf|png|ipynb|bib|cff)")
FEATURE_LIST = re.compile(r"(.* )?((feat(ure)?s?|col(umn)?|var|gene) ?names?|vocab(ulary)?)")
METADATA = re.compile(r"info|meta|sample|subject|patient|pheno|clinical|annot|design|demograph")


def words(name: str) -> str:
    """'SampleID' and ' sample_id' both give 'sample id'."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return " ".join(re.findall(r"[^\W_]+", spaced)).casefold()


def names_labels(name: str) -> bool:
    return bool(LABEL_NAME.fullmatch(words(name)))


def names_samples(name: str) -> bool:
    word = words(name)
    return bool(ID_NAME.fullmatch(word) or (word and LIKELY_ID_NAME.fullmatch(word)))


def hints_at_labels(name: str) -> bool:
    """Whether a part of the name does, as in 'Y_coarse' or 'labels2'."""
    return any(LABEL_NAME.fullmatch(word.rstrip("0123456789")) for word in words(name).split())


def _marker(long: str, short: str) -> re.Pattern[str]:
    """Finds x_train, trainData and ytest, and also 1_tr, Xtr, TrLabels and labelsTe."""
    abbreviation = rf"((?<![a-z])|(?<=^[xy]))({short})(?![a-z])|({short.title()})(?![a-z])"
    return re.compile(rf"[_. -]?((?i:{long})|{abbreviation})")


MARKERS = {
    "training": _marker("train(ing)?", "trn|tr"),
    "validation": _marker("valid(ation)?", "val|va|dev"),
    "test": _marker("test(ing)?", "tst|te|ts"),
}


def part_of(name: str) -> str | None:
    return next((part for part, marker in MARKERS.items() if marker.search(name)), None)


def are_parts(values: Iterable[str]) -> bool:
    """Whether they are like 'train' and 'test', and unlike 'valid' and 'invalid'."""
    parts = set(map(part_of, set(values)))
    return "training" in parts and None not in parts and len(parts) > 1


def base_of(name: str) -> str:
    """'gt_train' and 'gt_test' both give 'gt'."""
    part = part_of(name)
    return (MARKERS[part].sub("", name, count=1).strip("_. -") or name) if part else name


def is_label_name(name: str) -> bool:
    """`hints_at_labels`, also for 'ytrain'."""
    return hints_at_labels(name) or hints_at_labels(base_of(name))


def names_splits(name: str) -> bool:
    return bool(SPLIT_NAME.fullmatch(words(name.rpartition(".")[2])))


def hints_at_indices(name: str) -> bool:
    """Whether it is like 'folds', 'train_idx' or 'mask2'."""
    return any(INDEX_WORD.fullmatch(word.rstrip("0123456789")) for word in words(name).split())


def stem(name: str) -> str:
    """A text file's name without its suffix. Any other name stays as it is."""
    return name[:-4] if name.lower().endswith(TEXT_SUFFIXES) else name


def series_of(name: str) -> str:
    """What X1, X2 and X10 have in common."""
    return re.sub(r"\d+", "", name)


def in_counting_order(name: str) -> list[str | int]:
    """A sort key that puts view2 before view10."""
    parts = re.split(r"(\d+)", name.casefold())
    return [int(part) if k % 2 else part for k, part in enumerate(parts)]


def find(name: str, among: Sequence[str], noun: str) -> int:
    """The position of a name; case and punctuation count only where they tell names apart."""
    matches = [k for k, other in enumerate(among) if other == name] or [
        k for k, other in enumerate(among) if words(other) == words(name)
    ]
    if len(matches) != 1:
        count = "more than one" if matches else "no"
        raise ValueError(f"there is {count} {noun} {name!r}; there are {listed(among)}")
    return matches[0]
