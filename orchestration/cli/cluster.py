"""The commands that work with a cluster."""

import argparse
import json
import os
import shlex
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any, TextIO

from lmkiln import __version__
from lmkiln.errors import InputError, TrainingError
from lmkiln.orchestration.cli.command import Parser
from lmkiln.orchestration.cli.flags import add_flags, options_from
from lmkiln.orchestration.cli.tables import print_table
from lmkiln.orchestration.progress import say
from lmkiln.orchestration.store import Store
from lmkiln.orchestration.submission import kuberay, ray_job, slurm
from lmkiln.orchestration.submission.job import Job, Size, settings
from lmkiln.orchestration.submission.job_server import JobServer, JobState, named_address
from lmkiln.orchestration.workflow import load_workflow


def _add_workflow(parser: Parser, **options: Any) -> None:
    parser.add_argument("workflow", help="A YAML file, or a recipe.", **options)
    parser.add_argument("overrides", nargs="*", default=[], metavar="STEP.OPTION=VALUE", help="Options to change.")
    parser.add_argument("--store", help="A bucket, or a folder that every node mounts. [LMKILN_STORE]")


def _add_address(parser: Parser) -> None:
    parser.add_argument(
        "--address", help="Ray's job server, such as http://HEAD:8265. [RAY_API_SERVER_ADDRESS, or RAY_ADDRESS]"
    )
    parser.add_json()


def _server(given: str | None, otherwise: str = "") -> JobServer:
    if not (address := named_address(given)):
        raise InputError(
            f"no cluster is named; give --address http://HEAD:8265 or set RAY_API_SERVER_ADDRESS{otherwise}"
        )
    return JobServer(address)


def _shared_store(given: str | None) -> Store:
    if not (given or os.environ.get("LMKILN_STORE")):
        raise InputError(
            "a submitted job needs a store that this machine and every node reach at the same address, and an MLflow "
            "server; give --store, a bucket or a folder on a shared disk, and set MLFLOW_TRACKING_URI"
        )
    settings()
    return Store.at(given)


def _print_json(content: Any) -> None:
    print(json.dumps(content, ensure_ascii=False))


@contextmanager
def _leaving_it_running(how_to_stop: str) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        raise TrainingError(f"no longer following the job, which goes on; to stop it: {how_to_stop}") from None


def _follow(server: JobServer, id: str, stream: TextIO) -> JobState:
    with _leaving_it_running(f"lmkiln jobs stop {id} --address {server.address}"):
        return server.follow(id, lambda text: print(text, end="", file=stream, flush=True))


def _exit_as(id: str, status: str, exit: int | None, cause: str = "") -> None:
    if status == "stopped":
        raise TrainingError(f"the job {id} was stopped; submit it again to resume")
    if status != "succeeded":
        raise (InputError if exit == 2 else TrainingError)(f"the job {id} failed; {cause or 'its log says why'}")


def _exit_with(state: JobState) -> None:
    _exit_as(state.id, state.status, state.exit, "" if state.exit else state.message)


def _write(file: Path, text: str) -> Path:
    try:
        file.write_text(text, encoding="utf-8")
    except OSError as error:
        raise InputError(f"cannot write {file.absolute()}: {error.strerror}; submit from another folder") from None
    return file


def _to_ray(arguments: argparse.Namespace, store: Store) -> None:
    server = _server(arguments.address, ", or give --slurm or --kuberay")
    job = Job.prepare(arguments.workflow, arguments.overrides, store)
    ray_job.submit(job, server, job.id)
    with _leaving_it_running(f"lmkiln jobs stop {job.id} --address {server.address}"):
        say(f"Submitted. Its log: lmkiln jobs logs {job.id} --follow --address {server.address}")
        state = _follow(server, job.id, sys.stderr) if arguments.wait else server.state(job.id)
    _report(arguments, job, status=state.status)
    if arguments.wait:
        _exit_with(state)


def _to_slurm(arguments: argparse.Namespace, store: Store, size: Size) -> None:
    slurm.require_slurm()
    try:
        options = shlex.split(arguments.sbatch or "")
    except ValueError as error:
        raise InputError(f"cannot read --sbatch ({error}); check its quotes") from None
    job = Job.prepare(arguments.workflow, arguments.overrides, store)
    script, log = _write(Path(f"{job.id}.sbatch"), slurm.batch_script(job, size)), Path(f"{job.id}.log")
    number, status = slurm.submit(script, options), "pending"
    say(f"Submitted {script} as Slurm's job {number}. Its log: {log}")
    if arguments.wait:
        with _leaving_it_running(f"scancel {number}"):
            slurm.follow(number, log, sys.stderr.write)
        status = job.outcome().get("status", "failed")
    _report(arguments, job, status=status, slurm_job=number, file=str(script.absolute()))
    if arguments.wait:
        _exit_as(job.id, status, job.outcome().get("exit"), f"{log} says why")


def _to_kuberay(arguments: argparse.Namespace, store: Store, size: Size) -> None:
    kuberay.require_bucket(store)
    job = Job.prepare(arguments.workflow, arguments.overrides, store)
    file = _write(Path(f"{job.id}.yaml"), kuberay.manifest(job, arguments.image or f"lmkiln:{__version__}", size))
    say(f"Wrote {file}. To start it: kubectl apply -f {file}")
    _report(arguments, job, status="written", file=str(file.absolute()))


