"""The scheduler as a real service, with real runs and signals."""

import json
import os
import signal
import subprocess
import time
from contextlib import contextmanager, suppress

import psutil
import pytest

from tests.support import LMKILN, SMALL_MODEL, command
from tests.system.waiting import wait_for

pytestmark = pytest.mark.system
RARELY = "0 3 29 2 *"  # due once, when the schedule first starts


@pytest.fixture
def folder(tmp_path, shards):
    small = {"architecture": SMALL_MODEL, "seq_len": 16, "batch_size": 4, "valid_tokens": 64, "precision": "fp32"}
    step = {"kind": "pretrain", "data": str(shards), "model": "gpt2-tiny", "steps": 3000, "checkpoint_every": "1h"}
    schedule = {"cron": RARELY, "retry_after": "1s"}
    (tmp_path / "flow.yaml").write_text(json.dumps({"steps": {"gpt": step | small}, "schedule": schedule}))
    return tmp_path


def slots(folder):
    files = folder.glob("lmkiln-store/schedules/*/state.json")
    return [slot for file in files for slot in json.loads(file.read_text())["slots"]]


def events(folder, kind):
    segments = sorted(folder.glob("lmkiln-store/steps/*/events/0*.json"))
    return [event for file in segments for event in json.loads(file.read_text())["events"] if event["kind"] == kind]


@contextmanager
def service(folder):
    with subprocess.Popen([*LMKILN, "schedule", "flow.yaml"], cwd=folder) as process:
        try:
            yield process
        finally:
            with suppress(psutil.Error):
                for child in psutil.Process(process.pid).children():
                    child.kill()
            process.kill()


def training(folder, process):
    """The service's run, once it trains."""
    since = time.time()
    wait_for(lambda: any(event["time"] > since for event in events(folder, "metrics")))
    [run] = psutil.Process(process.pid).children()
    return run


def saves(folder):
    return sum("saved a checkpoint" in event["text"] for event in events(folder, "note"))


def test_a_slot_survives_every_kind_of_stop_and_finishes_once(folder):
    with service(folder) as process:
        run = training(folder, process)
        assert command("schedule", "flow.yaml", "--once", cwd=folder).stderr.endswith("is running it\n")
        process.terminate()
        assert (process.wait(300), run.is_running(), saves(folder)) == (0, False, 1)
    assert [slot["status"] for slot in slots(folder)] == ["interrupted"]

    with service(folder) as process:  # as systemd does by default
        for pid in (training(folder, process).pid, process.pid):
            os.kill(pid, signal.SIGTERM)
        assert (process.wait(300), saves(folder)) == (0, 2)

    with service(folder) as process:
        training(folder, process)
        process.kill()
        process.wait()
    with service(folder) as process:  # at once, while the orphan is still saving
        wait_for(lambda: len(events(folder, "start")) == 4)
        assert saves(folder) == 3
        training(folder, process).kill()
        wait_for(lambda: slots(folder)[0]["status"] == "trained")
        assert process.poll() is None
    [slot] = slots(folder)
    assert (slot["attempts"], slot["failures"], slot["steps"]) == (5, 1, ["gpt"])
    assert sum("resuming" in event["text"] for event in events(folder, "note")) == 4
    assert command("schedule", "flow.yaml", "--once", cwd=folder).returncode == 0
