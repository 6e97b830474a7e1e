"""The stages in order."""

import json
from collections.abc import Generator, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from imgbuild.errors import NoDeviceError
from imgbuild.files import holds, write_atomically
from imgbuild.image import base, disk, render
from imgbuild.image.building import Builder, Built
from imgbuild.image.engine import Engine, Image
from imgbuild.image.forging import Forged, built_wheels
from imgbuild.image.workshop import Workshop
from imgbuild.lock.formats import LockedFile
from imgbuild.lock.locking import Locker
from imgbuild.lock.sources import Sources
from imgbuild.lock.store import Store
from imgbuild.matrix.cell import Cell, Plan
from imgbuild.outcome import Outcome
from imgbuild.progress import Progress
from imgbuild.release import gate
from imgbuild.release.gate import GateError
from imgbuild.release.tags import give_tags
from imgbuild.warm import targets
from imgbuild.warm.caches import describe, warm
from imgbuild.warm.null_device import NullDevice
from imgbuild.warm.targets import Targets
from imgbuild.warm.verification import verify
from imgbuild_pod.manifest import Manifest


@dataclass(frozen=True)
class Options:
    until: str = "tag"
    clones: dict[str, Path] = field(default_factory=dict)
    upgrade: bool = False
    no_cache: bool = False
    warm: targets.Mode = "auto"


@dataclass(frozen=True)
class Unbaked:
    """All that goes into a cell's image, but for its caches."""

    builder: Builder
    wheels: list[LockedFile]
    archives: dict[str, str]
    manifest: Manifest

    def bake(self, manifest: Manifest, caches: dict[str, str]) -> Built:
        return self.builder.candidate(self.wheels, self.archives, manifest, caches)


