"""Compiles the null device for an environment, once, and keeps it in the store."""

import tarfile
from functools import cached_property
from pathlib import Path

import imgbuild_forge
from imgbuild.files import fingerprint
from imgbuild.image.building import Builder
from imgbuild.image.context import code, under
from imgbuild.image.services import Services


class NullDevice:
    def __init__(self, services: Services, builder: Builder) -> None:
        self._services = services
        self._builder = builder
        self.code = code(imgbuild_forge, "__init__.py", "null_device/*.py", "null_device/**/*.[ch]")

    @cached_property
    def archive(self) -> Path:
        """To be unpacked in a container, which is thrown away."""
        services, key = self._services, fingerprint(self._builder.environment_inputs, self.code)
        sha256 = services.recall("null-device", key, str)
        if not (sha256 and services.store.has(sha256)):
            with services.store.scratch() as scratch:
                self._builder.export(
                    "null-device",
                    under("forge", self.code),
                    scratch / "library",
                    "build-null-device",
                )
                with tarfile.open(scratch / "library.tar", "w") as tar:
                    tar.add(scratch / "library", "null-device")
                sha256 = services.store.add(scratch / "library.tar")
            services.remember("null-device", key, sha256)
        return services.store.path(sha256)
