"""Opens a file that the user named."""

from __future__ import annotations

import contextlib
import gzip
import io
import zlib
from collections.abc import Iterator

from imgbuild_pod.errors import InputError


@contextlib.contextmanager
def open_bytes(path: str) -> Iterator[io.BufferedReader | gzip.GzipFile]:
    """Gzipped or not, whatever it is called."""
    try:
        with open(path, "rb") as file:
            yield gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file
    except (OSError, EOFError, zlib.error, UnicodeError) as error:
        raise InputError(
            f"{path} can't be read: {getattr(error, 'strerror', None) or error}."
        ) from None
