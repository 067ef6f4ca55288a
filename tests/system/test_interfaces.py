"""What a person sees and waits for: the progress bars, and a compiled run."""

import os
import pty
import subprocess
from contextlib import suppress

import pytest

from lmkiln.trainers.hardware import has_compiler
from tests.support import LMKILN, curve
from tests.trainers.jobs import train

pytestmark = pytest.mark.system


def test_a_terminal_gets_a_bar_with_the_time_left(shards, tmp_path):
    reader, terminal = pty.openpty()
    line = [*LMKILN, "pretrain", "--data", shards, "--model", "modern-gpt-tiny", "--steps", "120"]
    environment, shown = {**os.environ, "TERM": "xterm", "COLUMNS": "120"}, b""
    with subprocess.Popen(line, cwd=tmp_path, env=environment, stdout=terminal, stderr=terminal) as process:
        os.close(terminal)
        with suppress(OSError):  # which is how a terminal says that it has closed
            while chunk := os.read(reader, 2**16):
                shown += chunk
    os.close(reader)
    assert process.returncode == 0
    assert all(part in shown.decode() for part in ("━", " left, loss ", "Dashboard: lmkiln ui"))


@pytest.mark.skipif(not has_compiler(), reason="needs a C++ compiler")
@pytest.mark.parametrize("family", ["modern-gpt", "modern-bert"])
def test_a_compiled_run_follows_an_eager_one(shards, tmp_path, family):
    for compiled in (False, True):
        train(shards, tmp_path / str(compiled), family=family, compile=compiled, precision="bf16")
    assert curve(tmp_path / "True", "train_loss") == pytest.approx(curve(tmp_path / "False", "train_loss"), rel=0.03)
