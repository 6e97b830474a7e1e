"""Which folders outlive the pod. Only the mount table can say: /workspace may be a plain folder.

The hook loads this module, so it stays light.
"""

from __future__ import annotations

import os
import re

VOLUME = "IMGBUILD_VOLUME"  # a folder, or `none`, in place of the one that is found
_FLEETING = {"overlay", "fuse.fuse-overlayfs", "aufs", "tmpfs", "ramfs", "devtmpfs", "rootfs"}
# Engines and drivers mount things here, and none of them is a place for data.
_SYSTEM = ("/dev", "/etc", "/lib", "/opt", "/proc", "/run", "/sys", "/usr", "/var", "/boot")
_USUAL_VOLUME = "/workspace"


def is_within(path: str, folder: str) -> bool:
    return (path + "/").startswith(folder.rstrip("/") + "/")


class Mounts:
    def __init__(self, mountinfo: str, in_container: bool) -> None:
        self._persistent: dict[str, bool] = {}  # by mount point; a later mount hides an earlier one
        for line in mountinfo.splitlines():
            mount, _, source = line.partition(" - ")
            point = re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), mount.split()[4])
            self._persistent[point] = source.split()[0] not in _FLEETING
        # Whatever its type, a container's own file system goes when the container does.
        self._persistent["/"] = self._persistent.get("/", True) and not in_container

    @classmethod
    def here(cls) -> Mounts:
        in_container = any(map(os.path.exists, ("/.dockerenv", "/run/.containerenv")))
        try:
            with open("/proc/self/mountinfo", encoding="utf-8", errors="surrogateescape") as table:
                return cls(table.read(), in_container)
        except OSError:  # not Linux
            return cls("", in_container)

    def is_persistent(self, path: str) -> bool:
        real = os.path.realpath(path)
        return self._persistent[max((p for p in self._persistent if is_within(real, p)), key=len)]

    def volume(self) -> str | None:
        """The mount to keep things on, where the root file system is not to be trusted."""
        if named := os.environ.get(VOLUME):
            return None if named == "none" else os.path.abspath(named)
        if self._persistent["/"]:
            return None
        volumes = [
            point
            for point, persistent in self._persistent.items()
            if persistent
            and not any(is_within(point, system) for system in _SYSTEM)
            and os.path.isdir(point)
            and os.access(point, os.W_OK)
        ]
        return min(volumes, key=lambda point: (point != _USUAL_VOLUME, len(point)), default=None)
