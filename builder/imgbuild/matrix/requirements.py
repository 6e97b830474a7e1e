"""Reads requirements: one PEP 508 line, or a pip requirements file."""

import posixpath
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from urllib.parse import parse_qs, urlsplit

from packaging.requirements import InvalidRequirement, Requirement

from imgbuild.credentials.redaction import has_unescaped_password
from imgbuild.matrix.parsing import DEEPEST, MOST_BYTES, text_of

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


def lines(entry: str, read: Reader) -> Iterator[tuple[str, str]]:
    """What `entry` asks for with every `-r` followed, each with its `file:line: ` if it has one."""
    return _followed(entry, read, (), set())


def _followed(
    entry: str, read: Reader, within: tuple[str, ...], seen: set[str]
) -> Iterator[tuple[str, str]]:
    include = _INCLUDE.fullmatch(entry.strip())
    if not include:
        yield "", entry.strip()
        return
    folder = posixpath.dirname(within[-1]) if within else ""
    file = posixpath.normpath(posixpath.join(folder, include[1].strip("'\"")))
    if file in within:
        raise ValueError(f"{file} includes itself.")
    if len(within) == DEEPEST:
        raise ValueError(f"{file} is more than {DEEPEST} includes deep.")
    if file in seen:
        return
    seen.add(file)
    content = read(file)
    if content is None:
        raise ValueError(f"there is no requirements file {file}.")
    if len(content) > MOST_BYTES:
        raise ValueError(f"{file} is over {MOST_BYTES // 2**20} MiB, the most for requirements.")
    for number, line in _logical_lines(content):
        for place, found in _followed(line, read, (*within, file), seen):
            yield place or f"{file}:{number}: ", found


def parse(line: str) -> Requirement:
    if line.startswith("-"):
        option = re.split(r"[\s=]|(?<=^-\w)", line)[0]  # its value can hold a token
        raise ValueError(f"`{option}` is a pip option. Indexes follow pip's own settings.")
    try:
        requirement = Requirement(_named_first(line))
    except (InvalidRequirement, RecursionError):
        if "://" in line:  # never repeated, since a URL can hold a token
            raise ValueError(_BY_URL) from None
        raise ValueError(f"`{line}` is not a requirement such as `einops>=0.8`.") from None
    if not str(requirement).isprintable():  # a marker or a URL could start another line
        raise ValueError(f"the requirement for {requirement.name} is not a single line of text.")
    if requirement.url:
        git_address(requirement.url)
    return requirement


def git_address(url: str) -> GitAddress:
    if has_unescaped_password(url):  # its end would be taken for the ref
        raise ValueError("this URL's password holds `/`, `?` or `#`. Write %2F, %3F or %23.")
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
    text = text_of(content, errors="replace")
    pending = ""
    for number, physical in enumerate([*text.splitlines(), ""], 1):
        pending += re.sub(r"(^|\s)#.*", "", physical).rstrip()
        if pending.endswith("\\"):
            pending = pending[:-1]
            continue
        line, pending = re.sub(r"\s--hash[=\s]\S+", "", pending).strip(), ""
        if line:
            yield number, line