def _report(arguments: argparse.Namespace, job: Job, **facts: str) -> None:
    if arguments.json:
        _print_json({"id": job.id, **facts, **(job.outcome().get("report", {}) if arguments.wait else {})})
    else:
        print(job.id)


def submit(parser: Parser) -> None:
    _add_workflow(parser)
    _add_address(parser)
    parser.add_argument("--wait", action="store_true", help="Follow the job's log, and exit with its status.")
    parser.add_argument("--slurm", action="store_true", help="Write a batch script that brings up Ray, and submit it.")
    parser.add_argument("--sbatch", metavar="OPTIONS", help="More for sbatch, as --sbatch='--time=8:00:00 -p gpu'.")
    parser.add_argument("--kuberay", action="store_true", help="Write a RayJob manifest.")
    parser.add_argument("--image", help=f"The image of KubeRay's pods. [lmkiln:{__version__}]")
    add_flags(parser, Size, parser.wants_help)
    arguments = parser.read()
    sizes = options_from(arguments, Size)
    if arguments.slurm and arguments.kuberay:
        parser.error("--slurm and --kuberay cannot be given together")
    target = "--slurm" if arguments.slurm else "--kuberay" if arguments.kuberay else "a Ray job"
    fitting = {"--slurm": {"wait", "sbatch", *sizes}, "--kuberay": {"image", *sizes}, "a Ray job": {"wait", "address"}}
    for flag in (*sizes, *(flag for flag in ("address", "wait", "sbatch", "image") if vars(arguments)[flag])):
        if flag not in fitting[target]:
            parser.error(f"--{flag} does not apply to {target}")
    size, store = Size.parse(sizes, lambda _: "--"), _shared_store(arguments.store)
    if arguments.slurm:
        _to_slurm(arguments, store, size)
    elif arguments.kuberay:
        _to_kuberay(arguments, store, size)
    else:
        _to_ray(arguments, store)


def _logs(server: JobServer, state: JobState, arguments: argparse.Namespace) -> None:
    if arguments.follow:
        state = _follow(server, state.id, sys.stderr if arguments.json else sys.stdout)
    if arguments.json:
        _print_json({**asdict(state), "log": server.logs(state.id)})
    elif not arguments.follow:
        print(server.logs(state.id), end="")
    if arguments.follow:
        _exit_with(state)


def jobs(parser: Parser) -> None:
    parser.add_argument(
        "action",
        nargs="?",
        default="list",
        choices=["list", "status", "logs", "stop", "run"],
        help="`stop` saves a checkpoint first. `run` is what a job calls on the cluster. [list]",
    )
    parser.add_argument("job", nargs="?", help="The id that `submit` printed.")
    parser.add_argument(
        "-f", "--follow", action="store_true", help="With `logs`: go on to the end, and exit as it did."
    )
    _add_address(parser)
    arguments = parser.read()
    action, id = arguments.action, arguments.job
    if (action == "list") == bool(id):
        parser.error("`list` takes no job" if id else f"`{action}` needs a job's id")
    if action == "run":
        from lmkiln.orchestration.submission.driver import run_job

        os.chdir("/")  # Ray replaces its working directory when another node on the same disk unpacks the upload
        run_job(Job.from_argument(id))
        return
    server = _server(arguments.address)
    if action == "logs":
        _logs(server, server.state(id), arguments)
        return
    if action == "stop" and not server.state(id).is_over:
        server.stop(id)
        say("waiting for the job to save and stop")
        server.follow(id, lambda _: None)
    states = [server.state(id)] if id else server.jobs()
    if arguments.json:
        _print_json(asdict(states[0]) if id else {"jobs": [asdict(state) for state in states]})
    else:
        rows = [[job.id, job.workflow, job.status, job.started or "", job.ended or ""] for job in states]
        print_table(["job", "workflow", "status", "started", "ended"], rows)
        if action == "status":
            print(f"\n{states[0].message}")


def _checks_by_job(arguments: argparse.Namespace, address: str) -> list[Mapping[str, Any]]:
    store, server, log = _shared_store(arguments.store), JobServer(address), list[str]()
    job = Job.prepare(arguments.workflow, arguments.overrides, store, check_only=True)
    ray_job.submit(job, server, job.id)
    state = server.follow(job.id, log.append)
    checks: list[Mapping[str, Any]] = job.outcome().get("report", {}).get("checks", [])
    job.folder.delete()
    if not checks:
        say("".join(log).rstrip())
        _exit_with(state)
    return checks


def doctor(parser: Parser) -> None:
    _add_workflow(parser, nargs="?")
    _add_address(parser)
    arguments = parser.read()

    from lmkiln.orchestration.submission.doctor import Finding, examine, refuse_faults

    address = named_address(arguments.address)
    if address and (address.startswith("http") or address != os.environ.get("RAY_ADDRESS")):
        findings = [Finding(**check) for check in _checks_by_job(arguments, address)]
    else:
        workflow = load_workflow(arguments.workflow, arguments.overrides) if arguments.workflow else None
        findings = examine(Store.at(arguments.store), workflow)
    if arguments.json:
        _print_json({"checks": [asdict(finding) for finding in findings]})
    else:
        print_table(["check", "where", "status", ""], [list(asdict(finding).values()) for finding in findings])
    refuse_faults(findings)
