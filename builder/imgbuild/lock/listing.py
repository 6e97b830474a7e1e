"""Asks the indexes which files they have for exact versions."""

import contextlib
import time
from collections.abc import Sequence
from typing import Any

import tomli

from imgbuild.errors import CellError, MachineError
from imgbuild.lock.uv import Resolver

Package = dict[str, Any]  # an entry of a pylock.toml

PAUSES = (2, 8, 20)  # seconds


def packages(
    resolver: Resolver, pins: dict[str, str], options: Sequence[str] = ()
) -> list[Package]:
    if not pins:
        return []
    exact = [f"{name}==={version}" for name, version in pins.items()]
    listed = resolver.unbounded.compile(exact, ["--no-deps", *options], "pylock.toml")
    return list(tomli.loads(listed)["packages"])


def just_chosen(
    resolver: Resolver, pins: dict[str, str], options: Sequence[str] = ()
) -> list[Package]:
    """For versions that the indexes offered a moment ago, so that their absence is no conflict.

    While a release spreads over an index's servers, one answer can have it and the next not.
    """
    with contextlib.suppress(CellError):
        return packages(resolver, pins, options)
    for pause in PAUSES:
        resolver.tick(f"an index has stopped listing a version, so asking again in {pause} s")
        time.sleep(pause)
        try:
            return packages(resolver, pins, [*options, "--refresh"])
        except CellError as error:
            refusal = error
    raise MachineError(
        "a package index offered a version and then stopped listing it. That can happen in "
        f"the first minutes of a release, so try again.\n{refusal}"
    )
