"""Registered LSTMs answer in MLflow as they do in lmkiln."""

import pytest

import lmkiln
from lmkiln.orchestration.store import Store
from lmkiln.orchestration.tracking.tracker import tracking_uri
from tests.support import run_step
from tests.trainers.task_data import files_for
from tests.trainers.test_recurrent import pretrained

TEXTS = ["goats graze the meadow.", "시민들이 뷁"]


@pytest.fixture
def served(tmp_path_factory, monkeypatch, untracked):
    import mlflow

    store = tmp_path_factory.getbasetemp() / "served-lstms"

    def answers(folder, name):
        lmkiln.run({"steps": {"live": {"kind": "promote", "model": str(folder), "name": name}}}, store=store)
        with monkeypatch.context() as patch:
            patch.setenv("MLFLOW_TRACKING_URI", tracking_uri(Store.at(store)))
            return mlflow.pyfunc.load_model(f"models:/{name}@champion").predict([{"text": text} for text in TEXTS])

    return answers


@pytest.mark.parametrize(("family", "overrides"), [("elmo", {}), ("awd-lstm", {"backward": True})])
def test_one_that_can_neither_predict_nor_generate_embeds(shards, served, family, overrides):
    folder = pretrained(shards, family, **overrides)[0]
    assert [row["embedding"] for row in served(folder, family)] == lmkiln.load(folder).embed(TEXTS).tolist()


def test_a_bilstm_brings_its_language_model(shards, served, tmp_path):
    options = {"features": pretrained(shards, "elmo")[0], "epochs": 2, **files_for("tag", tmp_path, 32)}
    folder, _ = run_step(tmp_path, "finetune", model="bilstm", **options)
    assert served(folder, "tagger") == lmkiln.load(folder).predict(TEXTS)
