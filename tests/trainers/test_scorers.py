"""Our scores beside those of seqeval, scikit-learn, SciPy and the SQuAD definitions."""

from itertools import product

import numpy as np
import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy import stats
from seqeval import metrics as seqeval
from sklearn import metrics as sklearn
from torchmetrics.functional.text import squad

from lmkiln.data_pipeline.labelled.example import Example
from lmkiln.data_pipeline.tokenization.vocabulary import Vocabulary
from lmkiln.models.crf import CRF
from lmkiln.models.families import architecture_of
from lmkiln.models.transformer import Transformer
from lmkiln.storage import Location
from lmkiln.trainers.tasks.answer_overlap import counts_characters, overlap
from lmkiln.trainers.tasks.registry import TASKS
from lmkiln.trainers.tasks.schemes import marks_entities, to_bio
from tests.support import SMALL_MODEL

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.UndefinedMetricWarning")


def pairs_of(values):
    return st.lists(st.tuples(values, values), min_size=1, max_size=25)


@pytest.fixture(scope="module")
def task(shards):
    vocabulary = Vocabulary.load(Location.of(shards))
    backbone = Transformer(architecture_of("bert-tiny", vocabulary.size, 16, SMALL_MODEL))
    return lambda name, **options: TASKS[name](backbone, vocabulary, **options)


@given(pairs_of(st.sampled_from("abcd")))
def test_classes(task, answers):
    wanted, found = zip(*answers, strict=True)
    scores = task("classify", labels="abcde", pairs=False).score(
        [Example((), label) for label in wanted], [{"label": label, "score": 1} for label in found]
    )
    expected = sklearn.accuracy_score(wanted, found), sklearn.f1_score(wanted, found, average="macro")
    assert (scores["accuracy"], scores["f1"]) == pytest.approx(expected)


@given(pairs_of(st.sets(st.sampled_from("abc"))))
def test_several_labels(task, answers):
    scores = task("classify", labels="abc", pairs=False, multi_label=True).score(
        [Example((), tuple(wanted)) for wanted, _ in answers],
        [{"labels": list(found), "scores": dict.fromkeys("abc", 0.5)} for _, found in answers],
    )
    wanted, found = ([[name in labels for name in "abc"] for labels in side] for side in zip(*answers, strict=True))
    expected = sklearn.precision_recall_fscore_support(wanted, found, average="micro")[:3]
    assert (scores["precision"], scores["recall"], scores["f1"]) == pytest.approx(expected)
    assert scores["exact_match"] == pytest.approx(sklearn.accuracy_score(wanted, found))


@given(pairs_of(st.integers(10**9, 10**9 + 6)))
def test_values(task, answers):
    wanted, found = zip(*answers, strict=True)
    assume(len(set(wanted)) > 1 and len(set(found)) > 1)
    scores = task("regress", pairs=False, mean=1e9, spread=2).score(
        [Example((), value) for value in wanted], [{"value": value} for value in found]
    )
    expected = stats.pearsonr(wanted, found)[0], stats.spearmanr(wanted, found)[0]
    assert (scores["pearson"], scores["spearman"]) == pytest.approx(expected, abs=1e-6)
    assert scores["rmse"] == pytest.approx(sklearn.root_mean_squared_error(wanted, found))


@given(st.lists(pairs_of(st.sampled_from(["O", *map("-".join, product("BIES", "XY"))])), min_size=1, max_size=4))
def test_entities(task, sentences):
    wanted, found = ([[pair[side] for pair in sentence] for sentence in sentences] for side in (0, 1))
    examples = [Example(("a" * len(tags),), tags, words=[(n, n + 1) for n in range(len(tags))]) for tags in wanted]
    scores = task("tag", labels=["O", "B-X", "B-Y"]).score(examples, [{"tags": tags} for tags in found])
    scorers = seqeval.precision_score, seqeval.recall_score, seqeval.f1_score
    expected = [scorer(wanted, found, zero_division=0) for scorer in scorers]
    assert [scores["precision"], scores["recall"], scores["f1"]] == pytest.approx(expected)


def test_schemes_become_bio():
    assert to_bio(["I-PER", "I-PER", "O", "I-LOC", "B-LOC"]) == ["B-PER", "I-PER", "O", "B-LOC", "B-LOC"]
    assert to_bio(["U-A", "B-A", "L-A", "I-A", "-", "A_B", "A_I"]) == ["B-A", "B-A", "I-A", "B-A", "O", "B-A", "I-A"]
    assert to_bio(["B_LC", "I", "O", "B", "M", "E"]) == ["B-LC", "I-LC", "O", "B-span", "I-span", "I-span"]
    assert not marks_entities(["NN", "VB", "-LRB-", "S", "IN", "E"])


PHRASES = st.lists(st.sampled_from(["The", "a", "cat", "Cat's", "food!", "(1989)", "-"]), max_size=4).map(" ".join)


@given(st.lists(PHRASES.map("{} cat".format), max_size=3), PHRASES)
def test_english_answers(answers, found):
    wanted = {"id": "1", "answers": {"text": answers or [""]}}
    expected = {
        name: score.item() / 100 for name, score in squad({"id": "1", "prediction_text": found}, wanted).items()
    }
    assert overlap(answers, found, characters=False) == pytest.approx((expected["exact_match"], expected["f1"]))


def test_korean_answers_are_scored_by_character():
    assert counts_characters("NASA를 세운 나라는?")
    assert not counts_characters("What does the word 한국 mean in English?")
    assert overlap(["한국"], "한국의", characters=True) == (0, 0.8)
    assert overlap(["《토지》"], "토지", characters=True) == (1, 1)


@given(st.lists(st.integers(1, 4), min_size=1, max_size=3), st.integers(0, 1000))
def test_the_crf_agrees_with_enumeration(lengths, seed):
    generator = torch.Generator().manual_seed(seed)
    crf = CRF(torch.zeros(3, 3)).requires_grad_(False)
    for parameter in crf.parameters():
        parameter.normal_(generator=generator)
    scores = torch.randn(len(lengths), max(lengths), 3, generator=generator)
    tags = torch.randint(3, scores.shape[:2], generator=generator)
    real, loss = torch.arange(max(lengths)) < torch.tensor(lengths)[:, None], 0
    for row, length in enumerate(lengths):
        paths = {
            path: float(
                crf.opening[path[0]]
                + sum(scores[row, place, tag] for place, tag in enumerate(path))
                + sum(crf.transitions[path[place - 1], path[place]] for place in range(1, length))
                + crf.closing[path[-1]]
            )
            for path in product(range(3), repeat=length)
        }
        loss += np.logaddexp.reduce(list(paths.values())) - paths[tuple(tags[row, :length].tolist())]
        assert tuple(crf(scores, real)[row, :length].tolist()) == max(paths, key=paths.get)
    assert crf(scores, real, tags).item() == pytest.approx(loss, abs=1e-4)
