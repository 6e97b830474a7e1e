"""Builds the stages of a cell's Dockerfile, each only when its inputs are new."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from imgbuild.errors import MachineError
from imgbuild.files import fingerprint
from imgbuild.image import context, disk, render
from imgbuild.image.base import Bases
from imgbuild.image.engine import Image
from imgbuild.image.log import failed_step
from imgbuild.image.workshop import Workshop
from imgbuild.lock import conda, wheels
from imgbuild.lock.download import fetch
from imgbuild.lock.formats import CellLock
from imgbuild.matrix.cell import Cell
from imgbuild_pod.manifest import Manifest


@dataclass(frozen=True)
class Built:
    image: Image
    inputs: str
    reused: bool


def build_environment(shop: Workshop, bases: Bases, cell: Cell, lock: CellLock) -> Built:
    room = disk.CUDA_ENVIRONMENT if cell.stack.cuda else disk.CPU_ENVIRONMENT
    base, debs = bases.lock(cell)
    files = context.environment_files(lock, debs)
    inputs = fingerprint(base.name, render.environment_stage(lock), files)

    def gather() -> None:
        disk.require_room(room, shop.store.root, shop.engine, base)
        download = partial(fetch, store=shop.store, progress=shop.progress)
        download(debs.packages, partial(bases.locate, base, debs.locked_at))
        download(lock.conda, conda.locate)
        download(lock.wheels, partial(wheels.locate, cell.stack))

    files["Dockerfile"] = render.dockerfile(cell, lock)
    name = f"imgbuild-environment:{inputs[:12]}"
    return _build(shop, cell, "environment", name, inputs, files, {"BASE": base.name}, gather)


def build_candidate(
    shop: Workshop,
    cell: Cell,
    lock: CellLock,
    environment: Image,
    archives: dict[str, str],
    manifest: Manifest,
    caches: dict[str, str],
) -> Built:
    """The environment with the workloads on top, and with their caches once there are any."""
    files = context.workload_files(manifest, archives, caches)
    files["Dockerfile"] = render.dockerfile(cell, lock)
    inputs = fingerprint(environment.id, files)
    target = "baked" if caches else "unbaked"
    name = f"imgbuild-candidate:{cell.tag.rpartition(':')[2]}-{inputs[:12]}"
    return _build(shop, cell, target, name, inputs, files, {"ENVIRONMENT": environment.name})


def _build(
    shop: Workshop,
    cell: Cell,
    target: str,
    name: str,
    inputs: str,
    files: context.Files,
    arguments: dict[str, str],
    gather: Callable[[], None] = lambda: None,
) -> Built:
    # The name alone proves nothing: a failed export can leave one behind.
    existing = shop.engine.find(name)
    if existing and shop.recall("image", inputs) == existing.id:
        return Built(existing, inputs, reused=True)
    gather()
    with shop.store.scratch() as scratch, shop.log(cell.id, f"build-{target}") as log:
        context.write(files, scratch / "context", shop.store)
        image = shop.engine.build(
            scratch / "context", target, name, arguments, shop.no_cache, log.write
        )
    if not image:
        failure = log.failure(f"building the `{target}` stage failed:", failed_step(log.lines()))
        if "no space left on device" in str(failure).lower():
            raise MachineError(f"the disk is full, and {failure}")
        raise failure
    shop.remember("image", inputs, image.id)
    return Built(image, inputs, reused=False)
