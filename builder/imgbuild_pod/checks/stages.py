"""The checks that make up `warm`, `verify` and `smoke`, in the order in which they run."""

from __future__ import annotations

import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from imgbuild_pod import layout
from imgbuild_pod.checks import warming
from imgbuild_pod.checks.probes import PROBES, VERDICT
from imgbuild_pod.checks.soak import soak
from imgbuild_pod.checks.trial import Trial, attempt
from imgbuild_pod.manifest import Manifest, Run
from imgbuild_pod.report import Check
from imgbuild_pod.system import cards
from imgbuild_pod.system.process import execute, shell

PROBE_TIMEOUT = 600
CACHES = Path(layout.CACHES)


def time_limit(manifest: Manifest, runs: Sequence[Run]) -> int:
    """Each check has a limit of its own. This one is for a container that can't enforce them."""
    return (
        PROBE_TIMEOUT * len(PROBES)
        + manifest.smoke_timeout * len(manifest.smoke_commands)
        + 2 * manifest.train_seconds
        + sum(run.timeout * (warming.MOST_PASSES + 1 + len(run.smaller)) for run in runs)
    )


def warm(manifest: Manifest, runs: list[Run], null: Mapping[str, str]) -> Iterator[Check]:
    """`null` is the environment that loads the null device, or else empty."""
    with tempfile.TemporaryDirectory() as tools:
        env = warming.portable_compiler(Path(tools)) if manifest.is_gpu else {}
        for run in runs:
            yield warming.warm(run, _folder(run), CACHES, {**env, **null})
    warming.pack(CACHES, layout.CACHE_ARCHIVE)


def anywhere(manifest: Manifest) -> list[str]:
    """The probes that need no device."""
    flash_attn = ["flash_attn_binary"] if "flash-attn" in manifest.packages else []
    return ["versions", "imports", "packages", *flash_attn]


def verify(manifest: Manifest, runs: list[Run], null: Mapping[str, str]) -> Iterator[Check]:
    yield from map(probe, anywhere(manifest))
    card = null.get(layout.NULL_CARD) or next(iter(cards.present()), None)
    for trial in _trials([manifest.as_warmed(run, card) for run in runs], null):
        yield trial.check(trial.breakage() or trial.coldness())


def smoke(manifest: Manifest, runs: list[Run]) -> Iterator[Check]:
    """Ends at the first failure: the verdict is then known, and the device is being paid for."""
    for check in _smoke_checks(manifest, runs):
        yield check
        if check.status == "fail":
            return


def _smoke_checks(manifest: Manifest, runs: list[Run]) -> Iterator[Check]:
    yield from map(probe, ("device", "versions", "imports", "matmul", "packages_on_the_device"))
    if "flash-attn" in manifest.packages:
        yield from map(probe, ("flash_attn_binary", "flash_attn_numerics"))
    here = cards.present() or [""]
    ours = [manifest.as_warmed(run, here[0]) for run in runs if run.gpu_count == len(here)]
    if runs and not ours:
        yield Check("workloads", "fail", f"no workload is for {len(here)} GPUs, as are here")
    for trial in _trials(ours, {}):
        yield trial.check(trial.breakage() or trial.coldness() or trial.divergence())
    if manifest.train_seconds and (run := next((run for run in ours if run.endless), None)):
        yield soak(run, _folder(run), manifest.train_seconds)
    for number, line in enumerate(manifest.smoke_commands, 1):
        yield command(f"command:{number}", line, manifest.smoke_timeout)
    if manifest.can_compile:
        yield probe("compiler")
    else:
        reason = f"torch {manifest.torch} has no torch.compile on Python {manifest.python}"
        yield Check("compiler", "skip", reason)


def probe(name: str, manifest_path: str = layout.MANIFEST) -> Check:
    argv = [sys.executable, "-m", "imgbuild_pod.checks.probes", name, manifest_path]
    finished = execute(argv, PROBE_TIMEOUT, cwd="/")
    said = [line[len(VERDICT) :] for line in finished.lines if line.startswith(VERDICT)]
    if not said:
        return finished.as_failed_check(name, f"the check {finished.failure or 'ended early'}")
    return Check(name, "fail" if finished.failure else "pass", said[-1], finished.seconds)


def command(check_id: str, line: str, timeout: int) -> Check:
    finished = execute(shell(line), timeout)
    if finished.failure:
        return finished.as_failed_check(check_id, f"`{line}` {finished.failure}")
    return Check(check_id, "pass", f"`{line}` succeeded", finished.seconds)


def _trials(runs: list[Run], env: Mapping[str, str]) -> Iterator[Trial]:
    prepared = set()
    for run in runs:
        yield attempt(
            run, _folder(run), CACHES, env, prepare=(run.workload, run.prepare) not in prepared
        )
        prepared.add((run.workload, run.prepare))


def _folder(run: Run) -> str:
    return f"{layout.WORKLOADS}/{run.workload}"
