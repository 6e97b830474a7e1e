"""An image that a registry holds, and that rented hosts can therefore pull."""

import math
from dataclasses import dataclass

from imgbuild.image.engine import Image


@dataclass(frozen=True)
class Pushed(Image):
    """Its name can't move. Its `id` differs from its `digest` on Docker's classic image store."""

    digest: str
    download_bytes: int
    unpacked_bytes: int

    def disk(self, spare: int) -> int:
        """The gigabytes to rent, so that this many are free even where the image counts."""
        return math.ceil(self.unpacked_bytes / 1e9) + spare


def digest_of(image: Image) -> str:
    return image.digest if isinstance(image, Pushed) else image.id
