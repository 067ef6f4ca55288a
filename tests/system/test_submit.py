"""Jobs on two real Ray nodes with a job server and an MLflow server, all in namespaces with no route out."""

import json
import os
import secrets
import shutil
import signal
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import psutil
import pytest

from lmkiln.environment import NO_TELEMETRY
from lmkiln.orchestration.plan import Plan
from lmkiln.orchestration.store import Store
from lmkiln.orchestration.submission.ray_job import package_files
from lmkiln.orchestration.workflow import load_workflow
from tests.support import LMKILN, ROOT, curve, events, write_documents
from tests.system.processes import OWN_NETWORK, needs_namespaces, pretraining
from tests.system.waiting import wait_for

pytestmark = pytest.mark.system

HEAD, SECOND = "192.0.2.1", "192.0.2.2"
JOB_SERVER, MLFLOW = "http://127.0.0.1:8265", "http://127.0.0.1:5000"
TOKEN, PASSWORD = secrets.token_hex(32), secrets.token_hex(16)
CREDENTIALS = dict.fromkeys(["AWS_SECRET_ACCESS_KEY", "HF_TOKEN", "MLFLOW_TRACKING_PASSWORD"], PASSWORD)
PATIENCE = ["RAY_DASHBOARD_STARTUP_TIMEOUT_S", "RAY_DASHBOARD_SUBPROCESS_MODULE_WAIT_READY_TIMEOUT"]
CHEAP = {
    "text": {"kind": "corpus", "sources": ["data/*.jsonl"], "dedup": False},
    "vocab": {"kind": "tokenizer", "corpus": "step:text", "size": 400},
}


class Cluster:
    def __init__(self, folder):
        self.folder, self.holders, self.inside = folder, [], []
        self.session = Path(tempfile.mkdtemp(prefix="ray-", dir="/tmp"))  # a socket's path must be short
        (folder / "ray_bootstrap_config.yaml").write_text("{}")
        self.env = {**os.environ, **NO_TELEMETRY, "HOME": str(folder), "RAY_AUTH_TOKEN": TOKEN}
        self.env |= dict.fromkeys(PATIENCE, "500")
        self.env.pop("PYTHONPATH", None)

    def start(self):
        firsts = []
        for _ in (HEAD, SECOND):
            self.holders.append(subprocess.Popen([*OWN_NETWORK, "sh", "-c", "echo; read end"], stdin=-1, stdout=-1))
            self.holders[-1].stdout.readline()
            firsts += [str(psutil.Process(self.holders[-1].pid).children()[0].pid)]
            self.inside.append(["nsenter", "--net", "--pid", "--mount", "--target", firsts[-1]])
        ends = [["name", "wire", "netns", first] for first in firsts]
        subprocess.run(["ip", "link", "add", *ends[0], "type", "veth", "peer", *ends[1]], check=True)
        for node, address in enumerate((HEAD, SECOND)):
            self.run(node, "sh", "-c", f"ip link set lo up; ip address add {address}/24 dev wire; ip link set wire up")
        start = [Path(sys.executable).with_name("ray"), "start", "--num-cpus=1", f"--object-store-memory={2**27}"]
        self.run(0, *start, f"--node-ip-address={HEAD}", "--head", f"--temp-dir={self.session}")
        self.run(1, "mount", "-t", "tmpfs", "none", self.session)  # each node unpacks the upload for itself
        self.run(1, *start, f"--node-ip-address={SECOND}", f"--address={HEAD}:6379")
        server = f"{sys.executable} -m mlflow server --workers 1 --backend-store-uri sqlite:///{self.folder}/mlflow.db"
        server += f" --artifacts-destination {self.folder}/artifacts"
        self.run(0, "sh", "-c", f"MLFLOW_SERVER_ENABLE_JOB_EXECUTION=false {server} >{self.folder}/mlflow.log 2>&1 &")
        wait_for(lambda: "startup complete" in (self.folder / "mlflow.log").read_text())

    def run(self, node, *command):
        with (self.folder / "log").open("w") as log:
            done = subprocess.run([*self.inside[node], *command], env=self.env, stdout=log, stderr=log, timeout=600)
        assert done.returncode == 0, (self.folder / "log").read_text()

    def client(self, folder, *arguments, program=LMKILN, **variables):
        env = {**self.env, **CREDENTIALS, "MLFLOW_TRACKING_USERNAME": "me", "PYTHONPATH": str(ROOT)}
        env |= {"MLFLOW_TRACKING_URI": MLFLOW, "RAY_API_SERVER_ADDRESS": JOB_SERVER}
        env |= {"LMKILN_STORE": str(folder / "store"), **variables}
        # It shares only the head's network, so that it sees every folder and can be sent a signal.
        command = ["nsenter", "--net", *self.inside[0][-2:], *program, *map(str, arguments)]
        return subprocess.Popen(command, cwd=folder, env=env, stdout=-1, stderr=-1, text=True)

    def lmkiln(self, folder, *arguments, status=0, **options):
        process = self.client(folder, *arguments, **options)
        stdout, stderr = process.communicate(timeout=900)
        assert process.returncode == status, stdout + stderr
        assert TOKEN not in stdout + stderr
        return stdout, stderr

    def json(self, folder, *arguments, **options):
        return json.loads(self.lmkiln(folder, *arguments, "--json", **options)[0])

    def run_status(self, run_id):
        with closing(sqlite3.connect(self.folder / "mlflow.db")) as database:
            return database.execute("select status from runs where run_uuid = ?", [run_id]).fetchone()[0]

    def end(self):
        for holder in self.holders:
            holder.kill()  # and with it everything in its namespace
            holder.communicate()
        shutil.rmtree(self.session, ignore_errors=True)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    needs_namespaces("ip", "nsenter", "mount")
    cluster = Cluster(tmp_path_factory.mktemp("cluster"))
    try:
        cluster.start()
        yield cluster
    finally:
        cluster.end()


