"""Finds the first line that each rule matches, a piece of the log at a time."""

from __future__ import annotations

import bisect
import codecs
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import IO, cast

from imgbuild_pod.explain.rules import KINDS, Rule, letters, rules
from imgbuild_pod.explain.sieve import Sieve
from imgbuild_pod.system.opening import open_bytes

PIECE = 1 << 20
OVERLAP = 4096  # enough for any wrapped message that straddles two pieces

_COLOUR = re.compile(rb"\x1b\[[0-9;?]*[A-Za-z]")
_OUR_OWN = re.compile(rb"^imgbuild: .*", re.MULTILINE)  # which quote the messages that they explain


@dataclass(frozen=True)
class Finding:
    code: str
    line: int
    text: str
    cause: str
    fix: str
    kind: str


def explain_file(path: str) -> list[Finding]:
    with open_bytes(path) as log:
        return explain(cast("IO[bytes]", log))


def explain(log: IO[bytes]) -> list[Finding]:
    """The root cause first: causes before symptoms before warnings, and then the earliest."""
    found: dict[Rule, Finding] = {}
    sieve = Sieve(phrase for rule in rules() for phrase in rule.phrases)
    for first_line, text in _pieces(log):
        piece = _Piece(text, sieve)
        for rule in rules():
            if rule not in found and (index := piece.first_match(rule)) is not None:
                line = first_line + index
                found[rule] = Finding(
                    rule.code, line, piece.line(index), rule.cause, rule.fix, rule.kind
                )
    shown = [
        finding
        for rule, finding in found.items()
        if not any(
            fnmatchcase(other.code, glob)
            for other in found
            if other is not rule
            for glob in rule.hidden_by
        )
    ]
    return sorted(shown, key=lambda finding: (KINDS.index(finding.kind), finding.line))


def describe(findings: list[Finding]) -> str:
    def title(place: int, finding: Finding) -> str:
        return "Warning" if finding.kind == "warning" else "Also" if place else "Cause"

    return "\n".join(
        f"{title(place, f)} ({f.code}): {f.cause}\n  Line {f.line}: {f.text}\n  Fix: {f.fix}"
        for place, f in enumerate(findings)
    )


class _Piece:
    def __init__(self, text: bytes, sieve: Sieve) -> None:
        self._text = text
        self._lower = text.lower()
        self._letters = letters(text)
        self._phrases = sieve.find(self._letters.replace(b"\n", b""))

    def first_match(self, rule: Rule) -> int | None:
        """The index of the line on which the rule's message starts."""
        places = [self._phrases[phrase] for phrase in rule.phrases if phrase in self._phrases]
        if not places:
            return None
        if rule.patterns:
            matches = filter(None, (pattern.search(self._lower) for pattern in rule.patterns))
            return min((self._text.count(b"\n", 0, m.start()) for m in matches), default=None)
        line_ends = list(itertools.accumulate(map(len, self._letters.split(b"\n"))))
        return bisect.bisect_right(line_ends, min(places))

    def line(self, index: int) -> str:
        """As a terminal would show it, after any progress bar that it overwrote."""
        whole = self._text.split(b"\n")[index].decode(errors="replace")
        return whole.strip().rpartition("\r")[2][:300]


def _pieces(log: IO[bytes]) -> Iterator[tuple[int, bytes]]:
    """Overlapping pieces with no colour codes, each with the number of its first line."""
    line, carried, is_utf16 = 1, b"", None
    while fresh := log.read(PIECE) + log.readline(PIECE):
        if is_utf16 is None:  # as PowerShell redirects it. Every phrase is ASCII
            is_utf16 = fresh.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        piece = carried + _COLOUR.sub(b"", fresh.replace(b"\0", b"") if is_utf16 else fresh)
        if b"imgbuild: " in piece:
            piece = _OUR_OWN.sub(b"", piece)
        yield line, piece
        carried = piece[-OVERLAP:]
        if len(piece) > OVERLAP:
            carried = carried.split(b"\n", 1)[-1]
        line += piece.count(b"\n") - carried.count(b"\n")
