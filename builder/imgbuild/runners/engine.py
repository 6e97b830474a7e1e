"""Runs a stage of imgbuild_pod in a fresh, offline container, and reads its report."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from imgbuild.errors import CellError
from imgbuild.image.devices import Slot
from imgbuild.image.engine import Image
from imgbuild.image.log import conclusion, quoted
from imgbuild.image.services import Services
from imgbuild_pod import layout, report
from imgbuild_pod.checks.probes import PROBES
from imgbuild_pod.checks.stages import PROBE_TIMEOUT
from imgbuild_pod.checks.warming import MOST_PASSES
from imgbuild_pod.manifest import Manifest, Run
from imgbuild_pod.report import Check

_LENT = "/mnt"  # where a container gets the null device, which is in no image


@dataclass(frozen=True)
class StageResult:
    checks: list[Check]
    log: Path

    @property
    def passed(self) -> bool:
        return report.passed(self.checks)

    def failure(self) -> CellError:
        failed = (check for check in self.checks if check.status == "fail")
        found = "".join(f"{check.id}: {check.message}\n{quoted(check.output)}" for check in failed)
        return CellError(found + conclusion(self.log))


def examine(
    services: Services,
    image: Image,
    manifest: Manifest,
    stage: str,
    runs: Sequence[Run],
    slot: Slot | None,
    null_device: Path | None = None,
    cache_to: Path | None = None,
    largest_batch: int | None = None,
) -> StageResult:
    # -I, or a workload's own json.py in the working folder would stand in for Python's.
    command = [f"{layout.PREFIX}/bin/python", "-I", "-m", "imgbuild_pod", stage]
    command += [run.id for run in runs]
    if largest_batch:
        command.append(f"--largest-batch={largest_batch}")
    if slot and slot.null:
        variables = slot.null.environment(f"{_LENT}/null-device", slot.gpu_count)
        command.append(f"--null-device={json.dumps(variables)}")
    # Each check has a limit of its own. This one is for a container that can't enforce them.
    limit = (
        PROBE_TIMEOUT * len(PROBES)
        + manifest.smoke_timeout * len(manifest.smoke_commands)
        + 2 * manifest.train_seconds
        + sum(run.timeout * (MOST_PASSES + 1 + len(run.smaller)) for run in runs)
    )
    name, gpus = f"warm-{runs[0].id}" if stage == "warm" else stage, slot.gpus if slot else ()
    if slot and len(manifest.cards) * len(manifest.gpu_counts) > 1:
        name += re.sub(r"\W+", "-", f" {slot.gpu_count}x {slot.device.name}")
    with (
        services.log(manifest.cell, name) as log,
        services.engine.container(image, command, gpus) as box,
    ):
        if null_device:
            box.unpack(null_device, _LENT)
        status = box.run(log.write, limit)
        written = box.read(layout.REPORT)
        checks = report.load(written) if written else []
        if status == 0 and cache_to:
            box.copy_out(layout.CACHE_ARCHIVE, cache_to)
    if not checks or (status != 0 and report.passed(checks)):
        message = f"the container ended with status {status} before it had reported"
        checks.append(Check("report", "fail", message, output=log.lines()[-20:]))
    return StageResult(checks, log.path)
