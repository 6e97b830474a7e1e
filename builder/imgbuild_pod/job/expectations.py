"""What a job must have written. Being there is not enough: an earlier run may have left it."""

from __future__ import annotations

import contextlib
import glob
import os
import re
import urllib.error
import urllib.parse
import urllib.request
from pathlib import Path

from imgbuild_pod.errors import InputError, MachineError
from imgbuild_pod.system import defaults

_ON_THE_HUB = re.compile(r"hf://((?:datasets/|spaces/)?[\w.-]+/[\w.-]+)(?:@([^/]+))?/(.+)")


class Expectation:
    def __init__(self, target: str) -> None:
        if target.startswith("hf://") and not _ON_THE_HUB.fullmatch(target):
            raise InputError(f"--expect {target}: write it as hf://owner/repo/file.")
        self._target = target
        self._before = self._versions()

    def unmet(self) -> str | None:
        try:
            after = self._versions()
        except MachineError as error:
            return str(error)
        if not after:
            return f"{self._target} is missing or empty"
        return None if after - self._before else f"{self._target} was not written by this run"

    def _versions(self) -> set[object]:
        on_the_hub = _ON_THE_HUB.fullmatch(self._target)
        return (
            _hub_versions(*on_the_hub.groups("main"))
            if on_the_hub
            else _file_versions(self._target)
        )


def _file_versions(pattern: str) -> set[object]:
    pattern = os.path.expanduser(pattern)
    versions: set[object] = set()
    for match in map(
        Path, [pattern] if os.path.exists(pattern) else glob.glob(pattern, recursive=True)
    ):
        for file in match.rglob("*") if match.is_dir() else [match]:
            with contextlib.suppress(OSError):
                found = file.stat()
                # The log of this very run may be in the folder too.
                if file.is_file() and found.st_size and not _is_our_log(file):
                    versions.add((file, found.st_ino, found.st_size, found.st_mtime_ns))
    return versions


def _is_our_log(file: Path) -> bool:
    return bool(re.fullmatch(r"\d{8}-\d{6}-[0-9a-f]{6}\.log", file.name))


class _StayOnTheHub(urllib.request.HTTPRedirectHandler):
    """The redirect itself names the file's version, and the token must go nowhere else."""

    def redirect_request(self, *_: object) -> None:
        return None


def _hub_versions(repository: str, revision: str, file: str) -> set[object]:
    hub = os.environ.get("HF_ENDPOINT", "https://huggingface.co").rstrip("/")
    url = f"{hub}/{repository}/resolve/{revision}/{urllib.parse.quote(file)}"
    request = urllib.request.Request(url, method="HEAD")
    if token := _hub_token():
        request.add_header("Authorization", f"Bearer {token}")
    try:
        with urllib.request.build_opener(_StayOnTheHub).open(request, timeout=30) as answer:
            headers = answer.headers
    except urllib.error.HTTPError as answer:
        if answer.code in (401, 404):  # 401 is also how the Hub says that there is no such repo
            return set()
        if answer.code >= 400:
            raise MachineError(f"{url} can't be checked: HTTP {answer.code}") from None
        headers = answer.headers
    except OSError as error:
        raise MachineError(f"{url} can't be checked: {error}") from None
    return {headers.get("X-Linked-Etag") or headers.get("ETag") or headers.get("X-Repo-Commit")}


def _hub_token() -> str | None:
    saved = Path(defaults.hf_home(os.environ), "token")
    return os.environ.get("HF_TOKEN") or (saved.read_text().strip() if saved.is_file() else None)
