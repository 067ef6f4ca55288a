import json
from types import SimpleNamespace

import pytest

from lmkiln.errors import InputError
from lmkiln.orchestration.cli.main import main
from lmkiln.orchestration.submission import doctor
from lmkiln.orchestration.submission.nodes import Node
from lmkiln.orchestration.submission.probe import MISSING, Probe
from lmkiln.storage import Location


@pytest.mark.usefixtures("ray_instance")
def test_with_no_cluster_this_machine_is_checked_and_nothing_is_left(project, capsys):
    before = set(project.iterdir())
    assert main(["doctor", "flow.yaml", "--json"]) == 0
    checks = {check["check"]: check for check in json.loads(capsys.readouterr().out)["checks"]}
    assert list(checks) == ["versions", "store", "inputs", "devices", "all-reduce"]
    assert {check["status"] for check in checks.values()} == {"ok"}
    assert (checks["inputs"]["detail"], "over 2 ranks" in checks["all-reduce"]["detail"]) == ("opens 2 files", True)
    assert set(project.iterdir()) == before


def answering(name, method, *replies):
    """A node whose probes give these replies."""
    probes = [SimpleNamespace(**{method: SimpleNamespace(remote=lambda reply=reply: reply)}) for reply in replies]
    return Node(name, 8, len(replies), probes, probes)


@pytest.fixture
def at_once(monkeypatch):
    monkeypatch.setattr(doctor, "answers", list)


@pytest.mark.usefixtures("at_once")
def test_the_node_with_another_environment_is_the_one_named():
    replies = [{"torch": "2.9"}, {"torch": "2.13"}, {"torch": "2.13"}, {"torch": MISSING}, RuntimeError("no lmkiln")]
    findings = list(doctor._versions([answering(f"n{n}", "versions", reply) for n, reply in enumerate(replies)]))
    assert [(finding.node, finding.detail.partition(";")[0]) for finding in findings] == [
        ("n0", "has torch 2.9, not 2.13"),
        ("n3", "lacks torch"),
        ("n4", "cannot start a worker (no lmkiln)"),
    ]
    with pytest.raises(InputError, match=r"n0 has torch 2\.9.* \(2 more above\)"):
        doctor.refuse_faults(findings)


@pytest.mark.usefixtures("at_once")
def test_a_shared_or_unusable_gpu_is_a_fault():
    devices = {"sound": [("H", "a"), ("H", "b")], "shared": [("H", "a"), ("H", "a")], "dead": [RuntimeError("gone")]}
    findings = doctor._devices([answering(name, "device", *replies) for name, replies in devices.items()])
    assert [(finding.status, finding.detail.partition(";")[0]) for finding in findings] == [
        ("ok", "8 CPUs, 2 x H"),
        ("fault", "gives two workers the same GPU"),
        ("fault", "cannot use a GPU (gone)"),
    ]


def test_another_file_at_an_inputs_address_is_a_fault(tmp_path):
    (file := Location.of(tmp_path / "train.csv")).write_bytes(b"abc")
    assert [Probe.input_fault(None, {file: size}) for size in (3, 4)] == [
        "",
        f"has 3 bytes, and the driver 4, in {file}",
    ]
