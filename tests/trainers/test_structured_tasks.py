"""Parsing and sequence-to-sequence: they learn on encoders and decoders, and are scored as the references do it."""

import json
import random
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import sacrebleu
import torch
from hypothesis import given
from hypothesis import strategies as st

import lmkiln
from lmkiln.data_pipeline.labelled.example import Example
from lmkiln.data_pipeline.labelled.tasks.tag import joined
from lmkiln.errors import InputError
from lmkiln.models.beam_search import END
from lmkiln.models.spanning_tree import is_tree
from lmkiln.storage import Location
from lmkiln.trainers.finetune.held_out import read_held_out
from lmkiln.trainers.stepper import Stepper
from lmkiln.trainers.tasks.parse import Parse
from lmkiln.trainers.tasks.seq2seq import Seq2Seq
from lmkiln.trainers.tasks.target_vocabulary import TargetVocabulary, learn_merges
from lmkiln.trainers.tasks.text_overlap import TextOverlap
from tests.support import TOPICS, command, run_step
from tests.trainers.task_data import untrained, write_records
from tests.trainers.test_finetuning import job_of, options_of
from tests.trainers.test_tasks import rounded

# The encoder's tokenizer has seen none of these syllables.
KOREAN = {"whales": "고래", "sailors": "선원", "gulls": "갈매기", "cross": "건넘", "watch": "봄", "circle": "맴돎"}
KOREAN |= {"the reef": "암초", "the harbour": "항구", "cold waves": "찬 물결"}


def tree(rng):
    subject, verb, place = (rng.choice(words) for words in TOPICS[rng.choice(list(TOPICS))])
    words = [subject, verb, *place.split(), "."]
    arcs = [(2, "nsubj:plain"), (0, "root"), *[(4, "det")] * (len(words) - 4), (2, "obj"), (2, "punct")]
    return {"tokens": words, "head": [head for head, _ in arcs], "deprel": [relation for _, relation in arcs]}


def translation(rng):
    subject, verb, place = (rng.choice(words) for words in TOPICS["sea"])
    return {"source": f"{subject} {verb} {place}.", "target": f"{KOREAN[subject]} {KOREAN[place]} {KOREAN[verb]}."}


def files_for(task, folder, count=160):
    make, rng = {"parse": tree, "seq2seq": translation}[task], random.Random(0)
    return {"task": task} | {
        split: [write_records(folder / f"{split}.jsonl", [make(rng) for _ in range(size)])]
        for split, size in {"train": count, "valid": 15}.items()
    }


@cache
def tuned(shards, family, task, **options):
    folder = Path(tempfile.mkdtemp(dir=shards.parent))
    usual = {"epochs": 6, "batch_size": 16, "learning_rate": 0.005, "precision": "fp32", "valid_every": 6}
    return run_step(folder, "finetune", model=untrained(shards, family), **files_for(task, folder), **usual | options)


@pytest.mark.parametrize(
    ("family", "task", "options"),
    [
        ("modern-bert", "parse", {}),
        ("gpt1", "parse", {"precision": "bf16"}),
        ("modern-bert", "seq2seq", {}),
        ("gpt1", "seq2seq", {"attention": False, "beams": 1, "precision": "bf16"}),
    ],
)
def test_a_task_is_learnt_scored_again_and_independent_of_its_batch(shards, family, task, options, tmp_path):
    folder, metrics = tuned(shards, family, task, **options)
    model = lmkiln.load(folder)
    assert metrics[model.task.metric] > 0.9
    output, again = run_step(tmp_path, "evaluate", model=folder, data=[folder.parent / "valid.jsonl"])
    assert again[model.task.metric] == pytest.approx(metrics[model.task.metric])
    assert f"{task}: 15 examples" in (output / "report.html").read_text()
    examples = read_held_out(Location.of(folder))
    answers = model.answers(examples)
    assert answers == rounded([model.answers([example])[0] for example in examples])
    assert model.task.score(examples, answers)[model.task.metric] == pytest.approx(metrics[model.task.metric])
    with pytest.raises(InputError, match=f"no .* class for a {task} model"):
        run_step(tmp_path / "export", "export", model=folder)


def test_a_parser_takes_text_or_words(shards):
    model = lmkiln.load(tuned(shards, "modern-bert", "parse")[0])
    wanted = {"words": ["gulls", "circle", "the", "reef", "."], "heads": [2, 0, 4, 2, 2]}
    wanted |= {"relations": ["nsubj:plain", "root", "det", "obj", "punct"]}
    text, words, empty = model.predict([" gulls  circle the reef.", wanted["words"], ""])
    assert text == wanted | {"offsets": [[1, 6], [8, 14], [15, 18], [19, 23], [23, 24]]}
    assert words == wanted | {"offsets": [[0, 5], [6, 12], [13, 16], [17, 21], [22, 23]]}
    assert empty == {"words": [], "heads": [], "relations": [], "offsets": []}
    with pytest.raises(InputError, match="2,001 words, and 2,000 is the most"):
        model.predict("a " * 2001)


def test_a_sentence_longer_than_the_model_gets_one_whole_tree(shards):
    model, rng = lmkiln.load(tuned(shards, "modern-bert", "parse")[0]), random.Random(1)
    words = [word for _ in range(70) for word in tree(rng)["tokens"]] + ["\u200b", "q" * 500]
    answer = model.predict([words])[0]
    assert len(answer["heads"]) == len(words) > 300
    assert is_tree(np.array(answer["heads"]))
    assert [relation == "root" for relation in answer["relations"]] == [head == 0 for head in answer["heads"]]
    assert "truncated" not in answer
    batch = model.task.collate(model.task.encode([joined(["hens"]), joined(words)]))
    pieces = model.task.vocabulary.encode([f" {word}" for word in words[:-1]])
    assert batch.tokens.ids.flatten()[batch.extras["places"][1, :-1]].tolist() == [[p[0], p[-1]] for p in pieces]


