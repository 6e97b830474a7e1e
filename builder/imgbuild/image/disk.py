"""Refuses a build that would fill the disk, before anything is downloaded."""

import shutil
from pathlib import Path

from imgbuild.errors import MachineError
from imgbuild.image.engine import Engine, Image

GB = 10**9

# Gigabytes in the store, and in the engine, which holds the wheels, the layers and their archives.
CPU_ENVIRONMENT = (1, 4)
CUDA_ENVIRONMENT = (5, 20)
SMALL_BUILD = (0, 1)


def require_room(needed: tuple[int, int], store: Path, engine: Engine, base: Image | None) -> None:
    for_store, for_engine = needed
    data = engine.data_folder
    if data and data.stat().st_dev == store.stat().st_dev:
        for_engine += for_store
    require_free(
        for_store,
        shutil.disk_usage(store).free,
        str(store),
        "`imgbuild prune` frees some, and IMGBUILD_HOME moves it.",
    )
    prune = "`imgbuild prune` and `docker builder prune` free some."
    if data:
        require_free(for_engine, shutil.disk_usage(data).free, str(data), prune)
    elif base:  # in a virtual machine or on another host, only a container can see the disk
        status, lines = engine.output(base, ["df", "--block-size=1", "--output=avail", "/"])
        if status == 0:
            require_free(for_engine, int(lines[-1]), "the engine's disk", prune)


def require_free(gigabytes: int, free: int, where: str, fix: str) -> None:
    if free < gigabytes * GB:
        raise MachineError(
            f"this build needs about {gigabytes} GB, and {where} has {free / GB:.1f} GB free. {fix}"
        )
