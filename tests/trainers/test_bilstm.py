"""The BiLSTM task model, with word vectors and a frozen language model's features."""

import shutil
from collections import Counter

import numpy as np
import pytest
import torch

import lmkiln
from lmkiln.data_pipeline.words.splitter import Splitter
from lmkiln.errors import InputError
from lmkiln.models.backbone import Tokens
from lmkiln.orchestration.kinds import KINDS
from lmkiln.orchestration.registry.packaging import model_files
from lmkiln.storage import Location
from lmkiln.trainers.bilstm.frozen import FrozenModel
from lmkiln.trainers.model_folder import Blueprint
from lmkiln.trainers.stepper import Stepper
from lmkiln.trainers.vectors.folder import WordVectors
from tests.support import curve, events, run_step
from tests.trainers import test_structured_tasks
from tests.trainers.task_data import files_for, untrained, write_records
from tests.trainers.test_finetuning import job_of, options_of, weights_by_epoch
from tests.trainers.test_recurrent import pretrained

QUICK = {"architecture": {"hidden": 48}, "batch_size": 16, "precision": "fp32"}
CPU = torch.device("cpu")


def frozen(folder, layers):
    source = Blueprint.read(Location.of(folder))
    return FrozenModel(source.architecture, source.vocabulary, layers, Location.of(folder))


@pytest.mark.parametrize("case", ["classify", "regress", "tag", "characters", "qa", "choice", "parse", "seq2seq"])
def test_it_learns_every_task_from_nothing(case, tmp_path):
    files = (test_structured_tasks.files_for if case in ("parse", "seq2seq") else files_for)(case, tmp_path, 96)
    epochs = 10 if case in ("characters", "seq2seq") else 4
    folder, metrics = run_step(
        tmp_path, "finetune", model="bilstm", epochs=epochs, valid_every=epochs, **QUICK, **files
    )
    assert metrics[lmkiln.load(folder).task.metric] > (0.5 if case in ("regress", "seq2seq") else 0.7)


def test_unseen_words_get_their_vectors_from_a_model_that_stands_alone(shards, tmp_path):
    rng = np.random.default_rng(0)
    words, kinds = ["".join(rng.choice(list("abcdefgh"), 8)) for _ in range(160)], np.arange(160) % 2
    table = (rng.normal(size=(160, 64)) + 2 * rng.normal(size=(2, 64))[kinds]).astype(np.float32)
    WordVectors(words, table, Splitter()).write(Location.of(tmp_path / "vectors"))
    shutil.copytree(untrained(shards, "gpt2"), tmp_path / "lm")
    rows = [{"text": f"the {word}", "label": "ab"[kind]} for word, kind in zip(words, kinds, strict=True)]
    files = {
        "train": write_records(tmp_path / "t.jsonl", rows[:120]),
        "valid": write_records(tmp_path / "v.jsonl", rows[120:]),
    }
    options = {"model": tmp_path / "vectors", "features": tmp_path / "lm", "features_at": "output", **QUICK, **files}
    folder, metrics = run_step(tmp_path, "finetune", task="classify", epochs=6, **options)
    (tmp_path / "registered/evaluation").mkdir(parents=True)
    for name in model_files(Location.of(folder)):
        shutil.copy(folder / name, tmp_path / "registered" / name)
    for gone in (tmp_path / "vectors", tmp_path / "lm", folder):
        shutil.rmtree(gone)
    model = lmkiln.load(tmp_path / "registered")
    answers = model.predict([row["text"] for row in rows[120:]])
    assert (
        np.mean([a["label"] == row["label"] for a, row in zip(answers, rows[120:], strict=True)])
        == metrics["accuracy"]
        > 0.9
    )
    assert model.predict("")["label"] in "ab" and np.isfinite(model.embed(["", "\u200b 뷁 🐐", "a " * 200])).all()
    again = run_step(tmp_path / "again", "finetune", model=tmp_path / "registered", task="classify", epochs=1, **files)
    assert again[1]["accuracy"] > 0.9
    with pytest.raises(InputError, match="bilstm models, so this one cannot be exported"):
        KINDS["export"].parse({"model": str(again[0])}).check(set())
    with pytest.raises(InputError, match="give a pretrained language model"):
        options_of(model="bilstm", features=str(again[0]), task="classify", train=[files["train"]]).check(set())


