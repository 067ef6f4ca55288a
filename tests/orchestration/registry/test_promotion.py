"""Promotion against a real registry on SQLite. Where the scores are given, only the scoring is replaced."""

import json
import math
import shutil
import subprocess
import sys
from functools import partial

import pytest

import lmkiln
from lmkiln.errors import InputError, TrainingError
from lmkiln.orchestration.cli.main import main
from lmkiln.orchestration.registry.client import Registry
from lmkiln.orchestration.registry.promotion import judge
from lmkiln.orchestration.store import Store
from lmkiln.storage import Location
from lmkiln.trainers.evaluate import comparison
from lmkiln.trainers.evaluate.comparison import Comparison
from lmkiln.trainers.model_folder import WEIGHTS, read_tensors, write_tensors
from tests.servers import closed_address, serving

pytestmark = pytest.mark.usefixtures("untracked")
NAME = "뉴스-lm"


@pytest.mark.parametrize(
    ("metric", "challenger", "champion", "margin", "wins"),
    [
        ("accuracy", 0.80, 0.85, 0, False),
        ("accuracy", 0.85, 0.80, 0, True),
        ("accuracy", 0.85, 0.85, 0, False),
        ("accuracy", 0.85, 0.80, 0.05, True),
        ("accuracy", 0.85, 0.80, 0.06, False),
        ("loss", 2.0, 2.1, 0, True),
        ("loss", 2.1, 2.0, 0, False),
        ("rmse", 0.5, 0.6, 0, True),
        ("accuracy", math.nan, 0.1, 0, False),
        ("accuracy", 0.9, math.nan, 0, False),
        ("loss", math.nan, None, 0, False),
        ("loss", math.inf, None, 0, False),
        ("loss", 9.0, None, 1, True),
    ],
)
def test_only_a_better_score_wins(metric, challenger, champion, margin, wins):
    assert judge(Comparison(metric, challenger, champion, margin), 1)[0] is wins


@pytest.fixture
def scored(tmp_path, gpt, monkeypatch):
    """Makes a model whose loss is the given number. The losses that were compared are in `scored.compared`."""
    monkeypatch.chdir(tmp_path)

    def make(loss):
        if not (folder := tmp_path / f"model-{loss}").exists():
            shutil.copytree(gpt, folder)
            weights = read_tensors(Location.of(gpt / WEIGHTS))
            write_tensors(
                {name: tensor + loss / 100 for name, tensor in weights.items()}, Location.of(folder / WEIGHTS)
            )
            (folder / "loss.txt").write_text(str(loss))
        return folder

    def compare(challenger, against, options, metric, margin, reporter):
        losses = [
            float((folder / "loss.txt").read_bytes()) if folder else None for folder in (challenger.folder, against)
        ]
        make.compared.append(losses)
        if make.meanwhile:
            make.meanwhile.pop()()
        return Comparison("loss", *losses, margin)

    make.compared, make.meanwhile = [], []
    monkeypatch.setattr(comparison, "compare", compare)
    return make


def promote(model, workflow="flow", **options):
    steps = {"live": {"kind": "promote", "model": model, "name": NAME, **options}}
    result = lmkiln.run({"name": workflow, "steps": steps})["steps"]["live"]
    assert result["status"] == "done"
    return tuple(result["metrics"].get(name) for name in ("version", "promoted", "champion_version"))


def models(capsys, *arguments):
    capsys.readouterr()
    assert main(["models", NAME, *arguments, "--json"]) == 0
    return json.loads(capsys.readouterr().out)["models"][NAME]


def statuses():
    return [version.status for version in Registry(Store.at()).versions(NAME)]


def test_promote_reject_promote_and_roll_back(scored, capsys):
    assert [promote(scored(loss)) for loss in (2.1, 2.2, 2.0)] == [(1, 1, 1), (2, 0, 1), (3, 1, 3)]
    shown = models(capsys, "--rollback", "--reason", "it's [bold]rude")
    assert shown["champion"] == 1 and statuses() == ["champion", "rejected", "rolled back"]
    assert [(event["version"], event["action"]) for event in shown["history"]] == [
        *[(1, "promoted"), (2, "rejected"), (3, "promoted")],
        *[(3, "rolled back"), (1, "restored")],
    ]
    assert "2.2000 against 2.1000 of version 1" in shown["history"][1]["reason"]
    assert main(["models", NAME]) == main(["models"]) == 0
    assert "in favour of version 1: it's [bold]rude" in capsys.readouterr().out

    # Nothing is scored or registered again, whichever way a model is named.
    copy, before = shutil.copytree(scored(2.0), "copy"), len(scored.compared)
    again = [scored(2.1), scored(2.2), scored(2.0), copy, f"models:/{NAME}/3"]
    assert [promote(model) for model in again] == [(1, 0, 1), (2, 0, 1), (3, 0, 1), (3, 0, 1), (3, 0, 1)]
    assert len(scored.compared) == before and models(capsys) == shown
    assert main(["models", NAME, "--rollback"]) == 2
    assert models(capsys, "--rollback", "--to", "3")["champion"] == 3


