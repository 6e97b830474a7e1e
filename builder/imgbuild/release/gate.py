"""`smoke`. A pass belongs to an image's digest and a device, never to its inputs."""

from dataclasses import asdict, dataclass
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from imgbuild.errors import CellError, InputError, NoDeviceError
from imgbuild.files import fingerprint
from imgbuild.image.devices import Slot
from imgbuild.image.engine import Image
from imgbuild.image.examination import Examination, examine
from imgbuild.image.workshop import Workshop
from imgbuild.matrix.document import listing
from imgbuild_pod import layout
from imgbuild_pod.manifest import Device, Manifest

REPORT_VERSION = 1


@dataclass(frozen=True)
class Pass:
    """Proof that this image passed the gate. Only `smoke` makes one, and tags need one."""

    image: Image
    manifest: Manifest
    reports: list[Path]
    reused: bool


class GateError(CellError):
    def __init__(self, failure: CellError, report: Path) -> None:
        super().__init__(f"{failure}\nThe report is {report}")
        self.report = report


def read_manifest(shop: Workshop, image: Image) -> Manifest:
    with shop.engine.container(image, ["true"]) as container:
        text = container.read(layout.MANIFEST)
    if text is None:
        raise InputError(f"{image.name} was not built by imgbuild: it has no {layout.MANIFEST}.")
    try:
        return Manifest.from_json(text)
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"the manifest of {image.name} can't be read: {error}.") from None


def smoke(shop: Workshop, image: Image, manifest: Manifest) -> Pass:
    reports, reused = {}, True
    for slot in _slots_to_test(shop, image, manifest):
        key = _key(image, slot.device)
        reports[slot.device.name] = shop.store.result_path("smoke", key)
        if not _is_pass(shop.recall("smoke", key)):
            outcome = examine(shop, image, manifest, "smoke", manifest.runs, slot)
            # A failure is stored too, since it withdraws any earlier pass.
            shop.remember("smoke", key, _report(image, manifest, slot, outcome))
            if not outcome.passed:
                raise GateError(outcome.failure(), reports[slot.device.name])
            reused = False
    if untested := [card for card in manifest.smoke_cards if card not in reports]:
        raise NoDeviceError(f"`smoke.gpus` also asks for {listing(untested)}, which is not here")
    return Pass(image, manifest, list(reports.values()), reused)


def _slots_to_test(shop: Workshop, image: Image, manifest: Manifest) -> list[Slot]:
    match = shop.hardware.match(manifest, image)
    if not match.slots:
        raise NoDeviceError(match.absence)
    warm = [slot for slot in match.slots if not manifest.cold_runs(slot.device)]
    if not warm:
        here = match.slots[0].device
        raise NoDeviceError(
            f"it was not warmed for this {here.name} ({here.cache}). Run `imgbuild build` here"
        )
    return [slot for slot in warm if slot.device.name in manifest.smoke_cards] or warm[:1]


def _key(image: Image, device: Device | None) -> str:
    return fingerprint(image.id, device)


def _is_pass(report: Any) -> bool:
    return isinstance(report, dict) and report.get("passed") is True


def _report(image: Image, manifest: Manifest, slot: Slot, outcome: Examination) -> dict[str, Any]:
    warmed = {entry.device.name for entry in manifest.warm}
    return {
        "version": REPORT_VERSION,
        "cell": manifest.cell,
        "digest": image.id,
        "passed": outcome.passed,
        "finished": datetime.now(timezone.utc).isoformat(timespec="seconds"),
        "device": asdict(slot.device),
        "gpu_count": len(slot.gpus),
        "only_warmed": sorted(warmed - {slot.device.name}),
        "not_warmed": manifest.cold_cards(),
        "commands": {run.id: run.command for run in manifest.runs},
        "checks": [asdict(check) for check in outcome.checks],
    }
