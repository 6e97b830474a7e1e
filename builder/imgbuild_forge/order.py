"""What the builder asks the forge for, and what it hears back."""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Order:
    source: str  # an sdist's file name, beside the order
    version: str  # the wheel's, whose local part names the trim
    arch: int
    most_jobs: int | None = None

    @classmethod
    def read(cls, path: Path) -> Order:
        return cls(**json.loads(path.read_text(encoding="utf-8")))


@dataclass(frozen=True)
class Account:
    compiled: list[str]
    cached: list[str]
    cpu_seconds: int
