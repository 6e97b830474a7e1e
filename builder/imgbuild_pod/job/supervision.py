"""Runs the job's process: relays its output, passes on signals, and ends it if it is idle."""

from __future__ import annotations

import contextlib
import os
import select
import signal
import subprocess
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from imgbuild_pod.job.idle import IdleWatch
from imgbuild_pod.job.log import Log
from imgbuild_pod.system.process import describe_exit, signal_group

GRACE = 30  # seconds to save a checkpoint in, after being told to stop
_TO_ALL = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
_TO_THE_FIRST = (signal.SIGUSR1, signal.SIGUSR2)  # these would kill data-loader workers


@dataclass(frozen=True)
class Ending:
    status: int
    reason: str
    started: bool = True
    by_hand: bool = False  # with Ctrl-C, so someone is there


def supervise(
    command: list[str], env: Mapping[str, str], log: Log, idle: IdleWatch | None
) -> Ending:
    try:
        child = subprocess.Popen(
            command,
            env=env,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    except OSError as error:
        status = 127 if isinstance(error, FileNotFoundError) else 126
        return Ending(status, f"`{command[0]}` can't be run: {error.strerror}", started=False)

    stopped_at = None
    with child, _forwarding(child.pid) as received:
        while child.poll() is None:
            _relay(child, log, wait=0.2)
            log.sync()
            if idle and (warning := idle.warning()):
                log.say(warning)
            if idle and not stopped_at and idle.has_run_out():
                stopped_at = time.monotonic()
                signal_group(child.pid, signal.SIGTERM)
            if stopped_at and time.monotonic() - stopped_at > GRACE:
                signal_group(child.pid, signal.SIGKILL)
        # Not to the pipe's end: a process left behind can keep it open, and even keep writing.
        for _ in range(16):
            if not _relay(child, log, wait=0):
                break

    if stopped_at:
        signal_group(child.pid, signal.SIGKILL)
        return Ending(1, "the job was stopped because its GPU stayed idle")
    status = child.returncode if child.returncode >= 0 else 128 - child.returncode
    return Ending(
        status,
        f"the job {describe_exit(child.returncode) or 'finished'}",
        by_hand=signal.SIGINT in received,
    )


def _relay(child: subprocess.Popen[bytes], log: Log, wait: float) -> bool:
    """Whether there was anything."""
    assert child.stdout
    if not select.select([child.stdout], [], [], wait)[0]:
        return False
    if data := os.read(child.stdout.fileno(), 1 << 16):
        log.write(data)
        return True
    with contextlib.suppress(subprocess.TimeoutExpired):  # it has closed its output
        child.wait(wait)
    return False


@contextlib.contextmanager
def _forwarding(pid: int) -> Iterator[set[int]]:
    received: set[int] = set()

    def forward(number: int, _: object) -> None:
        received.add(number)
        with contextlib.suppress(ProcessLookupError):
            (os.killpg if number in _TO_ALL else os.kill)(pid, number)

    # What nohup has switched off stays off.
    wanted = [n for n in (*_TO_ALL, *_TO_THE_FIRST) if signal.getsignal(n) != signal.SIG_IGN]
    before = {number: signal.signal(number, forward) for number in wanted}
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
