"""Gives a program's random numbers a fixed start, so that two of its runs can be compared.

A program that seeds itself does so later, and wins.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from types import ModuleType

from imgbuild_pod.importing import around_import


def install(seed: int) -> None:
    seed += int(os.environ.get("RANK") or 0)

    def seed_torch(module: ModuleType) -> None:
        # `manual_seed` would import more of torch, and sooner than the program does.
        module.default_generator.manual_seed(seed)
        module.cuda.manual_seed_all(seed)

    _once_imported("random", lambda module: module.seed(seed))
    _once_imported("numpy.random", lambda module: module.seed(seed))
    _once_imported("torch", seed_torch)


def _once_imported(name: str, action: Callable[[ModuleType], None]) -> None:
    def then(module: ModuleType, execute: Callable[[], None]) -> None:
        execute()
        action(module)

    if name in sys.modules:
        action(sys.modules[name])
    else:
        around_import(name, then)
