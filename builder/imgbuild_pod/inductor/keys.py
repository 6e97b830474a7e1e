"""Says why a graph missed the cache, from the parts of its key, which torch saves beside it."""

from __future__ import annotations

import contextlib
import pickletools
import re
from pathlib import Path

_PART = re.compile(r"\[(\w{20,})\] ([^:]+): (.*)", re.DOTALL)
_DERIVED = "system_info[hash]"
_MOST_SHOWN = 4
_LONGEST = 100


def entries(cache: Path) -> set[Path]:
    return set(cache.glob("*/inductor/fxgraph/*/*/*"))


def differences(missed: set[Path], baked: set[Path]) -> list[str]:
    """How each graph that was compiled differs from the baked one that is most like it."""
    candidates = list(filter(None, map(_parts, sorted(baked)))) if missed else []
    if not candidates:
        return []
    found: dict[str, str] = {}
    for now in filter(None, map(_parts, sorted(missed))):
        then = min(candidates, key=lambda parts: len(_differing(now, parts)))
        for name in _differing(now, then):
            found.setdefault(name, _contrast(name, now.get(name), then.get(name)))
    shown = sorted(found, key=lambda name: not name.startswith("system_info"))[:_MOST_SHOWN]
    return [found[name] for name in shown]


def _parts(entry: Path) -> dict[str, tuple[str, str]]:
    """By name, each part's hash and text. Unpickling would take torch, and run its code."""
    parts = {}
    with contextlib.suppress(ValueError, OSError):
        for _, text, _ in pickletools.genops(entry.read_bytes()):
            if isinstance(text, str) and (part := _PART.match(text)) and part[2] != _DERIVED:
                parts[part[2]] = (part[1], part[3])
    return parts


def _differing(one: dict[str, tuple[str, str]], other: dict[str, tuple[str, str]]) -> list[str]:
    """By hash. A text can hold an address, which is another in every process."""
    return [name for name in {**one, **other} if one.get(name, "-")[0] != other.get(name, "-")[0]]


def _contrast(name: str, now: tuple[str, str] | None, then: tuple[str, str] | None) -> str:
    here, warmed = (part[1] if part else "absent" for part in (now, then))
    if here == warmed or "\n" in here + warmed or max(len(here), len(warmed)) > _LONGEST:
        return f"{name} differs"
    return f"{name} is {here}, and was {warmed}"
