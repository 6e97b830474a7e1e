"""How many compilers may run at once."""

from __future__ import annotations

import os
from pathlib import Path

from imgbuild_pod.system import cgroup

MEMORY_A_JOB = 6 * 2**30  # flash-attn's backward units, at one nvcc thread


def affordable(root: Path = Path("/")) -> int:
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return count(cgroup.visible_cores(), physical, root)


def count(visible_cores: int, physical_memory: int, root: Path) -> int:
    cores = min(visible_cores, cgroup.cores(root) or visible_cores)
    memory = min(physical_memory, cgroup.memory(root) or physical_memory)
    return max(min(cores, memory // MEMORY_A_JOB), 1)
