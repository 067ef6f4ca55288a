"""Promotion to a real `mlflow server`, and the champion behind `mlflow models serve`."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
import requests

from tests.orchestration.registry.served import CASES, model_of
from tests.servers import closed_address
from tests.support import command

pytestmark = pytest.mark.system


@contextmanager
def mlflow(address, *arguments, cwd):
    line = [sys.executable, "-m", "mlflow", *arguments, "--host", "127.0.0.1", "--port", address.rpartition(":")[2]]
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    settings = {**os.environ, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "PATH": path}
    with subprocess.Popen([*line, "--workers", "1"], env=settings, cwd=cwd, start_new_session=True) as server:
        try:
            deadline = time.monotonic() + 300
            while True:
                with suppress(requests.ConnectionError):
                    if requests.get(f"{address}/health", timeout=300).ok:
                        break
                assert server.poll() is None and time.monotonic() < deadline
                time.sleep(0.5)
            yield
        finally:
            with suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGKILL)


def test_a_pending_promotion_completes_and_its_champion_is_served(bert, gpt, tmp_path, monkeypatch):
    model, rows = model_of("classify", bert, gpt, tmp_path), CASES["classify"]
    tracking, served = closed_address(), closed_address()
    monkeypatch.setenv("MLFLOW_TRACKING_URI", tracking)
    promote = ["promote", "--model", model, "--name", "뉴스", "--store", tmp_path / "store"]
    assert "is pending" in command(*promote).stderr
    with mlflow(tracking, "server", "--backend-store-uri", "sqlite:///server.db", cwd=tmp_path):
        assert "is promoted" in command(*promote).stderr
        (elsewhere := tmp_path / "elsewhere").mkdir()
        lines = command("predict", "models:/뉴스@champion", *(row["text"] for row in rows), cwd=elsewhere).stdout
        assert not list(elsewhere.iterdir())
        with mlflow(served, "models", "serve", "-m", "models:/뉴스@champion", "--env-manager", "local", cwd=tmp_path):
            for body in (
                {"dataframe_records": rows},
                {"inputs": rows},
                {"inputs": {"text": [row["text"] for row in rows]}},
            ):
                reply = requests.post(f"{served}/invocations", json=body, timeout=300).json()
                assert reply == {"predictions": list(map(json.loads, lines.splitlines()))}
