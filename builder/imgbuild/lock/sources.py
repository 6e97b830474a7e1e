"""Packs a workload's source, from a folder or a commit, into an archive in the store."""

import contextlib
import os
import re
import tarfile
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path

from imgbuild.errors import InputError, MachineError
from imgbuild.files import EPOCH, fingerprint
from imgbuild.lock.git import GitError, git
from imgbuild.lock.network import redacted
from imgbuild.matrix.cell import Plan, Workload
from imgbuild.matrix.workloads import folder_of, is_url
from imgbuild.store import Store

# Left out at any depth, whether or not git ignores them: secrets, and other machines' leavings.
NEVER = (".git", ".env", ".env.*", ".venv", "__pycache__", ".DS_Store")


class Sources:
    def __init__(self, plan: Plan, clones: dict[str, Path], store: Store) -> None:
        self._plan = plan
        self._clones = clones
        self._store = store
        self._packed: dict[tuple[str, str | None], str] = {}

    def commit(self, workload: Workload, ref: str) -> str:
        """The commit that `ref` names today."""
        if re.fullmatch(r"[0-9a-f]{40}", ref):
            return ref
        with self._repository(workload, ref) as (_, commit):
            return commit

    def archive(self, workload: Workload, commit: str | None) -> str:
        """The hash of the workload's archive, which is then in the store."""
        key = (str(self._folder(workload) or workload.source), commit)
        if key not in self._packed:
            self._packed[key] = (
                self._pack_commit(workload, commit) if commit else self._pack_folder(workload)
            )
        self._store.used.add(self._packed[key])
        return self._packed[key]

    def _folder(self, workload: Workload) -> Path | None:
        if workload.name in self._clones:
            return self._clones[workload.name].resolve()
        if is_url(workload.source):
            return None
        return folder_of(workload.source, self._plan.file.parent).resolve()

    def _pack_folder(self, workload: Workload) -> str:
        folder = self._folder(workload)
        assert folder, "a URL always has a ref"
        # With `source: .`, a change to the matrix or its locks must not look like new code.
        ours = (self._plan.file.resolve(), self._plan.images.resolve())
        files = [f for f in self._unignored(folder) if not any(map(f.is_relative_to, ours))]
        return self._pack(workload, folder, files)

    def _pack_commit(self, workload: Workload, commit: str) -> str:
        key = fingerprint(commit, NEVER)
        if known := self._store.recall_file("source", key):
            return known
        with self._repository(workload, commit) as (repository, _), self._store.scratch() as tree:
            if re.search(r"^160000 ", git(repository, "ls-tree", "-r", commit), re.MULTILINE):
                raise InputError(
                    f"workload `{workload.name}` has submodules, which a commit doesn't hold. "
                    "Check it out with them, and give that folder as `source`, with no `ref`."
                )
            plain = ("-c", "core.autocrlf=false", "-c", "core.hooksPath=/dev/null")
            git(tree, "init", "--quiet")
            git(tree, "fetch", "--quiet", "--depth=1", "--update-shallow", repository, commit)
            git(tree, *plain, "checkout", "--quiet", commit)
            tracked = git(tree, "ls-files", "-z").split("\0")[:-1]
            archive = self._pack(workload, tree, [tree / name for name in tracked])
        self._store.remember("source", key, archive)
        return archive

    @contextlib.contextmanager
    def _repository(self, workload: Workload, ref: str) -> Iterator[tuple[Path, str]]:
        """A local repository that has `ref`, and the commit that it names."""
        with self._store.scratch() as scratch:
            repository = self._folder(workload)
            names = [ref, f"origin/{ref}"]
            if not repository:
                self._store.require_network(f"fetching {redacted(workload.source)}")
                repository, names = scratch, [_fetch(workload.source, ref, scratch)]
            for name in names:
                try:
                    commit = git(repository, "rev-parse", "--verify", f"{name}^{{commit}}").strip()
                except GitError:
                    continue
                yield repository, commit
                return
        where = self._folder(workload) or redacted(workload.source)
        raise InputError(f"workload `{workload.name}`: {where} has no git commit `{ref}`.")

    def _unignored(self, folder: Path) -> Iterator[Path]:
        """The files that git would take, whether or not the folder is in a repository."""
        listing = ("ls-files", "-z", "--cached", "--others", "--exclude-standard")
        names = ""
        with contextlib.suppress(GitError):
            names = git(folder, *listing)
        if not names.strip("./\0"):  # in no repository, or in one that ignores all of it
            with self._store.scratch() as empty:
                git(empty, "init", "--quiet", "--bare")
                names = git(folder, f"--git-dir={empty}", "--work-tree=.", *listing)
        for path in (folder / name for name in set(names.split("\0")[:-1])):
            if path.is_symlink() or path.is_file():
                yield path
            elif path.is_dir() and any(path.iterdir()):  # a repository inside this one
                yield from self._unignored(path)

    def _pack(self, workload: Workload, root: Path, files: list[Path]) -> str:
        names = [file.relative_to(root) for file in files]
        names = [
            n for n in names if not any(fnmatchcase(p, never) for p in n.parts for never in NEVER)
        ]
        if not names:
            raise InputError(f"workload `{workload.name}` has no files in {root}.")
        with self._store.scratch() as scratch:
            with tarfile.open(scratch / "source.tar", "w") as tar:
                for name in sorted(
                    {*names, *(folder for file in names for folder in file.parents)}
                ):
                    if (root / name).is_symlink() and _leaves(root / name, root):
                        raise InputError(
                            f"workload `{workload.name}`: {name} links outside the source, so it "
                            "would be broken in the image. Copy it in, or list it in .gitignore."
                        )
                    tar.add(root / name, name.as_posix(), recursive=False, filter=_anonymous)
            return self._store.add(scratch / "source.tar")


def _fetch(url: str, ref: str, into: Path) -> str:
    """Fetch `ref` into a new repository, and give the name that it has there."""
    git(into, "init", "--quiet", "--bare")
    with contextlib.suppress(GitError):
        git(into, "fetch", "--quiet", "--depth=1", "--", url, f"{ref}:refs/wanted")
        return "refs/wanted"
    try:  # a server can't be asked for an abbreviated commit
        git(into, "fetch", "--quiet", "--tags", "--", url, "+refs/heads/*:refs/heads/*")
    except GitError as error:
        raise MachineError(
            f"{redacted(url)} can't be fetched. With a clone, pass --source NAME=DIR.\n{error}"
        ) from None
    return ref


def _leaves(link: Path, root: Path) -> bool:
    return os.path.isabs(link.readlink()) or not link.resolve().is_relative_to(root.resolve())


def _anonymous(member: tarfile.TarInfo) -> tarfile.TarInfo:
    member.uid = member.gid = 0
    member.uname = member.gname = ""
    member.mtime = EPOCH
    # Any user may write into a folder, since trainers keep their output beside their code.
    member.mode = 0o777 if member.isdir() else 0o755 if member.mode & 0o100 else 0o644
    return member
