"""Warms each run on each device, and keeps the cache under everything that it depends on."""

import tarfile
from dataclasses import dataclass

import imgbuild_pod
from imgbuild.files import fingerprint
from imgbuild.image.building import Built
from imgbuild.image.context import code
from imgbuild.image.devices import Slot
from imgbuild.image.engine import Image
from imgbuild.image.examination import examine
from imgbuild.image.workshop import Workshop
from imgbuild_pod.manifest import Manifest, Run, Warm


@dataclass(frozen=True)
class Warmed:
    entries: list[Warm]
    caches: dict[str, str]  # by run: the hash of an archive in the store
    reused: bool


def warm(
    shop: Workshop, environment: Built, unbaked: Image, manifest: Manifest, slots: list[Slot]
) -> Warmed:
    entries, caches, reused = [], {}, True
    ours = code(imgbuild_pod, "*.py")
    for run in manifest.runs:
        archives = []
        for slot in slots:
            # Not the image's id, which any other run's settings would change.
            source = manifest.sources[run.workload]
            key = fingerprint(environment.inputs, ours, manifest.env, source, run, slot.device)
            result = shop.recall("warm", key)
            if not (result and shop.store.has(result["cache"])):
                shop.progress.say(f"  warming {run.id} on {slot.device.name}: {run.command}")
                result, reused = _warm_one(shop, unbaked, manifest, run, slot), False
                shop.remember("warm", key, result)
            entries.append(
                Warm(run.id, slot.device, gpu_count=len(slot.gpus), graphs=result["graphs"])
            )
            archives.append(result["cache"])
        caches[run.id] = _joined(shop, archives)
    return Warmed(entries, caches, reused)


def _warm_one(
    shop: Workshop, image: Image, manifest: Manifest, run: Run, slot: Slot
) -> dict[str, str | int]:
    with shop.store.scratch() as scratch:
        outcome = examine(shop, image, manifest, "warm", [run], slot.gpus, scratch / "cache.tar")
        if not outcome.passed:
            raise outcome.failure()
        return {"cache": shop.store.add(scratch / "cache.tar"), "graphs": outcome.checks[0].graphs}


def _joined(shop: Workshop, archives: list[str]) -> str:
    """A run's caches for all its cards, as the one layer that the Dockerfile gives it."""
    if len(archives) == 1:
        return archives[0]
    with shop.store.scratch() as scratch:
        with tarfile.open(scratch / "cache.tar", "w") as joined:
            for archive in archives:
                with tarfile.open(shop.store.path(archive)) as part:
                    for member in part:
                        joined.addfile(
                            member, part.extractfile(member) if member.isfile() else None
                        )
        return shop.store.add(scratch / "cache.tar")
