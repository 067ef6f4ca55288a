"""Decides which step may start beside those that are running, and with how many CPUs."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from lmkiln.step import Placement

Nodes = Sequence[Mapping[str, float]]

MOST_AT_ONCE = 16  # each one that trains has a controller process on the driver's node


@dataclass(frozen=True)
class Claim:
    name: str
    workers: int
    """None at all, for a step that works in the driver."""
    gpu: bool = False
    cpus: int | None = None
    """For each worker. A step that can use any number leaves it open."""
    memory: float = 0
    alone: bool = False


@dataclass(eq=False)
class Share:
    """What one step has of the cluster."""

    cpus: int | None = None
    """The most for each worker."""
    holders: set["Share"] = field(default_factory=set)
    """Those of the run's steps that have workers now."""

    @contextmanager
    def holding(self) -> Iterator[None]:
        self.holders.add(self)
        try:
            yield
        finally:
            self.holders.discard(self)


def cpus_per_worker(nodes: Nodes, placement: Placement) -> int:
    """The most that lets all the workers fit. On GPUs, a worker takes its share of the node's and no more."""
    if placement.gpu:
        return min((int(node.get("CPU", 0) // node["GPU"]) for node in nodes if node.get("GPU", 0) >= 1), default=0)
    counts = [int(node.get("CPU", 0)) for node in nodes]
    fitting = (
        each for each in range(1, max(counts) + 1) if sum(count // each for count in counts) >= placement.workers
    )
    return max(fitting, default=1)


def _fit(nodes: Nodes, claims: Sequence[Claim]) -> bool:
    used = {
        "CPU": sum(claim.workers * (1 if claim.cpus is None else claim.cpus) for claim in claims),
        "GPU": sum(claim.workers for claim in claims if claim.gpu),
        "memory": sum(claim.memory for claim in claims),
    }
    return (
        len(claims) <= MOST_AT_ONCE
        and not any(claim.alone for claim in claims)
        and sum(not claim.workers for claim in claims) <= 1  # torch's seed and threads belong to the whole process
        and all(amount <= sum(node.get(unit, 0) for node in nodes) for unit, amount in used.items())
    )


def admit(nodes: Nodes, running: Sequence[Claim], ready: Sequence[Claim]) -> list[Claim]:
    """The steps to start now. If none is running there is at least one, which waits for room as it would by itself."""
    if not running and (alone := [claim for claim in ready if claim.alone]):
        return alone[:1]  # first, or it and all that follows it would wait for the longest of the others
    on_gpus = cpus_per_worker(nodes, Placement(gpu=True))
    chosen: list[Claim] = []
    for claim in (replace(claim, cpus=on_gpus) if claim.gpu else claim for claim in ready):
        if _fit(nodes, [*running, *chosen, claim]):
            chosen.append(claim)
    # The most CPUs that each can have, which leaves an even share to those that are running.
    even = cpus_per_worker(nodes, Placement(sum(claim.workers for claim in (*running, *chosen))))
    for cpus in range(even, 0, -1):
        shares = [replace(claim, cpus=cpus) if claim.cpus is None else claim for claim in chosen]
        if shares and _fit(nodes, [*running, *shares]):
            return shares
    return [] if running else [ready[0]]
