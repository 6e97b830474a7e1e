"""Links the local files into huggingface_hub's cache, in its documented layout.

So no weights are copied, and a script that sets `local_files_only` finds them too.
"""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

from imgbuild_pod.assets import CARD, HubRepo
from imgbuild_pod.hub.addresses import MAIN, Address
from imgbuild_pod.hub.local_repos import LocalRepos


def make(local: LocalRepos, cache: str) -> None:
    for repo in local.present:
        # Where the cache can't be written, or another rank was quicker, the files are served.
        with contextlib.suppress(OSError):
            _link(local, repo, Path(cache, "--".join([f"{repo.type}s", *repo.repo.split("/")])))


def _link(local: LocalRepos, repo: HubRepo, folder: Path) -> None:
    for file in (file for file in repo.files if not (repo.card and file.path == CARD)):
        link = folder / "snapshots" / repo.commit / file.path
        if not os.path.lexists(link):
            link.parent.mkdir(parents=True, exist_ok=True)
            with contextlib.suppress(FileExistsError):
                link.symlink_to(local.path(file.sha256))
    for name in {MAIN, repo.revision} - {repo.commit}:
        meant = local.locked(Address(repo.type, repo.repo, "revision", name))
        if meant and meant.commit == repo.commit:
            ref, partial = folder / "refs" / name, folder / f".ref-{os.getpid()}"
            ref.parent.mkdir(parents=True, exist_ok=True)
            partial.write_text(repo.commit, encoding="ascii")
            partial.replace(ref)
