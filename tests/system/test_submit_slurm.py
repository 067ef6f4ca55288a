"""A real Slurm with two nodes on one machine, in namespaces with no route out."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

from lmkiln.orchestration.submission.job import Job, Size
from lmkiln.orchestration.submission.slurm import INTERRUPTED, batch_script
from lmkiln.storage import Location
from tests.support import LMKILN, ROOT, curve, events, write_documents
from tests.system.processes import OWN_NETWORK, named, needs_namespaces, pretraining
from tests.system.waiting import wait_for

pytestmark = pytest.mark.system

CONFIGURATION = """\
ClusterName=test
SlurmctldHost=slurm(192.0.2.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/controller.pid
SlurmdPidFile={folder}/%n.pid
SlurmctldLogFile={folder}/controller.log
SlurmdLogFile={folder}/%n.log
ProctrackType=proctrack/linuxproc
SlurmdParameters=config_overrides
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
MpiDefault=none
MailProg=/bin/true
KillWait=300
MessageTimeout=100
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
NodeName=one NodeHostname=slurm NodeAddr=192.0.2.1 Port=7001 CPUs=1
NodeName=two NodeHostname=slurm NodeAddr=192.0.2.1 Port=7002 CPUs=1
PartitionName=usual Nodes=one,two Default=YES PriorityTier=1 GraceTime=600
PartitionName=urgent Nodes=one,two PriorityTier=2 PreemptMode=OFF
"""
START = """\
hostname slurm && ip link set lo up && ip address add 192.0.2.1/32 dev lo
printf '127.0.0.1 localhost\\n192.0.2.1 slurm\\n' > hosts && mount --bind hosts /etc/hosts
mungekey --create --keyfile=munge.key
munged --force --key-file=munge.key --socket=$PWD/munge.socket --pid-file=pid --log-file=munge.log --seed-file=seed
slurmctld && slurmd -N one && slurmd -N two && echo started
read end
"""


class Slurm:
    def __init__(self, folder):
        self.folder = folder
        (folder / "slurm.conf").write_text(CONFIGURATION.format(folder=folder))
        self.env = {**os.environ, "SLURM_CONF": f"{folder}/slurm.conf", "PYTHONPATH": str(ROOT), "HOME": str(folder)}
        # Nothing listens there, which no run may depend on.
        self.env["MLFLOW_TRACKING_URI"] = "http://127.0.0.1:5000"
        command = [*OWN_NETWORK, "--uts", "sh", "-ec", START]
        self.holder = subprocess.Popen(command, stdin=-1, stdout=-1, cwd=folder, env=self.env, text=True)

    def run(self, folder, *command, status=0):
        inside = ["nsenter", "--net", "--pid", "--mount", "--uts", f"--wd={folder}", "--target", str(self.first.pid)]
        done = subprocess.run([*inside, *map(str, command)], env=self.env, capture_output=True, text=True, timeout=900)
        assert done.returncode == status, done.stdout + done.stderr
        return done

    def submit(self, folder, steps, *options, status=0):
        (folder / "flow.yaml").write_text(json.dumps({"steps": steps}))
        arguments = ["submit", "flow.yaml", "--slurm", "--store", folder / "store", "--json", *options]
        return self.run(folder, *LMKILN, *arguments, status=status)

    def hurry(self, number):
        """Slurm would hold a requeued job for two minutes. It refuses this for one that has just started."""
        self.run(self.folder, "sh", "-c", f"scontrol update JobId={number} StartTime=now || true")

    def state(self, number):
        return self.run(self.folder, "squeue", "-h", "-t", "all", "-j", number, "-o", "%T").stdout.strip()


@pytest.fixture(scope="module")
def slurm():
    needs_namespaces("ip", "nsenter", "munged", "slurmctld", "slurmd", "sbatch")
    slurm = Slurm(Path(tempfile.mkdtemp(prefix="slurm-", dir="/tmp")))  # a socket's path must be short
    try:
        assert slurm.holder.stdout.readline() == "started\n"
        (slurm.first,) = psutil.Process(slurm.holder.pid).children()
        wait_for(lambda: slurm.run(slurm.folder, "sinfo", "-h", "-p", "usual", "-o", "%D %t").stdout == "2 idle\n", 120)
        yield slurm
    finally:
        slurm.holder.kill()  # and with it everything in its namespace
        slurm.holder.communicate()
        shutil.rmtree(slurm.folder, ignore_errors=True)


def test_what_slurm_refuses_is_explained(slurm, tmp_path):
    steps = {"text": {"kind": "corpus", "sources": [str(write_documents(tmp_path / "documents.jsonl"))]}}
    assert "invalid partition" in slurm.submit(tmp_path, steps, "--sbatch=-p none", status=2).stderr


def test_a_job_runs_on_one_node_and_leaves_no_process(slurm, tmp_path):
    write_documents(tmp_path / "documents.jsonl")
    done = slurm.submit(tmp_path, {"text": {"kind": "corpus", "sources": ["documents.jsonl"]}}, "--cpus=1", "--wait")
    job = json.loads(done.stdout)
    assert (job["status"], job["steps"]["text"]["metrics"]["read"]) == ("succeeded", 120)
    assert "text: done" in done.stderr
    assert slurm.state(job["slurm_job"]) == "COMPLETED"
    assert named(slurm.first.children(recursive=True), "ray") == []


def test_the_time_limit_warns_and_requeues_each_time(slurm, tmp_path, monkeypatch):
    """The run is a stand-in here, which stops as the real one does in the next test and is done at its third start."""
    run = tmp_path / "run"
    run.write_text(f'#!/bin/sh\ntrap "exit {INTERRUPTED}" TERM\n[ "$SLURM_RESTART_COUNT" = 2 ] || sleep 900\n')
    run.chmod(0o755)
    with monkeypatch.context() as patch:
        patch.setenv("MLFLOW_TRACKING_URI", slurm.env["MLFLOW_TRACKING_URI"])
        patch.setattr(sys, "executable", str(run))
        (tmp_path / "script").write_text(batch_script(Job(Location("/jobs/limited")), Size()))
    number = slurm.run(tmp_path, "sbatch", "--parsable", "--time=4", "script").stdout.strip()

    def ending():
        if (state := slurm.state(number)) == "PENDING":
            slurm.hurry(number)
        return state not in ("PENDING", "RUNNING", "SIGNALING", "COMPLETING") and state

    assert wait_for(ending) == "COMPLETED", (tmp_path / "limited.log").read_text()


def test_two_nodes_resume_after_pre_emption_and_a_requeue_and_stay_cancelled(slurm, shards, tmp_path):
    step = pretraining(shards, steps=100_000, checkpoint_every="1h", workers=2)
    job = json.loads(slurm.submit(tmp_path, {"base": step}, "--nodes=2").stdout)
    number, log = job["slurm_job"], tmp_path / f"{job['id']}.log"

    def entry():
        return next((tmp_path / "store").glob("steps/pretrain-*"), tmp_path)

    def last_step():
        assert slurm.state(number) != "FAILED", log.read_text()
        return max(curve(entry(), "train_loss"), default=0)

    def saved():
        return max((int(path.name[5:]) for path in entry().glob("work/checkpoints/step-*")), default=0)

    stops = [
        (["sbatch", "--partition=urgent", "--nodes=2", "--output=/dev/null", "--wrap=true"], "PENDING"),
        (["scontrol", "requeue", number], "PENDING"),
        (["scancel", number], "CANCELLED"),
    ]
    checkpoints = []
    for command, state in stops:
        wait_for(lambda: last_step() > saved())
        slurm.run(tmp_path, *command)
        wait_for(lambda: slurm.state(number) not in ("RUNNING", "SIGNALING", "COMPLETING"))
        assert slurm.state(number) == state, log.read_text()
        assert saved() >= last_step(), log.read_text()
        checkpoints.append(saved())
        if state == "PENDING":
            slurm.hurry(number)
    resumed = [note["text"] for note in events(entry(), "note") if note["text"].startswith("resuming")]
    assert resumed == [f"resuming from the checkpoint at step {step:,}" for step in checkpoints[:-1]]
    assert log.read_text().count("over 2 ranks") == len(stops)
