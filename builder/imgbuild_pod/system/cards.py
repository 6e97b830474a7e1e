"""The cards that this container has been given, found without loading torch."""

from __future__ import annotations

import os
import subprocess


def present() -> list[str]:
    """Their names, as CUDA would number them."""
    query = ["nvidia-smi", "--query-gpu=index,uuid,name", "--format=csv,noheader"]
    try:
        listed = subprocess.run(query, capture_output=True, text=True, timeout=60, check=True)
    except (OSError, subprocess.SubprocessError):
        return []
    rows = [line.split(", ", 2) for line in listed.stdout.splitlines() if line.count(", ") >= 2]
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is None:
        return [name for _, _, name in rows]
    return [
        name
        for wanted in filter(None, visible.replace(" ", "").split(","))
        for index, uuid, name in rows
        if wanted == index or uuid.startswith(wanted)
    ]