def test_attachment_counts_punctuation_and_not_subtypes(shards):
    task = lmkiln.load(tuned(shards, "modern-bert", "parse")[0]).task
    gold = ((2, "nsubj"), (0, "root"), (4, "det"), (2, "orphan"), (2, "punct"))
    example = Example(("a b c d .",), gold, words=joined("abcd.").words)
    answer = {"heads": [2, 0, 4, 2, 4], "relations": ["nsubj:plain", "root", "det", "obj", "punct"]}
    assert task.score([example], [answer]) == {"uas": 4 / 5, "las": 3 / 5, "next_word_uas": 2 / 5}
    assert task.judge(example, answer).found == "d: obj of b; .: punct of d"


def test_a_rare_new_relation_is_a_mistake_but_another_scheme_is_refused():
    def sentences(text, *relations):
        return [Example((text,), ((0, name),), "valid:1", joined(text.split()).words) for name in relations]

    assert Parse.options_for(sentences("go .", "root"), sentences("go", *["root"] * 20, "orphan"))["at_spaces"] is False
    assert Parse.options_for(sentences("흘렸다.", "VP"), [])["at_spaces"] is True
    with pytest.raises(InputError, match="valid:1: the model has no label 'VP'"):
        Parse.options_for(sentences("go", "root"), sentences("go", "VP"))


def test_the_command_line_translates_line_by_line(shards):
    folder, _ = tuned(shards, "modern-bert", "seq2seq")
    done = command("predict", folder, input=f"gulls cross cold waves.\n\n{'whales ' * 99}\n")
    first, empty, long = map(json.loads, done.stdout.splitlines())
    assert (first["output"], empty["output"], long["truncated"]) == ("갈매기 찬 물결 건넘.", "", True)


def test_an_output_that_never_ends_is_stopped_and_says_so(shards):
    model = lmkiln.load(tuned(shards, "modern-bert", "seq2seq")[0])
    model.task.decoder.token_bias[END] = -1000
    assert model.predict("gulls cross the reef.")["unfinished"]


def test_further_training_keeps_the_decoder_and_its_vocabulary(shards, tmp_path):
    folder, _ = tuned(shards, "modern-bert", "seq2seq")
    before, after = lmkiln.load(folder).task, job_of(folder, **files_for("seq2seq", tmp_path, 5)).model
    assert after.targets.encode(["갈매기 암초"]) == before.targets.encode(["갈매기 암초"])
    torch.testing.assert_close(after.decoder.state_dict(), before.decoder.state_dict())


@given(st.text() | st.sampled_from(["  두  칸\t\n", "한 \uf900 <0x41> [SEP] Ġ"]))
def test_the_target_vocabulary_spells_any_text(text):
    vocabulary = TargetVocabulary(learn_merges(["두  칸 the reef"] * 20))
    [ids, known] = vocabulary.encode([text, "the reef"])
    assert vocabulary.decode(ids) == text
    assert len(known) == 2
    assert all(0 < token < vocabulary.size for token in ids)


@pytest.mark.parametrize("tokenize", ["13a", "char"])
def test_summed_counts_give_sacrebleus_corpus_scores(tokenize):
    wanted = ["The gulls circle the reef, twice.", "한 남자가 춤을 추고 있다.", "Hens", "Goats graze."]
    found = ["The gulls circle a reef, twice.", "남자는 춤을 추고 있다.", "", "Goats"]
    overlap = TextOverlap(characters=tokenize == "char")
    assert overlap.scores(overlap.counts(wanted, found).sum(0)) == {
        "bleu": pytest.approx(sacrebleu.corpus_bleu(found, [wanted], tokenize=tokenize).score / 100),
        "chrf": pytest.approx(sacrebleu.corpus_chrf(found, [wanted]).score / 100),
    }


def test_targets_decide_what_bleu_counts_and_may_not_be_endless():
    pairs = [Example(("yes",), "네, 좋아요"), Example(("네",), "yes")]
    assert [Seq2Seq.options_for([pair], [])["characters"] for pair in pairs] == [True, False]
    with pytest.raises(InputError, match=r"a:3: the target has .* tokens, and 1,024 is the most"):
        Seq2Seq.options_for([Example(("yes",), "네 " * 1100, "a:3")], [])


@pytest.mark.parametrize("option", [{"attention": False}, {"beams": 2}])
def test_the_decoders_options_are_for_seq2seq(option):
    with pytest.raises(InputError, match="is for seq2seq, not tag"):
        options_of(model="any", task="tag", train="any", **option)


def norms_and_scores(model, **options):
    """With no dropout, which differs between ranks."""
    with pytest.MonkeyPatch.context() as patch:
        for module in ("biaffine", "lstm_decoder"):
            patch.setattr(f"lmkiln.models.{module}._DROPOUT", 0)
        job = job_of(model, epochs=3, batch_size=7, micro_batch_size=4, **options)
        stepper = Stepper(job)
        norms = [stepper.update(step, step)[1] for step in range(job.steps)]
        metrics = stepper.validate()
        stepper.close()
    return norms, metrics


@pytest.mark.parametrize("task", ["parse", "seq2seq"])
def test_two_workers_match_one(shards, two_ranks, task, tmp_path):
    model, options = untrained(shards, "modern-bert"), files_for(task, tmp_path, 15)
    norms, metrics = norms_and_scores(model, **options)
    for zero in (2, 3):
        shared = two_ranks(norms_and_scores, model, zero=zero, **options)
        assert shared == (pytest.approx(norms, rel=2e-3), pytest.approx(metrics))
