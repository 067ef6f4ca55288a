import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lmkiln.data_pipeline.words.korean import find_nouns
from lmkiln.data_pipeline.words.splitter import Splitter

KOREAN = Splitter(nouns=frozenset(["사람", "고양", "고양이", "서울", "발견", "위", "년"]))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("The café's co\xadop, (1945).", "the café ' s coop , ( 1945 ) ."),
        ("사람이 고양이를 서울에서는 발견했다", "사람 이 고양이 를 서울 에서는 발견 했다"),
        ("고양이 사람가 위한 달린다", "고양이 사람가 위한 달린다"),
        ("DNA는 1945년에", "dna 는 1945 년 에"),
        ("हिन्दी भाषा", "हिन्दी भाषा"),
        ("東京のタワー", "東 京 の タワー"),
        ("a\u200b\x00b\u2028c", "a b c"),
    ],
)
def test_words_in_several_scripts(text, words):
    assert KOREAN.split(text) == words.split()
    assert KOREAN.split(unicodedata.normalize("NFD", text)) == words.split()


@given(st.lists(st.sampled_from(["사람", "이", "서울", "에서", " ", "İ"]) | st.text(max_size=3)), st.booleans())
def test_offsets_lead_back_to_each_word(parts, decomposed):
    text = unicodedata.normalize("NFD" if decomposed else "NFC", "".join(parts))
    end = 0
    for word in KOREAN.words(text):
        assert end <= word.start < word.end
        assert KOREAN.spelling(text[word.start : word.end]) == word.text
        assert not any(char.isalnum() for char in text[end : word.start])
        end = word.end
    assert not any(char.isalnum() for char in text[end:])


@given(st.text("aZ9İΣé\u0301 \n\t\x1c\x85\xad'_.사람이") | st.text(), st.booleans())
def test_splitting_in_bulk_gives_the_same_words(text, lowercase):
    splitter = Splitter(lowercase, KOREAN.nouns)
    assert list(splitter.paragraphs([text])) == [splitter.split(line) for line in text.split("\n")]


def test_nouns_are_what_takes_case_particles_more_than_by_a_slip():
    texts = ["사람을 고양이를 서울에서 것을 것이를 책를 했을 서울까지를"] * 2 + [
        "것이를 " + "것이 " * 1000 + "한번을 체조가 체조의 부산에는 부산에도"
    ]
    assert find_nouns(texts) == ["것", "고양이", "사람", "서울", "체조"]
