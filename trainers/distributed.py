"""The process group. Training code is the same alone, under Ray Train and under torchrun."""

import os
import sys
from collections.abc import Sequence
from typing import TypeVar

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import FileStore, HashStore

from lmkiln.trainers.allocator import keep_freed_memory

Value = TypeVar("Value")
_LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"


def backend(gpu: bool) -> str:
    """Gloo is there on GPUs too, so that the ranks can agree on things without waiting for the device."""
    return "cpu:gloo,cuda:nccl" if gpu else "gloo"


def join_local_group(gpu: bool, rendezvous: str | None, rank: int, size: int) -> None:
    """Form a group on one host. The ranks meet in a file, because torch's own rendezvous listens on all interfaces."""
    store = FileStore(rendezvous, size) if rendezvous else HashStore()
    for name in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
        os.environ[name] = _LOOPBACK  # read again for each group that DeepSpeed adds, so it must stay set
    dist.init_process_group(backend(gpu), store=store, rank=rank, world_size=size)


def join_group(gpu: bool) -> torch.device:
    """Use the launcher's process group, or make one of this process alone. Returns this rank's device."""
    if not gpu:
        keep_freed_memory()
    if not dist.is_initialized():
        if "TORCHELASTIC_RUN_ID" in os.environ or {"RANK", "WORLD_SIZE", "MASTER_ADDR"} <= os.environ.keys():
            if gpu:
                torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
            dist.init_process_group(backend(gpu))
        else:
            join_local_group(torch.cuda.is_available(), None, 0, 1)
    return torch.device("cuda", torch.cuda.current_device()) if gpu else torch.device("cpu")


def total(values: Sequence[float]) -> list[float]:
    """Each value summed over the ranks."""
    summed = torch.tensor(values, dtype=torch.float64)
    if dist.get_world_size() > 1:
        dist.all_reduce(summed)
    return summed.tolist()


def from_all(value: Value) -> list[Value]:
    """Every rank's value, in rank order."""
    values = [value] * (dist.get_world_size() if dist.is_initialized() else 1)
    if len(values) > 1:
        dist.all_gather_object(values, value)
    return values


def micro_batches(samples: Sequence[int], most: int, rank: int, size: int) -> list[Sequence[int]]:
    """This rank's share of a global batch, in even pieces. All ranks get equally many, so some may be empty."""
    each = -(-len(samples) // (size * most))
    bounds = [len(samples) * piece // (size * each) for piece in range(size * each + 1)]
    return [samples[bounds[piece] : bounds[piece + 1]] for piece in range(rank * each, (rank + 1) * each)]
