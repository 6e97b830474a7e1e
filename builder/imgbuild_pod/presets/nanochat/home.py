"""Puts ~/.cache/nanochat on the volume. Its scripts insist on that path, whatever is set."""

from __future__ import annotations

import contextlib
import os
import sys
from pathlib import Path

from imgbuild_pod.system.mounts import Mounts


def link(volume: str) -> None:
    usual, kept = Path("~/.cache/nanochat").expanduser(), Path(volume, ".cache/nanochat")
    if usual.is_symlink() or Mounts.here().is_persistent(str(usual)):
        return
    with contextlib.suppress(OSError):  # another rank may be doing the same
        kept.mkdir(parents=True, exist_ok=True)
        usual.parent.mkdir(parents=True, exist_ok=True)
        if usual.exists():
            usual.rmdir()  # the scripts make it first. If it holds anything, it stays
        usual.symlink_to(kept)
    if not usual.is_symlink() and os.environ.get("RANK", "0") == "0":
        print(
            f"imgbuild: {usual} is not on the volume, so a restart will lose its checkpoints. "
            f"Move what it holds to {kept}, and run this again.",
            file=sys.stderr,
        )
