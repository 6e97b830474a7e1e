"""What the pod's log and each login say: what this image is, what is warm, and what is wrong."""

from __future__ import annotations

import contextlib
from pathlib import Path

from imgbuild_pod import layout
from imgbuild_pod.doctor.checkup import Request, check_up
from imgbuild_pod.doctor.diagnosis import Diagnosis, blockers
from imgbuild_pod.manifest import Manifest, this_image


def greet() -> None:
    manifest = this_image()
    about = introduction(manifest) if manifest else ""
    _save(about + "The machine is being checked. `imgbuild doctor` shows the result.\n")
    greeting = about + verdict(check_up(Request(timeout=120)))
    _save(greeting)
    print(greeting, end="", flush=True)


def introduction(manifest: Manifest) -> str:
    build = f"CUDA {manifest.cuda}, {manifest.arch}" if manifest.cuda else "CPU only"
    lines = [f"{manifest.tag}: Python {manifest.python}, torch {manifest.torch}, {build}"]
    for run in manifest.runs:
        devices: dict[str, list[str]] = {}
        for name in (entry.device.name for entry in manifest.warm if entry.run == run.id):
            warmed = manifest.as_warmed(run, name)
            devices.setdefault(warmed.training or warmed.command, []).append(name)
        for command, names in (devices or {run.training or run.command: []}).items():
            lines.append(f"Warm on {', '.join(names)}:" if names else "Not warm:")
            lines.append(f"  cd {layout.WORKLOADS}/{run.workload} && {command}")
    return "\n".join(lines) + "\n"


def verdict(found: list[Diagnosis]) -> str:
    blocking = blockers(found, strict=False)
    head = "Don't train here yet:" if blocking else "No blocker was found at start-up."
    warnings = [diagnosis.id for diagnosis in found if diagnosis.status == "warn"]
    tail = [f"`imgbuild doctor` warns about: {', '.join(warnings)}."] if warnings else []
    return "\n".join([head, *map(str, blocking), *tail]) + "\n"


def _save(text: str) -> None:
    with contextlib.suppress(OSError):  # under another user, it goes to the pod's log alone
        Path(layout.GREETING).write_text(text, encoding="utf-8")
