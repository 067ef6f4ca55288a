"""`lmkiln ui`: MLflow's dashboard for a store."""

import json
import os
import socket
import warnings
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lmkiln.errors import InputError
from lmkiln.orchestration.progress import say
from lmkiln.orchestration.store import Store
from lmkiln.orchestration.tracking.client import open_client
from lmkiln.orchestration.tracking.database import prepare_database
from lmkiln.orchestration.tracking.tracker import (
    Tracker,
    artifact_root,
    artifact_settings,
    external_uri,
    is_server,
    markers,
    tracking_uri,
)

if TYPE_CHECKING:
    from mlflow import MlflowClient

_RUNS_SEEN = 100


def serve_dashboard(store: Store, port: int) -> None:
    if not external_uri():
        if not store.entries():
            raise InputError(f"{store.root} holds no runs; run a workflow first, or name the store with --store")
        prepare_database(store)
    if markers(store):
        with Tracker(store) as tracker:
            tracker.start()
    if is_server():
        say("Runs are logged to the server in MLFLOW_TRACKING_URI; open that address.")
        return
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except (OSError, OverflowError) as error:
        raise InputError(f"cannot listen on port {port} ({error}); choose another with --port") from None
    say(f"The dashboard will be at http://127.0.0.1:{port} in a few seconds. Ctrl-C stops it.")
    with suppress(KeyboardInterrupt):
        _serve(store, port)


def _latest(client: "MlflowClient") -> dict[str, Any]:
    """The experiment that ran last, and for each experiment the runs to unfold: its last workflow, and the matrices."""
    experiments = [found.experiment_id for found in client.search_experiments()]
    expanded: dict[str, list[str]] = {}
    for prefix in ("workflows/", "steps/matrix-"):
        for run in client.search_runs(experiments, f"tags.`lmkiln.entry` LIKE '{prefix}%'", max_results=_RUNS_SEEN):
            runs = expanded.setdefault(run.info.experiment_id, [])
            if not runs or run.data.tags.get("mlflow.parentRunId") == runs[0]:
                runs.append(run.info.run_id)
    return {"experiment": next(iter(expanded), None), "expanded": expanded}


def _serve(store: Store, port: int) -> None:
    """MLflow's own application, as `mlflow server` sets it up, with a script at the top of its page."""
    os.environ.update(
        {**artifact_settings(store), **os.environ},
        _MLFLOW_SERVER_FILE_STORE=tracking_uri(store),
        _MLFLOW_SERVER_ARTIFACT_ROOT=artifact_root(store),
        MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false",
        MLFLOW_ENABLE_AI_GATEWAY="false",
    )
    with warnings.catch_warnings(action="ignore"):  # MLflow's about its own dependencies
        import uvicorn
        from mlflow.server import app as pages
        from mlflow.server.fastapi_app import create_fastapi_app

    client, script = open_client(store), Path(__file__).with_name("landing.html").read_text()
    index = Path(str(pages.static_folder), "index.html").read_text()
    pages.view_functions["serve"] = lambda: index.replace(
        "</head>", script.replace("LATEST", json.dumps(_latest(client)).replace("<", "\\u003c")) + "</head>"
    )
    uvicorn.run(create_fastapi_app(), host="127.0.0.1", port=port, log_level="warning")
