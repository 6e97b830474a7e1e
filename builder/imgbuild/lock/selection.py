"""Chooses which of a workload's files go into its image."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from imgbuild.credentials import files as credentials
from imgbuild.lock.patterns import Patterns
from imgbuild.matrix.document import listing
from imgbuild.matrix.parsing import text_of

LEAVINGS = (".git", ".venv", "__pycache__", ".DS_Store")  # of this machine, and never kept
# What no source holds, unless a workload keeps it. A change would alter locked packages' hashes.
NEVER = (".git", ".env", ".env.*", ".venv", "__pycache__", ".DS_Store")
_DEPENDENCY_FILES = ("pyproject.toml", "requirements.txt")


@dataclass(frozen=True)
class Selection:
    names: list[Path]
    notes: list[str]  # each reads on from "workload `name` "


def is_never_packed(name: Path) -> bool:
    return any(fnmatchcase(part, never) for part in name.parts for never in NEVER)


def select(
    root: Path, offered: Iterable[Path], keep: Sequence[str], without: Sequence[Path]
) -> Selection:
    """`offered` are the paths within `root` that git would take, and `without` those that are no
    part of the workload. ValueError for a bad pattern.
    """
    dockerignore = _dockerignore(root)
    kept, notes = _kept(root, keep)
    names, left_out = [], []
    for name in sorted({*offered, *kept}):
        if any(map(name.is_relative_to, without)):
            continue
        if name in kept:
            names.append(name)
        elif name.name in LEAVINGS or is_never_packed(name.parent):
            continue
        elif credentials.is_named_as_credential(name):
            left_out.append(name)
        elif dockerignore.match(name):
            if str(name) in _DEPENDENCY_FILES:
                notes.append(
                    f"has {name} in its .dockerignore, so no dependencies are read from it. "
                    "To have them, list it under `keep`."
                )
        elif credentials.is_credential(name, start := credentials.start_of(root / name)):
            left_out.append(name)
        else:
            names.append(name)
            if kind := credentials.credential_within(name, start):
                notes.append(
                    f"has what looks like {kind} in {_shown(name)}, which goes into the image. "
                    "Read it from the environment instead."
                )
    if left_out:
        notes.append(
            f"goes without these keys and credential files: {listing(map(_shown, left_out))}. "
            "If the image needs one, list it under the workload's `keep`."
        )
    return Selection(names, notes)


def _dockerignore(root: Path) -> Patterns:
    file = root / ".dockerignore"
    try:
        return Patterns(text_of(file.read_bytes()).splitlines() if file.is_file() else [])
    except UnicodeError:
        raise ValueError("its .dockerignore is not UTF-8. Save it as UTF-8.") from None
    except ValueError as error:
        raise ValueError(f".dockerignore:{error}") from None


def _kept(root: Path, keep: Sequence[str]) -> tuple[set[Path], list[str]]:
    """The files that `keep` names, whatever ignores them, and a note for each idle entry."""
    try:
        patterns = Patterns(keep)
    except ValueError as error:
        raise ValueError(f"`keep`, entry {error}") from None
    kept = set(filter(patterns.match, _all_files(root))) if keep else set()
    return kept, [
        f"has no file that `{entry}` under `keep` matches. Paths start at the top of its source."
        for entry in keep
        if not entry.startswith("!") and not any(map(Patterns([entry]).match, kept))
    ]


def _all_files(root: Path) -> Iterator[Path]:
    for folder, folders, files in os.walk(root):
        folders[:] = [name for name in folders if name not in LEAVINGS]
        for path in (Path(folder, name) for name in (*folders, *files) if name not in LEAVINGS):
            if path.is_symlink() or path.is_file():
                yield path.relative_to(root)


def _shown(name: Path) -> str:
    return str(name) if str(name).isprintable() else ascii(str(name))
