"""An image's locked repositories, and those of their files that are in this container."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace

from imgbuild_pod import layout
from imgbuild_pod.assets import HubRepo
from imgbuild_pod.hub.addresses import MAIN, Address


class LocalRepos:
    def __init__(self, locked: Sequence[HubRepo], folder: str = layout.HUB_FILES) -> None:
        self._locked, self._folder = locked, folder
        # In warming and the gate, where nothing else may be had.
        self.is_sealed = os.path.exists(os.path.join(folder, layout.HUB_SEAL))
        self.present = [
            repo for repo in locked if all(os.path.exists(self.path(f.sha256)) for f in repo.files)
        ]

    def path(self, sha256: str) -> str:
        return os.path.join(self._folder, sha256)

    def locked(self, asked: Address) -> HubRepo | None:
        return _meant(asked, self._locked)

    def here(self, asked: Address) -> HubRepo | None:
        """With the files of every entry for that commit, since workloads may want others."""
        if not (meant := self.locked(asked)):
            return None
        same = [repo for repo in _named(asked, self.present) if repo.commit == meant.commit]
        files = {file.path: file for repo in same for file in repo.files}
        card = max(same, key=lambda repo: len(repo.files)).card if same else None
        return replace(meant, files=list(files.values()), card=card) if same else None


def _named(asked: Address, repos: Iterable[HubRepo]) -> list[HubRepo]:
    return [r for r in repos if (r.type, r.repo.lower()) == (asked.type, asked.repo.lower())]


def _meant(asked: Address, repos: Iterable[HubRepo]) -> HubRepo | None:
    """A call that names no revision gets the one that the matrix names."""
    named = _named(asked, repos)
    exact = [repo for repo in named if asked.revision in (repo.revision, repo.commit)]
    return next(iter(exact or (named if asked.revision == MAIN else [])), None)
