"""Unpacks an archive that nobody vouches for."""

from __future__ import annotations

import tarfile
import zipfile
from pathlib import Path


def unpack(archive: Path, folder: Path) -> None:
    """A tar or a zip. ValueError if it is neither, or if a member would end up outside `folder`."""
    try:
        if not tarfile.is_tarfile(archive):
            with zipfile.ZipFile(archive) as zipped:
                zipped.extractall(folder)  # which makes no links, and drops `..` and a leading `/`
            return
        with tarfile.open(archive) as tar:
            # Not tarfile's own filter, which Debian 12's Python lacks.
            tar.extraction_filter = lambda member, _: member
            for member in tar:
                _require_inside(member, folder.resolve())
                member.mode = (member.mode & 0o755) | (0o700 if member.isdir() else 0o600)
                tar.extract(member, folder)
    except (tarfile.TarError, zipfile.BadZipFile, EOFError, KeyError, RuntimeError) as error:
        raise ValueError(f"it is not a whole archive: {error}") from None


def _require_inside(member: tarfile.TarInfo, folder: Path) -> None:
    """Judged on the disk as it is by now, so that earlier members' links are followed."""
    path = folder / member.name
    reached = [path]
    if member.issym() or member.islnk():
        reached.append((path.parent if member.issym() else folder) / member.linkname)
    leaves = any(folder not in (p.resolve(), *p.resolve().parents) for p in reached)
    if leaves or member.isdev() or ".." in path.parts:
        raise ValueError(f"its member `{member.name}` leads outside it")
