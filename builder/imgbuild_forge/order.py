"""What the builder asks the forge for, and what it hears back."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class WheelOrder:
    source: str  # an archive's file name, beside the order
    subdirectory: str | None = None  # the project's folder in it. An sdist has just one
    env: dict[str, str] = field(default_factory=dict)
    # For flash-attn: the wheel's version, whose local part names the trim, and the one arch.
    flash_attn: str = ""
    arch: int = 0
    most_jobs: int | None = None

    @classmethod
    def read(cls, path: Path) -> WheelOrder:
        return cls(**json.loads(path.read_text(encoding="utf-8")))


@dataclass(frozen=True)
class Account:
    compiled: list[str]
    cached: list[str]
    cpu_seconds: int
