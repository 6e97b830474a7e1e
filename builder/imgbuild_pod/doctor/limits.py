"""What the container may use, against what it can see."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
from collections.abc import Mapping
from pathlib import Path

from imgbuild_pod.doctor.diagnosis import Diagnosis

MIB = 2**20
THREADS_A_CORE = 10  # torch, BLAS, tokenizers and Arrow each keep pools, in each rank and worker


def shm_size() -> int | None:
    return shutil.disk_usage("/dev/shm").total if os.path.isdir("/dev/shm") else None


def visible_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def shared_memory(size: int | None, gpus: int) -> Diagnosis:
    if size is None:
        return Diagnosis("shm", "skip", "there is no /dev/shm")
    message = f"/dev/shm is {size // MIB:,} MiB"
    fix = "Start the container with --shm-size=8g, or rent a host that gives more."
    if gpus > 1 and size <= 64 * MIB:
        return Diagnosis("shm", "fail", f"{message}, too little for NCCL", fix)
    if size < 1024 * MIB:
        return Diagnosis("shm", "warn", f"{message}, which data-loader workers can fill", fix)
    return Diagnosis("shm", "pass", message)


def cpu_quota(root: Path, cores: int, env: Mapping[str, str]) -> Diagnosis:
    limit = _cgroup(root, "cpu.max") or [
        *_cgroup(root, "cpu/cpu.cfs_quota_us"),
        *_cgroup(root, "cpu/cpu.cfs_period_us"),
    ]
    if len(limit) != 2 or not limit[0].isdigit():
        return Diagnosis("cpu-quota", "pass", f"{cores} cores, with no quota")
    allowed = max(round(int(limit[0]) / int(limit[1])), 1)
    message = f"{cores} cores are visible, and the quota is {allowed}"
    capped = env.get("OMP_NUM_THREADS", "")
    threads = int(capped) if capped.isdigit() else cores
    if threads > 1.5 * allowed:
        pools = " ".join(f"{pool}_NUM_THREADS={allowed}" for pool in ("OMP", "MKL", "RAYON"))
        return Diagnosis(
            "cpu-quota", "warn", f"{message}, so threads will be throttled", f"export {pools}"
        )
    return Diagnosis("cpu-quota", "pass", message)


def process_quota(root: Path, cores: int) -> Diagnosis:
    limit = _cgroup(root, "pids.max") or _cgroup(root, "pids/pids.max")
    if not (limit and limit[0].isdigit()):
        return Diagnosis("process-quota", "pass", "threads are not limited")
    message = f"at most {limit[0]} threads and processes, with {cores} cores visible"
    if int(limit[0]) < THREADS_A_CORE * cores:
        fix = "export OMP_NUM_THREADS=4 RAYON_NUM_THREADS=4 TORCHINDUCTOR_COMPILE_THREADS=4"
        return Diagnosis("process-quota", "warn", message, fix)
    return Diagnosis("process-quota", "pass", message)


def accelerate(hf_home: Path, gpus: int) -> Diagnosis:
    file = hf_home / "accelerate/default_config.yaml"
    config = file.read_text(errors="replace") if os.access(file, os.R_OK) else ""
    counts = dict(re.findall(r"""^\W*(num_processes|num_machines)\W+(\d+)""", config, re.MULTILINE))
    if "num_processes" not in counts or not gpus:
        return Diagnosis("accelerate", "skip", "it has no saved config, or there is no GPU")
    processes = int(counts["num_processes"]) // max(int(counts.get("num_machines", 1)), 1)
    message = f"{file} starts {processes} processes here, for {gpus} GPUs"
    if processes == gpus:
        return Diagnosis("accelerate", "pass", message)
    fix = (
        f"Run `accelerate config` again, or launch with --num_processes for {gpus} GPUs a machine."
    )
    return Diagnosis("accelerate", "fail" if processes > gpus else "warn", message, fix)


def _cgroup(root: Path, name: str) -> list[str]:
    with contextlib.suppress(OSError):
        return (root / "sys/fs/cgroup" / name).read_text().split()
    return []