def project(folder, steps=CHEAP):
    (folder / "data").mkdir()
    write_documents(folder / "data/문서.jsonl")
    (folder / "flow.yaml").write_text(json.dumps({"steps": steps}))
    return folder


def test_a_job_runs_from_staged_inputs_and_leaks_nothing(cluster, tmp_path):
    project(tmp_path)
    (tmp_path / ".env").write_text(f"KEY={PASSWORD}")
    with (tmp_path / "corpus.txt").open("w") as unused:
        unused.truncate(2**30)
    for node in (0, 1):
        cluster.run(node, "mount", "-t", "tmpfs", "none", tmp_path / "data")
    stdout, log = cluster.lmkiln(tmp_path, "submit", "flow.yaml", "vocab.size=390", "--wait", "--json")
    job = json.loads(stdout)

    assert (job["status"], [step["status"] for step in job["steps"].values()]) == ("succeeded", ["done", "done"])
    assert cluster.run_status(job["steps"]["vocab"]["run_id"]) == "FINISHED"
    checks = {check["check"]: check for check in job["checks"]}
    assert {name: check["status"] for name, check in checks.items()} == dict.fromkeys(
        ["versions", "store", "inputs", "devices", "all-reduce", "MLflow"], "ok"
    )
    assert "over 2 ranks" in checks["all-reduce"]["detail"]
    assert log.index("all-reduce") < log.index("text: done")

    local = Plan(load_workflow(tmp_path / "flow.yaml", ["vocab.size=390"]), Store.at(tmp_path / "store"))
    assert [node.published.output.url for node in local.nodes.values()] == [s["output"] for s in job["steps"].values()]

    (uploaded,) = cluster.session.glob("session_2*/runtime_resources/working_dir_files/*/")
    files = [file for file in uploaded.rglob("*") if file.is_file() and file.suffix != ".pyc"]
    assert sorted(str(file.relative_to(uploaded)) for file in files) == package_files()

    ask = "from ray.job_submission import JobSubmissionClient as Client; print(Client().list_jobs())"
    metadata = cluster.lmkiln(tmp_path, "-c", ask, program=[sys.executable])[0]
    assert job["id"] in metadata
    kept = [file for root in (tmp_path / "store", cluster.folder, cluster.session) for file in root.rglob("*")]
    texts = {"metadata": metadata.encode(), **{file: file.read_bytes() for file in kept if file.is_file()}}
    assert [name for name, text in texts.items() if TOKEN.encode() in text or PASSWORD.encode() in text] == []

    assert job["id"] in cluster.lmkiln(tmp_path, "jobs")[0]
    assert "vocab: done" in cluster.lmkiln(tmp_path, "jobs", "logs", job["id"])[0]
    assert f"did you mean '{job['id']}'" in cluster.lmkiln(tmp_path, "jobs", "status", job["id"][:-1], status=2)[1]


