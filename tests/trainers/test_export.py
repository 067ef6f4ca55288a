import json

import pytest
import torch

import lmkiln
from lmkiln.errors import InputError
from lmkiln.trainers.packing import Framer
from tests.support import SMALL_MODEL, run_step
from tests.trainers.families import DECODERS, ENCODERS, TEXTS, logit_gap, stock, trained


@pytest.mark.parametrize("family", ENCODERS + DECODERS)
def test_a_language_model_computes_the_same_after_export_and_import(shards, family, tmp_path):
    model = lmkiln.load(trained(shards, family))
    folder, _ = run_step(tmp_path, "export", model=trained(shards, family))
    theirs, tokenizer = stock(folder, "AutoModelForMaskedLM" if family in ENCODERS else "AutoModelForCausalLM")
    batch = tokenizer(TEXTS, TEXTS[::-1], padding=True, return_tensors="pt")
    assert logit_gap(model, theirs, batch) < 1e-4
    assert logit_gap(lmkiln.load(folder), theirs, batch) < 1e-4
    assert (tokenizer.pad_token_id, tokenizer.eos_token_id) == (theirs.config.pad_token_id, theirs.config.eos_token_id)
    assert tokenizer.model_max_length == theirs.config.max_position_embeddings == 48


@pytest.mark.parametrize("family", ENCODERS + DECODERS)
def test_a_classifier_of_pairs_keeps_its_labels_scores_and_tokens(shards, family, tmp_path):
    pairs = list(zip(TEXTS, TEXTS[::-1], strict=True))
    rows = [
        f"{first},{second},{label}\n" for (first, second), label in zip(pairs, ["sea", "도시", "farm"], strict=True)
    ]
    (data := tmp_path / "pairs.csv").write_text("text,text_pair,label\n" + "".join(rows), encoding="utf-8")
    options = {"task": "classify", "train": [data], "valid": [data], "learning_rate": 0.01, "precision": "fp32"}
    tuned, _ = run_step(tmp_path / "tuned", "finetune", model=trained(shards, family), **options)
    folder, _ = run_step(tmp_path / "export", "export", model=tuned)
    model, (theirs, tokenizer) = lmkiln.load(tuned), stock(folder, "AutoModelForSequenceClassification")
    chances = theirs(**tokenizer(TEXTS, TEXTS[::-1], padding=True, return_tensors="pt")).logits.softmax(-1)
    expected = [
        {"label": theirs.config.id2label[row.argmax().item()], "score": pytest.approx(row.max().item(), abs=1e-5)}
        for row in chances
    ]
    assert model.predict(pairs) == expected
    assert lmkiln.load(folder).predict(pairs) == expected

    vocabulary = model.module.vocabulary
    for texts in (["Hello 한국어 Café 😀"], ["a [SEP] b"], ["goats", "학생이"]):
        framed, found = (
            Framer(model.module.backbone, vocabulary)(*vocabulary.encode(texts)),
            tokenizer(*texts, split_special_tokens=True),
        )
        assert found["input_ids"] == framed.ids
        if family == "bert":
            assert found["token_type_ids"] == [place >= framed.second_from for place in range(len(framed.ids))]


def test_bert_can_keep_its_next_sentence_head(shards, tmp_path):
    folder, _ = run_step(tmp_path, "export", model=trained(shards, "bert"), next_sentence=True)
    theirs, _ = stock(folder, "AutoModelForPreTraining")
    ours = lmkiln.load(trained(shards, "bert")).module
    assert torch.equal(theirs.cls.seq_relationship.weight, ours.next_sentence.weight)
    assert torch.equal(theirs.bert.pooler.dense.weight, ours.pooler.dense.weight)


@pytest.mark.parametrize(
    ("family", "override", "named"),
    [("gpt1", {}, "ffn_width"), ("bert", {"gated": True}, "gated"), ("modern-bert", {"qk_norm": True}, "qk_norm")],
)
def test_an_architecture_with_no_equivalent_is_refused(shards, family, override, named, tmp_path):
    options = {"architecture": SMALL_MODEL | override, "steps": 1, "seq_len": 8, "batch_size": 1, "valid_tokens": 64}
    model, _ = run_step(tmp_path / "model", "pretrain", data=shards, model=f"{family}-tiny", **options)
    with pytest.raises(InputError, match=f"cannot compute this model's {named}"):
        run_step(tmp_path / "export", "export", model=model)
    assert not (tmp_path / "export" / "output").exists()


def test_another_format_version_is_not_taken_for_a_foreign_folder(shards, tmp_path):
    (tmp_path / "lmkiln.json").write_text(json.dumps({"kind": "model", "format": 99}))
    with pytest.raises(InputError, match="upgrade lmkiln"):
        lmkiln.load(tmp_path)
