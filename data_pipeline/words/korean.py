"""Parts Korean nouns from their particles, with no dictionary but the corpus.

Spelling alone cannot tell 사람+이 from 고양이. But 을, 를 and 에서 follow only a bare noun, so text that has 사람을 and
고양이를 shows which is which. So does a word that is seen in two grammatical cases.
"""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Container, Iterable

_AFTER_CONSONANT = (
    "은 이 을 과 으로 으로는 으로도 으로서 으로써 으로부터 으로의 과는 과의 이나 이란 이라는 이라고 이었다"
)
_AFTER_VOWEL = "는 가 를 와 와는 와의 나 란 라는 라고 였다"
_AFTER_EITHER = (
    "의 에 도 만 에는 에도 에서 에서는 에서도 에서의 에게 에게는 에게서 한테 께서 까지 부터 보다 처럼 마다 조차 "
    "로 로는 로도 로서 로써 로부터 로의 이다 이며 이고 이자 입니다"
)
# After one syllable, these are more often the end of another word, as in 위한 and 개인.
_AFTER_LONGER = (
    "인 다 하다 한다 하는 하고 하며 하여 하게 하기 하지 하면 한 할 해 해서 했다 했고 했던 했으며 하였다 하였고 "
    "하였으며 합니다 된다 되는 되고 되며 되어 된 될 됐다 되었다 되었고 되었으며"
)
_ENDINGS = {
    (closed, longer): frozenset(
        f"{_AFTER_EITHER} {_AFTER_CONSONANT if closed else _AFTER_VOWEL} {_AFTER_LONGER * longer}".split()
    )
    for closed in (False, True)
    for longer in (False, True)
}
_HANGUL = re.compile("[가-힣]+")
_MARKERS = ("을", "를", "에서")
_CASES = {
    particle: case
    for case, forms in enumerate(("이 가", "을 를", "과 와", "으로 로", "의", "에", "에서"))
    for particle in forms.split()
}
_STACKING = ("에", "에서", "에게", "까지", "부터", "으로")
_ENOUGH = 2  # sightings with a marker, or different cases
_SLIPS = 1 / 200  # of a common word's uses, as in 것이를


def _final_consonant(word: str) -> int:
    """Its number, or 0 for none."""
    return (ord(word[-1]) - ord("가")) % 28


def _takes(noun: str, ending: str) -> bool:
    return ending in _ENDINGS[_final_consonant(noun) > 0, len(noun) > 1]


def _is_inflected(word: str) -> bool:
    """Some particles take another, as in 서울까지의, and a past tense takes 을, as in 했을."""
    return word.endswith(_STACKING) or _final_consonant(word) == _final_consonant("었")


def find_nouns(texts: Iterable[str]) -> list[str]:
    counts: Counter[str] = Counter()
    for text in texts:
        composed = unicodedata.normalize("NFC", text)
        if any(marker in composed for marker in _MARKERS):
            counts.update(_HANGUL.findall(composed))
    sightings: Counter[str] = Counter()
    cases: defaultdict[str, set[int]] = defaultdict(set)
    for word, count in counts.items():
        for noun, particle in ((word[:-1], word[-1:]), (word[:-2], word[-2:])):
            if noun and particle in _CASES and _takes(noun, particle) and count >= counts[noun] * _SLIPS:
                sightings[noun] += count * (particle in _MARKERS)
                cases[noun].add(_CASES[particle])
    return sorted(
        noun
        for noun, seen in sightings.items()
        if max(seen, len(cases[noun]) * (len(noun) > 1)) >= _ENOUGH and not _is_inflected(noun)
    )


def noun_length(word: str, nouns: Container[str]) -> int:
    """Where the particle begins, or the word's length if it has none."""
    if word in nouns:
        return len(word)
    cuts = range(len(word) - 1, max(0, len(word) - 5), -1)
    return next((cut for cut in cuts if word[:cut] in nouns and _takes(word[:cut], word[cut:])), len(word))
