"""Every kind of registered model answers in MLflow as it does in lmkiln."""

from pathlib import Path

import pytest

import lmkiln
from lmkiln.orchestration.store import Store
from lmkiln.orchestration.tracking.tracker import tracking_uri
from tests.orchestration.registry.served import CASES, model_of


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return tmp_path_factory.mktemp("store")


@pytest.mark.parametrize("kind", CASES)
def test_pyfunc_gives_what_predict_does(kind, bert, gpt, store, tmp_path, monkeypatch, untracked):
    import mlflow
    import pandas as pd

    folder, rows = model_of(kind, bert, gpt, tmp_path), CASES[kind]
    lmkiln.run({"steps": {"live": {"kind": "promote", "model": folder, "name": kind}}}, store=store)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", tracking_uri(Store.at(store)))
    served, own = mlflow.pyfunc.load_model(f"models:/{kind}@champion"), lmkiln.load(folder)
    texts = [row.get("text") for row in rows]
    expected = own.generate(texts) if kind == "causal" else own.predict(rows)
    assert served.predict(pd.DataFrame(rows)) == served.predict(rows) == expected
    if kind != "choice":  # MLflow cannot read a column of lists in this form
        assert served.predict({name: [row[name] for row in rows] for name in rows[0]}) == expected
    assert served.predict(rows[0]) == served.predict(rows[:1])
    if kind == "causal":
        options = {"max_tokens": 3, "top_k": 2, "seed": 4}
        assert served.predict(rows, options) == own.generate(texts, **options) != expected
    else:
        assert served.metadata.signature.outputs.input_names() == list(expected[0])
    assert served.metadata.signature.inputs.input_names() == list(rows[0])

    registered = Path(lmkiln.load(f"models:/{kind}/1").folder.url)
    names = [file.name for file in registered.rglob("*")]
    assert not [name for name in names if name.endswith((".pkl", ".pt")) or "held-out" in name]
    assert all("==" in line for line in (registered / "requirements.txt").read_text().splitlines())
