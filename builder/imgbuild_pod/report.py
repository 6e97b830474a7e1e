"""What a stage found, check by check."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field
from typing import Literal

from imgbuild_pod import records

Status = Literal["pass", "fail", "skip"]


@dataclass(frozen=True)
class Check:
    id: str
    status: Status
    message: str
    seconds: float = 0.0
    output: list[str] = field(default_factory=list)  # the last lines printed, after a failure
    graphs: int = 0
    command: str | None = None  # a workload's, as it was run
    missed_cache: bool = False
    figures: dict[str, float] = field(default_factory=dict)

    @property
    def failed(self) -> bool:
        """So has one whose status a later release made up."""
        return self.status not in ("pass", "skip")


def passed(checks: list[Check]) -> bool:
    return any(check.status == "pass" for check in checks) and not any(c.failed for c in checks)


def dump(checks: list[Check]) -> str:
    return json.dumps([asdict(check) for check in checks])


def load(text: str) -> list[Check]:
    return [records.read(Check, check) for check in json.loads(text)]
