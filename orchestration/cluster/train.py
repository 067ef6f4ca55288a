"""Runs a training function on every rank of a Ray Train worker group, and again when workers are lost."""

import re
import tempfile
import uuid
from collections.abc import Callable
from functools import partial
from typing import Any

import ray.train
from ray.exceptions import RayError
from ray.train.v2._internal.constants import get_env_vars_to_propagate
from ray.train.v2._internal.exceptions import RayTrainError
from ray.train.v2._internal.execution.controller import TrainController
from ray.train.v2._internal.execution.scaling_policy import FixedScalingPolicy
from ray.train.v2.api.config import FailureConfig
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

from lmkiln.errors import TrainingError
from lmkiln.events import Reporter
from lmkiln.orchestration.cluster.capacity import await_workers, free_nodes
from lmkiln.orchestration.cluster.connection import uses_cluster
from lmkiln.orchestration.cluster.interrupts import SECONDS_UNINTERRUPTED, Interrupts
from lmkiln.orchestration.cluster.room import Share, cpus_per_worker
from lmkiln.orchestration.cluster.workers import DRIVER_MARKER, GroupConfig, join
from lmkiln.step import CHECKPOINTS, STOP_FILE, Placement, Value
from lmkiln.storage import Location

MOST_RESTARTS_WITHOUT_PROGRESS = 3
_LOST_PEER = re.compile(r"gloo|NCCL|Dist(Network|Store|Backend)Error")


class _Lost(Exception):
    """The group ended through no fault of the task, so another may succeed."""

    detail = ""


class _FixedGroup(FixedScalingPolicy):
    """Room was found beforehand, so this spares the process through which Ray Train would ask an autoscaler."""

    def after_controller_start(self, train_run_context: Any) -> None:
        pass

    def _maybe_send_resource_request(self) -> None:
        pass


class _Trainer(DataParallelTrainer):
    """With `_FixedGroup`, this holds every use of Ray Train's private interfaces."""

    controller: Any = None

    def _create_default_callbacks(self) -> list[Any]:
        # Each of these starts a process that takes seconds to load. The shards need no Ray Data, and a placement
        # group ends with its job.
        idle = ("DatasetsCallback", "PlacementGroupCleanerCallback")
        return [callback for callback in super()._create_default_callbacks() if type(callback).__name__ not in idle]

    def _initialize_and_run_controller(self, **arguments: Any) -> Any:
        """Ray's own answers Ctrl-C by ending the workers before they can save, and in a thread cannot be stopped."""
        actor: Any = ray.remote(
            num_cpus=0,
            label_selector={"ray.io/node-id": ray.get_runtime_context().get_node_id()},
            runtime_env={"env_vars": {"RAY_WARN_BLOCKING_GET_INSIDE_ASYNC": "0", **get_env_vars_to_propagate()}},
        )(TrainController)
        policy = _FixedGroup(arguments["scaling_policy"].scaling_config)
        self.controller = actor.remote(**{**arguments, "scaling_policy": policy})
        running = self.controller.run.remote()
        while not ray.wait([running], timeout=SECONDS_UNINTERRUPTED)[0]:
            pass
        ray.get(running)
        return ray.get(self.controller.get_result.remote())


def _on_each_rank(task: Callable[[], Any], gpu: bool, rendezvous: str | None) -> Any:
    join(gpu, rendezvous)
    try:
        return {"value": task()}
    except KeyboardInterrupt:
        from lmkiln.trainers.distributed import total

        total([0])  # the others wait until the first rank has saved
        return {}


def _root_cause(error: Any) -> BaseException:
    """The task's own error if there is one. When one rank fails, the others may report only that they lost it."""
    failures = list(error.worker_failures.values()) if hasattr(error, "worker_failures") else [error.controller_failure]
    for failure in failures:
        if not isinstance(failure, RayError | RayTrainError) and not _LOST_PEER.search(repr(failure)):
            own: BaseException = failure
            return own
    lost = _Lost("a worker ran out of memory" if "low on memory" in str(error) else "a worker was lost")
    lost.detail = " ".join(str(failures[0]).split())[-400:]
    return lost


def _attempt(
    task: Callable[[], Value], placement: Placement, work: Location, interrupts: Interrupts, share: Share
) -> Value:
    nodes = free_nodes() if uses_cluster() else [ray.cluster_resources()]
    cpus = cpus_per_worker(nodes, placement)
    resources = {"CPU": cpus if share.cpus is None else min(cpus, share.cpus), **({"GPU": 1} if placement.gpu else {})}
    name, scratch = uuid.uuid4().hex, work / "ray"
    markers, (filesystem, path) = scratch / f"markers-{name}", scratch.resolve()
    (markers / DRIVER_MARKER).write_bytes(name.encode())
    with tempfile.TemporaryDirectory(prefix="lmkiln-group-") as folder:
        on_each_rank = partial(_on_each_rank, task, placement.gpu, None if uses_cluster() else f"{folder}/rendezvous")
        trainer: Any = _Trainer(
            lambda: on_each_rank(),
            backend_config=GroupConfig(work, markers, uses_cluster()),
            scaling_config=ray.train.ScalingConfig(
                num_workers=placement.workers, use_gpu=placement.gpu, resources_per_worker=resources
            ),
            run_config=ray.train.RunConfig(
                name=name,
                storage_path=path,
                storage_filesystem=filesystem,
                failure_config=FailureConfig(controller_failure_limit=0, max_preemption_failures=0),
            ),
        )
        try:
            with interrupts.saving_first(work / STOP_FILE, begun=(markers / "0").exists):
                outcome = trainer.fit().return_value
        except ray.train.TrainingFailedError as error:
            raise _root_cause(error) from error
        except ray.exceptions.RayActorError as error:
            raise _Lost("Ray Train's controller was lost") from error
        finally:
            if trainer.controller:
                ray.kill(trainer.controller)  # its workers end with it
            scratch.delete()
    if "value" not in outcome:
        raise KeyboardInterrupt if interrupts.seen else _Lost("a worker was told to stop")
    value: Value = outcome["value"]
    return value


def train_on_ray(
    task: Callable[[], Value],
    placement: Placement,
    work: Location,
    reporter: Reporter,
    interrupts: Interrupts,
    share: Share,
) -> Value:
    def tell(text: str) -> None:
        reporter.note(text)
        reporter.flush()  # the first rank writes the record next

    restarts = 0
    while True:
        saved = (work / CHECKPOINTS).children()
        try:
            found = await_workers(placement, tell, share.holders) if uses_cluster() else placement
            with share.holding():
                return _attempt(task, found, work, interrupts, share)
        except _Lost as loss:
            restarts = restarts + 1 if (work / CHECKPOINTS).children()[-1:] <= saved[-1:] else 1
            if restarts > MOST_RESTARTS_WITHOUT_PROGRESS:
                raise TrainingError(
                    f"{loss}, {restarts} times with no new checkpoint in between; check the nodes and their memory "
                    "(Ray's logs say how each worker ended), then run the same command again"
                    + (f"\nThe last failure: {loss.detail}" if loss.detail else "")
                ) from loss
            tell(f"{loss}; starting the workers again")
