"""What goes wrong only on AMD GPUs."""

from __future__ import annotations

import grp
import os
from pathlib import Path

from imgbuild_pod.doctor.diagnosis import Diagnosis, Status
from imgbuild_pod.doctor.gpu import GIB
from imgbuild_pod.doctor.survey import Survey

# Phoenix, Strix Point, Strix Halo and Krackan Point.
_UNIFIED = ("gfx1103", "gfx1150", "gfx1151", "gfx1152")


def device_files(root: Path, seen: Survey) -> Diagnosis:
    # An AMD processor's own graphics are of no concern beside an NVIDIA card.
    is_amd = seen.hip or ((root / "sys/module/amdgpu").exists() and not (seen.cuda or seen.listed))
    if not is_amd:
        return Diagnosis("amd-devices", "skip", "no AMD GPU is in use")
    status: Status = "fail" if seen.hip else "warn"
    nodes = sorted(root.glob("dev/dri/renderD*")) or [root / "dev/dri/renderD128"]
    for file in (root / "dev/kfd", *nodes):
        name = f"/{file.relative_to(root)}"
        try:
            os.close(os.open(file, os.O_RDWR))
        except FileNotFoundError:
            fix = "Give the container --device /dev/kfd --device /dev/dri. On a host, load amdgpu."
            return Diagnosis("amd-devices", status, f"{name} is missing", fix)
        except OSError as error:
            gid = file.stat().st_gid
            fix = (
                f"Join its group: `--group-add {gid}` for a container, or "
                f"`usermod -aG {_group(gid)} $USER` and a new login. "
                'Or add the udev rules KERNEL=="kfd", MODE="0666" and '
                'SUBSYSTEM=="drm", KERNEL=="renderD*", MODE="0666".'
            )
            return Diagnosis(
                "amd-devices", status, f"{name} can't be opened: {error.strerror}", fix
            )
    return Diagnosis("amd-devices", "pass", "/dev/kfd and /dev/dri can be opened")


def unified_memory(seen: Survey) -> Diagnosis:
    card = next((card for card in seen.cards if card.arch in _UNIFIED), None)
    if not card:
        return Diagnosis("unified-memory", "skip", "no GPU here shares the system's memory")
    return Diagnosis(
        "unified-memory",
        "warn",
        f"{card.name} shares the system's memory. torch reports {card.total / GIB:.0f} GiB, "
        "which is only the part that the firmware and the kernel let the GPU map",
        "Raise the kernel's ttm.pages_limit for more. Give data loaders num_workers=0 and "
        "pin_memory=False, since their buffers come out of the same memory.",
    )


def _group(gid: int) -> str:
    try:
        return grp.getgrgid(gid).gr_name
    except KeyError:
        return "render"
