"""Where the smoke test runs. This machine's engine is one such place, and `rental` has others."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from imgbuild.errors import NoDeviceError
from imgbuild.image.engine import Image
from imgbuild.image.services import Services
from imgbuild.runners.engine import StageResult, examine
from imgbuild_pod.manifest import Device, Manifest


@dataclass(frozen=True)
class Bill:
    """What one card's test cost, with any bad hosts that came first."""

    provider: str
    pods: list[str]
    dollars_per_hour: float
    seconds: int
    dollars: float


@dataclass(frozen=True)
class Verdict:
    device: Device
    gpu_count: int
    examination: StageResult
    bill: Bill | None = None


class Runner(Protocol):
    def devices(self, image: Image, manifest: Manifest) -> list[Device]:
        """Those of the image's devices that are warm and might be had. Raises if there is none."""

    def test(self, image: Image, manifest: Manifest, devices: Sequence[Device]) -> Verdict:
        """Run the smoke test on any one of these."""


@dataclass(frozen=True)
class LocalRunner:
    services: Services

    def devices(self, image: Image, manifest: Manifest) -> list[Device]:
        match = self.services.hardware.match(manifest, image)
        if not match.slots:
            raise NoDeviceError(match.absence)
        if warm := [slot.device for slot in match.slots if not manifest.cold_runs(slot.device)]:
            return warm
        here = match.slots[0].device
        raise NoDeviceError(
            f"it was not warmed for this {here.name} ({here.cache}). Run `imgbuild build` here"
        )

    def test(self, image: Image, manifest: Manifest, devices: Sequence[Device]) -> Verdict:
        slots = self.services.hardware.match(manifest, image).slots
        slot = next(slot for slot in slots if slot.device in devices)
        found = examine(self.services, image, manifest, "smoke", manifest.runs, slot)
        return Verdict(slot.device, slot.gpu_count, found)
