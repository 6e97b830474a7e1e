"""What each cell's last build made and used besides its locked files, for `prune` to keep."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from imgbuild.files import fingerprint
from imgbuild.lock.store import Store


@dataclass
class Need:
    lock: Path  # it holds for as long as this file exists
    base_locks: set[Path] = field(default_factory=set)
    files: set[str] = field(default_factory=set)
    images: set[str] = field(default_factory=set)


@contextmanager
def noting(store: Store, lock: Path, stage: str) -> Iterator[Need]:
    """Replace what this stage of the cell needs by the files that the block uses.

    A block that fails only adds, so that a prune after a full disk loses no wheel.
    """
    need = Need(lock.resolve())
    key = fingerprint(need.lock, stage)
    store.used.clear()
    try:
        yield need
    except BaseException:
        if before := store.recall("need", key, Need):
            need.base_locks |= before.base_locks
            need.files |= before.files
            need.images |= before.images
        raise
    finally:
        need.files |= store.used
        store.remember("need", key, need)


def standing(store: Store) -> list[Need]:
    return [need for need in store.recall_all("need", Need) if need.lock.exists()]
