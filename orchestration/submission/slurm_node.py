"""One node of a Slurm job. The first starts Ray's head and runs the workflow; the others join it."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from lmkiln.errors import InputError, TrainingError
from lmkiln.orchestration.cluster.connection import connection, private_home
from lmkiln.orchestration.cluster.processes import children_deaf_to_sigterm, kill_with_descendants
from lmkiln.orchestration.progress import say
from lmkiln.orchestration.submission.driver import run_job
from lmkiln.orchestration.submission.job import Job
from lmkiln.orchestration.submission.slurm import INTERRUPTED
from lmkiln.storage import Location

_SECONDS_TO_START = 600


def _until(condition: Callable[[], object], what: str, ray: subprocess.Popen[bytes] | None = None) -> None:
    deadline = time.monotonic() + _SECONDS_TO_START
    while not condition():
        if (ray and ray.poll() is not None) or time.monotonic() > deadline:
            raise TrainingError(f"{socket.gethostname()} waited in vain for {what}; see the lines above")
        time.sleep(0.5)


@contextmanager
def _ray(*options: str) -> Iterator[subprocess.Popen[bytes]]:
    """A node of Ray. Its ports are free ones, since another job may have Ray on this machine too."""
    command = [sys.executable, "-Pm", "ray.scripts.scripts", "start", "--block", "--disable-usage-stats", *options]
    command += [f"--num-cpus={os.environ['SLURM_CPUS_ON_NODE']}", f"--object-store-memory={2**29}"]
    command += ["--min-worker-port=0", "--max-worker-port=0", "--dashboard-agent-listen-port=0"]
    with private_home() as home:
        with children_deaf_to_sigterm():
            ray = subprocess.Popen(command, env={**os.environ, **home}, stdout=subprocess.DEVNULL)
        try:
            yield ray
        finally:
            kill_with_descendants(ray.pid)


def _lead(job: Job, notice: Location) -> None:
    with socket.create_server(("", 0)) as probe:
        port = probe.getsockname()[1]
    # Not in TMPDIR: the other nodes use this path too, and that of a socket must be short.
    with (
        tempfile.TemporaryDirectory(prefix="lmkiln-", dir="/tmp", ignore_cleanup_errors=True) as folder,
        _ray("--head", f"--port={port}", "--include-dashboard=false", f"--temp-dir={folder}") as head,
    ):
        address, count = Path(folder, "ray_current_cluster"), int(os.environ["SLURM_JOB_NUM_NODES"])
        _until(lambda: address.exists() and address.read_text(), "Ray's head", head)
        os.environ["RAY_ADDRESS"] = address.read_text().strip()
        notice.write_bytes(os.environ["RAY_ADDRESS"].encode())
        with connection():
            import ray

            _until(lambda: sum(node["Alive"] for node in ray.nodes()) >= count, f"all {count} nodes", head)
            run_job(job)


def _listens(address: str) -> bool:
    host, _, port = address.rpartition(":")
    try:
        socket.create_connection((host.strip("[]"), int(port)), 30).close()
    except OSError as error:
        return not isinstance(error, ConnectionRefusedError)
    return True


def _serve(job: Job, notice: Location) -> None:
    # Listing the folder makes a network file system look again.
    _until(lambda: notice in job.folder.children(), f"the first node's address in {job.folder}")
    address = notice.read_bytes().decode()
    signal.signal(signal.SIGTERM, lambda *_: None)  # from here on, the first node says when it is over
    with _ray(f"--address={address}") as ray:
        while ray.poll() is None and _listens(address):
            time.sleep(2)


def main(job: Job) -> int:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    os.environ.pop("RAY_ADDRESS", None)
    notice = job.folder / f"head-{os.environ['SLURM_JOB_ID']}-{os.environ.get('SLURM_RESTART_COUNT', 0)}"
    try:
        job.description()
        (_lead if os.environ["SLURM_PROCID"] == "0" else _serve)(job, notice)
    except KeyboardInterrupt:
        say("told to stop; the job resumes when it starts again")
        return INTERRUPTED
    except (InputError, TrainingError) as error:
        say(f"error: {error}")
        return 2 if isinstance(error, InputError) else 1
    return 0


if __name__ == "__main__":
    raise SystemExit(main(Job.from_argument(sys.argv[1])))
