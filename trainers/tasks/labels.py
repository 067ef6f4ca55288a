"""Checks on the labels of classes and tags."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence

from lmkiln.errors import InputError, suggest

MOST_LABELS = 20_000
Sightings = Mapping[str, str]
"""Each label, with the place where it is first found."""


def sightings(labels: Iterable[tuple[str, str]]) -> Sightings:
    first: dict[str, str] = {}
    for label, place in labels:
        first.setdefault(label, place)
    return first


def refuse_unknown(found: Sightings, known: Collection[str]) -> None:
    for label, place in found.items():
        if label not in known:
            raise InputError(f"{place}: the model has no label '{label}'; {suggest(label, known)}")


def refuse_respellings(found: Sightings) -> None:
    """`Yes` beside `yes`, or `1.0` beside `1`, is nearly always one class."""
    first: dict[str, str] = {}
    for label, place in reversed(list(found.items())):
        plain = re.sub(r"(?<=\w)\.0*$", "", unicodedata.normalize("NFKC", label).casefold())
        if (other := first.setdefault(plain, label)) != label:
            raise InputError(
                f"{place}: the label '{label}' is spelt '{other}' at {found[other]}; "
                "spell them alike or, if they are two classes, rename one"
            )


def learnable(train: Sightings, valid: Sightings) -> list[str]:
    """The training labels, sorted. Refuses one that only `valid` has."""
    if len(train) > MOST_LABELS:
        raise InputError(
            f"{next(iter(train.values()))}: there are {len(train):,} labels, and {MOST_LABELS:,} is the most; "
            "check `columns`"
        )
    for label, place in valid.items():
        if label not in train:
            raise InputError(f"{place}: no training row has the label '{label}'; add some, or remove it")
    return sorted(train)


def rarest(label_sets: Sequence[Collection[str]]) -> list[str | None]:
    """Of each set, the label that the fewest sets have. Sampling by it keeps every label in training."""
    counts = Counter(label for labels in label_sets for label in set(labels))
    return [min(labels, key=lambda label: (counts[label], label), default=None) for labels in label_sets]
