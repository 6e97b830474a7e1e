"""Which image has a cell's tag, and what it passed."""

from functools import cache

from imgbuild.errors import MachineError
from imgbuild.image.engine import Engine
from imgbuild.image.pushed import Pushed
from imgbuild.release import gate, reports
from imgbuild.release.publisher import Publisher
from imgbuild.release.released import Release
from imgbuild.release.staging import unpacked_bytes
from imgbuild.remote.registry.names import Name
from imgbuild.remote.retry import RetryPolicy
from imgbuild.store import Store


def in_registry(tag: str, store: Store, retry: RetryPolicy) -> Release | None:
    return Publisher(tag, store, retry).released(Name.parse(tag).reference)


def on_this_machine(tag: str, store: Store) -> Release | None:
    """What it last pushed under that tag, or else what has the tag in its engine."""
    release = Release.recall(store, tag) or _in_engine(tag, store)
    return release if release and release.passed else None


def _in_engine(tag: str, store: Store) -> Release | None:
    if not (engine := _engine()) or not (image := engine.find(tag)):
        return None
    if not (found := reports.stored_for(store, image.id)):
        return None
    manifest = gate.read_manifest(engine, image)
    as_if_pushed = Pushed(tag, image.id, image.id, 0, unpacked_bytes(image))
    return Release(as_if_pushed, manifest, found)


@cache
def _engine() -> Engine | None:
    try:
        return Engine()
    except MachineError:
        return None
