"""Files kept under their hash, and stage results under the hash of their inputs."""

import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

from imgbuild.files import replacing, sha256_of, write_atomically


class Store:
    def __init__(self, home: Path) -> None:
        self.logs = home / "logs"
        self.root = home / "store-v1"  # the name carries the format's version
        self.root.mkdir(parents=True, exist_ok=True)

    @classmethod
    def default(cls) -> "Store":
        home = os.environ.get("IMGBUILD_HOME")
        return cls(Path(home).expanduser().absolute() if home else user_cache_path("imgbuild"))

    def path(self, sha256: str) -> Path:
        return self.root / "files" / sha256

    def has(self, sha256: str) -> bool:
        """Whether the file is here and whole. A damaged one is removed."""
        path = self.path(sha256)
        if path.exists() and sha256_of(path) != sha256:
            path.unlink()
        return path.exists()

    def add(self, file: Path, sha256: str | None = None) -> str:
        """Move a file in from a scratch folder, and give its hash. Pass one just computed."""
        sha256 = sha256 or sha256_of(file)
        self.path(sha256).parent.mkdir(exist_ok=True)
        file.chmod(0o644)
        file.replace(self.path(sha256))
        return sha256

    def copy_out(self, sha256: str, target: Path) -> None:
        with replacing(target) as partial:
            shutil.copyfile(self.path(sha256), partial)

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """A temporary folder on the store's file system, so that files can be moved and linked."""
        (self.root / "scratch").mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self.root / "scratch") as folder:
            yield Path(folder)

    def result_path(self, stage: str, key: str) -> Path:
        return self.root / "results" / stage / f"{key}.json"

    def recall(self, stage: str, key: str) -> Any:
        """The stored result, or None. One that can't be read is simply made again."""
        try:
            return json.loads(self.result_path(stage, key).read_bytes())
        except (FileNotFoundError, ValueError):
            return None

    def remember(self, stage: str, key: str, result: object) -> None:
        write_atomically(self.result_path(stage, key), json.dumps(result, indent=2) + "\n")
