"""A real `mlflow server`, on SQLite and on PostgreSQL, and `lmkiln ui` in a real browser."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil
import pytest
import requests
from mlflow import MlflowClient

from tests.servers import closed_address
from tests.support import LMKILN, command, curve, write_documents
from tests.system.processes import Launch, pretraining

pytestmark = pytest.mark.system

OFFLINE = ["--disable-quic", "--no-first-run", "--disable-background-networking", "--disable-component-update"]
OFFLINE += ["--disable-sync", "--disable-gpu", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]


@contextmanager
def running(line, is_up, **options):
    server, deadline = psutil.Popen([*map(str, line)], start_new_session=True, **options), time.monotonic() + 600
    try:
        while not is_up():
            assert server.poll() is None and time.monotonic() < deadline
            time.sleep(0.5)
        yield server
    finally:
        with suppress(psutil.NoSuchProcess):
            for process in (*server.children(recursive=True), server):
                with suppress(psutil.NoSuchProcess):
                    process.kill()
        server.wait()


def web_server(line, address, **options):
    def is_up():
        with suppress(requests.ConnectionError):
            return requests.get(f"{address}/health", timeout=300).ok

    return running([*line, "--port", address.rpartition(":")[2]], is_up, **options)


@pytest.fixture
def sqlite(tmp_path):
    return f"sqlite:///{tmp_path}/server.db"


@pytest.fixture
def postgresql():
    found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    if not found:
        pytest.skip("needs PostgreSQL")
    programs, user = Path(found).resolve().parent, "nobody" if os.geteuid() == 0 else None  # it refuses root
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)
        options = {"user": user, "cwd": folder}
        subprocess.run([programs / "initdb", "-D", "data", "-U", "mlflow", "-E", "UTF8", "-N"], check=True, **options)
        line = [programs / "postgres", "-D", "data", "-h", "", "-k", folder]
        with running(line, lambda: not subprocess.call([programs / "pg_isready", "-qh", folder]), **options):
            yield f"postgresql+psycopg2://mlflow@/postgres?host={folder}"


@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
def test_training_outlasts_the_server_and_each_point_arrives_once(database, request, shards, tmp_path):
    address, steps = closed_address(), {"base": pretraining(shards, steps=400)}
    line = [sys.executable, "-m", "mlflow", "server", "--host", "127.0.0.1", "--workers", "1"]
    line += ["--backend-store-uri", request.getfixturevalue(database), "--artifacts-destination", tmp_path / "served"]
    quiet = {"env": {**os.environ, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}, "cwd": tmp_path}
    client, variables = MlflowClient(address), {"MLFLOW_TRACKING_URI": address}

    def sent():
        experiment = client.get_experiment_by_name("faults")
        runs = client.search_runs([experiment.experiment_id], "run_name = 'base'") if experiment else []
        return [point for run in runs for point in client.get_metric_history(run.info.run_id, "train_loss")]

    with ExitStack() as stack:
        with web_server(line, address, **quiet):
            launch = stack.enter_context(Launch(tmp_path, steps, variables=variables))
            launch.until_saved_again()
            launch.driver.send_signal(signal.SIGSTOP)  # so that it is in mid-run on a machine of any speed
            launch.until(sent)
            assert len(sent()) < 400
        launch.driver.send_signal(signal.SIGCONT)
        assert launch.result()["base"]["status"] == "done"
        assert "MLflow is not up to date" in launch.messages
    with web_server(line, address, **quiet), Launch(tmp_path, steps, variables=variables) as launch:
        result = launch.result()["base"]
        losses = curve(Path(result["output"]).parent, "train_loss")
        assert sorted((point.step, point.value) for point in sent()) == sorted(losses.items())
        run = client.get_run(result["run_id"])
        assert (result["status"], run.info.status, len(losses)) == ("cached", "FINISHED", 400)
        assert client.get_run(run.data.tags["mlflow.parentRunId"]).info.status == "FINISHED"
        assert run.data.metrics["system/memory_megabytes"] > 100
        assert "model/model.safetensors" in [file.path for file in client.list_artifacts(run.info.run_id, "model")]


@pytest.fixture(scope="module")
def dashboard(tmp_path_factory):
    """The server, its address, and the steps of a workflow's second run, in which the corpus was cached."""
    folder, address = tmp_path_factory.mktemp("dashboard"), closed_address()
    write_documents(folder / "글.jsonl")
    vocab = {"kind": "tokenizer", "corpus": "step:text", "matrix": {"size": [300]}}
    steps = {"text": {"kind": "corpus", "sources": "글.jsonl"}, "vocab": vocab}
    (folder / "news.yaml").write_text(json.dumps({"steps": steps}))
    for sizes in ([300], [300, 310]):
        finished = command("run", "news.yaml", f"vocab.matrix.size={sizes}", "--json", cwd=folder)
    with web_server([*LMKILN, "ui"], address, cwd=folder) as server:
        yield server, address, json.loads(finished.stdout)["steps"]


def test_the_dashboard_serves_the_runs_on_loopback_and_to_no_other_site(dashboard):
    server, address, steps = dashboard
    wanted = {"run_id": steps["text"]["run_id"], "path": "card.html"}
    card = requests.get(f"{address}/get-artifact", wanted, timeout=300)
    assert (card.status_code, "<html" in card.text) == (200, True)
    assert (
        requests.get(f"{address}/get-artifact", wanted, headers={"Host": "example.com"}, timeout=300).status_code == 403
    )
    sockets = [found for process in (server, *server.children(recursive=True)) for found in process.net_connections()]
    assert {found.laddr.ip for found in sockets if found.status == psutil.CONN_LISTEN} == {"127.0.0.1"}


def test_a_browser_lands_on_the_last_run_and_finds_a_cached_step_from_it(dashboard, tmp_path):
    from playwright.sync_api import expect, sync_playwright

    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs Chromium")
    _, address, steps = dashboard
    expect.set_options(timeout=300_000)
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium, args=OFFLINE).new_page()
        page.set_viewport_size({"width": 1500, "height": 800})
        page.set_default_timeout(300_000)
        page.goto(address)
        expect(page.get_by_role("link", name="vocab[size=300]")).to_be_visible()
        expect(page.get_by_text("vocab_size 310")).to_be_visible()
        assert not page.get_by_text("Welcome to MLflow").count()
        page.screenshot(path=tmp_path / "runs.png")
        page.get_by_role("link", name="news", exact=True).and_(page.locator("[href*='/runs/']")).first.click()
        page.goto(f"{address}/{page.get_by_role('link', name='text', exact=True).get_attribute('href')}")
        assert steps["text"]["run_id"] in page.url
        page.goto(f"{address}/{page.get_by_role('link', name='card.html').get_attribute('href')}")
        expect(page.frame_locator("iframe").locator("h1")).to_be_visible()
        page.screenshot(path=tmp_path / "card.png")
