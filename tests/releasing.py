"""Images and runners for the tests of releasing, where the hardware is beside the point."""

import time
from dataclasses import dataclass, field
from pathlib import Path

from fake_cloud import A40, A6000
from support import a_manifest

from imgbuild.image.examination import Examination
from imgbuild.release.runner import Verdict
from imgbuild_pod.manifest import Device
from imgbuild_pod.report import Check

GPU_CELL = "py311-cu128-torch2.9.1-sm86"


def a_gpu_manifest(repository="imgbuild", **changes):
    fields = {"cell": GPU_CELL, "cuda": "12.8", "torch": "2.9.1", "arch": "sm86"}
    fields |= {"tag": f"{repository}:t-{GPU_CELL}", "cards": [A40, A6000]}
    return a_manifest(**fields | changes)


@dataclass
class FakeClock:
    """Time passes only by sleeping, which takes none."""

    time: float = field(default_factory=time.time)
    sleeps: list = field(default_factory=list)

    def now(self):
        return self.time

    def sleep(self, seconds):
        self.sleeps.append(seconds)
        self.time += seconds


@dataclass
class BenchRunner:
    """Stands for a machine with one card."""

    log: Path
    status: str = "pass"
    card: str = A40

    def devices(self, image, manifest):
        return [Device(self.card, "sm86", "cuda")]

    def test(self, image, manifest, devices):
        if self.status == "interrupted":
            raise KeyboardInterrupt
        self.log.write_text("")
        return Verdict(devices[0], 1, Examination([Check("matmul", self.status, "")], self.log))
