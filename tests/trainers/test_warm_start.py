import pytest

from lmkiln.errors import InputError
from lmkiln.trainers.loop import Run
from tests.support import SMALL_MODEL, run_step, write_documents

OPTIONS = {"model": "bert-tiny", "architecture": SMALL_MODEL, "steps": 12, "seq_len": 16, "batch_size": 4}
OPTIONS |= {"valid_tokens": 64, "precision": "fp32", "checkpoint_every": 2}


def test_an_interrupted_warm_start_on_sentence_pairs_resumes_to_the_same_weights(shards, tmp_path, monkeypatch):
    first, _ = run_step(tmp_path / "first", "pretrain", data=shards, **OPTIONS)
    sources = [write_documents(tmp_path / "more.jsonl", 160)]
    corpus, _ = run_step(tmp_path / "corpus", "corpus", sources=sources, valid_fraction=0.1, dedup=False)
    grown, _ = run_step(tmp_path / "shards", "shards", corpus=corpus, tokenizer=shards)
    options = {"data": grown, "warm_start": first, **OPTIONS}
    whole, metrics = run_step(tmp_path / "whole", "pretrain", **options)
    assert 4 <= metrics["steps"] <= 6  # a quarter of the documents is new

    train_step = Run._train_step
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Run, "_train_step", lambda run: 1 / (3 - run.position.step) and train_step(run))
        run_step(tmp_path / "resumed", "pretrain", **options)
    assert (tmp_path / "resumed/work/checkpoints/step-000000002").exists()
    resumed, _ = run_step(tmp_path / "resumed", "pretrain", **options)
    assert (resumed / "model.safetensors").read_bytes() == (whole / "model.safetensors").read_bytes()


def test_a_fine_tuned_model_is_no_warm_start(shards, bert, labelled, tmp_path):
    tuned, _ = run_step(tmp_path / "tuned", "finetune", model=bert, task="classify", epochs=0.2, **labelled)
    with pytest.raises(InputError, match="no pretrain step wrote"):
        run_step(tmp_path / "again", "pretrain", data=shards, warm_start=tuned, **OPTIONS)


def test_new_weights_of_a_mix_train_in_full(shards, tmp_path):
    def trained(name, weights, **more):
        data, _ = run_step(tmp_path / f"{name}-mix", "mix", data=[shards, shards], weights=weights)
        options = {"model": "modern-gpt-tiny", "architecture": SMALL_MODEL, "steps": 2, "seq_len": 8, "batch_size": 2}
        return run_step(tmp_path / name, "pretrain", data=data, valid_tokens=64, **options, **more)

    first, _ = trained("first", [1, 1])
    assert trained("same", [1, 1], warm_start=first)[1]["steps"] == 0
    assert trained("other", [1, 3], warm_start=first)[1]["steps"] == 2
