"""Parts Korean nouns from their particles, with no dictionary but the corpus.

Spelling alone cannot tell 사람+이 from 고양이. But 을, 를 and 에서 follow only a bare noun, so text that has 사람을 and
고양이를 shows which is which.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Container, Iterable

_AFTER_CONSONANT = (
    "은 이 을 과 으로 으로는 으로도 으로서 으로써 으로부터 으로의 과는 과의 이나 이란 이라는 이라고 이었다"
)
_AFTER_VOWEL = "는 가 를 와 와는 와의 나 란 라는 라고 였다 다"
_AFTER_EITHER = (
    "의 에 도 만 에는 에도 에서 에서는 에서도 에서의 에게 에게는 에게서 한테 께서 까지 부터 보다 처럼 마다 조차 "
    "로 로는 로도 로서 로써 로부터 로의 이다 이며 이고 이자 입니다"
)
# After one syllable, these are more often the end of another word, as in 위한 and 개인.
_AFTER_LONGER = (
    "인 하다 한다 하는 하고 하며 하여 하게 하기 하지 하면 한 할 해 해서 했다 했고 했던 했으며 하였다 하였고 "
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
_MARKED = re.compile(f"(.+)({'|'.join(_MARKERS)})")
_FEWEST_SIGHTINGS = 2
_SLIPS = 1 / 200  # of a common word's uses, as in 것이를


def _takes(noun: str, ending: str) -> bool:
    ends_in_consonant = (ord(noun[-1]) - ord("가")) % 28 > 0
    return ending in _ENDINGS[ends_in_consonant, len(noun) > 1]


def find_nouns(texts: Iterable[str]) -> list[str]:
    counts: Counter[str] = Counter()
    for text in texts:
        composed = unicodedata.normalize("NFC", text)
        if any(marker in composed for marker in _MARKERS):
            counts.update(_HANGUL.findall(composed))
    sightings: Counter[str] = Counter()
    for word, count in counts.items():
        if (match := _MARKED.fullmatch(word)) and _takes(match[1], match[2]):
            sightings[match[1]] += count
    return sorted(noun for noun, seen in sightings.items() if seen >= max(_FEWEST_SIGHTINGS, counts[noun] * _SLIPS))


def noun_length(word: str, nouns: Container[str]) -> int:
    """Where the particle begins, or the word's length if it has none."""
    if word in nouns:
        return len(word)
    cuts = range(len(word) - 1, max(0, len(word) - 5), -1)
    return next((cut for cut in cuts if word[:cut] in nouns and _takes(word[:cut], word[cut:])), len(word))