@pytest.mark.parametrize(("family", "place", "layers"), [("bert", "middle", "top"), ("awd-lstm", "both", "mix")])
def test_features_are_computed_once_and_equal_those_of_predict(shards, family, place, layers, tmp_path, monkeypatch):
    source = untrained(shards, family) if family == "bert" else pretrained(shards, family)[0]
    read, states = Counter(), FrozenModel.states
    monkeypatch.setattr(FrozenModel, "states", lambda *given: read.update(given[1]) or states(*given))
    options = {"features": str(source), "features_at": place, "features_from": layers, "crf": True, "batch_size": 8}
    job = job_of("bilstm", epochs=2, architecture={"hidden": 16}, **options, **files_for("tag", tmp_path, 24))
    stepper = Stepper(job)
    for step in range(job.steps):
        stepper.update(step, step)
        stepper.validate()
    job.blueprint.save(Location.of(tmp_path / "model"), stepper.engine.weights())
    stepper.close()
    assert len(read) > 40 and set(read.values()) == {1}
    task, some = lmkiln.load(tmp_path / "model").task, job.data.features[:3]
    cached, fresh = job.model.collate(some), task.collate(some)
    assert max(read.values()) == 2 and cached.tokens.features.any()
    torch.testing.assert_close(cached.tokens.features, fresh.tokens.features, atol=1e-4, rtol=1e-4)
    with torch.no_grad():
        for (tags, chances), (wanted, near) in zip(job.model.eval()(cached), task(fresh), strict=True):
            assert tags == wanted and chances == pytest.approx(near, abs=1e-4)


def test_each_direction_of_elmo_gives_the_state_that_has_seen_the_whole_word(shards):
    folder, text = pretrained(shards, "elmo")[0], (" goats", " qxzq", ".")
    module = lmkiln.load(folder).module
    pieces, end = module.vocabulary.encode(text), module.vocabulary.special["end"]
    ids = torch.tensor([[end, *(token for word in pieces for token in word), end]])
    layers = torch.stack(module.backbone.layer_states(module.spelled(Tokens(ids))), 2)[0]
    layers, first = torch.nn.functional.layer_norm(layers, [32]), 1 + len(pieces[0])
    wanted = torch.cat([layers[first + len(pieces[1]) - 1, :, :16], layers[first, :, 16:]], 1)
    assert len(pieces[1]) > 1
    torch.testing.assert_close(frozen(folder, 3).states([(" hens",) * 9, text], CPU)[1][1], wanted, atol=1e-4, rtol=0)


def test_a_text_longer_than_the_language_model_takes_keeps_its_words_in_place(shards):
    model, words = frozen(untrained(shards, "modern-gpt"), 3), (" goats", " 시민들이", " qxz", ".")
    long, short = model.states([words * 60, words], CPU)
    torch.testing.assert_close(long[:, 0], short[:, 0].repeat(60, 1))  # its embeddings know nothing of positions


def test_elmos_weights_are_reported_and_a_resume_is_exact(shards, tmp_path, monkeypatch):
    options = {"model": "bilstm", "features": pretrained(shards, "elmo")[0], "features_at": "both", "epochs": 3}
    options |= {**QUICK, **files_for("tag", tmp_path, 48), "checkpoint_every": 2}
    folder, metrics = run_step(tmp_path / "straight", "finetune", **options)
    page = (folder / "evaluation/report.html").read_text()
    for place in ("input", "output"):
        shares = [metrics[f"{place}_layer_{layer}"] for layer in range(3)]
        assert sum(shares) == pytest.approx(1) and len(set(shares)) == 3 and metrics[f"{place}_gamma"] != 1
        assert all(f">{value:.3f}" in page for value in (*shares, metrics[f"{place}_gamma"]))
    update = Stepper.update
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Stepper, "update", lambda self, step, cursor: update(self, step, cursor) if step < 5 else 1 / 0)
        run_step(tmp_path, "finetune", **options)
    assert run_step(tmp_path, "finetune", **options)[1]["input_gamma"] == metrics["input_gamma"]
    assert "resuming" in str(events(tmp_path, "note"))
    assert curve(tmp_path, "train_loss") == curve(tmp_path / "straight", "train_loss")


def test_two_ranks_with_texts_of_unlike_lengths_train_as_one(shards, two_ranks, tmp_path):
    options = {"features": str(pretrained(shards, "elmo")[0]), "features_at": "both", **files_for("qa", tmp_path, 16)}
    options["architecture"] = {"hidden": 16, "dropout": 0}
    alone, shared = weights_by_epoch("bilstm", **options), two_ranks(weights_by_epoch, "bilstm", zero=2, **options)
    for name, weight in alone[-1].items():
        if name.startswith("backbone"):
            assert (shared[-1][name] - weight).norm() <= 0.02 * (weight - alone[0][name]).norm(), name


def test_options_that_do_not_fit_are_refused(shards, tmp_path):
    model, files = str(untrained(shards, "bert")), files_for("tag", tmp_path, 8)
    for options, message in [
        ({"model": model, "features": model}, "features is for a new BiLSTM"),
        ({"features_at": "middle"}, "features_at needs `features`"),
        ({"freeze_backbone": True}, "a new BiLSTM takes no"),
        ({"architecture": {"hiden": 3}}, "hidden"),
        ({"zero": 3}, "use zero: 2"),
    ]:
        with pytest.raises(InputError, match=message):
            options_of(**{"model": "bilstm", **files, **options}).check(set())
