"""What this process may use, which in a container is less than it can see."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path


def visible_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def cores(root: Path) -> int | None:
    quotas = [
        *_settings(root, "", "cpu.max"),
        *_settings(root, "cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us"),
    ]
    shares = [int(quota) / int(period) for quota, period in quotas if quota.isdigit()]
    return max(round(min(shares)), 1) if shares else None


def memory(root: Path) -> int | None:
    return _least(
        *_settings(root, "", "memory.max"), *_settings(root, "memory", "memory.limit_in_bytes")
    )


def processes(root: Path) -> int | None:
    return _least(*_settings(root, "", "pids.max"), *_settings(root, "pids", "pids.max"))


def _least(*settings: list[str]) -> int | None:
    return min((int(words[0]) for words in settings if words[0].isdigit()), default=None)


def _settings(root: Path, controller: str, *files: str) -> Iterator[list[str]]:
    """The files' words in this process's cgroup and in each above it, since all of them bind.

    Version 2 has one tree, whose controller is "".
    """
    group = Path()
    with contextlib.suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if controller in controllers.split(","):
                group = Path(path.lstrip("/"))
    for folder in (group, *group.parents):
        with contextlib.suppress(OSError):
            here = root / "sys/fs/cgroup" / controller / folder
            yield [word for file in files for word in (here / file).read_text().split()]
