"""Runs a workload's own command line, and judges what it compiled."""

from __future__ import annotations

import math
import re
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from imgbuild_pod.inductor import counters, keys
from imgbuild_pod.layout import NULL_CARD
from imgbuild_pod.manifest import Run
from imgbuild_pod.report import Check
from imgbuild_pod.system import mounts
from imgbuild_pod.system.process import Finished, execute, shell

COMPILED = {".so", ".o", ".gch", ".cubin", ".ptx"}
LOSS = r"""(?i)loss['"]?\s*[:=]?\s*(?:tensor\()?([-+]?(?:nan|inf|\d*\.?\d+(?:e[-+]?\d+)?))\b"""
_ON_THE_NULL_DEVICE = (
    " on the null device, where every value is garbage and there is no cuDNN. "
    "If it works on the real card, warm there, with `--warm device`"
)


@dataclass(frozen=True)
class Trial:
    """What one execution of a run did."""

    run: Run
    finished: Finished
    reports: list[dict[str, Any] | None]
    compiled: list[str]
    key_differences: list[str] = field(default_factory=list)
    on_null_device: bool = False

    def count(self, kind: str) -> int:
        return sum(report[kind] for report in self.reports if report)

    def breakage(self) -> str | None:
        """Why this trial says nothing about the cache, if it doesn't."""
        if self.finished.failure:
            return self.finished.failure + (_ON_THE_NULL_DEVICE if self.on_null_device else "")
        if None in self.reports:
            return (
                "ended without leaving a cache report. "
                "Each process that compiles must exit normally, not through os._exit or a signal"
            )
        if not self.count("hit") + self.count("miss"):
            return "never used torch.compile on a graph that can be cached, so nothing can be warm"
        if len(self.reports) < self.run.gpu_count:
            return (
                f"compiled in {len(self.reports)} of {self.run.gpu_count} ranks. "
                "Start one for each GPU, as `torchrun --standalone --nproc-per-node=gpu` does"
            )
        backends = {report.get("attention", "sdpa") for report in self.reports if report}
        if self.run.attention and backends != {self.run.attention}:
            return f"used {' and '.join(sorted(backends))} for attention, not {self.run.attention}"
        return None

    def ran_out_of_memory(self) -> bool:
        lines = self.finished.lines if self.finished.failure else []
        return any("CUDA out of memory" in line for line in lines)

    def coldness(self) -> str | None:
        """What was compiled. The counters alone won't do: they show a hit when only .so's lack."""
        if self.count("miss"):
            graphs = self.count("hit") + self.count("miss")
            why = (
                f". In their keys, {'; '.join(self.key_differences)}"
                if self.key_differences
                else ""
            )
            return f"missed the cache for {self.count('miss')} of {graphs} graphs{why}"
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

    def check(self, fault: str | None, quoting: bool = True) -> Check:
        check_id = f"workload:{self.run.id}"
        if fault:
            failed = self.finished.as_failed_check(check_id, f"`{self.run.command}` {fault}")
            output = failed.output if quoting else []
            return replace(failed, output=output, missed_cache=fault == self.coldness())
        hits, losses = self.count("hit"), self.losses()
        loss = f"last loss {losses[-1]}" if losses else "it printed no loss to check"
        values = "the null device computes no loss" if self.on_null_device else loss
        peak = max(report.get("peak", 0) for report in self.reports if report)
        return Check(
            check_id,
            "pass",
            f"{hits} graphs hit and nothing was compiled; {values}",
            self.finished.seconds,
            graphs=hits,
            command=self.run.command,
            figures={"peak_mib": round(peak / 2**20)} if peak else {},
        )


def attempt(run: Run, folder: str, cache: Path, env: Mapping[str, str], prepare: bool) -> Trial:
    """Execute `run` in `folder`, with `env` and nothing of this process's environment."""
    before, baked = _compiled_files(cache), keys.entries(cache)
    env = environment(run, env)
    if prepare and run.prepare:
        prepared = execute(shell(run.prepare), run.timeout, folder, env)
        if prepared.failure:
            failure = f"could not start: `{run.prepare}` {prepared.failure}"
            return Trial(run, Finished(prepared.lines, prepared.seconds, failure), [], [])
    with tempfile.TemporaryDirectory() as reports:
        env[counters.VARIABLE] = reports
        finished = execute(shell(run.command), run.timeout, folder, env)
        compiled = sorted(name for name, _ in _compiled_files(cache) - before)
        differences = keys.differences(keys.entries(cache) - baked, baked)
        return Trial(
            run, finished, counters.collect(reports), compiled, differences, NULL_CARD in env
        )


def environment(run: Run, env: Mapping[str, str]) -> dict[str, str]:
    return {
        "PYTHONUNBUFFERED": "1",  # or a hang would swallow its last lines
        mounts.VOLUME: "none",  # what another pod compiled must not pass for baked
        **env,
        **run.env,
    }


def _compiled_files(cache: Path) -> set[tuple[str, int]]:
    files = (path for path in cache.rglob("*") if path.suffix in COMPILED)
    return {(str(path.relative_to(cache)), path.stat().st_mtime_ns) for path in files}


def _finite(number: str) -> bool:
    try:
        return math.isfinite(float(number))
    except ValueError:
        return False
