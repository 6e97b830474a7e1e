"""Brings a cell's lock up to date, resolving again only the parts whose settings changed."""

from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from imgbuild.files import fingerprint
from imgbuild.lock import conda, wheels
from imgbuild.lock.dependencies import Needs, applies, read_needs
from imgbuild.lock.formats import CellLock, Commit, CondaPackage, LockedFile, read_lock, write_lock
from imgbuild.lock.network import redacted
from imgbuild.lock.sources import Sources
from imgbuild.lock.store import Store
from imgbuild.matrix.cell import Cell, Plan, Workload


@dataclass(frozen=True)
class _Wheels:
    requested: list[str]
    notes: list[str]
    files: list[LockedFile]


class Locker:
    def __init__(self, plan: Plan, sources: Sources, store: Store) -> None:
        self._plan = plan
        self._sources = sources
        self._store = store
        # Cells that differ only in arch must get the same files, or they would share no layers.
        self._conda: dict[str, list[CondaPackage]] = {}
        self._wheels: dict[str, _Wheels] = {}

    def path(self, cell: Cell) -> Path:
        return self._plan.images / cell.id / "lock.json"

    def current(self, cell: Cell) -> CellLock | None:
        """The cell's lock, if it answers today's settings. Needs no network."""
        lock = read_lock(self.path(cell), CellLock)
        wanted = {w.name: _commit_inputs(w) for w in cell.workloads if w.ref}
        if (
            lock
            and {name: locked.inputs for name, locked in lock.commits.items()} == wanted
            and lock.conda_inputs == _conda_inputs(cell)
            and lock.wheel_inputs == self._wheel_inputs(cell, lock.commits)
        ):
            return lock
        return None

    def lock(self, cell: Cell, upgrade: bool = False) -> CellLock:
        old = None if upgrade else read_lock(self.path(cell), CellLock)
        commits = {w.name: self._commit(w, w.ref, old) for w in cell.workloads if w.ref}
        conda_inputs, wheel_inputs = _conda_inputs(cell), self._wheel_inputs(cell, commits)

        if old and old.wheel_inputs == wheel_inputs:
            self._wheels[wheel_inputs] = _Wheels(old.requested, old.notes, old.wheels)
        elif wheel_inputs not in self._wheels:
            self._wheels[wheel_inputs] = self._resolve_wheels(cell, commits, old)
        if old and old.conda_inputs == conda_inputs:
            self._conda[conda_inputs] = old.conda
        elif conda_inputs not in self._conda:
            self._conda[conda_inputs] = conda.resolve(cell.stack.python)

        resolved = self._wheels[wheel_inputs]
        lock = CellLock(
            commits=commits,
            conda_inputs=conda_inputs,
            conda=self._conda[conda_inputs],
            wheel_inputs=wheel_inputs,
            exclude_newer=cell.exclude_newer,
            requested=resolved.requested,
            notes=resolved.notes,
            wheels=resolved.files,
        )
        write_lock(self.path(cell), lock)
        return lock

    def archives(self, cell: Cell, lock: CellLock) -> dict[str, str]:
        return {w.name: self._archive(w, lock.commits) for w in cell.workloads}

    def _archive(self, workload: Workload, commits: dict[str, Commit]) -> str:
        return self._sources.archive(
            workload, commits[workload.name].commit if workload.ref else None
        )

    def _commit(self, workload: Workload, ref: str, old: CellLock | None) -> Commit:
        inputs, locked = _commit_inputs(workload), old.commits.get(workload.name) if old else None
        if locked and locked.inputs == inputs:
            return locked
        return Commit(inputs=inputs, commit=self._sources.commit(workload, ref))

    def _needs(self, cell: Cell, workload: Workload, commits: dict[str, Commit]) -> Needs:
        archive = self._store.path(self._archive(workload, commits))
        return read_needs(workload.name, archive, cell.stack)

    def _wheel_inputs(self, cell: Cell, commits: dict[str, Commit]) -> str:
        # A commit stands for its needs, so that checking a lock never fetches a repository.
        workloads = {
            w.name: commits[w.name].commit if w.ref else self._needs(cell, w, commits)
            for w in cell.workloads
        }
        stack = (cell.stack.python, cell.torch_requirement)
        return fingerprint(stack, sorted(cell.packages), cell.exclude_newer, workloads)

    def _resolve_wheels(
        self, cell: Cell, commits: dict[str, Commit], old: CellLock | None
    ) -> _Wheels:
        needs = {w.name: self._needs(cell, w, commits) for w in cell.workloads}
        asked = [*cell.packages, *(line for need in needs.values() for line in need.requirements)]
        # A new date is a wish for that day's versions. Otherwise, what was locked stays.
        kept = old.wheels if old and old.exclude_newer == cell.exclude_newer else []
        preferred = {wheel.name: wheel.version for wheel in kept}
        for need in needs.values():
            preferred |= need.pins
        files = wheels.resolve(cell, asked, [f"{name}=={v}" for name, v in preferred.items()])

        notes = [note for need in needs.values() for note in need.notes]
        notes += [
            f"{workload} locks {file.name} {need.pins[file.name]}, "
            f"which doesn't fit this cell; it gets {file.version}."
            for workload, need in needs.items()
            for file in files
            if need.pins.get(file.name, file.version) != file.version
        ]
        wanted = [r for r in map(Requirement, asked) if applies(r.marker, cell.stack)]
        requested = {"torch", *(canonicalize_name(requirement.name) for requirement in wanted)}
        return _Wheels(sorted(requested), notes, files)


def _commit_inputs(workload: Workload) -> str:
    return fingerprint(redacted(workload.source), workload.ref)


def _conda_inputs(cell: Cell) -> str:
    return fingerprint(cell.stack.python)
