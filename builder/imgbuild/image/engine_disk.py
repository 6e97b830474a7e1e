"""Which folder holds an engine's images."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tomli

_SYSTEMS_CONTAINERD = re.compile(r"(/var)?/run/containerd/containerd\.sock")
_SETTINGS, _USUAL_ROOT = Path("/etc/containerd/config.toml"), "/var/lib/containerd"


def images_folder(info: Mapping[str, Any], settings: Path = _SETTINGS) -> Path:
    """From `docker info`. The system's containerd has its own root, whatever `data-root` says."""
    address = (info.get("Containerd") or {}).get("Address", "")
    if not (
        "containerd" in str(info.get("DriverStatus")) and _SYSTEMS_CONTAINERD.fullmatch(address)
    ):
        return Path(info["DockerRootDir"])
    try:
        return Path(tomli.loads(settings.read_text(encoding="utf-8")).get("root", _USUAL_ROOT))
    except (OSError, ValueError):
        return Path(_USUAL_ROOT)
