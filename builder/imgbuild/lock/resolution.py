"""Chooses a version of each of a cell's packages, and which of them must be built from source."""

import contextlib
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from imgbuild.errors import CellError, MachineError
from imgbuild.lock import sdists, torch_ties, wheels
from imgbuild.lock.download import fetch
from imgbuild.lock.formats import LockedFile
from imgbuild.lock.uv import WHEELS_ONLY, Resolver
from imgbuild.lock.wheels import TOOLS
from imgbuild.matrix.cell import Cell
from imgbuild.progress import Progress
from imgbuild.store import Store

_HAS_NO_WHEEL = re.compile(r"Wheels are required for `([\w.-]+)`")


@dataclass(frozen=True)
class Resolution:
    wheels: list[LockedFile]
    sdists: list[LockedFile]


def resolve(
    cell: Cell,
    requirements: list[str],
    checkouts: dict[str, Path],
    preferred: Iterable[str],
    store: Store,
) -> Resolution:
    """`checkouts` has the folder of each requirement that is given by a git URL."""
    return _Search(cell, requirements, checkouts, list(preferred), store).resolution()


def dated(cell: Cell) -> list[str]:
    """torch is named outright, and the installers are not part of the user's stack."""
    if not cell.exclude_newer:
        return []
    exempt = (f"--exclude-newer-package={name}=false" for name in ("torch", *TOOLS))
    return [f"--exclude-newer={cell.exclude_newer}T23:59:59Z", *exempt]


class _Search:
    def __init__(
        self,
        cell: Cell,
        requirements: list[str],
        checkouts: dict[str, Path],
        preferred: list[str],
        store: Store,
    ) -> None:
        self._cell = cell
        self._preferred = preferred
        self._store = store
        self._resolver = _resolver_with(cell, [cell.torch_requirement])
        parsed = [Requirement(line) for line in requirements]
        for requirement in parsed:
            if requirement.url:
                requirement.url = checkouts[canonicalize_name(requirement.name)].as_uri()
        self._asked = [cell.torch_requirement, *TOOLS, *map(str, parsed)]
        self._released = [
            str(r) for r in parsed if canonicalize_name(r.name) not in ("torch", *checkouts)
        ]
        self._from_source = {*checkouts, *cell.build_env}

    def resolution(self) -> Resolution:
        try:
            newest = self._newest()
            self._take_from_source_what_has_no_wheel(newest)
            pins = self._pins(self._asked, self._preferred)
            if self._was_held_back_for_a_wheel(pins, newest):
                pins = self._pins(self._asked, self._preferred)
            if self._cell.exclude_newer and (lost := self._unheeded(pins)):
                self._preferred = [pin for pin in self._preferred if pin not in lost]
                pins = self._pins(self._asked, self._preferred)
            if builds := torch_ties.matching_builds(pins):
                self._resolver = _resolver_with(
                    self._cell, [self._cell.torch_requirement, *builds], self._resolver
                )
                pins = self._pins([*self._asked, *builds], self._preferred)
        except CellError as error:
            if pinned := torch_ties.pinned_torch(str(error), self._cell.stack.torch):
                raise torch_ties.conflict(self._cell, *pinned) from None
            torch = self._cell.stack.torch
            raise CellError(f"these packages can't be had with torch {torch}:\n{error}") from None
        self._refuse_relics(pins, newest)

        ready = {name: version for name, version in pins.items() if name not in self._from_source}
        return Resolution(
            wheels.best(self._resolver, ready),
            [self._sdist(name, pins[name]) for name in sorted(pins.keys() - ready.keys())],
        )

    def _newest(self) -> dict[str, str]:
        options = ["--no-deps", *dated(self._cell)]
        return self._resolver.pins(self._released, options) if self._released else {}

    def _unheeded(self, pins: dict[str, str]) -> set[str]:
        """uv drops a preferred version for good if the first index that has it gives no date."""
        wishes = (pin.partition("==") for pin in self._preferred)
        return {f"{name}=={wish}" for name, _, wish in wishes if pins.get(name, wish) != wish}

    def _take_from_source_what_has_no_wheel(self, newest: dict[str, str]) -> None:
        """Held to wheels, the resolver would quietly go back years to find one."""
        self._from_source |= wheels.without_a_wheel(self._resolver, newest)
        for name in sorted(self._from_source & newest.keys()):
            # Or uv would run its setup.py here, where there is no torch for that to import.
            sdist = self._sdist(name, newest[name])
            declared = sdists.declared(self._store.path(sdist.sha256), name)
            if declared.requirements is not None:
                told = (name, newest[name], declared.requirements, declared.extras)
                self._resolver = replace(self._resolver, metadata=(*self._resolver.metadata, told))

    def _was_held_back_for_a_wheel(self, pins: dict[str, str], newest: dict[str, str]) -> bool:
        """The same can happen for the sake of a dependency, as with hydra and antlr4."""
        before = len(self._from_source)
        for name in (name for name in newest if pins.get(name) != newest[name]):
            self._refusal(f"{name}=={newest[name]}", self._cell.torch_requirement)
        return len(self._from_source) > before

    def _refuse_relics(self, pins: dict[str, str], newest: dict[str, str]) -> None:
        """With no vLLM for this torch, the resolver takes one from before vLLM pinned any."""
        for name in (name for name in newest if pins.get(name, newest[name]) != newest[name]):
            refusal = self._refusal(f"{name}=={newest[name]}", self._cell.torch_requirement)
            pinned = torch_ties.pinned_torch(refusal, self._cell.stack.torch)
            no_torch = "torch<0.1"
            if pinned and not torch_ties.pinned_torch(
                self._refusal(f"{name}=={pins[name]}", no_torch)
            ):
                raise torch_ties.conflict(self._cell, *pinned)

    def _refusal(self, *requirements: str) -> str:
        try:
            self._pins(requirements)
        except CellError as error:
            return str(error)
        return ""

    def _pins(self, requirements: Iterable[str], preferred: Iterable[str] = ()) -> dict[str, str]:
        """Only what has no wheel may come from source, and uv names one such at a time."""
        while True:
            from_source = (f"--no-binary={name}" for name in sorted(self._from_source))
            options = [WHEELS_ONLY, *from_source, *dated(self._cell)]
            try:
                return self._resolver.pins(requirements, options, preferred)
            except CellError as error:
                more = set(_HAS_NO_WHEEL.findall(str(error))) - self._from_source
                if not more:
                    raise
                self._from_source |= more

    def _sdist(self, name: str, version: str) -> LockedFile:
        python = self._cell.stack.python
        sdist = wheels.resolve_source(python, name, version)
        fetch([sdist], partial(wheels.locate_sources, python), self._store, Progress())
        return sdist


def _resolver_with(cell: Cell, builds: list[str], start: Resolver | None = None) -> Resolver:
    """The user's own indexes and wheel folders if they have these, and else PyTorch's."""
    usual = replace(start or Resolver(cell.stack.python), torch_index=None)
    with contextlib.suppress(CellError):
        usual.pins(builds, ["--no-deps", WHEELS_ONLY])
        return usual
    special = replace(usual, torch_index=cell.stack.build)
    try:
        special.pins(builds, ["--no-deps", WHEELS_ONLY])
    except (CellError, MachineError) as error:
        raise MachineError(
            f"none of pip's indexes has {builds[-1]} for Python {cell.stack.python}, "
            "and PyTorch's own did not supply it. Put the wheel in a folder, and name that in "
            f"PIP_FIND_LINKS.\n{error}"
        ) from None
    return special
