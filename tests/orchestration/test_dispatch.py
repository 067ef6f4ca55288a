"""Steps in threads, on a cluster that is only described. The system tests have a real one."""

import signal
import threading
import time

import pytest

from lmkiln.errors import TrainingError
from lmkiln.orchestration.cluster.compute import RayCompute
from lmkiln.orchestration.kinds import KINDS
from lmkiln.orchestration.runner import Runner
from lmkiln.orchestration.store import Store
from lmkiln.orchestration.workflow import load_workflow
from lmkiln.step import STOP_FILE
from tests.support import events

pytestmark = pytest.mark.usefixtures("project", "untracked")


@pytest.fixture
def runner(monkeypatch):
    """Four corpora on two CPUs, each made by the function given."""

    def make(run):
        monkeypatch.setattr(RayCompute, "remote", True)
        monkeypatch.setattr(RayCompute, "nodes", lambda _: [{"CPU": 2, "memory": 1e12}])
        monkeypatch.setattr(KINDS["corpus"], "run", run)
        step = {"kind": "corpus", "sources": "documents.jsonl", "matrix": {"valid_fraction": [0.1, 0.2, 0.3, 0.4]}}
        return Runner(load_workflow({"steps": {"text": step}}), Store.at())

    return make


def test_as_many_run_at_once_as_there_is_room_for_and_a_failure_stops_none(runner):
    pair, room = threading.Barrier(2, timeout=120), threading.Semaphore(2)

    def run(step, context):
        assert room.acquire(blocking=False)
        pair.wait()
        room.release()
        if step.valid_fraction == 0.1:
            raise TrainingError("the first")
        return {}

    running = runner(run)
    with pytest.raises(TrainingError, match="the first"):
        running.run()
    assert list(running.statuses.values()) == ["failed", "done", "done", "done", "failed"]


def test_an_interrupt_lets_one_step_save_and_stops_another_where_it_is(runner):
    pair, saved = threading.Barrier(2, timeout=120), []

    def train(stop):
        pair.wait()
        signal.pthread_kill(threading.main_thread().ident, signal.SIGTERM)
        while not stop.exists():
            time.sleep(0.01)
        saved.append(True)
        raise KeyboardInterrupt

    def run(step, context):
        if step.valid_fraction == 0.1:
            context.compute.train(lambda: train(context.work / STOP_FILE), context.placement, context.work, None)
        pair.wait()
        while True:
            time.sleep(0.01)

    running = runner(run)
    with pytest.raises(KeyboardInterrupt):
        running.run()
    assert (saved, list(running.statuses.values())) == ([True], ["failed", "failed", "skipped", "skipped", "failed"])
    endings = [events(entry.folder.url, "end")[-1]["status"] for entry in running.plan.store.entries()]
    assert endings == ["KILLED"] * 4
