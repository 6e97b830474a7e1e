"""The job's log. Each byte is written there before it is shown, so nothing shown can be lost."""

from __future__ import annotations

import contextlib
import os
import sys
import time
from pathlib import Path

from imgbuild_pod.system.mounts import Mounts

SYNC_EVERY = 2  # seconds; the most that is lost if the machine itself dies
TAIL = 3000


def usual_folder(mounts: Mounts) -> Path:
    return Path(mounts.volume() or Path.home(), "imgbuild-logs")


class Log:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        stamp = time.strftime("%Y%m%d-%H%M%S", time.gmtime())
        self.path = folder.absolute() / f"{stamp}-{os.urandom(3).hex()}.log"
        self._file = os.open(self.path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644)
        self._synced = time.monotonic()
        self._tail = b""
        self._failed = False

    def write(self, data: bytes, stream: int = 1) -> None:
        self._tail = (self._tail + data)[-TAIL:]
        try:
            _write_all(self._file, data)
        except OSError as error:  # a full disk is no reason to end the job
            if not self._failed:
                print(f"imgbuild: {self.path} is losing lines: {error.strerror}", file=sys.stderr)
            self._failed = True
        with contextlib.suppress(OSError):  # nor is a terminal that has gone
            _write_all(stream, data)

    def say(self, text: str) -> None:
        start = "" if self._tail[-1:] in (b"", b"\n") else "\n"
        lines = "".join(f"imgbuild: {line}\n" for line in text.splitlines())
        self.write((start + lines).encode(errors="replace"), stream=2)

    def sync(self, now: bool = False) -> None:
        if now or time.monotonic() - self._synced > SYNC_EVERY:
            self._synced = time.monotonic()
            with contextlib.suppress(OSError):
                os.fsync(self._file)

    @property
    def tail(self) -> str:
        return self._tail.decode(errors="replace")


def _write_all(descriptor: int, data: bytes) -> None:
    while data:
        data = data[os.write(descriptor, data) :]
