"""Writes a job as a RayJob, for which KubeRay's operator makes a cluster and afterwards removes it."""

from importlib import metadata
from typing import Any

import yaml

from lmkiln.errors import InputError
from lmkiln.orchestration.store import Store
from lmkiln.orchestration.submission.job import SECONDS_TO_SAVE, Job, Size, settings

SECRET = "lmkiln"
_HEAD = Size(cpus=2, memory=8)
_CPUS, _GIGABYTES_PER_CPU = 8, 4


def require_bucket(store: Store) -> None:
    if store.root.is_local:
        raise InputError(f"pods cannot see the folder {store.root}; give a store in a bucket, as --store s3://BUCKET")


def _pod(name: str, image: str, size: Size) -> dict[str, Any]:
    cpus = size.cpus or _CPUS
    resources = {"cpu": str(cpus), "memory": f"{size.memory or cpus * _GIGABYTES_PER_CPU}Gi"}
    resources |= {"nvidia.com/gpu": str(size.gpus)} if size.gpus else {}
    container = {
        "name": name,
        "image": image,
        # Kubernetes would replace $(NAME) in a value.
        "env": [{"name": variable, "value": value.replace("$", "$$")} for variable, value in settings().items()],
        "envFrom": [{"secretRef": {"name": SECRET, "optional": True}}],
        "resources": {"requests": resources, "limits": dict(resources)},
    }
    return {"spec": {"terminationGracePeriodSeconds": SECONDS_TO_SAVE, "containers": [container]}}


def manifest(job: Job, image: str, size: Size) -> str:
    workers = {
        "groupName": "workers",
        **dict.fromkeys(["replicas", "minReplicas", "maxReplicas"], size.nodes),
        "rayStartParams": {},
        "template": _pod("ray-worker", image, size),
    }
    cluster = {
        "rayVersion": metadata.version("ray"),
        "authOptions": {"mode": "token"},
        "headGroupSpec": {
            "serviceType": "ClusterIP",
            "rayStartParams": {"num-cpus": "0"},  # it runs the driver and no worker
            "template": _pod("ray-head", image, _HEAD),
        },
        "workerGroupSpecs": [workers],
    }
    spec = {
        "entrypoint": f"python -m lmkiln jobs run {job.argument}",
        "backoffLimit": 3,  # each try gets a new cluster, and resumes
        "shutdownAfterJobFinishes": True,
        "ttlSecondsAfterFinished": 300,
        "rayClusterSpec": cluster,
    }
    document = {"apiVersion": "ray.io/v1", "kind": "RayJob", "metadata": {"name": job.id}, "spec": spec}
    return yaml.safe_dump(document, sort_keys=False, width=1000)
