"""The stages in order."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from imgbuild.errors import NoDeviceError
from imgbuild.files import holds, write_atomically
from imgbuild.image import base, disk, render
from imgbuild.image.building import Builder
from imgbuild.image.engine import Engine
from imgbuild.image.forging import Forged, built_wheels
from imgbuild.image.workshop import Workshop
from imgbuild.lock.locking import Locker
from imgbuild.lock.sources import Sources
from imgbuild.lock.store import Store
from imgbuild.matrix.cell import Cell, Plan
from imgbuild.matrix.document import listing
from imgbuild.outcome import Outcome
from imgbuild.progress import Progress
from imgbuild.release import gate
from imgbuild.release.tags import give_tags
from imgbuild.warm.caches import warm
from imgbuild.warm.verification import verify


@dataclass(frozen=True)
class Options:
    until: str = "tag"
    clones: dict[str, Path] = field(default_factory=dict)
    upgrade: bool = False
    no_cache: bool = False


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
            bake = partial(builder.candidate, wheels, archives)
            built = bake(manifest, {})
            outcome.image, stage.reused = built.image, environment.reused and built.reused
        yield "build"

        here = shop.hardware.match(manifest, built.image)
        if manifest.runs and not here.slots:
            if self._options.until != "warm":  # versions and imports can still be checked
                with outcome.stage("verify") as stage:
                    stage.reused = verify(shop, built.image, manifest)
            raise NoDeviceError(f"nothing was warmed: {here.absence}")
        with outcome.stage("warm") as stage:
            warmed = warm(shop, environment, built.image, manifest, here.slots)
            manifest = replace(manifest, warm=warmed.entries)
            built = bake(manifest, warmed.caches)
            outcome.image, stage.reused = built.image, warmed.reused and built.reused
        if cold := manifest.cold_cards():
            outcome.note(f"not here, so not warmed: {listing(cold)}.")
        yield "warm"

        with outcome.stage("verify") as stage:
            stage.reused = verify(shop, built.image, manifest)
        yield "verify"

        with outcome.stage("smoke") as stage:
            earned = gate.smoke(shop, built.image, manifest)
            outcome.reports, stage.reused = earned.reports, earned.reused
        yield "smoke"

        with outcome.stage("tag") as stage:
            outcome.tags, stage.reused = give_tags(shop.engine, earned)
        yield "tag"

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
