"""Reads rules.ini, and each preset's."""

from __future__ import annotations

import configparser
import re
import string
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

KINDS = ("cause", "symptom", "warning")

_LOWER = bytes.maketrans(string.ascii_uppercase.encode(), string.ascii_lowercase.encode())
_NOT_LETTERS = bytes(set(range(256)) - set(string.ascii_letters.encode() + b"\n"))


def letters(text: bytes) -> bytes:
    """Only the letters and line breaks, in lower case.

    That drops indentation, BuildKit's numbers, times, and the boxes that pip and uv draw. The word
    that torchrun starts each line with goes too.
    """
    return (
        text.translate(_LOWER, _NOT_LETTERS).replace(b"\nrank", b"\n").replace(b"\ndefault", b"\n")
    )


@dataclass(frozen=True, eq=False)
class Rule:
    code: str
    kind: str
    phrases: tuple[bytes, ...]
    patterns: tuple[re.Pattern[bytes], ...]
    hidden_by: tuple[str, ...]
    cause: str
    fix: str


@lru_cache
def rules() -> list[Rule]:
    file = configparser.ConfigParser(interpolation=None)
    here = Path(__file__).parent
    for path in (here / "rules.ini", *sorted(here.parent.glob("presets/*/rules.ini"))):
        file.read_string(path.read_text(encoding="utf-8"))
    return [
        Rule(
            code=code,
            kind=rule.get("kind", "cause"),
            phrases=tuple(letters(rule["phrases"].encode()).split()),
            patterns=tuple(
                re.compile(line.encode(), re.MULTILINE)
                for line in rule.get("patterns", "").splitlines()
            ),
            hidden_by=tuple(rule.get("hidden_by", "").split()),
            cause=" ".join(rule["cause"].split()),
            fix=" ".join(rule["fix"].split()),
        )
        for code, rule in file.items()
        if code != file.default_section
    ]
