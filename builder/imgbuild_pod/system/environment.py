"""The variables that the container was started with."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

from imgbuild_pod.system import defaults


def container_environment() -> dict[str, str]:
    """As the engine gave it, before Python and the hook added theirs.

    The first process's is read too, since a provider's start script may pass on only some of it.
    """
    env: dict[str, str] = {}
    for process in ("1", "self"):
        with contextlib.suppress(OSError):
            entries = os.fsdecode(Path(f"/proc/{process}/environ").read_bytes()).split("\0")
            env.update(entry.partition("=")[::2] for entry in entries if "=" in entry)
    return {**env, **defaults.for_this_container(env)}
