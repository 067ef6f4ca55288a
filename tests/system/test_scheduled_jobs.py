"""A schedule that submits its runs to the real cluster of `test_submit`."""

import json

import pytest

from tests.system.test_submit import CHEAP, cluster, project  # noqa: F401
from tests.system.waiting import wait_for

pytestmark = pytest.mark.system


def test_a_job_outlives_its_scheduler_and_the_next_follows_it(cluster, tmp_path):  # noqa: F811
    project(tmp_path)
    (tmp_path / "flow.yaml").write_text(json.dumps({"steps": CHEAP, "schedule": {"cron": "0 3 29 2 *"}}))
    arguments, secret = ["schedule", "flow.yaml", "--address", "http://127.0.0.1:8265"], "http://127.0.0.1:1/s3cret"
    with cluster.client(tmp_path, *arguments, LMKILN_WEBHOOK=secret) as service:
        try:
            wait_for(lambda: list(tmp_path.glob("store/jobs/*/outcome.json")))
        finally:
            service.kill()
    [slot] = cluster.json(tmp_path, *arguments, "--once", LMKILN_WEBHOOK=secret)["history"]

    assert (slot["status"], slot["steps"], slot["attempts"]) == ("updated", ["text", "vocab"], 2)
    assert slot["job"].endswith("-1") and len(list(tmp_path.glob("store/jobs/*"))) == 1
    assert not any(b"s3cret" in file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())
