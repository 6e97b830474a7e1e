"""Locks a cell's Python packages to one wheel each, and finds those wheels again."""

import contextlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import tomli
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name, parse_wheel_filename

from imgbuild.errors import CellError, MachineError
from imgbuild.lock import network
from imgbuild.lock.formats import LockedFile
from imgbuild.lock.uv import Resolver
from imgbuild.matrix.cell import Cell, Stack
from imgbuild.matrix.platform import wheel_tags
from imgbuild.matrix.values import not_yet

TOOLS = ("pip", "uv")
_WHEELS_ONLY = "--only-binary=:all:"


@dataclass(frozen=True)
class _Offer:
    name: str
    version: str
    file: str
    sha256: str | None
    url: str


def resolve(cell: Cell, requirements: list[str], preferred: Iterable[str]) -> list[LockedFile]:
    resolver = _resolver_with_torch(cell)
    dated = [f"--exclude-newer={cell.exclude_newer}T23:59:59Z"] if cell.exclude_newer else []
    if dated:  # torch is named outright, and the installers are not part of the user's stack
        dated += [f"--exclude-newer-package={name}=false" for name in ("torch", *TOOLS)]
    try:
        _refuse_source_only(resolver, cell.packages, dated)
        pins = resolver.pins(
            [cell.torch_requirement, *TOOLS, *requirements], [_WHEELS_ONLY, *dated], preferred
        )
    except CellError as error:
        raise CellError(
            f"these packages can't be had with torch {cell.stack.torch}:\n{error}"
        ) from None

    return _best_wheels(resolver, pins)


def resolve_apart(python: str, requirements: Iterable[str]) -> list[LockedFile]:
    """Wheels for a build to use, which need not agree with the cell's."""
    resolver = Resolver(python)
    return _best_wheels(resolver, resolver.pins(requirements, [_WHEELS_ONLY]))


def _best_wheels(resolver: Resolver, pins: dict[str, str]) -> list[LockedFile]:
    rank = {tag: place for place, tag in enumerate(dict.fromkeys(wheel_tags(resolver.python)))}

    def preference(offer: _Offer) -> int:
        return min(rank.get(tag, len(rank)) for tag in parse_wheel_filename(offer.file)[3])

    offers = sorted(_offers(resolver, pins), key=preference, reverse=True)
    best = {offer.name: offer for offer in offers if preference(offer) < len(rank)}
    wheels = []
    for name, version in sorted(pins.items()):
        if name not in best or not (sha256 := best[name].sha256):
            raise CellError(f"the index has no wheel of {name} {version} with a sha256 to lock.")
        wheels.append(LockedFile(name=name, version=version, file=best[name].file, sha256=sha256))
    return wheels


def resolve_source(python: str, name: str, version: str) -> LockedFile:
    offer = _sdist(python, name, version)
    if not (offer and offer.sha256):
        raise CellError(f"the index has no source of {name} {version} with a sha256 to lock.")
    return LockedFile(name=name, version=version, file=offer.file, sha256=offer.sha256)


def locate_sources(python: str, sources: list[LockedFile]) -> dict[str, list[str]]:
    offers = (_sdist(python, source.name, source.version) for source in sources)
    return {offer.sha256 or "": [_authorised(offer.url)] for offer in offers if offer}


def locate(stack: Stack, wheels: list[LockedFile]) -> dict[str, list[str]]:
    """A lock may have been made with other indexes than this machine's, so each kind is tried."""
    found: dict[str, list[str]] = {}
    unreachable: list[MachineError] = []
    usual = Resolver(stack.python)
    attempts = (
        usual,
        replace(usual, main_index_only=True),
        replace(usual, torch_index=stack.build),
    )
    # uv answers for all or none, so torch's special builds are asked for apart.
    for special in (False, True):
        for resolver in attempts:
            pins = {
                wheel.name: wheel.version
                for wheel in wheels
                if wheel.sha256 not in found and ("+" in wheel.version) == special
            }
            try:
                with contextlib.suppress(CellError):
                    for offer in _offers(resolver, pins):
                        found.setdefault(offer.sha256 or "", []).append(_authorised(offer.url))
            except MachineError as error:
                unreachable.append(error)
    lacking = [wheel.file for wheel in wheels if wheel.sha256 not in found]
    if lacking and unreachable:
        raise MachineError(f"{lacking[0]} was not found, and {unreachable[0]}")
    return found


def _resolver_with_torch(cell: Cell) -> Resolver:
    """The user's own indexes and wheel folders if they have this torch, and else PyTorch's."""
    usual = Resolver(cell.stack.python)
    with contextlib.suppress(CellError):
        usual.pins([cell.torch_requirement], ["--no-deps", _WHEELS_ONLY])
        return usual
    special = replace(usual, torch_index=cell.stack.build)
    try:
        special.pins([cell.torch_requirement], ["--no-deps", _WHEELS_ONLY])
    except (CellError, MachineError) as error:
        raise MachineError(
            f"none of pip's indexes has {cell.torch_requirement} for Python {cell.stack.python}, "
            "and PyTorch's own did not supply it. Put the wheel in a folder, and name that in "
            f"PIP_FIND_LINKS.\n{error}"
        ) from None
    return special


def _refuse_source_only(resolver: Resolver, packages: Iterable[str], dated: list[str]) -> None:
    """Held to wheels, the resolver would quietly go back years to find one, as with deepspeed."""
    asked = [p for p in packages if canonicalize_name(Requirement(p).name) != "torch"]
    if not asked:
        return
    newest = resolver.pins(asked, ["--no-deps", *dated])
    for name, version in resolver.pins(asked, ["--no-deps", _WHEELS_ONLY, *dated]).items():
        if version != newest[name]:
            raise CellError(
                not_yet(
                    f"{name} {newest[name]} has no wheel for this cell, and building from source",
                    f"The last with a wheel is {version}: `{name}=={version}` takes that.",
                )
            )


def _offers(resolver: Resolver, pins: dict[str, str]) -> Iterator[_Offer]:
    if not pins:
        return
    exact = [f"{name}==={version}" for name, version in pins.items()]
    listed = resolver.compile(exact, ["--no-deps", _WHEELS_ONLY], "pylock.toml")
    packages: list[dict[str, Any]] = tomli.loads(listed)["packages"]
    for package in packages:
        for wheel in package.get("wheels", []):
            yield _offer(package, wheel)


def _offer(package: dict[str, Any], entry: dict[str, Any]) -> _Offer:
    url = entry.get("url") or Path(entry["path"]).absolute().as_uri()
    file = entry.get("name") or unquote(urlsplit(url).path.rpartition("/")[2])
    sha256 = entry.get("hashes", {}).get("sha256")
    return _Offer(package["name"], package["version"], file, sha256, url)


def _sdist(python: str, name: str, version: str) -> _Offer | None:
    listed = Resolver(python).compile([f"{name}==={version}"], ["--no-deps"], "pylock.toml")
    (package,) = tomli.loads(listed)["packages"]
    return _offer(package, package["sdist"]) if "sdist" in package else None


def _authorised(url: str) -> str:
    """uv leaves an index's password out of the addresses that it prints."""
    address = urlsplit(url)
    for index in map(
        urlsplit, network.pip_values("index-url") + network.pip_values("extra-index-url")
    ):
        if index.scheme == address.scheme and index.netloc.endswith(f"@{address.netloc}"):
            return address._replace(netloc=index.netloc).geturl()
    return url
