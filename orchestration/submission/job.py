"""A job: a folder in the store that tells a cluster what to run, and in which the cluster leaves the result."""

import os
import re
import secrets
import socket
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any, Self
from urllib.parse import quote, unquote

from pydantic import Field

from lmkiln import __version__
from lmkiln.config import Config
from lmkiln.errors import InputError
from lmkiln.orchestration.store import Store
from lmkiln.orchestration.submission.staging import stage_inputs, with_moved_inputs
from lmkiln.orchestration.tracking.tracker import is_server
from lmkiln.orchestration.workflow import Workflow, load_workflow
from lmkiln.storage import Location

FORMAT = 1
SECONDS_TO_SAVE = 600
"""How long a job that is told to stop may take over its checkpoint."""

# Anyone who can list a cluster's jobs reads these, so none is a credential. The nodes have their own.
_SETTINGS = (
    "MLFLOW_TRACKING_URI",
    "AWS_ENDPOINT_URL",
    "AWS_ENDPOINT_URL_S3",
    "AWS_REGION",
    "AWS_DEFAULT_REGION",
    "LMKILN_WIKIPEDIA_MIRROR",
    "LMKILN_CONTACT",
)


class Size(Config):
    """The cluster that Slurm or KubeRay brings up for a job."""

    nodes: Annotated[int, Field(gt=0)] = 1
    """With --slurm or --kuberay: how many machines."""
    gpus: Annotated[int, Field(ge=0)] = 0
    """GPUs on each."""
    cpus: Annotated[int | None, Field(gt=0)] = None
    """CPUs on each. By default the whole machine with Slurm, and 8 with KubeRay."""
    memory: Annotated[int | None, Field(gt=0)] = None
    """GiB on each. By default what Slurm gives with the CPUs, and 4 for each CPU with KubeRay."""


def settings() -> dict[str, str]:
    """The environment variables that go with a job."""
    found = {name: os.environ[name] for name in _SETTINGS if os.environ.get(name)}
    if not is_server():
        raise InputError(
            "a submitted job needs an MLflow server that the nodes can reach, since a database file is safe on one "
            "machine only; set MLFLOW_TRACKING_URI to its http:// or https:// address"
        )
    for name, value in found.items():
        if re.match(r"\w+://.*@", value):
            raise InputError(
                f"{name} holds a password, which would be shown with the job; take it out, and give the nodes their "
                "own credentials, such as MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD"
            )
    return found


def _new_id(name: str) -> str:
    """Valid as a file name, in a URL and in Kubernetes, which allows a RayJob 47 characters."""
    stem = "-".join(re.findall(r"[a-z][a-z0-9]*", name.lower()))[:24].rstrip("-")
    return f"{stem or 'job'}-{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"


@dataclass(frozen=True)
class Job:
    folder: Location

    @classmethod
    def prepare(cls, source: str | None, overrides: Sequence[str], store: Store, check_only: bool = False) -> Self:
        """Put a workflow, as it is written, and its local inputs in the store."""
        workflow = load_workflow(source, overrides) if source else None
        settings()
        job = cls(store.root / "jobs" / _new_id("doctor" if check_only or not workflow else workflow.name))
        description = {"format": FORMAT, "lmkiln": __version__, "store": store.root.url, "check_only": check_only}
        if workflow and (file := workflow.origin.file):
            description |= {"workflow": file.name, "overrides": overrides, "moves": stage_inputs(workflow, store)}
            (job.folder / "workflow.yaml").write_bytes(file.read_bytes())
        (job.folder / "job.json").write_json(description)
        return job

    @property
    def id(self) -> str:
        return self.folder.name

    @property
    def argument(self) -> str:
        """The folder's address as one word that no shell changes, however many it passes through."""
        return quote(os.fsencode(self.folder.url), safe="/:")

    @classmethod
    def from_argument(cls, argument: str) -> Self:
        return cls(Location.of(unquote(argument, errors="surrogateescape")))

    def description(self) -> dict[str, Any]:
        if not (self.folder / "job.json").exists():
            raise InputError(
                f"{socket.gethostname()} cannot see {self.folder}; "
                "submit with a store that every node can read and write at the same address"
            )
        description: dict[str, Any] = (self.folder / "job.json").read_json()
        if description["format"] > FORMAT or description["lmkiln"] != __version__:
            raise InputError(
                f"the job comes from lmkiln {description['lmkiln']}, and {socket.gethostname()} has {__version__}; "
                "install the same version on both"
            )
        return description

    def workflow(self) -> Workflow | None:
        description = self.description()
        if "workflow" not in description:
            return None
        with tempfile.TemporaryDirectory(prefix="lmkiln-job-") as folder:
            file = Path(folder, description["workflow"])  # a workflow with no name takes its file's
            file.write_bytes((self.folder / "workflow.yaml").read_bytes())
            workflow = load_workflow(file, description["overrides"])
        workflow.origin.file = Path(file.name)
        return with_moved_inputs(workflow, description["moves"])

    def record(self, **outcome: Any) -> None:
        (self.folder / "outcome.json").write_json({"format": FORMAT, **outcome})

    def outcome(self) -> dict[str, Any]:
        """What the latest attempt left: its `status`, `exit` and `report`, if it began."""
        file = self.folder / "outcome.json"
        return dict(file.read_json()) if file.exists() else {}
