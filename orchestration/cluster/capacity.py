"""Finds room for a group of training workers, waiting a bounded time on a cluster that is busy, damaged or growing."""

import time
from collections.abc import Callable, Collection
from dataclasses import replace

from ray._private.state import available_resources_per_node
from ray.util import placement_group, remove_placement_group

from lmkiln.errors import TrainingError
from lmkiln.orchestration.cluster.room import Nodes
from lmkiln.step import Placement

LONGEST_WAIT_SECONDS = 15 * 60  # enough for an autoscaler to bring up a machine
SECONDS_BEFORE_SHRINKING = 20
_SECONDS_BETWEEN_NOTES = 60
_SECONDS_TO_REPORT = 1  # for nodes to tell the cluster what is free


def free_nodes() -> Nodes:
    time.sleep(_SECONDS_TO_REPORT)
    return list(available_resources_per_node().values())


def await_workers(placement: Placement, tell: Callable[[str], None], holders: Collection[object] = ()) -> Placement:
    """The placement once the cluster has room for it, or a smaller one that `min_workers` allows.

    The wait does not count while there are `holders`: other steps of this run, which will give their workers back.
    """
    unit, wanted = "GPU" if placement.gpu else "CPU", placement.workers
    demand = placement_group([{unit: 1}] * wanted)  # an autoscaler adds nodes for it
    start = counted_from = told = time.monotonic()
    try:
        while not demand.wait(2):
            free, now = sum(int(node.get(unit, 0)) for node in free_nodes()), time.monotonic()
            if (placement.min_workers or wanted) <= free < wanted and now - start >= SECONDS_BEFORE_SHRINKING:
                tell(f"going on with {free} of the {wanted} workers")
                return replace(placement, workers=free)
            if holders:
                counted_from = now
            if now - counted_from >= LONGEST_WAIT_SECONDS:
                raise TrainingError(
                    f"waited {(now - start) / 60:.0f} minutes for {wanted} {unit}s, and the cluster has {free} free; "
                    "add nodes, or lower workers or min_workers, then run the same command again"
                )
            if now >= told:
                told = now + _SECONDS_BETWEEN_NOTES
                left = (LONGEST_WAIT_SECONDS - (now - counted_from)) / 60
                tell(f"waiting up to {left:.0f} minutes for {wanted} {unit}s; the cluster has {free} free")
    finally:
        remove_placement_group(demand)
    return placement
