import numpy as np
import pytest

from lmkiln.data_pipeline.shards.spellings import LONGEST, Speller
from lmkiln.data_pipeline.tokenization.train import train_vocabulary
from lmkiln.data_pipeline.tokenization.written import Written, WrittenVocabulary


def spelled(kind, text):
    """For each token, its word up to its end and from its start."""
    trained = train_vocabulary(["the cat sat on the mat, 시민들이 시장을 간다"] * 3, kind, 300, lowercase=False)
    vocabulary = WrittenVocabulary(trained.source, trained.special)
    [ids] = vocabulary.encode([text])
    written = [(place, token.text) for place, token in enumerate(ids) if isinstance(token, Written)]
    spellings, words = Speller(vocabulary).spell(np.array([ids]), None, written)
    return [[bytes((row[row > 0] - 1).tolist()).strip() for row in spellings[pair]] for pair in words[0]]


@pytest.mark.parametrize("kind", ["bpe", "wordpiece", "word"])
@pytest.mark.parametrize("word", ["cat", "tomcat", "quixotic", "시장들이", "뷁똠양꿍"])
def test_a_word_keeps_its_spelling_however_it_is_cut(kind, word):
    first, *pieces, last = spelled(kind, f"the {word},")
    assert (first, last) == ([b"the"] * 2, [b","] * 2)
    assert pieces[0][1] == pieces[-1][0] == word.encode()
    assert [len(seen) for seen, _ in pieces] == sorted({len(seen) for seen, _ in pieces})


def test_of_a_long_word_the_bytes_near_the_token_are_kept():
    pieces = spelled("bpe", "q" + "x" * 500 + "z")
    assert (pieces[0][1], pieces[-1][0]) == (b"q" + b"x" * (LONGEST - 1), b"x" * (LONGEST - 1) + b"z")
