"""Compiles the null device for an environment, once, and keeps it in the store."""

import tarfile
from functools import cached_property
from pathlib import Path

import imgbuild_forge
from imgbuild.files import fingerprint
from imgbuild.image.building import Builder
from imgbuild.image.context import code, under
from imgbuild.image.workshop import Workshop


class NullDevice:
    def __init__(self, shop: Workshop, builder: Builder) -> None:
        self._shop = shop
        self._builder = builder
        self.code = code(imgbuild_forge, "__init__.py", "null_device/*.py", "null_device/**/*.[ch]")

    @cached_property
    def archive(self) -> Path:
        """To be unpacked in a container, which is thrown away."""
        shop, key = self._shop, fingerprint(self._builder.environment_inputs, self.code)
        sha256 = shop.recall("null-device", key, str)
        if not (sha256 and shop.store.has(sha256)):
            with shop.store.scratch() as scratch:
                self._builder.export(
                    "null-device",
                    under("forge", self.code),
                    scratch / "library",
                    "build-null-device",
                )
                with tarfile.open(scratch / "library.tar", "w") as tar:
                    tar.add(scratch / "library", "null-device")
                sha256 = shop.store.add(scratch / "library.tar")
            shop.remember("null-device", key, sha256)
        return shop.store.path(sha256)
