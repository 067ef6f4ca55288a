import json
import random
from collections import Counter

import numpy as np
import pytest
import safetensors.numpy

from lmkiln.data_pipeline.words import cooccurrence, text
from lmkiln.events import Reporter
from lmkiln.orchestration.cluster.compute import RayCompute
from lmkiln.step import Context, Placement
from lmkiln.storage import Location
from tests.support import run_step


@pytest.fixture
def prepared(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "_PIECE_WORDS", (200, 200))
    rng = random.Random(0)
    lines = [[f"w{int(rng.paretovariate(0.5))}" for _ in range(rng.randint(1, 30))] for _ in range(200)]
    (file := tmp_path / "text.jsonl").write_text(json.dumps({"text": "\n".join(map(" ".join, lines))}))
    corpus, _ = run_step(tmp_path / "corpus", "corpus", sources=[file], valid_fraction=0)
    work = Location.of(tmp_path / "work")
    context = Context(work, work, Reporter(), RayCompute(), Placement())
    return lines, text.prepare_text(Location.of(corpus), True, 3, None, context), context


def test_the_vocabulary_is_the_frequent_words_in_order(prepared):
    lines, found, _ = prepared
    counts = Counter(word for line in lines for word in line)
    assert found.counts == {word: count for word, count in counts.items() if count >= 3}
    assert list(found.counts.values()) == sorted(found.counts.values(), reverse=True)
    assert found.tokens == counts.total()


@pytest.mark.parametrize("workers", [1, 2])
def test_pairs_equal_a_count_by_loops(prepared, monkeypatch, request, workers):
    monkeypatch.setattr(cooccurrence, "_PAIRS_PER_RUN", 3000)
    lines, found, context = prepared
    if workers > 1:
        request.getfixturevalue("ray_instance")
    with RayCompute() as compute:
        context = Context(context.work, context.work, Reporter(), compute, Placement(workers))
        matrix = cooccurrence.count_cooccurrence(found, 4, context)
    rows = dict(zip(found.counts, matrix.rows_of(np.arange(matrix.words)), strict=True))
    expected, counted = np.zeros((2, matrix.rows, matrix.rows))
    for line in lines:
        known = [rows[word] for word in line if word in rows]
        for i, word in enumerate(known):
            for j, other in enumerate(known):
                expected[word, other] += 1 / abs(i - j) if 0 < abs(i - j) <= 4 else 0
    for number in range(matrix.batches):
        batch = safetensors.numpy.load_file(matrix.file(number).local_path())
        of_entry = np.repeat(np.arange(matrix.rows), np.diff(batch["starts"]))
        assert not counted[of_entry, batch["columns"]].any()
        counted[of_entry, batch["columns"]] = batch["counts"]
        assert (of_entry[batch["mirror"]] == batch["columns"]).all()
        assert (batch["columns"][batch["mirror"]] == of_entry).all()
    np.testing.assert_allclose(counted, expected, rtol=1e-6)
