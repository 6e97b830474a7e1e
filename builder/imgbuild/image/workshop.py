"""What every stage that touches an image works with."""

from collections.abc import Iterable
from contextlib import AbstractContextManager
from functools import cached_property
from typing import Any, Protocol

from imgbuild.image.devices import Hardware
from imgbuild.image.engine import Engine
from imgbuild.image.log import Log, open_log
from imgbuild.lock.store import Store
from imgbuild.progress import Progress

# The stages whose results are worth sharing, and the field of each that names its file.
_SHARED = {"wheel": "sha256", "warm": "cache"}


class Shelf(Protocol):
    """Where other machines can get at results."""

    def get(self, stage: str, key: str) -> Any: ...

    def put(self, stage: str, key: str, result: object, files: Iterable[str]) -> None: ...


class Workshop:
    def __init__(
        self,
        engine: Engine | None,
        store: Store,
        progress: Progress,
        no_cache: bool = False,
        shelf: Shelf | None = None,
    ) -> None:
        """With no engine, it connects to one only if a stage turns out to need it."""
        self._engine = engine
        self.store = store
        self.progress = progress
        self.no_cache = no_cache
        self._shelf = shelf
        self._made_now: set[tuple[str, str]] = set()

    @cached_property
    def engine(self) -> Engine:
        if self._engine:
            return self._engine
        engine = Engine()
        engine.require_buildx()
        return engine

    @cached_property
    def hardware(self) -> Hardware:
        return Hardware(self.engine)

    def recall(self, stage: str, key: str) -> Any:
        """Under --no-cache, cells still share what this very run has made."""
        if self.no_cache and (stage, key) not in self._made_now:
            return None
        result = self.store.recall(stage, key)
        if not (self._shelf and stage in _SHARED) or (stage, key) in self._made_now:
            return result
        if shared := self._shelf.get(stage, key):  # so that all machines go on from the same one
            self.store.remember(stage, key, shared)
        elif result and self.store.has(result[_SHARED[stage]]):
            self.remember(stage, key, result)
        return shared or result

    def remember(self, stage: str, key: str, result: Any) -> None:
        self._made_now.add((stage, key))
        self.store.remember(stage, key, result)
        if self._shelf and stage in _SHARED:
            self._shelf.put(stage, key, result, [result[_SHARED[stage]]])

    def log(self, cell: str, name: str) -> AbstractContextManager[Log]:
        return open_log(self.store.logs / cell / f"{name}.log", self.progress)
