"""The deployment files, each against its own linter or schema, and the compose file's services run for real."""

import json
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

import psutil
import pytest
import yaml

from lmkiln.orchestration.submission import kuberay, slurm
from lmkiln.orchestration.submission.job import Job, Size
from lmkiln.storage import Location
from tests.support import LMKILN, ROOT, write_documents
from tests.system.processes import OWN_NETWORK, needs_namespaces
from tests.system.waiting import wait_for

pytestmark = pytest.mark.system

INFRA = ROOT / "infra"
JOB = Job(Location("s3://bucket/jobs/news-20270101-000000-abcdef?region=a&scheme=http"))
SECRETS = ["POSTGRES_PASSWORD", "S3_SECRET_KEY", "MLFLOW_PASSWORD", "MLFLOW_SECRET_KEY"]


@pytest.fixture(autouse=True)
def tracking_server(monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "http://mlflow:5000")


def run(program, *arguments, **options):
    if not shutil.which(program):
        pytest.skip(f"needs {program}")
    return subprocess.run([program, *map(str, arguments)], capture_output=True, text=True, timeout=900, **options)


def passes(*command, **options):
    done = run(*command, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def test_the_dockerfiles():
    assert passes("hadolint", INFRA / "Dockerfile", INFRA / "mlflow/Dockerfile").stdout == ""


def test_the_shell_scripts(tmp_path):
    for number, size in enumerate([Size(), Size(nodes=2, cpus=4, gpus=1, memory=8)]):
        (tmp_path / f"{number}.sbatch").write_text(slurm.batch_script(JOB, size))
    passes("shellcheck", INFRA / "mlflow/start.sh", *tmp_path.iterdir())


def test_the_systemd_unit(tmp_path):
    unit = (INFRA / "lmkiln@.service").read_text().replace("/opt/lmkiln/bin", str(Path(sys.executable).parent))
    (tmp_path / "lmkiln@news.service").write_text(unit)
    assert "lmkiln" not in passes("systemd-analyze", "verify", tmp_path / "lmkiln@news.service").stderr


def test_the_kubernetes_objects(tmp_path):
    """KubeRay's own kinds are in no published schema, so their pods stand for them."""
    standing = yaml.safe_load((INFRA / "kubernetes/ray-cluster.yaml").read_text())["spec"]
    written = yaml.safe_load(kuberay.manifest(JOB, "lmkiln:1", Size(gpus=2)))["spec"]["rayClusterSpec"]
    groups = [group for spec in (standing, written) for group in (spec["headGroupSpec"], *spec["workerGroupSpecs"])]
    pods = [{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "ray"}, **group["template"]} for group in groups]
    (tmp_path / "pods.yaml").write_text(yaml.safe_dump_all(pods))
    done = passes("kubernetes-validate", "--strict", tmp_path / "pods.yaml", INFRA / "kubernetes/cronjob.yaml")
    assert done.stdout.count("passed") == 5


def compose(values):
    command = ["docker-compose", "--env-file", os.devnull, "-f", INFRA / "mlflow/compose.yaml", "config"]
    return run(*command, "--format=json", env={"PATH": os.environ["PATH"], **values})


@pytest.mark.parametrize("missing", SECRETS)
def test_the_compose_file_has_no_default_secret(missing):
    done = compose({name: "x" for name in SECRETS if name != missing})
    assert done.returncode
    assert missing in done.stderr


START = """\
ip link set lo up
echo 127.0.0.1 localhost database storage > hosts && mount --bind hosts /etc/hosts
chown nobody .
echo "$POSTGRES_PASSWORD" > password
as() { setpriv --reuid=nobody --clear-groups "$@"; }
as "$0/initdb" --pgdata=pg --username="$POSTGRES_USER" --pwfile=password --auth=scram-sha-256 --no-sync > pg.log
as "$0/pg_ctl" --pgdata=pg --options="-k $PWD" --log=server.log --timeout=300 start >> pg.log
PGPASSWORD=$POSTGRES_PASSWORD "$0/createdb" --host=database --username="$POSTGRES_USER" "$POSTGRES_USER"
echo started
read end
"""


def test_the_compose_files_services_keep_a_run_and_refuse_strangers(tmp_path):
    """With no container engine: the same programs, commands and variables, in one network of their own."""
    needs_namespaces("ip", "nsenter", "setpriv", "weed", "curl")
    postgres = next(Path("/usr/lib/postgresql").glob("*/bin/initdb"), None)
    if not (postgres and find_spec("flask_wtf")):
        pytest.skip("needs PostgreSQL's server and mlflow[auth]")
    values = {name: secrets.token_hex(16) for name in SECRETS}
    services = json.loads(compose(values).stdout)["services"]
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", [])} == {"127.0.0.1"}

    def env(name):
        return {**os.environ, **{key: value for key, value in services[name]["environment"].items() if value}}

    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        command = [*OWN_NETWORK, "sh", "-ec", START, postgres.parent]
        holder = subprocess.Popen(command, stdin=-1, stdout=-1, cwd=folder, env=env("database"))
        servers, log = [], tmp_path / "log"
        try:
            assert holder.stdout.readline() == b"started\n"
            first = psutil.Process(holder.pid).children()[0].pid
            inside = ["nsenter", "--net", "--pid", "--mount", "--target", str(first)]
            storage = [word.replace("=/data", f"={folder}") for word in services["storage"]["command"]]
            commands = {"storage": ["weed", *storage], "mlflow": services["mlflow"]["command"]}
            with log.open("w") as stream:
                for name, words in commands.items():
                    place = INFRA / "mlflow" if name == "mlflow" else folder
                    words = [*inside, f"--wd={place}", *words]
                    servers.append(subprocess.Popen(words, env=env(name), stdout=stream, stderr=stream))
            wait_for(lambda: "startup complete" in log.read_text() or any(s.poll() is not None for s in servers))

            for address, refusal in [("5000/api/2.0/mlflow/experiments/search", "401"), ("8333/lmkiln", "403")]:
                reply = run(*inside, "curl", "-so/dev/null", "-w%{http_code}", f"http://127.0.0.1:{address}")
                assert reply.stdout == refusal, log.read_text()[-3000:]

            client = {**env("storage"), "AWS_ENDPOINT_URL": "http://127.0.0.1:8333", "PYTHONPATH": str(ROOT)}
            client |= {"MLFLOW_TRACKING_URI": "http://127.0.0.1:5000", "MLFLOW_TRACKING_USERNAME": "admin"}
            client |= {"MLFLOW_TRACKING_PASSWORD": values["MLFLOW_PASSWORD"], "LMKILN_STORE": "s3://lmkiln/store"}
            sources = write_documents(tmp_path / "documents.jsonl")
            done = passes(*inside, *LMKILN, "corpus", "--sources", sources, "--json", env=client)
            assert "MLflow is not up to date" not in done.stderr
            run_id = json.loads(done.stdout)["steps"]["corpus"]["run_id"]
            fetch = f"import mlflow; print(mlflow.artifacts.load_dict('runs:/{run_id}/config.json')['kind'])"
            assert passes(*inside, sys.executable, "-c", fetch, env=client).stdout == "corpus\n"
        finally:
            holder.kill()  # and with it everything in its namespace
            holder.communicate()
            for server in servers:
                server.wait()
