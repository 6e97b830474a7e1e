"""Runs git on the user's behalf."""

import os
import subprocess
from pathlib import Path

from imgbuild.errors import MachineError
from imgbuild.lock.network import redacted


class GitError(Exception):
    """git ran, and refused. The caller knows whose fault that is."""


def git(folder: Path, *arguments: str | Path) -> str:
    try:
        done = subprocess.run(
            ["git", "-C", folder, *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            env=os.environ | {"GIT_TERMINAL_PROMPT": "0"},
        )
    except FileNotFoundError:
        raise MachineError("workloads are read with git, which is not installed.") from None
    if done.returncode:
        raise GitError(redacted(done.stderr.decode(errors="replace").strip()))
    return os.fsdecode(done.stdout)
