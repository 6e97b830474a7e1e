"""Fills the cache by running a workload until it adds nothing, and packs the result."""

from __future__ import annotations

import re
import shutil
import tarfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from imgbuild_pod.checks.trial import Trial, attempt
from imgbuild_pod.layout import NULL_CARD, SYSTEM_PATH
from imgbuild_pod.manifest import Run
from imgbuild_pod.report import Check

# One pass compiles and the next confirms. Graphs that bypass the AOT cache can need a third.
MOST_PASSES = 4

_PORTABLE_COMPILER = """#!/bin/bash
exec {compiler} "${{@/#-march=native/-march=x86-64}}"
"""
# As Inductor records them in each kernel that it writes.
_TIMED_CHOICES = re.compile(rb"'(max_autotune\w*|coordinate_descent_tuning)': True")


def warm(run: Run, folder: str, cache: Path, env: Mapping[str, str]) -> Check:
    """At the largest batch that fits, if `run` leaves that open."""
    for candidate in (run, *run.smaller):
        _empty(cache)
        trial = _pass(1, candidate, folder, cache, env, prepare=candidate is run)
        if not trial.ran_out_of_memory():
            break
    else:
        return trial.check(f"doesn't fit in the memory of {_card(env)}{_even_so(candidate)}")
    if candidate is not run and not run.shrinks and not trial.breakage():
        return replace(trial, run=run).check(
            f"doesn't fit in the memory of {_card(env)}. "
            f"The largest batch that does is --device-batch-size={candidate.batch_size}",
            quoting=False,
        )

    for number in range(2, MOST_PASSES + 1):
        if fault := _fake_tuning(cache, env) or trial.breakage():
            return trial.check(fault)
        trial = _pass(number, candidate, folder, cache, env, prepare=False)
        if not trial.coldness():
            return trial.check(trial.breakage())
    return trial.check(
        f"still {trial.coldness()} on pass {MOST_PASSES}. Its graphs change from run to run, "
        "or it chooses its own cache folder"
    )


def _pass(
    number: int, run: Run, folder: str, cache: Path, env: Mapping[str, str], prepare: bool
) -> Trial:
    print(f"imgbuild: pass {number} of `{run.command}`", flush=True)
    trial = attempt(run, folder, cache, env, prepare)
    if NULL_CARD in env:  # the real card tunes for itself, which compiles nothing
        for winner in cache.rglob("*.best_config"):
            winner.unlink()
        for timings in cache.glob("*/inductor/cache"):
            shutil.rmtree(timings)
    return trial


def _fake_tuning(cache: Path, env: Mapping[str, str]) -> str | None:
    for kernel in cache.rglob("*.py") if NULL_CARD in env else ():
        if found := _TIMED_CHOICES.search(kernel.read_bytes()):
            return (
                f"uses {found[1].decode()}, as `max-autotune` does, which picks kernels by their "
                "speed. The null device's timings are fake: use `--warm device`"
            )
    return None


def _empty(cache: Path) -> None:
    for folder in cache.iterdir():
        shutil.rmtree(folder)


def _card(env: Mapping[str, str]) -> str:
    return f"{env[NULL_CARD]}, less a margin for the estimate" if NULL_CARD in env else "the card"


def _even_so(smallest: Run) -> str:
    return f", even at a batch of {smallest.batch_size}" if smallest.batch_size else ""


def portable_compiler(folder: Path) -> dict[str, str]:
    """An environment whose g++ reads -march=native as any x86-64.

    GPU graphs have small CPU kernels too, and a card's cache must serve whichever processor the
    card is rented with. Vector instructions are asked for by flags of their own, which torch
    does put in the key.
    """
    wrapper = folder / "g++"
    wrapper.write_text(_PORTABLE_COMPILER.format(compiler=shutil.which("g++")))
    wrapper.chmod(0o755)
    return {"PATH": f"{folder}:{SYSTEM_PATH}"}


def pack(cache: Path, archive: str) -> None:
    """Writable by anyone: under another user, a miss in a read-only cache is a crash."""

    def shared(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
        if member.name.endswith(".lock"):
            return None
        member.mode = 0o777 if member.mode & 0o100 else 0o666
        return member

    with tarfile.open(archive, "w") as tar:
        for folder in sorted(cache.iterdir()):
            tar.add(folder, folder.name, filter=shared)
