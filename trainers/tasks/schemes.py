"""Tags that mark stretches of words. IOB1, BIO, BIOES and BILOU are all read by the rules of CoNLL's scorer."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

OUTSIDE = "O"
_UNNAMED = "span"
_MARKED = re.compile(r"(?P<part>[BIMESLU])[-_](?P<kind>.+)|(?P<kind2>.+)[-_](?P<part2>[BIES])|(?P<part3>[BIMES])")


class Entity(NamedTuple):
    kind: str
    first: int
    end: int


@lru_cache(2**16)
def parse(tag: str) -> tuple[str, str] | None:
    """The part and the kind: ("B", "PER") for B-PER or PER_B. None for a tag of no scheme."""
    if tag in (OUTSIDE, "-"):
        return OUTSIDE, ""
    found = _MARKED.fullmatch(tag)
    if not found:
        return None
    return found["part"] or found["part2"] or found["part3"], found["kind"] or found["kind2"] or _UNNAMED


def marks_entities(tags: Iterable[str]) -> bool:
    """Whether most of these distinct tags belong to a scheme, which a few parts of speech only seem to."""
    parsed = [parse(tag) for tag in tags if tag not in (OUTSIDE, "-")]
    parts = [found[0] for found in parsed if found]
    return 2 * len(parts) >= len(parsed) and bool({"B", "I", "S", "U"} & set(parts))


def entities(tags: Sequence[str]) -> list[Entity]:
    found: list[Entity] = []
    going_on = False
    for place, tag in enumerate(tags):
        part, kind = parse(tag) or (OUTSIDE, "")
        if going_on and part in "IMEL" and kind in (found[-1].kind, _UNNAMED):  # some files write B_PER, then a bare I
            found[-1] = Entity(found[-1].kind, found[-1].first, place + 1)
        elif part != OUTSIDE:
            found.append(Entity(kind, place, place + 1))
        going_on = part in "BIM"
    return found


def to_bio(tags: Sequence[str]) -> list[str]:
    bio = [OUTSIDE] * len(tags)
    for kind, first, end in entities(tags):
        bio[first:end] = [f"B-{kind}", *[f"I-{kind}"] * (end - first - 1)]
    return bio
