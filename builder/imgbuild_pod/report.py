"""What a stage found, check by check."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field
from typing import Literal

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


def passed(checks: list[Check]) -> bool:
    statuses = {check.status for check in checks}
    return "pass" in statuses and "fail" not in statuses


def dump(checks: list[Check]) -> str:
    return json.dumps([asdict(check) for check in checks])


def load(text: str) -> list[Check]:
    return [Check(**check) for check in json.loads(text)]
