"""Fills the cache by running a workload until it adds nothing, and packs the result."""

from __future__ import annotations

import shutil
import tarfile
from collections.abc import Mapping
from pathlib import Path

from imgbuild_pod.layout import SYSTEM_PATH
from imgbuild_pod.manifest import Run
from imgbuild_pod.report import Check
from imgbuild_pod.trial import attempt

# One pass compiles and the next confirms. Graphs that bypass the AOT cache can need a third.
MOST_PASSES = 4

_PORTABLE_COMPILER = """#!/bin/bash
exec {compiler} "${{@/#-march=native/-march=x86-64}}"
"""


def warm(run: Run, folder: str, cache: Path, env: Mapping[str, str]) -> Check:
    for number in range(1, MOST_PASSES + 1):
        print(f"imgbuild: pass {number} of `{run.command}`", flush=True)
        trial = attempt(run, folder, cache, env, prepare=number == 1)
        if trial.breakage() or not trial.coldness():
            return trial.check(trial.breakage())
    return trial.check(
        f"still {trial.coldness()} on pass {MOST_PASSES}. Its graphs change from run to run, "
        "or it chooses its own cache folder"
    )


def portable_compiler(folder: Path) -> dict[str, str]:
    """An environment whose g++ reads -march=native as any x86-64.

    GPU graphs have small CPU kernels too, and a card's cache must serve whichever processor the
    card is rented with. Vector instructions are asked for by flags of their own, which torch
    does put in the key.
    """
    wrapper = folder / "g++"
    wrapper.write_text(_PORTABLE_COMPILER.format(compiler=shutil.which("g++")))
    wrapper.chmod(0o755)
    return {"PATH": f"{folder}:{SYSTEM_PATH}"}


def pack(cache: Path, archive: str) -> None:
    """Writable by anyone: under another user, a miss in a read-only cache is a crash."""

    def shared(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
        if member.name.endswith(".lock"):
            return None
        member.mode = 0o777 if member.mode & 0o100 else 0o666
        return member

    with tarfile.open(archive, "w") as tar:
        for folder in sorted(cache.iterdir()):
            tar.add(folder, folder.name, filter=shared)