def test_a_rollback_passes_over_the_champions_between_for_good(scored, capsys):
    assert [promote(scored(loss))[2] for loss in (2.4, 2.3, 2.2, 2.1)] == [1, 2, 3, 4]
    assert models(capsys, "--rollback")["champion"] == 3
    assert models(capsys, "--rollback", "--to", "1")["champion"] == 1
    assert promote(scored(2.3)) == (2, 0, 1)


def test_a_rejected_version_is_judged_again_when_the_question_changes(scored):
    promote(scored(2.1))
    assert promote(scored(2.0), margin=0.5) == (2, 0, 1)
    assert promote(scored(2.0), margin=0.05) == (2, 1, 2)


def test_the_alias_moves_only_from_the_champion_that_was_compared(scored):
    promote(scored(2.2))
    scored.meanwhile.append(partial(promote, scored(2.0), "other"))
    assert promote(scored(2.1)) == (3, 0, 2)
    assert scored.compared[1:] == [[2.1, 2.2], [2.0, 2.2], [2.1, 2.0]]


@pytest.mark.parametrize("call", ["create_model_version", "set_registered_model_alias", "set_model_version_tag"])
def test_a_registry_error_is_pending_and_the_next_run_completes_it(scored, monkeypatch, capsys, call):
    from mlflow import MlflowClient

    promote(scored(2.1))
    with monkeypatch.context() as patch, pytest.raises(TrainingError, match="is pending"):
        patch.setattr(MlflowClient, call, lambda *_: 1 / 0)
        promote(scored(2.0))
    assert models(capsys)["champion"] == (2 if call == "set_model_version_tag" else 1)
    assert promote(scored(2.0))[::2] == (2, 2) and statuses() == ["replaced", "champion"]
    assert [event["action"] for event in models(capsys)["history"]] == ["promoted"] * 2
    assert models(capsys, "--rollback")["champion"] == 1


def test_with_the_server_down_nothing_is_shown_as_done(scored, monkeypatch, capsys):
    with serving(lambda _: (500, b"{}")) as failing:
        for address in (closed_address().replace("//", "//me:secret@"), failing):
            monkeypatch.setenv("MLFLOW_TRACKING_URI", address)
            assert main(["promote", "--model", str(scored(2.0)), "--name", NAME, "--json"]) == 1
            out, error = capsys.readouterr()
            assert json.loads(out)["steps"]["promote"]["status"] == "failed"
            assert f"registration of {NAME} is pending" in error and "secret" not in error
            assert main(["models"]) == 1 and "is pending" in capsys.readouterr().err
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    assert promote(scored(2.0)) == (1, 1, 1)
    capsys.readouterr()
    assert main(["models"]) == 0 and "pending" not in capsys.readouterr().err


def test_a_repeat_loads_no_torch(scored):
    promote(folder := scored(2.0))
    script = "import sys; from lmkiln.orchestration.cli.main import main; sys.exit(main() or 'torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", script, "promote", "--model", folder, "--name", NAME], check=True)


def test_a_step_follows_the_alias_and_records_the_version(scored, tmp_path):
    (tmp_path / "text.txt").write_text("goats graze the meadow.")
    steps = {"score": {"kind": "evaluate", "model": f"models:/{NAME}@champion", "data": "text.txt"}}
    losses = []
    for version, loss in enumerate((9.0, 2.0), 1):
        promote(scored(loss))
        first, again = (lmkiln.run({"steps": steps})["steps"]["score"] for _ in range(2))
        assert (first["status"], again["status"]) == ("done", "cached")
        manifest = json.loads((tmp_path / first["output"]).with_name("manifest.json").read_text())
        assert manifest["key"]["resolved"] == {"model": f"models:/{NAME}/{version}"}
        losses.append(first["metrics"]["loss"])
    assert losses[0] != losses[1]


def test_references_that_lead_nowhere_are_explained(scored, tmp_path):
    with pytest.raises(InputError, match="there is no model 'news' in the registry of"):
        lmkiln.load("models:/news@champion")
    assert not (tmp_path / "lmkiln-store").exists()
    promote(scored(2.0))
    for reference, message in {
        "models:/뉴스-ln@champion": f"did you mean '{NAME}'",
        f"models:/{NAME}@best": "no alias 'best'",
        f"models:/{NAME}/7": "no version 7",
        f"models:/{NAME}": "write models:/NAME@champion",
        "models:/a' or name = 'b@champion": "cannot read",
    }.items():
        with pytest.raises(InputError, match=message):
            lmkiln.load(reference)
    with pytest.raises(InputError, match="cannot name a model"):
        promote(scored(2.0), name="../x")
