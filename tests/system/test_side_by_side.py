"""Independent steps on a real Ray cluster: one node with two CPUs, in namespaces of its own."""

import json
import signal
from pathlib import Path

import psutil
import pytest
from mlflow import MlflowClient

from tests.support import curve, events, write_documents
from tests.system.processes import Launch, named, needs_namespaces, pretraining
from tests.system.test_cluster import HEAD, SETTINGS, Node
from tests.trainers.jobs import train

pytestmark = pytest.mark.system


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    needs_namespaces("ip", "nsenter")
    node = Node(tmp_path_factory.mktemp("node"))
    try:
        node.run("ip", "link", "add", "wire", "type", "veth", "peer", "name", "unused")
        node.start_ray(HEAD, "--head", "--include-dashboard=false", "--disable-usage-stats", "--num-cpus=2")
        yield node
    finally:
        node.end()


def on(node, folder, steps):
    return Launch(folder, steps, node.inside, {**SETTINGS, "HOME": str(node.home), "RAY_ADDRESS": f"{HEAD}:6379"})


def span(entry):
    return events(entry, "start")[-1]["time"], events(entry, "end")[-1]["time"]


def statuses(launch):
    return {name: step["status"] for name, step in json.loads((launch.folder / "stdout").read_text())["steps"].items()}


def interrupt(launch, number):
    (driver,) = psutil.Process(launch.driver.pid).children()  # below nsenter
    driver.send_signal(number)
    assert launch.status() == 1
    assert "interrupted; run the same" in launch.messages and "Traceback" not in launch.messages, launch.messages


def test_two_members_train_at_once_and_both_save_at_an_interrupt(node, shards, tmp_path):
    with on(node, tmp_path, {"base": pretraining(shards, steps=100_000, matrix={"seed": [0, 1, 2]})}) as launch:
        launch.until(lambda: len(list(launch.store.glob("steps/*/work/checkpoints"))) == 2, 900)
        assert len(named(node.first.children(recursive=True), "ray::RayTrainWorker")) == 2
        interrupt(launch, signal.SIGINT)
    assert launch.messages.count("saved a checkpoint at step") == 2
    assert list(statuses(launch).values()) == ["failed", "failed", "skipped", "failed"]
    assert [events(entry, "end")[-1]["status"] for entry in launch.store.glob("steps/*")] == ["KILLED"] * 3


def test_members_take_turns_and_end_as_they_would_alone(node, shards, tmp_path):
    with on(node, tmp_path, {"base": pretraining(shards, steps=10, matrix={"seed": [0, 1, 2]})}) as launch:
        launch.until(lambda: launch.driver.poll() is not None, 900)
        results = launch.result()
    entries = [Path(results[f"base[seed={seed}]"]["output"]).parent for seed in range(3)]
    first, second, third = map(span, entries)
    assert max(first[0], second[0]) < min(first[1], second[1]) <= third[0]
    train(shards, tmp_path / "alone", steps=10, seed=1)
    assert curve(entries[1], "train_loss") == pytest.approx(curve(tmp_path / "alone", "train_loss"), abs=1e-3)
    client = MlflowClient(f"sqlite:///{launch.store}/mlflow.db")
    runs = [client.get_run(step["run_id"]) for step in results.values()]
    assert {run.info.status for run in runs} == {"FINISHED"}
    assert {run.data.tags["mlflow.parentRunId"] for run in runs[:3]} == {results["base"]["run_id"]}
    assert all(run.data.metrics["system/memory_megabytes"] > 100 for run in runs[:3])


def test_a_failure_stops_no_other_step_and_one_in_the_driver_runs_alone(node, shards, tmp_path):
    texts = [str(write_documents(tmp_path / f"{seed}.jsonl", 30, seed)) for seed in range(2)]
    steps = {
        "bad": pretraining(shards, steps=30, learning_rate=1e30),
        "text": {"kind": "corpus", "matrix": {"sources": texts}},
        "vocab": {"kind": "tokenizer", "corpus": "each:text", "size": 300},
    }
    with on(node, tmp_path, steps) as launch:
        assert launch.status() == 1
    assert "lower learning_rate" in launch.messages
    assert list(statuses(launch).values()) == ["failed"] + ["done"] * 6
    (bad,), corpora, vocabularies = (
        sorted(map(span, launch.store.glob(f"steps/{kind}-*"))) for kind in ("pretrain", "corpus", "tokenizer")
    )
    assert corpora[0][0] < bad[1] <= vocabularies[0][0] < vocabularies[0][1] <= vocabularies[1][0]
    assert all(events(entry, "usage") for entry in launch.store.glob("steps/corpus-*"))


def test_an_interrupt_before_training_has_begun_stops_every_step(node, shards, tmp_path):
    steps = {
        "base": pretraining(shards, steps=10_000),
        "text": {"kind": "corpus", "sources": str(write_documents(tmp_path / "text.jsonl", 10_000))},
    }
    with on(node, tmp_path, steps) as launch:
        launch.until(lambda: named(node.first.children(recursive=True), "ray::TrainController"))
        interrupt(launch, signal.SIGTERM)
    (entry,) = launch.store.glob("steps/pretrain-*")
    assert events(entry, "end")[-1]["status"] == "KILLED"