class Pipeline:
    def __init__(self, plan: Plan, options: Options) -> None:
        self._plan = plan
        self._options = options
        self._progress = Progress()
        self._store = Store.default()
        sources = Sources(plan, options.clones, self._store)
        self._locker = Locker(plan, sources, self._store, options.upgrade)

    def run(self) -> list[Outcome]:
        if self._options.until not in ("lock", "render"):
            self._open_workshop()
        outcomes = []
        for cell in self._plan.cells:
            outcome = Outcome(cell.id, self._progress)
            with outcome.recording():
                for finished in self._stages(cell, outcome):
                    if finished == self._options.until:
                        break
            outcomes.append(outcome)
        return outcomes

    def export_wheels(self, folder: Path) -> tuple[list[Outcome], list[tuple[str, Forged]]]:
        """Build the wheels alone, and no image."""
        self._open_workshop()
        outcomes, exported = [], []
        for cell in (cell for cell in self._plan.cells if cell.flash_attn):
            outcomes.append(outcome := Outcome(cell.id, self._progress))
            with outcome.recording(), outcome.stage("build") as stage:
                lock, _ = self._locker.lock(cell)
                builder = Builder(self._shop, self._bases, cell, lock)
                for forged in built_wheels(self._shop, builder, cell, lock):
                    self._store.copy_out(forged.wheel.sha256, folder / forged.wheel.file)
                    exported.append((cell.id, forged))
                    stage.reused = not forged.account
        return outcomes, exported

    def stale_files(self) -> list[Path]:
        """What `render` would change. Needs no network and no engine."""
        stale = []
        for cell in self._plan.cells:
            if not (lock := self._locker.current(cell)):
                stale.append(self._locker.path(cell))
            elif not holds(self._dockerfile(cell), render.dockerfile(cell, lock)):
                stale.append(self._dockerfile(cell))
        return stale

    def _stages(self, cell: Cell, outcome: Outcome) -> Iterator[str]:
        """Take one cell through, pausing after each stage with its name."""
        with outcome.stage("lock") as stage:
            lock, stage.reused = self._locker.lock(cell)
            if self._options.upgrade:  # locking a base takes an engine, so the next build does it
                base.lock_path(self._plan, cell.base).unlink(missing_ok=True)
        for note in (*cell.notes, *lock.notes):
            outcome.note(note)
        yield "lock"

        with outcome.stage("render") as stage:
            text = render.dockerfile(cell, lock)
            stage.reused = holds(self._dockerfile(cell), text)
            if not stage.reused:
                write_atomically(self._dockerfile(cell), text)
        yield "render"

        shop = self._shop
        with outcome.stage("build") as stage:
            builder = Builder(shop, self._bases, cell, lock)
            environment = builder.environment()
            wheels = [forged.wheel for forged in built_wheels(shop, builder, cell, lock)]
            archives = self._locker.archives(cell, lock)
            manifest = render.manifest(cell, lock, wheels, archives)
            cold = Unbaked(builder, wheels, archives, manifest)
            built = cold.bake(manifest, {})
            outcome.image, stage.reused = built.image, environment.reused and built.reused
        yield "build"

        here = shop.hardware.match(manifest, built.image)
        chosen = targets.choose(cell, manifest, here, self._options.warm)
        try:
            earned = yield from self._warm_and_test(cold, built.image, chosen, outcome)
        except GateError as error:
            again = targets.choose(cell, manifest, here, "auto")
            if again == chosen or not _missed_the_cache(error):
                raise
            outcome.note(f"the card disagrees with the null device, so it warms again: {error}")
            earned = yield from self._warm_and_test(cold, built.image, again, outcome)

        with outcome.stage("tag") as stage:
            outcome.tags, stage.reused = give_tags(shop.engine, earned)
        yield "tag"

    def _warm_and_test(
        self, cold: Unbaked, unbaked: Image, chosen: Targets, outcome: Outcome
    ) -> Generator[str, None, gate.Pass]:
        shop, manifest, null = self._shop, cold.manifest, NullDevice(self._shop, cold.builder)
        if manifest.runs and not chosen.slots:
            if self._options.until != "warm":  # versions and imports can still be checked
                with outcome.stage("verify") as stage:
                    stage.reused = verify(shop, unbaked, manifest, [], null)
            raise NoDeviceError(f"nothing was warmed: {'; '.join(chosen.missed)}")

        with outcome.stage("warm") as stage:
            software = (cold.builder.environment_inputs, cold.wheels)
            warmed = warm(shop, software, unbaked, manifest, chosen.slots, null)
            manifest = replace(manifest, warm=warmed.entries)
            built = cold.bake(manifest, warmed.caches)
            outcome.image, stage.reused = built.image, warmed.reused and built.reused
        for entry in (entry for entry in warmed.entries if entry.peak_mib):
            self._progress.say(f"    {describe(manifest, entry)}")
        for reason in chosen.missed:
            outcome.note(f"not warmed: {reason}.")
        yield "warm"

        with outcome.stage("verify") as stage:
            stage.reused = verify(shop, built.image, manifest, chosen.slots, null)
        yield "verify"

        with outcome.stage("smoke") as stage:
            earned = gate.smoke(shop, built.image, manifest)
            outcome.reports, stage.reused = earned.reports, earned.reused
        yield "smoke"
        return earned

    def _open_workshop(self) -> None:
        engine = Engine()
        engine.require_buildx()
        disk.require_room(disk.SMALL_BUILD, self._store.root, engine, None)
        if engine.has_classic_store:
            self._progress.say(
                "note: this engine has Docker's classic image store, which works, "
                "but can't promise the same bytes from the same locks."
            )
        self._shop = Workshop(engine, self._store, self._progress, self._options.no_cache)
        self._bases = base.Bases(self._plan, engine, self._store)

    def _dockerfile(self, cell: Cell) -> Path:
        return self._plan.images / cell.id / "Dockerfile"


def _missed_the_cache(error: GateError) -> bool:
    return any(check["missed_cache"] for check in json.loads(error.report.read_bytes())["checks"])


def smoke_image(name: str, tag: bool) -> Outcome:
    """Gate one image by its own manifest. It is tested now, whatever it passed before."""
    shop = Workshop(Engine(), Store.default(), Progress(), no_cache=True)
    image = shop.engine.find(name) or shop.engine.pull(name)
    manifest = gate.read_manifest(shop, image)
    outcome = Outcome(manifest.cell, shop.progress, image)
    with outcome.recording():
        with outcome.stage("smoke"):
            earned = gate.smoke(shop, image, manifest)
            outcome.reports = earned.reports
        if tag:
            with outcome.stage("tag") as stage:
                outcome.tags, stage.reused = give_tags(shop.engine, earned)
    return outcome
