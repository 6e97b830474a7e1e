"""`verify`: what can be known about an image before it meets its device."""

from collections.abc import Sequence
from dataclasses import asdict

from imgbuild.files import fingerprint
from imgbuild.image.devices import Slot
from imgbuild.image.engine import Image
from imgbuild.image.examination import examine
from imgbuild.image.workshop import Workshop
from imgbuild_pod.manifest import Manifest


def verify(shop: Workshop, image: Image, manifest: Manifest) -> bool:
    """Check versions, imports and each cache that can be run here. True if that was known."""
    slots: Sequence[Slot | None] = shop.hardware.match(manifest, image).slots
    reused = True
    for slot in slots or [None]:
        key = fingerprint(image.id, slot.device if slot else None)
        if not shop.recall("verify", key):
            runs, gpus = (manifest.runs, slot.gpus) if slot else ((), ())
            outcome = examine(shop, image, manifest, "verify", runs, gpus)
            if not outcome.passed:
                raise outcome.failure()
            shop.remember("verify", key, [asdict(check) for check in outcome.checks])
            reused = False
    return reused
