"""Builds the stages of a cell's Dockerfile, each only when its inputs are new."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from imgbuild.errors import MachineError
from imgbuild.files import fingerprint
from imgbuild.image import context, disk, render
from imgbuild.image.base import Bases
from imgbuild.image.engine import Image
from imgbuild.image.log import failed_step
from imgbuild.image.workshop import Workshop
from imgbuild.lock import conda, wheels
from imgbuild.lock.download import fetch
from imgbuild.lock.formats import CellLock, LockedFile
from imgbuild.matrix.cell import Cell
from imgbuild_pod.manifest import Manifest


@dataclass(frozen=True)
class Built:
    image: Image
    inputs: str
    reused: bool


@dataclass(frozen=True)
class _Recipe:
    name: str
    inputs: str
    files: context.Files
    arguments: dict[str, str]
    gather: Callable[[], None] = lambda: None  # brings the files into the store


class Builder:
    """Builds one cell."""

    def __init__(self, shop: Workshop, bases: Bases, cell: Cell, lock: CellLock) -> None:
        self._shop = shop
        self._cell = cell
        self._dockerfile = render.dockerfile(cell, lock)
        self._environment = _environment_recipe(shop, bases, cell, lock)

    @property
    def environment_inputs(self) -> str:
        return self._environment.inputs

    def environment(self) -> Built:
        return self._image("environment", self._environment)

    def candidate(
        self,
        built: list[LockedFile],
        archives: dict[str, str],
        manifest: Manifest,
        caches: dict[str, str],
    ) -> Built:
        """The environment with the workloads on top, and with their caches once there are any."""
        environment = self.environment()
        files = context.workload_files(manifest, built, archives, caches)
        inputs = fingerprint(environment.image.id, self._dockerfile, files)
        name = f"imgbuild-candidate:{self._cell.tag.rpartition(':')[2]}-{inputs[:12]}"
        recipe = _Recipe(name, inputs, files, {"ENVIRONMENT": environment.image.name})
        return self._image("baked" if caches else "unbaked", recipe)

    def export(self, target: str, files: context.Files, folder: Path) -> None:
        """Put the files of a throw-away stage in `folder`.

        An environment that is no image yet is not made one: compressing it takes minutes.
        """
        environment = self._environment
        if self._existing(environment):
            self._run(target, files, {"ENVIRONMENT": environment.name}, folder)
        else:
            environment.gather()
            self._run(target, environment.files | files, environment.arguments, folder)

    def _existing(self, recipe: _Recipe) -> Image | None:
        # The name alone proves nothing: a failed export can leave one behind.
        image = self._shop.engine.find(recipe.name)
        return image if image and self._shop.recall("image", recipe.inputs) == image.id else None

    def _image(self, target: str, recipe: _Recipe) -> Built:
        if existing := self._existing(recipe):
            return Built(existing, recipe.inputs, reused=True)
        recipe.gather()
        self._run(target, recipe.files, recipe.arguments, recipe.name)
        if not (image := self._shop.engine.find(recipe.name)):
            raise MachineError(f"{recipe.name} was built, and the engine doesn't have it.")
        self._shop.remember("image", recipe.inputs, image.id)
        return Built(image, recipe.inputs, reused=False)

    def _run(
        self, target: str, files: context.Files, arguments: dict[str, str], into: str | Path
    ) -> None:
        shop = self._shop
        with shop.store.scratch() as folder, shop.log(self._cell.id, f"build-{target}") as log:
            context.write({**files, "Dockerfile": self._dockerfile}, folder, shop.store)
            if shop.engine.build(folder, target, into, arguments, shop.no_cache, log.write):
                return
        failure = log.failure(f"building the `{target}` stage failed:", failed_step(log.lines()))
        if "no space left on device" in str(failure).lower():
            raise MachineError(f"the disk is full, and {failure}")
        raise failure


def _environment_recipe(shop: Workshop, bases: Bases, cell: Cell, lock: CellLock) -> _Recipe:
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

    return _Recipe(
        f"imgbuild-environment:{inputs[:12]}", inputs, files, {"BASE": base.name}, gather
    )
