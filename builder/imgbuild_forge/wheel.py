"""Builds the wheel that an order asks for, with fewer jobs each time that memory runs out."""

from __future__ import annotations

import argparse
import json
import os
import re
import resource
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path

from imgbuild_forge import archives, jobs, toolchain
from imgbuild_forge.order import Account, WheelOrder

# ninja follows this with the whole command line.
_STATUS = "%f of %t units done: "
_PROGRESS = re.compile(r"(\d+ of \d+ units done): ")
_KILLED = re.compile(
    r"^\s*Killed$|Killed signal terminated|died due to signal 9|code=137|virtual memory exhausted"
)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("order", "toolchain", "objects", "work", "out"):
        parser.add_argument(f"--{name}", type=Path, required=True)
    args = parser.parse_args()
    order = WheelOrder.read(args.order)

    source = args.order.with_name(order.source)
    try:
        project = _unpack(source, args.work / "source", order.subdirectory)
    except ValueError as error:
        sys.exit(f"{order.source}: {error}")
    (statistics := args.work / "ccache.log").touch()
    env = {
        **os.environ,
        **toolchain.environment(args.toolchain, args.work),
        "CCACHE_DIR": str(args.objects),
        "CCACHE_STATSLOG": str(statistics),
        **order.env,
    }
    if order.flash_attn:
        command = [
            sys.executable,
            "-m",
            "imgbuild_forge.flash_attn",
            str(args.order),
            str(args.out),
        ]
    else:
        alone = ("--no-build-isolation", "--no-deps", "--no-index", "--no-cache-dir")
        command = [sys.executable, "-m", "pip", "wheel", "-v", *alone, f"-w{args.out}", "."]
    at_once = min(jobs.affordable(), order.most_jobs or sys.maxsize)
    if not persevere(command, project, env, at_once):
        return 1
    (args.out / "account.json").write_text(json.dumps(asdict(_account(statistics))))
    return 0


def _unpack(archive: Path, folder: Path, subdirectory: str | None) -> Path:
    """The project is always at one path, since that enters ccache's key."""
    unpacked = folder.with_name("unpacked")
    archives.unpack(archive, unpacked)
    (unpacked if subdirectory is not None else next(unpacked.iterdir())).rename(folder)
    return folder / (subdirectory or "")


def persevere(command: Sequence[str], folder: Path, env: Mapping[str, str], at_once: int) -> bool:
    """Whether it succeeded in the end. Units that were finished are not compiled again."""
    while True:
        print(f"compiling {at_once} at a time", flush=True)
        status, killed = _build(command, folder, {**env, "MAX_JOBS": str(at_once)})
        if status == 0 or not killed:
            return status == 0
        if at_once == 1:
            needs = jobs.MEMORY_A_JOB // 2**30
            print(f"memory ran out with one job. A unit can take {needs} GiB: give Docker more.")
            return False
        at_once //= 2
        print("memory ran out", flush=True)


def _build(command: Sequence[str], folder: Path, env: Mapping[str, str]) -> tuple[int, bool]:
    """The exit status, and whether anything was killed."""
    killed = False
    with subprocess.Popen(
        command,
        cwd=folder,
        env={**env, "NINJA_STATUS": _STATUS},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
    ) as build:
        assert build.stdout
        for line in build.stdout:
            progress = _PROGRESS.search(line)
            print(progress[1] if progress else line.rstrip(), flush=True)
            killed = killed or bool(_KILLED.search(line))
    return build.returncode, killed or build.returncode == -signal.SIGKILL


def _account(statistics: Path) -> Account:
    compiled, cached = set(), set()
    for entry in statistics.read_text().split("# ")[1:]:
        file, *events = entry.splitlines()
        if "cache_miss" in events:
            compiled.add(Path(file).name)
        elif any(event.endswith("_cache_hit") for event in events):
            cached.add(Path(file).name)
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return Account(
        sorted(compiled), sorted(cached - compiled), round(used.ru_utime + used.ru_stime)
    )


if __name__ == "__main__":
    sys.exit(main())
