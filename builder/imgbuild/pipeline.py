"""The stages in order."""

from collections.abc import Generator, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from imgbuild.errors import NoDeviceError
from imgbuild.files import fingerprint, holds, write_atomically
from imgbuild.image import base, buildx, disk, render
from imgbuild.image.building import Builder, ImageParts
from imgbuild.image.engine import Image
from imgbuild.image.forging import Forge
from imgbuild.image.services import Services
from imgbuild.lock.locking import Locker
from imgbuild.lock.sources import Sources
from imgbuild.matrix.cell import Cell, Plan
from imgbuild.outcome import Outcome
from imgbuild.progress import Progress
from imgbuild.pruning import clear_up
from imgbuild.release import gate
from imgbuild.release.gate import GateError
from imgbuild.release.publisher import Publisher
from imgbuild.release.tags import give_tags
from imgbuild.remote.registry.cache import RegistryCache
from imgbuild.remote.retry import RetryPolicy
from imgbuild.runners.null_device import NullDevice
from imgbuild.runners.stage import Runner
from imgbuild.store import Store, gc_roots
from imgbuild.warm import targets
from imgbuild.warm.caches import describe, warm
from imgbuild.warm.targets import Targets
from imgbuild.warm.verification import verify


@dataclass(frozen=True)
class Options:
    until: str = "tag"
    clones: dict[str, Path] = field(default_factory=dict)
    upgrade: bool = False
    no_cache: bool = False
    warm: targets.Mode = "auto"
    push: bool = False
    runner: Runner | None = None
    offline: bool = False
    builder: str | None = None


class Pipeline:
    def __init__(self, plan: Plan, options: Options) -> None:
        self._plan = plan
        self._options = options
        self._progress = Progress()
        store = Store.default(options.offline)
        self._locker = Locker(plan, Sources(plan, options.clones, store), store, options.upgrade)
        registry = (plan.cells[0].tag, store, RetryPolicy(self._progress))
        self._publisher = Publisher(*registry) if options.push else None
        remote_cache = RegistryCache(*registry) if options.push else None
        self._services = Services(store, self._progress, options.no_cache, remote_cache, options.builder)

    def run(self) -> list[Outcome]:
        if self._options.until not in ("lock", "render"):
            self._check_this_machine()
        outcomes = []
        for cell in self._plan.cells:
            outcome = Outcome(cell.id, self._progress)
            with outcome.recording(), self._services.turn(cell.id):
                for finished in self._stages(cell, outcome):
                    if finished == self._options.until:
                        break
            outcomes.append(outcome)
        return outcomes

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

        services, builder = self._services, Builder(self._services, self._plan, cell, lock)
        rooting = partial(gc_roots.rooting, services.store, self._locker.path(cell))
        with rooting("sources") as root:
            archives = self._locker.archives(cell, lock)
            inputs = builder.inputs(archives)
            root.base_locks.add(builder.base.lock)
        if self._was_released(cell, inputs, outcome):
            return

        with outcome.stage("build") as stage, rooting("build") as root:
            environment = builder.environment()
            root.images.add(environment.image.name)
            forged = Forge(services, builder, self._locker, cell, lock).wheels()
            wheels = [each.wheel for each in forged]
            cold = ImageParts(
                inputs, wheels, archives, render.manifest(cell, lock, wheels, archives)
            )
            unbaked = builder.candidate(cold)
            root.images.add(unbaked.image.name)
            outcome.image, stage.reused = unbaked.image, environment.reused and unbaked.reused
        yield "build"

        here = services.hardware.match(cold.manifest, unbaked.image)
        chosen = targets.choose(cell, cold.manifest, here, self._options.warm)
        warm_and_test = partial(self._warm_and_test, cell, builder, cold, unbaked.image, outcome)
        try:
            earned = yield from warm_and_test(chosen)
        except GateError as error:
            again = targets.choose(cell, cold.manifest, here, "auto")
            if again == chosen or not error.missed_the_cache:
                raise
            outcome.note(f"the card disagrees with the null device, so it warms again: {error}")
            earned = yield from warm_and_test(again)

        with outcome.stage("tag") as stage:
            outcome.tags, stage.reused = give_tags(services.engine, earned)
            if self._publisher:
                outcome.tags, stage.reused = self._publisher.publish(earned, inputs)
        yield "tag"

    def _warm_and_test(
        self,
        cell: Cell,
        builder: Builder,
        cold: ImageParts,
        unbaked: Image,
        outcome: Outcome,
        chosen: Targets,
    ) -> Generator[str, None, gate.Pass]:
        services, manifest, null = (
            self._services,
            cold.manifest,
            NullDevice(self._services, builder),
        )
        if manifest.runs and not chosen.slots:
            if self._options.until != "warm":  # versions and imports can still be checked
                with outcome.stage("verify") as stage:
                    stage.reused = verify(services, unbaked, manifest, [], null)
            raise NoDeviceError(f"nothing was warmed: {'; '.join(chosen.missed)}")

        rooting = gc_roots.rooting(services.store, self._locker.path(cell), "warm")
        with outcome.stage("warm") as stage, rooting as root:
            software = fingerprint(builder.environment_inputs, cold.wheels)
            warmed = warm(services, software, unbaked, manifest, chosen.slots, null)
            manifest = replace(manifest, warm=warmed.entries)
            built = builder.candidate(replace(cold, manifest=manifest, caches=warmed.caches))
            root.images.add(built.image.name)
            outcome.image, stage.reused = built.image, warmed.reused and built.reused
        for entry in (entry for entry in warmed.entries if entry.peak_mib):
            self._progress.say(f"    {describe(manifest, entry)}")
        for reason in chosen.missed:
            outcome.note(f"not warmed: {reason}.")
        yield "warm"

        with outcome.stage("verify") as stage:
            stage.reused = verify(services, built.image, manifest, chosen.slots, null)
        yield "verify"

        with outcome.stage("smoke") as stage:
            image = built.image
            if self._publisher:
                outcome.image = image = self._publisher.push(services.engine, image)
            # A CPU cache fits only the processor that it was warmed on, which is this one.
            runner = self._options.runner if manifest.cuda else None
            earned = gate.smoke(services, image, manifest, runner)
            outcome.reports, stage.reused = earned.reports, earned.reused
        yield "smoke"
        return earned

    def _was_released(self, cell: Cell, inputs: str, outcome: Outcome) -> bool:
        """If the registry has an image of these inputs that passed, only its tags are put right."""
        if not self._publisher or self._options.no_cache or self._options.until != "tag":
            return False
        if not (found := self._publisher.find(inputs)):
            return False
        with outcome.stage("tag") as stage:
            outcome.image, outcome.reports = found.image, found.save_reports(self._services.store)
            outcome.tags, stage.reused = self._publisher.tag(found, cell.tags)
        return True

    def _check_this_machine(self) -> None:
        engine = self._services.engine
        buildx.require(self._options.builder)
        with self._services.store.sessions() as sessions:
            clear_up(sessions.dead, engine)
        disk.require_room(disk.SMALL_BUILD, self._services.store.root, engine, None)
        if engine.has_classic_store:
            self._progress.say(
                "note: this engine has Docker's classic image store, which works, "
                "but can't promise the same bytes from the same locks."
            )
        if self._publisher:
            self._publisher.repository.require_push_access()

    def _dockerfile(self, cell: Cell) -> Path:
        return self._plan.images / cell.id / "Dockerfile"