def test_a_job_outlives_its_client_saves_when_stopped_and_resumes(cluster, shards, tmp_path):
    project(tmp_path, {"base": pretraining(shards, steps=100_000, checkpoint_every="1h", workers=1)})

    def entry():
        return next((tmp_path / "store").glob("steps/pretrain-*"), tmp_path)

    def last_step():
        return max(curve(entry(), "train_loss"), default=0)

    client = cluster.client(tmp_path, "submit", "flow.yaml", "--wait")
    id = client.stderr.readline().split("logs ")[1].split()[0]
    client.send_signal(signal.SIGTERM)
    assert f"goes on; to stop it: lmkiln jobs stop {id}" in client.communicate()[1]
    wait_for(last_step)
    assert cluster.json(tmp_path, "jobs", "stop", id)["status"] == "stopped"
    (checkpoint,) = entry().glob("work/checkpoints/step-*")
    saved = int(checkpoint.name.removeprefix("step-"))
    assert saved >= last_step()
    outcome = json.loads((tmp_path / "store/jobs" / id / "outcome.json").read_text())
    assert cluster.run_status(outcome["report"]["steps"]["base"]["run_id"]) == "KILLED"
    assert "submit it again" in cluster.lmkiln(tmp_path, "jobs", "logs", id, "--follow", status=1)[1]

    again = cluster.lmkiln(tmp_path, "submit", "flow.yaml")[0].strip()
    wait_for(lambda: last_step() > saved)
    cluster.lmkiln(tmp_path, "jobs", "stop", again)
    assert f"resuming from the checkpoint at step {saved:,}" in [note["text"] for note in events(entry(), "note")]


def test_a_node_that_cannot_see_the_store_is_named_before_any_work(cluster, tmp_path):
    (project(tmp_path) / "store").mkdir()
    cluster.run(1, "mount", "-t", "tmpfs", "none", tmp_path / "store")
    log = cluster.lmkiln(tmp_path, "submit", "flow.yaml", "--wait", status=2)[1]
    assert f"({SECOND}) cannot see the driver's files in {tmp_path}/store" in log
    assert f"({SECOND}): cannot find {tmp_path}/store/staged/" in log
    assert not (tmp_path / "store/steps").exists()


def test_the_doctor_asks_a_cluster_through_a_job(cluster, tmp_path):
    checks = cluster.json(tmp_path, "doctor", "--address", JOB_SERVER, RAY_API_SERVER_ADDRESS="http://127.0.0.1:1")
    devices = [check["node"] for check in checks["checks"] if check["check"] == "devices"]
    assert sorted(node.partition(" ")[2] for node in devices) == [f"({HEAD})", f"({SECOND})"]


def test_a_known_id_is_followed_and_not_submitted_again(cluster, tmp_path):
    project(tmp_path, {"text": {**CHEAP["text"], "workers": 8}})
    call = (
        "from lmkiln.orchestration.store import Store\n"
        "from lmkiln.orchestration.submission.ray_job import submit_and_wait\n"
        f"print([submit_and_wait('flow.yaml', [], Store.at(), '{HEAD}:6379', '뉴스 03:00+09') for _ in range(2)])"
    )
    stdout, log = cluster.lmkiln(tmp_path, "-c", call, program=[sys.executable])
    assert stdout == "[False, False]\n"
    assert "flow.yaml:1: text: needs 8 CPUs and 2 are available" in log
    assert len(list((tmp_path / "store/jobs").iterdir())) == 1


@pytest.mark.parametrize("token", ["", "wrong"])
def test_the_token_is_needed(cluster, tmp_path, token):
    assert "wants its token" in cluster.lmkiln(tmp_path, "jobs", status=2, RAY_AUTH_TOKEN=token)[1]
    direct = {"RAY_API_SERVER_ADDRESS": "", "RAY_ADDRESS": f"{HEAD}:6379", "RAY_AUTH_TOKEN": token}
    assert "wants its token" in cluster.lmkiln(tmp_path, "doctor", status=2, **direct)[1]
