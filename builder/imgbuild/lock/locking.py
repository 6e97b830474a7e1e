"""Brings a cell's lock up to date, resolving again only the parts whose settings changed."""

import contextlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from imgbuild.errors import InputError
from imgbuild.files import fingerprint
from imgbuild.lock import conda, flash_attn, wheels
from imgbuild.lock.dependencies import Needs, applies, read_needs
from imgbuild.lock.formats import (
    CellLock,
    Commit,
    LockedFile,
    ReadyWheel,
    Source,
    Toolchain,
    read_lock,
    write_lock,
)
from imgbuild.lock.network import redacted
from imgbuild.lock.sources import Sources
from imgbuild.lock.store import Store
from imgbuild.matrix.cell import Cell, FlashAttnBuild, Plan, Workload


@dataclass(frozen=True)
class _Resolved:
    requested: list[str]
    notes: list[str]
    wheels: list[LockedFile]


class Locker:
    def __init__(self, plan: Plan, sources: Sources, store: Store, upgrade: bool) -> None:
        self._plan = plan
        self._sources = sources
        self._store = store
        self._upgrade = upgrade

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
            and (lock.flash_attn and lock.flash_attn.inputs) == flash_attn.inputs(cell)
            and (lock.toolchain and lock.toolchain.inputs) == _toolchain_inputs(cell)
        ):
            return lock
        return None

    def lock(self, cell: Cell) -> tuple[CellLock, bool]:
        """The cell's lock, and whether it was already there."""
        if not self._upgrade and (current := self.current(cell)):
            return current, True
        old = None if self._upgrade else read_lock(self.path(cell), CellLock)
        commits = {w.name: self._commit(w, w.ref, old) for w in cell.workloads if w.ref}
        conda_inputs, wheel_inputs = _conda_inputs(cell), self._wheel_inputs(cell, commits)

        # Cells that differ only in arch must get the same files, or they would share no layers.
        known = [old, *self._siblings] if old else self._siblings
        same_wheels = next((k for k in known if k.wheel_inputs == wheel_inputs), None)
        same_python = next((k for k in known if k.conda_inputs == conda_inputs), None)
        resolved = same_wheels or self._resolve_wheels(cell, commits, old)
        lock = CellLock(
            commits=commits,
            conda_inputs=conda_inputs,
            conda=same_python.conda if same_python else conda.resolve(cell.stack.python),
            wheel_inputs=wheel_inputs,
            exclude_newer=cell.exclude_newer,
            requested=resolved.requested,
            notes=resolved.notes,
            wheels=resolved.wheels,
            flash_attn=self._flash_attn(cell, known),
            toolchain=_toolchain(cell, known),
        )
        write_lock(self.path(cell), lock)
        self._siblings.append(lock)
        return lock, False

    def archives(self, cell: Cell, lock: CellLock) -> dict[str, str]:
        return {w.name: self._archive(w, lock.commits) for w in cell.workloads}

    @cached_property
    def _siblings(self) -> list[CellLock]:
        found = []
        for path in [] if self._upgrade else sorted(self._plan.images.glob("*/lock.json")):
            with contextlib.suppress(InputError):  # a damaged lock is its own cell's affair
                found.append(read_lock(path, CellLock))
        return [lock for lock in found if lock]

    def _archive(self, workload: Workload, commits: dict[str, Commit]) -> str:
        return self._sources.archive(
            workload, commits[workload.name].commit if workload.ref else None
        )

    def _commit(self, workload: Workload, ref: str, old: CellLock | None) -> Commit:
        inputs, locked = _commit_inputs(workload), old.commits.get(workload.name) if old else None
        if locked and locked.inputs == inputs:
            return locked
        return Commit(inputs=inputs, commit=self._sources.commit(workload, ref))

    def _flash_attn(self, cell: Cell, known: list[CellLock]) -> Source | ReadyWheel | None:
        if not (inputs := flash_attn.inputs(cell)):
            return None
        same = (k.flash_attn for k in known if k.flash_attn and k.flash_attn.inputs == inputs)
        return next(same, None) or flash_attn.resolve(cell, inputs, self._store)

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
        return fingerprint(stack, sorted(_packages(cell)), cell.exclude_newer, workloads)

    def _resolve_wheels(
        self, cell: Cell, commits: dict[str, Commit], old: CellLock | None
    ) -> _Resolved:
        needs = {w.name: self._needs(cell, w, commits) for w in cell.workloads}
        asked = [
            *sorted(_packages(cell)),
            *(line for need in needs.values() for line in need.requirements),
        ]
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
        return _Resolved(sorted(requested), notes, files)


def _packages(cell: Cell) -> set[str]:
    return {*cell.packages, *(flash_attn.RUNS_WITH if cell.flash_attn else ())}


def _toolchain(cell: Cell, known: list[CellLock]) -> Toolchain | None:
    if not (cell.stack.cuda and (inputs := _toolchain_inputs(cell))):
        return None
    same = (k.toolchain for k in known if k.toolchain and k.toolchain.inputs == inputs)
    return next(same, None) or Toolchain(
        inputs=inputs, packages=conda.resolve_toolchain(cell.stack.cuda)
    )


def _toolchain_inputs(cell: Cell) -> str | None:
    return fingerprint(cell.stack.cuda) if isinstance(cell.flash_attn, FlashAttnBuild) else None


def _commit_inputs(workload: Workload) -> str:
    return fingerprint(redacted(workload.source), workload.ref)


def _conda_inputs(cell: Cell) -> str:
    return fingerprint(cell.stack.python)
