"""Fine-tuned models to and from the heads of `transformers`."""

import pytest
import torch

import lmkiln
from lmkiln.errors import InputError
from lmkiln.storage import Location
from lmkiln.trainers.finetune.held_out import read_held_out
from tests.support import run_step
from tests.trainers.families import stock
from tests.trainers.task_data import files_for, tuned
from tests.trainers.test_foreign import saved
from tests.trainers.test_tasks import rounded

CLASSES = {
    "multi-label": "ForSequenceClassification",
    "regress": "ForSequenceClassification",
    "tag": "ForTokenClassification",
    "qa": "ForQuestionAnswering",
    "choice": "ForMultipleChoice",
}
ENCODERS = ["BertForMaskedLM", "RobertaForMaskedLM", "DistilBertForMaskedLM", "ModernBertForMaskedLM"]
CELLS = [(start, case) for start in [*ENCODERS, "GPT2LMHeadModel", "Qwen3ForCausalLM"] for case in CLASSES]


def stock_scores(theirs, tokenizer, case, example):
    """Shaped as our head's."""
    texts = example.texts
    if case == "choice":
        inputs = tokenizer([texts[0]] * (len(texts) - 1), texts[1:], padding=True, return_tensors="pt")
        return theirs(**{name: ids[None] for name, ids in inputs.items()}).logits.T
    if case == "tag":
        words = [texts[0][start:end] for start, end in example.words]
        return theirs(**tokenizer(words, is_split_into_words=True, return_tensors="pt")).logits[0]
    found = theirs(**tokenizer(*texts, return_tensors="pt"))
    return torch.stack([found.start_logits[0], found.end_logits[0]], 1) if case == "qa" else found.logits


@pytest.mark.parametrize(("start", "case"), [cell for cell in CELLS if cell[0] in ENCODERS or cell[1] != "choice"])
def test_a_head_computes_the_same_after_export_and_import(shards, start, case, tmp_path):
    saved(shards, tmp_path / "start", start, **({"pad_token_id": 1} if "Roberta" in start else {}))
    options = {"epochs": 0.5, "learning_rate": 0.01, "precision": "fp32", "both_orders": False}
    folder, _ = run_step(tmp_path, "finetune", model=tmp_path / "start", **files_for(case, tmp_path, 24), **options)
    exported, _ = run_step(tmp_path / "export", "export", model=folder)
    model, (theirs, tokenizer) = lmkiln.load(folder), stock(exported, f"AutoModel{CLASSES[case]}")
    task, examples = model.task, read_held_out(Location.of(folder))
    example = min(examples, key=lambda example: len("".join(example.texts)))
    expected, ours = stock_scores(theirs, tokenizer, case, example), task._scores(task.collate(task.encode([example])))
    if case == "regress":
        expected = (expected - task.offset) / task.spread
    torch.testing.assert_close(ours[: len(expected)], expected, atol=1e-4, rtol=0)
    if hasattr(task, "labels"):
        assert list(theirs.config.id2label.values()) == task.labels
    assert lmkiln.load(exported).answers(examples) == rounded(model.answers(examples))


@pytest.mark.parametrize(
    ("family", "case", "options", "message"),
    [
        ("modern-bert", "tag", {"crf": True}, "crf: false"),
        ("gpt1", "regress", {}, "both_orders: false"),
        ("gpt1", "choice", {}, "no OpenAIGPT class for a choice model"),
    ],
)
def test_a_head_with_no_equivalent_is_refused(shards, family, case, options, message, tmp_path):
    with pytest.raises(InputError, match=message):
        run_step(tmp_path, "export", model=tuned(shards, family, case, **options)[0])
