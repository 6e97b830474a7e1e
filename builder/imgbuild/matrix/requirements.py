"""Reads requirements: one PEP 508 line, or a pip requirements file."""

import codecs
import posixpath
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from urllib.parse import parse_qs, urlsplit

from packaging.requirements import InvalidRequirement, Requirement

Reader = Callable[[str], bytes | None]

_INCLUDE = re.compile(r"(?:-r\s*|--requirement[=\s]\s*)(.+)")
_BY_URL = (
    "a requirement given by URL must be in git, and named: `name @ git+https://HOST/PATH@REF`."
)


@dataclass(frozen=True)
class GitAddress:
    url: str
    ref: str
    subdirectory: str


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
    try:
        requirement = Requirement(_named_first(line))
    except InvalidRequirement:
        if "://" in line:  # never repeated, since a URL can hold a token
            raise ValueError(_BY_URL) from None
        raise ValueError(f"`{line}` is not a requirement such as `einops>=0.8`.") from None
    if requirement.url:
        git_address(requirement.url)
    return requirement


def git_address(url: str) -> GitAddress:
    address = urlsplit(url.removeprefix("git+"))
    if not url.startswith("git+") or address.scheme not in ("https", "http", "ssh", "file", "git"):
        raise ValueError(_BY_URL)
    path, ref = address.path.rsplit("@", 1) if "@" in address.path else (address.path, "HEAD")
    folder = posixpath.normpath(parse_qs(address.fragment).get("subdirectory", ["."])[0])
    if not re.fullmatch(r"\w[\w./+-]*", ref) or folder.startswith(("/", "..")):
        raise ValueError("this git URL's ref or subdirectory is not a valid one.")
    repository = f"{address.scheme}://{address.netloc}{path}"
    return GitAddress(repository, ref, "" if folder == "." else folder)


def _named_first(line: str) -> str:
    """pip also takes `git+URL#egg=name`."""
    egg = re.search(r"[#&]egg=([\w.-]+)", line) if line.startswith("git+") else None
    return f"{egg[1]} @ {line}" if egg else line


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
