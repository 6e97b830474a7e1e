"""Runs a workload's own command line, and judges what it compiled."""

from __future__ import annotations

import math
import re
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from imgbuild_pod import counters
from imgbuild_pod.manifest import Run
from imgbuild_pod.process import Finished, execute, shell
from imgbuild_pod.report import Check

COMPILED = {".so", ".o", ".gch", ".cubin", ".ptx"}
LOSS = r"""(?i)loss['"]?\s*[:=]?\s*(?:tensor\()?([-+]?(?:nan|inf|\d*\.?\d+(?:e[-+]?\d+)?))\b"""


@dataclass(frozen=True)
class Trial:
    """What one execution of a run did."""

    run: Run
    finished: Finished
    reports: list[dict[str, int] | None]
    compiled: list[str]

    def count(self, kind: str) -> int:
        return sum(report[kind] for report in self.reports if report)

    def breakage(self) -> str | None:
        """Why this trial says nothing about the cache, if it doesn't."""
        if self.finished.failure:
            return self.finished.failure
        if None in self.reports:
            return (
                "ended without leaving a cache report. "
                "Each process that compiles must exit normally, not through os._exit or a signal"
            )
        if not self.count("hit") + self.count("miss"):
            return "never used torch.compile on a graph that can be cached, so nothing can be warm"
        return None

    def coldness(self) -> str | None:
        """What was compiled. The counters alone won't do: they show a hit when only .so's lack."""
        if self.count("miss"):
            graphs = self.count("hit") + self.count("miss")
            return f"missed the cache for {self.count('miss')} of {graphs} graphs"
        if self.compiled:
            return f"hit every graph, yet compiled {len(self.compiled)} files: {self.compiled[0]}"
        return None

    def losses(self) -> list[str]:
        pattern = re.compile(self.run.loss_pattern or LOSS)
        return [loss for line in self.finished.lines for loss in pattern.findall(line)]

    def divergence(self) -> str | None:
        losses = self.losses()
        if self.run.loss_pattern and not losses:
            return f"printed no loss that matches {self.run.loss_pattern}"
        return next((f"printed a loss of {loss}" for loss in losses if not _finite(loss)), None)

    def check(self, fault: str | None) -> Check:
        check_id = f"workload:{self.run.id}"
        if fault:
            return self.finished.as_failed_check(check_id, f"`{self.run.command}` {fault}")
        hits, losses = self.count("hit"), self.losses()
        loss = f"last loss {losses[-1]}" if losses else "it printed no loss to check"
        message = f"{hits} graphs hit and nothing was compiled; {loss}"
        return Check(check_id, "pass", message, self.finished.seconds, graphs=hits)


def attempt(run: Run, folder: str, cache: Path, env: Mapping[str, str], prepare: bool) -> Trial:
    """Execute `run` in `folder`, with `env` and nothing of this process's environment."""
    before = _compiled_files(cache)
    env = {"PYTHONUNBUFFERED": "1", **env, **run.env}  # or a hang would swallow its last lines
    if prepare and run.prepare:
        prepared = execute(shell(run.prepare), run.timeout, folder, env)
        if prepared.failure:
            failure = f"could not start: `{run.prepare}` {prepared.failure}"
            return Trial(run, Finished(prepared.lines, prepared.seconds, failure), [], [])
    with tempfile.TemporaryDirectory() as reports:
        env[counters.VARIABLE] = reports
        finished = execute(shell(run.command), run.timeout, folder, env)
        compiled = sorted(name for name, _ in _compiled_files(cache) - before)
        return Trial(run, finished, counters.collect(reports), compiled)


def _compiled_files(cache: Path) -> set[tuple[str, int]]:
    files = (path for path in cache.rglob("*") if path.suffix in COMPILED)
    return {(str(path.relative_to(cache)), path.stat().st_mtime_ns) for path in files}


def _finite(number: str) -> bool:
    try:
        return math.isfinite(float(number))
    except ValueError:
        return False
