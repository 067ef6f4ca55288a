"""The code that a run came from."""

import subprocess
from pathlib import Path

import lmkiln
from lmkiln.orchestration.recipes import RECIPES


def _commit(folder: Path) -> str | None:
    """With `-dirty` at its end if a tracked file has changed."""

    def git(*arguments: str) -> str:
        command = ["git", "--no-optional-locks", "-C", str(folder), *arguments]
        return subprocess.run(command, capture_output=True, check=True, timeout=10).stdout.decode(errors="replace")

    try:
        return git("rev-parse", "HEAD").strip() + "-dirty" * bool(git("status", "--porcelain", "--untracked-files=no"))
    except (OSError, subprocess.SubprocessError):  # no git, no repository, or no commit yet
        return None


def code_version(workflow_file: Path | None) -> dict[str, str]:
    """lmkiln's version, and the commits of its checkout and of the user's project, where there are any."""
    checkout = Path(lmkiln.__file__).parents[1]
    own_file = workflow_file if workflow_file not in RECIPES.values() else None
    found = {
        "lmkiln": lmkiln.__version__,
        "lmkiln_commit": _commit(checkout) if (checkout / ".git").exists() else None,
        "workflow_file": workflow_file.name if workflow_file else None,
        "workflow_commit": _commit(own_file.parent if own_file else Path()),
    }
    return {name: value for name, value in found.items() if value}
