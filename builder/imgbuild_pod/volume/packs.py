"""Compiled files on the volume, in archives that never change. So pods can share them unlocked."""

from __future__ import annotations

import contextlib
import os
import shutil
import tarfile
import time
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath

FOLDER = ".imgbuild/cache-v1"  # the name carries the format's version
_ABANDONED_AFTER = 3600


def write(folder: Path, cache: Path, names: Iterable[str]) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    pack = folder / f"{time.time_ns()}-{uuid.uuid4().hex[:8]}.tar"
    with _appearing_whole(pack) as partial, partial.open("wb") as file:
        with tarfile.open(fileobj=file, mode="w") as tar:
            for name in names:
                tar.add(cache / name, name)
        file.flush()
        os.fsync(file.fileno())
    return pack


def unpack(pack: Path, cache: Path) -> list[str]:
    """Add the files that the cache lacks, and name them."""
    added = []
    with tarfile.open(pack, "r:") as tar:
        for member in tar.getmembers():  # which finds a cut archive before anything is written
            name = PurePosixPath(member.name)
            content = tar.extractfile(member) if member.isfile() else None
            if content and not (
                name.is_absolute() or ".." in name.parts or (cache / name).exists()
            ):
                (cache / name).parent.mkdir(parents=True, exist_ok=True)
                with _appearing_whole(cache / name) as partial, partial.open("wb") as file:
                    shutil.copyfileobj(content, file)
                added.append(str(name))
    with contextlib.suppress(OSError):
        os.utime(pack)  # it is in use, so others go first
    return added


def cap(root: Path, most_bytes: float) -> None:
    """Remove those that have gone unused the longest, of any image, until the rest fit."""
    found = []
    for file in root.glob("*/*/*"):
        with contextlib.suppress(FileNotFoundError):  # another pod is doing the same
            status = file.stat()
            if file.suffix == ".tar":
                found.append((status.st_mtime_ns, status.st_size, file))
            elif status.st_mtime < time.time() - _ABANDONED_AFTER:
                file.unlink()
    total = 0
    for _, size, pack in sorted(found, reverse=True):
        total += size
        if total > most_bytes:
            pack.unlink(missing_ok=True)


@contextlib.contextmanager
def _appearing_whole(path: Path) -> Iterator[Path]:
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
