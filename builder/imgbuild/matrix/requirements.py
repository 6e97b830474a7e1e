"""Reads requirements: one PEP 508 line, or a pip requirements file."""

import codecs
import posixpath
import re
from collections.abc import Callable, Iterator

from packaging.requirements import InvalidRequirement, Requirement

from imgbuild.matrix.values import not_yet

Reader = Callable[[str], bytes | None]

_INCLUDE = re.compile(r"(?:-r\s*|--requirement[=\s]\s*)(.+)")


def lines(entry: str, read: Reader, within: tuple[str, ...] = ()) -> Iterator[tuple[str, str]]:
    """What `entry` asks for with every `-r` followed, each with its `file:line: ` if it has one."""
    include = _INCLUDE.fullmatch(entry.strip())
    if not include:
        yield "", entry.strip()
        return
    folder = posixpath.dirname(within[-1]) if within else ""
    file = posixpath.normpath(posixpath.join(folder, include[1].strip("'\"")))
    if file in within:
        raise ValueError(f"{file} includes itself.")
    content = read(file)
    if content is None:
        raise ValueError(f"there is no requirements file {file}.")
    for number, line in _logical_lines(content):
        for place, found in lines(line, read, (*within, file)):
            yield place or f"{file}:{number}: ", found


def parse(line: str) -> Requirement:
    if line.startswith("-"):
        raise ValueError(f"`{line}` is a pip option. Indexes follow pip's own settings.")
    if "://" in line:  # not repeated, since a URL can hold a token
        raise ValueError(not_yet("A requirement given by URL", "Name a released version."))
    try:
        return Requirement(line)
    except InvalidRequirement:
        raise ValueError(f"`{line}` is not a requirement such as `einops>=0.8`.") from None


def _logical_lines(content: bytes) -> Iterator[tuple[int, str]]:
    utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = content.decode("utf-16" if utf16 else "utf-8-sig", errors="replace")
    pending = ""
    for number, physical in enumerate([*text.splitlines(), ""], 1):
        pending += re.sub(r"(^|\s)#.*", "", physical).rstrip()
        if pending.endswith("\\"):
            pending = pending[:-1]
            continue
        line, pending = re.sub(r"\s--hash[=\s]\S+", "", pending).strip(), ""
        if line:
            yield number, line
