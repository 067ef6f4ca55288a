"""Starts probes on every node of the Ray that this process has joined."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import ray
from ray.util import placement_group, remove_placement_group
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy, PlacementGroupSchedulingStrategy

from lmkiln.orchestration.cluster.capacity import free_nodes
from lmkiln.orchestration.submission.probe import Probe

SECONDS_TO_ANSWER = 300
_SECONDS_FOR_GPUS = 10


@dataclass
class Node:
    name: str
    cpus: int
    gpus: int
    probes: list[Any]
    """They reserve nothing, so a busy node is checked too. A node that is alone has two, to make a group."""
    gpu_probes: list[Any] = field(default_factory=list)
    """One for each GPU that is free."""


def answers(calls: Sequence[Any]) -> list[Any]:
    """Each call's result or error, within a bounded time."""
    deadline = time.monotonic() + SECONDS_TO_ANSWER
    found = []
    for call in calls:
        try:
            found.append(ray.get(call, timeout=max(deadline - time.monotonic(), 0.1)))
        except ray.exceptions.GetTimeoutError:
            found.append(TimeoutError(f"no answer in {SECONDS_TO_ANSWER} seconds"))
        except ray.exceptions.RayError as error:
            cause = getattr(error, "cause", None) if isinstance(error, ray.exceptions.RayTaskError) else error
            found.append(RuntimeError(str(cause).strip().rpartition("\n")[2][-300:]))
    return found


@contextmanager
def probed_nodes() -> Iterator[list[Node]]:
    alive = [node for node in ray.nodes() if node["Alive"]]
    probe: Any = ray.remote(num_cpus=0)(Probe)
    nodes, bundles = [], []
    free = free_nodes() if any(node["Resources"].get("GPU") for node in alive) else []
    for found in alive:
        there = NodeAffinitySchedulingStrategy(found["NodeID"], soft=False)
        name, resources = f"{found['NodeManagerHostname']} ({found['NodeManagerAddress']})", found["Resources"]
        probes = [probe.options(scheduling_strategy=there).remote() for _ in range(1 + (len(alive) == 1))]
        nodes.append(Node(name, int(resources.get("CPU", 0)), int(resources.get("GPU", 0)), probes))
        own = f"node:{found['NodeManagerAddress']}"
        idle = next((int(room.get("GPU", 0)) for room in free if own in room), 0)
        bundles += [(nodes[-1], {"GPU": 1, own: 0.001})] * idle
    group = placement_group([bundle for _, bundle in bundles]) if bundles else None
    try:
        if group and group.wait(_SECONDS_FOR_GPUS):  # if not, another job was quicker
            for index, (node, _) in enumerate(bundles):
                there_gpu = PlacementGroupSchedulingStrategy(group, index)
                node.gpu_probes.append(probe.options(num_gpus=1, scheduling_strategy=there_gpu).remote())
        yield nodes
    finally:
        for node in nodes:
            for started in (*node.probes, *node.gpu_probes):
                ray.kill(started)
        if group:
            remove_placement_group(group)
