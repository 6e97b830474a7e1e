"""Runs a workload uncompiled, so that what it lacks shows before the long compile."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from imgbuild_pod.checks.lacks import what_it_lacked
from imgbuild_pod.checks.trial import UNCOMPILED, attempt
from imgbuild_pod.manifest import Run
from imgbuild_pod.report import Check

LONGEST = 300  # seconds. What it needs, it has asked for by then


def run_uncompiled(run: Run, folder: str, cache: Path, env: Mapping[str, str]) -> Check:
    """Any other failure may come of not compiling, or of the null device, so warming judges it."""
    brief = replace(run, timeout=min(run.timeout, LONGEST))
    finished = attempt(brief, folder, cache, {**env, **UNCOMPILED}, prepare=True).finished
    check_id = f"preflight:{run.id}"
    if finished.failure and (lack := what_it_lacked(finished.lines)):
        return finished.as_failed_check(check_id, f"`{run.command}` {finished.failure}. {lack}")
    ending = finished.failure or "succeeded"
    return Check(check_id, "pass", f"uncompiled, it lacked nothing and {ending}", finished.seconds)
