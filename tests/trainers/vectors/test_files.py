"""Import, export, queries and scores, with gensim as the reference."""

import bz2
import gzip
import json
from pathlib import Path

import numpy as np
import pytest
from gensim.models import KeyedVectors
from gensim.test.utils import datapath
from hypothesis import given
from hypothesis import strategies as st

import lmkiln
from lmkiln.data_pipeline import files
from lmkiln.data_pipeline.words.splitter import Splitter
from lmkiln.errors import InputError
from lmkiln.orchestration.cli.main import main
from lmkiln.storage import Location
from lmkiln.trainers.vectors.folder import WordVectors
from lmkiln.trainers.vectors.formats import FILE_NAMES, read_vectors, write_vectors
from tests.support import events, run_step

WORDSIM, QUESTIONS = datapath("wordsim353.tsv"), datapath("questions-words.txt")
ONE = np.float32([1, 2]).tobytes()


@pytest.fixture(scope="module")
def peer():
    """Random vectors in which many analogies hold, with some words missing and some in two cases."""
    rng, vectors = np.random.default_rng(0), {}
    for line in Path(QUESTIONS).read_text().splitlines()[::10]:
        if line.startswith(":"):
            continue
        for first, second in zip(line.split()[::2], line.split()[1::2], strict=True):
            vectors.setdefault(second, vectors.setdefault(first, rng.normal(size=12)) + rng.normal(0.5, 0.5, 12))
    pairs = Path(WORDSIM).read_text().splitlines()[2:300]
    vectors |= {word: rng.normal(size=12) for line in pairs for word in line.split("\t")[:2]}
    vectors |= {word.upper(): vectors[word] + rng.normal(0, 0.2, 12) for word in list(vectors)[:200:5]}
    del vectors["Baghdad"]
    keyed = KeyedVectors(12)
    keyed.add_vectors([*vectors, "서울"], [*vectors.values(), np.ones(12)])
    return keyed


@pytest.fixture(scope="module")
def imported(peer, tmp_path_factory):
    folder = tmp_path_factory.mktemp("imported")
    peer.save_word2vec_format(str(folder / "peer.bin"), binary=True)
    options = {"similarity": [WORDSIM], "analogies": [QUESTIONS], "export": list(FILE_NAMES), "compress": True}
    return run_step(folder, "vectors", source=folder / "peer.bin", **options)


def read(folder, name, content, encoding="utf-8", most=None):
    (folder / name).write_bytes(content.encode(encoding) if isinstance(content, str) else content)
    return read_vectors(Location.of(folder / name), encoding, most)


@pytest.mark.parametrize("name", ["a.txt", "a.vec.gz", "a.bin", "a.bin.bz2", "glove.txt"])
def test_what_gensim_writes_is_read(peer, tmp_path, monkeypatch, name):
    monkeypatch.setattr(files, "CHUNK_BYTES", 37)
    peer.save_word2vec_format(str(tmp_path / name), binary=".bin" in name, write_header="glove" not in name)
    vectors, _ = read_vectors(Location.of(tmp_path / name), "utf-8")
    assert vectors.words == peer.index_to_key
    np.testing.assert_array_equal(vectors.table, peer.vectors)


@pytest.mark.parametrize("kind", FILE_NAMES)
def test_gensim_reads_what_is_exported(peer, imported, kind):
    file = str(imported[0] / f"{FILE_NAMES[kind]}.gz")
    again = KeyedVectors.load_word2vec_format(file, binary="binary" in kind, no_header=kind == "glove")
    assert again.index_to_key == peer.index_to_key
    np.testing.assert_array_equal(again.vectors, peer.vectors)


@given(
    st.lists(
        st.text(st.characters(codec="utf-8", exclude_characters=" \t\n\ufeff"), min_size=1), min_size=1, unique=True
    )
)
def test_any_words_come_back(tmp_path_factory, words):
    folder = Location.of(tmp_path_factory.getbasetemp() / "round-trip")
    table = np.random.default_rng(0).normal(size=(len(words), 3)).astype(np.float32)
    for kind, name in FILE_NAMES.items():
        write_vectors(WordVectors(words, table, Splitter()), kind, folder, False)
        again, _ = read_vectors(folder / name, "utf-8")
        assert again.words == words
        np.testing.assert_array_equal(again.table, table)


@pytest.mark.parametrize("header", ["", "\ufeff7 2\r\n"])
def test_files_as_people_have_them(tmp_path, header):
    lines = [
        "New York 1 2 ",
        ". . . 3 4",
        "",
        "Windows 7 5 6",
        "a\xa0b\x85 7 8",
        "1945 9 1e1",
        "Web 2.0\t1\t2",
        "1945 0 0",
    ]
    vectors, repeats = read(tmp_path, "a.txt", header + "\r\n".join(lines))
    assert vectors.words == ["New York", ". . .", "Windows 7", "a\xa0b\x85", "1945", "Web 2.0"]
    assert (vectors.table.ravel().tolist(), repeats) == ([*range(1, 11), 1, 2], 1)


