"""Writes a job as a Slurm batch script, submits it, and follows it."""

import codecs
import shlex
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from lmkiln.errors import InputError
from lmkiln.orchestration.submission.job import Job, Size, settings

INTERRUPTED = 75
"""The exit status of a node whose run was told to stop."""
_SECONDS_BEFORE_THE_LIMIT = 180
_MOST_REQUEUES = 100

_SCRIPT = """\
#!/bin/bash
#SBATCH --job-name={id}
#SBATCH --output={id}.log
#SBATCH --open-mode=append
#SBATCH --ntasks-per-node=1
{resources}
#SBATCH --requeue
#SBATCH --signal=TERM@{warning}
set -u

{settings}

# Made anew for each start. It exists only in the environment of this job's processes.
RAY_AUTH_TOKEN=$(od -An -N32 -tx1 /dev/urandom | tr -d ' \\n')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token

# Stay until the run has saved its checkpoint.
trap : TERM

# The first node starts Ray's head and runs the workflow; the others join it.
srun --cpu-bind=none {cpus}{python} -P -m lmkiln.orchestration.submission.slurm_node {job}
status=$?

# A run that was warned, of pre-emption or of the time limit, goes back in the queue. A cancelled one is COMPLETING.
if [[ $status -eq {interrupted} && ${{SLURM_RESTART_COUNT:-0}} -lt {most} ]] &&
    [[ $(squeue --noheader --jobs="$SLURM_JOB_ID" --format=%T) =~ RUNNING|SIGNALING ]]; then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
"""


def require_slurm() -> None:
    if not shutil.which("sbatch"):
        raise InputError("sbatch is not on the PATH; submit from one of the Slurm cluster's login nodes")


def batch_script(job: Job, size: Size) -> str:
    resources = [f"--nodes={size.nodes}", f"--cpus-per-task={size.cpus}" if size.cpus else "--exclusive"]
    resources += [f"--mem={size.memory}G"] if size.memory else [] if size.cpus else ["--mem=0"]
    resources += [f"--gres=gpu:{size.gpus}"] * bool(size.gpus)
    return _SCRIPT.format(
        id=job.id,
        resources="\n".join(f"#SBATCH {option}" for option in resources),
        warning=_SECONDS_BEFORE_THE_LIMIT,
        settings="\n".join(f"export {name}={shlex.quote(value)}" for name, value in settings().items()),
        cpus='--cpus-per-task="$SLURM_CPUS_PER_TASK" ' * bool(size.cpus),  # srun does not inherit it
        python=shlex.quote(sys.executable),
        job=job.argument,
        interrupted=INTERRUPTED,
        most=_MOST_REQUEUES,
    )


def submit(script: Path, options: Sequence[str]) -> str:
    """Returns Slurm's number for the job."""
    done = subprocess.run(["sbatch", "--parsable", *options, str(script)], capture_output=True, text=True)
    if done.returncode:
        cause = " ".join(done.stderr.split())
        raise InputError(f"Slurm refused {script} ({cause}); change --nodes, --cpus, --gpus, --memory or --sbatch")
    return done.stdout.strip().partition(";")[0]


def _is_queued(number: str) -> bool:
    """A controller that does not answer says nothing about the job."""
    done = subprocess.run(["squeue", "--noheader", f"--jobs={number}", "--format=%T"], capture_output=True, text=True)
    return "Invalid job id" not in done.stderr if done.returncode else bool(done.stdout.strip())


def follow(number: str, log: Path, show: Callable[[str], object]) -> None:
    """Pass on the log as it grows, until the job has left the queue."""
    decoder, shown, queued = codecs.getincrementaldecoder("utf-8")("replace"), 0, True
    while queued:
        time.sleep(5)
        queued = _is_queued(number)
        if log.exists():
            with log.open("rb") as file:
                file.seek(shown)
                show(decoder.decode(file.read()))
                shown = file.tell()
