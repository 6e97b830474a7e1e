"""What every stage that touches an image works with."""

from contextlib import AbstractContextManager
from functools import cached_property
from typing import Any

from imgbuild.image.devices import Hardware
from imgbuild.image.engine import Engine
from imgbuild.image.log import Log, open_log
from imgbuild.lock.store import Store
from imgbuild.progress import Progress


class Workshop:
    def __init__(
        self, engine: Engine | None, store: Store, progress: Progress, no_cache: bool = False
    ) -> None:
        """With no engine, it connects to one only if a stage turns out to need it."""
        self._engine = engine
        self.store = store
        self.progress = progress
        self.no_cache = no_cache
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
        return self.store.recall(stage, key)

    def remember(self, stage: str, key: str, result: object) -> None:
        self._made_now.add((stage, key))
        self.store.remember(stage, key, result)

    def log(self, cell: str, name: str) -> AbstractContextManager[Log]:
        return open_log(self.store.logs / cell / f"{name}.log", self.progress)
