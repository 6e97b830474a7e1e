"""The stages in order. What each does for a cell is in `stages.py`."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from imgbuild.files import holds
from imgbuild.image import buildx, disk, render
from imgbuild.image.base import Bases, keeping_what_is_unchanged
from imgbuild.image.services import Services
from imgbuild.lock.locking import Locker
from imgbuild.lock.sources import Sources
from imgbuild.matrix.cell import Plan
from imgbuild.outcome import Outcome
from imgbuild.progress import Progress
from imgbuild.pruning import clear_up
from imgbuild.release.gate import GateError
from imgbuild.release.publisher import Publisher
from imgbuild.remote.registry.cache import RegistryCache
from imgbuild.remote.retry import RetryPolicy
from imgbuild.runners.stage import GateRunner
from imgbuild.stages import CellStages, dockerfile_path
from imgbuild.store import Store
from imgbuild.warm import targets


@dataclass(frozen=True)
class Options:
    until: str = "tag"
    clones: dict[str, Path] = field(default_factory=dict)
    upgrade: bool = False
    no_cache: bool = False
    warm: targets.Mode = "auto"
    push: bool = False
    runner: GateRunner | None = None
    offline: bool = False
    builder: str | None = None


class Pipeline:
    def __init__(self, plan: Plan, options: Options) -> None:
        self._plan = plan
        self._options = options
        self._progress = progress = Progress()
        store = Store.default(options.offline)
        self._sources = Sources(plan, options.clones, store)
        self._locker = Locker(plan, self._sources, store, options.upgrade)
        registry = (plan.cells[0].tag, store, RetryPolicy(progress))
        self._publisher = Publisher(*registry) if options.push else None
        remote_cache = RegistryCache(*registry) if options.push else None
        self._services = Services(store, progress, options.no_cache, remote_cache, options.builder)

    def run(self) -> list[Outcome]:
        if self._options.until not in ("lock", "render"):
            self._check_this_machine()
        outcomes = []
        for cell in self._plan.cells:
            outcome = Outcome(cell.id, self._progress)
            stages = CellStages(
                self._services,
                self._plan,
                cell,
                self._sources,
                self._locker,
                self._publisher,
                outcome,
            )
            with outcome.recording(), self._services.turn(cell.id):
                for finished in self._in_order(stages):
                    if finished == self._options.until:
                        break
            outcomes.append(outcome)
        return outcomes

    def run_with_bases(self) -> list[Outcome]:
        """The bases are locked last, since each cell's upgrade drops its base's lock."""
        bases = Bases(self._plan, self._services)
        with keeping_what_is_unchanged(self._plan):
            outcomes = self.run()
            for cell, outcome in zip(self._plan.cells, outcomes, strict=True):
                if not (outcome.error or bases.is_locked(cell)):
                    with outcome.recording(), outcome.stage("base"):
                        bases.lock(cell)
        return outcomes

    def _in_order(self, cell: CellStages) -> Iterator[str]:
        """Take one cell through, pausing after each stage with its name."""
        options = self._options
        cell.lock(options.upgrade)
        yield "lock"
        cell.render()
        yield "render"
        cell.gather(options.warm)
        if options.until == "tag" and not options.no_cache and cell.tag_what_was_released():
            return
        if options.until in ("smoke", "tag"):
            cell.require_a_way_to(options.runner)
        cell.build()
        yield "build"
        try:
            yield from self._warm_and_test(cell, options.warm)
        except GateError as error:
            if not (error.missed_the_cache and cell.could_warm_on_the_card(options.warm)):
                raise
            cell.outcome.note(
                f"the card disagrees with the null device, so it warms again: {error}"
            )
            yield from self._warm_and_test(cell, "auto")
        cell.tag()
        yield "tag"

    def _warm_and_test(self, cell: CellStages, mode: targets.Mode) -> Iterator[str]:
        cell.warm(mode, or_verify=self._options.until != "warm")
        yield "warm"
        cell.verify()
        yield "verify"
        cell.smoke(self._options.runner)
        yield "smoke"

    def stale_files(self) -> list[Path]:
        """What `render` would change. Needs no network and no engine."""
        stale = []
        for cell in self._plan.cells:
            dockerfile = dockerfile_path(self._plan, cell)
            if not (lock := self._locker.current(cell)):
                stale.append(self._locker.path(cell))
            elif not holds(dockerfile, render.dockerfile(cell, lock)):
                stale.append(dockerfile)
        return stale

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
            self._publisher.require_writable()
