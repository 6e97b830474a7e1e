"""The result of one check."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

Status = Literal["pass", "warn", "fail", "skip"]


@dataclass(frozen=True)
class Diagnosis:
    id: str
    status: Status
    message: str
    fix: str = ""

    def __str__(self) -> str:
        status = self.status.upper() if self.fix else self.status
        fix = f"\n{'':22}Fix: {self.fix}" if self.fix else ""
        return f"{status}  {self.id:15} {self.message}{fix}"


def blockers(found: list[Diagnosis], strict: bool) -> list[Diagnosis]:
    return [d for d in found if d.status == "fail" or (strict and d.status == "warn")]
