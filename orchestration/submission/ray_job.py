"""Submits a job to a running Ray cluster."""

import re
import shlex
import shutil
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import lmkiln
from lmkiln.orchestration.fingerprints import digest
from lmkiln.orchestration.store import Store
from lmkiln.orchestration.submission.job import SECONDS_TO_SAVE, Job, settings
from lmkiln.orchestration.submission.job_server import JobServer, Unreachable

_PACKAGE_SUFFIXES = (".py", ".typed", ".yaml", ".toml", ".html")


def package_files() -> list[str]:
    """All that is uploaded. The package's folders are links in a checkout, and stray files may lie in them."""
    root = Path(lmkiln.__file__).parent
    found = [file for child in root.iterdir() for file in (child.rglob("*") if child.is_dir() else [child])]
    names = [file.relative_to(root.parent).as_posix() for file in found if file.suffix in _PACKAGE_SUFFIXES]
    return sorted(name for name in names if "/." not in name)


def _command(job: Job) -> str:
    # Where Ray was started from an environment that is not active, the nodes most likely share this one.
    python = f'"$(command -v ray >/dev/null && echo python || echo {shlex.quote(sys.executable)})"'
    return f"exec {python} -m lmkiln jobs run {job.argument}"


def submit(job: Job, server: JobServer, submission_id: str) -> None:
    variables = {**settings(), "RAY_JOB_STOP_WAIT_TIME_S": str(SECONDS_TO_SAVE)}
    with tempfile.TemporaryDirectory(prefix="lmkiln-upload-") as folder:
        for name in package_files():
            Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(Path(lmkiln.__file__).parents[1] / name, Path(folder, name))
        try:
            server.submit(submission_id, job.description().get("workflow", ""), _command(job), Path(folder), variables)
        except Unreachable:
            if not server.find(submission_id):  # someone else was first, or only the reply was lost
                raise


def submit_and_wait(source: str, overrides: Sequence[str], store: Store, address: str, submission_id: str) -> bool:
    """Whether the job succeeded. Its log goes to stderr, and an interrupt leaves it running.

    If the cluster already has a job with this id, that one is followed and no other is submitted.
    """
    if not re.fullmatch(r"[\w-][\w.-]{0,99}", submission_id, re.ASCII):  # Ray puts it in URLs and file names as it is
        readable = re.sub(r"[^\w-]+", "-", submission_id, flags=re.ASCII)[:80]
        submission_id = f"{readable}-{digest(submission_id)[:8]}"
    server = JobServer(address)
    if not server.find(submission_id):
        submit(Job.prepare(source, overrides, store), server, submission_id)
    return server.follow(submission_id, sys.stderr.write).status == "succeeded"