def test_another_encoding_and_a_limit(tmp_path):
    assert read(tmp_path, "a.txt", "3 2\n서울 1 2\n부산 3 4\n대구 5", "cp949", 2)[0].words == ["서울", "부산"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", "a 1 2\nb 3\n", r"a.txt:2: 'b' has 1 numbers"),
        ("a.txt", "a 1 2\nb 0.3 0.4 0.5\n", r"a.txt:2: 'b' has 3 numbers"),
        ("a.txt", "a 1 2\n\nb 3 x\n", r"a.txt:3: the line does not end in 2 numbers"),
        ("a.txt", "a 1 2\nb 3 nan\n", r"a.txt:2: 'b' has a value that is not finite"),
        ("a.txt", "3 2\na 1 2\n", r"a.txt:1: the header says 3 words and 1 follow"),
        ("a.txt", "just some prose\n", r"a.txt:1: 'just some prose' has 0 numbers"),
        ("a.txt", b"a 1 2\n\xff 1 2\n", r"a.txt:2: byte 0xFF is not utf-8"),
        ("a.txt", "", "has no vectors"),
        ("a.txt.gz", gzip.compress(b"a 1 2\n" * 99)[:-9], "is cut off"),
        ("a.bin.bz2", bz2.compress(b"2 2\na " + ONE + b"b " + ONE[:5]), "word 2 of 2 is incomplete"),
        ("a.bin", b"1 2\na " + ONE + b"b " + ONE, "goes on after the 1 words"),
        ("a.bin", b"1 2\n\xff " + ONE, "word 1: byte 0xFF"),
        ("a.bin", "a 1 2\n", "name it .txt"),
        ("a.bin", Path(datapath("lee_fasttext_new.bin")).read_bytes()[:99], "a fastText model"),
        ("a.model", b"\x80\x04\x95", "a pickle"),
    ],
    ids=range(15),
)
def test_a_faulty_file_is_named_with_its_line(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, name, content)


def test_scores_equal_gensims(peer, imported):
    metrics = imported[1]
    pearson, spearman, missing = peer.evaluate_word_pairs(WORDSIM)
    assert [metrics[f"wordsim353_{name}"] for name in ("pearson", "spearman", "coverage")] == pytest.approx(
        [pearson[0], spearman[0], 1 - missing / 100], abs=1e-4
    )
    accuracy, sections = peer.evaluate_word_analogies(QUESTIONS)
    assert 0.1 < accuracy < 0.9
    assert metrics["analogy_accuracy"] == pytest.approx(accuracy, abs=2e-4)
    asked = len(sections[-1]["correct"]) + len(sections[-1]["incorrect"])
    assert metrics["questions_words_coverage"] == asked / 19_544 < 1


def test_queries_equal_gensims(peer, imported):
    model = lmkiln.load(imported[0])
    for ours, theirs in (
        (model.neighbours("tiger"), peer.most_similar("tiger")),
        (model.analogy("man", "king", "woman"), peer.most_similar(["king", "woman"], ["man"])),
    ):
        assert list(dict(ours)) == list(dict(theirs))
        assert dict(ours) == pytest.approx(dict(theirs), abs=1e-5)
    assert model.similarity("Tiger", "cat") == pytest.approx(peer.similarity("tiger", "cat"), abs=1e-6)
    np.testing.assert_allclose(model.embed(["tiger cat", ""]), [peer[["tiger", "cat"]].mean(0), np.zeros(12)])
    assert len(model.neighbours("cat", 10**6)) == len(peer) - 1
    with pytest.raises(InputError, match="no vector for 'tigger'; did you mean 'tiger'"):
        model.neighbours("tigger")


def test_test_files_with_a_header_a_fault_or_no_known_words(imported, tmp_path):
    (pairs := tmp_path / "Mine.csv").write_text("first,second,score\r\n사과,배,7\r\n사과,차,1\r\n")
    _, metrics = run_step(tmp_path, "vectors", source=imported[0], similarity=[pairs])
    assert {name: value for name, value in metrics.items() if "mine" in name} == {"mine_coverage": 0}
    assert "mine has no score" in events(tmp_path, "note")[0]["text"]
    pairs.write_text("a\tb\t1\nc\td\n")
    with pytest.raises(InputError, match=r"Mine\.csv:2: cannot read"):
        run_step(tmp_path, "vectors", source=imported[0], similarity=[pairs])
    with pytest.raises(InputError, match=r"Mine\.csv:1: cannot read"):
        run_step(tmp_path, "vectors", source=imported[0], analogies=[pairs])


def test_the_commands(peer, imported, tmp_path, capsys, untracked):
    def printed(*arguments):
        assert main(list(map(str, arguments))) == 0
        return capsys.readouterr().out

    result = printed("vectors", "--source", imported[0] / "glove.txt.gz", "--store", tmp_path, "--json")
    folder = json.loads(result)["steps"]["vectors"]["output"]
    assert json.loads(printed("embed", folder, "서울")) == {"embedding": [1.0] * 12}
    lines = printed("predict", folder, "tiger", "tiger\tcat", "man\tking\twoman", "qqq").splitlines()
    near, pair, analogy, unknown = map(json.loads, lines)
    assert near["neighbours"][0]["word"] == peer.most_similar("tiger")[0][0]
    assert pair == pytest.approx({"similarity": peer.similarity("tiger", "cat")}, abs=1e-6)
    assert analogy["neighbours"][0]["word"] == peer.most_similar(["king", "woman"], ["man"])[0][0]
    assert unknown == {"unknown": ["qqq"]}
    assert main(["generate", folder]) == 2
