"""Runs uv's resolver for an image's platform, with pip's settings, which uv doesn't read."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from uv import find_uv_bin

from imgbuild.errors import CellError, MachineError
from imgbuild.lock import network
from imgbuild.matrix.platform import GLIBC

WHEELS_ONLY = "--only-binary=:all:"
_UNSATISFIABLE = 1


@dataclass(frozen=True)
class Resolver:
    python: str
    torch_index: str | None = None  # which of PyTorch's own indexes to take torch from: `cu126`
    main_index_only: bool = False
    # For sdists: name, version, requirements and extras, which uv then takes on trust.
    metadata: tuple[tuple[str, str, list[str], list[str]], ...] = ()

    def pins(
        self, requirements: Iterable[str], options: Sequence[str], preferred: Iterable[str] = ()
    ) -> dict[str, str]:
        lines = self.compile(requirements, options, "pins.txt", "\n".join(preferred)).splitlines()
        return dict(line.split("==", 1) for line in lines if "==" in line and " @ " not in line)

    def compile(
        self, requirements: Iterable[str], options: Sequence[str], output: str, start: str = ""
    ) -> str:
        """uv keeps the versions in an output file that is already there, where they still fit."""
        with tempfile.TemporaryDirectory() as folder:
            result = Path(folder, output)
            if start:
                result.write_text(start, encoding="utf-8")
            settings = Path(folder, "uv.toml")  # in place of the user's own
            settings.write_text(self._settings(), encoding="utf-8")
            done = subprocess.run(
                [
                    *(find_uv_bin(), "pip", "compile", "-", "--output-file", result),
                    *("--quiet", "--no-header", "--no-annotate", "--color=never"),
                    f"--config-file={settings}",
                    *("--python", sys.executable, "--python-version", self.python),
                    "--python-platform=x86_64-manylinux_{}_{}".format(*GLIBC),
                    "--index-strategy=unsafe-best-match",  # all indexes are equal, as with pip
                    *self._index_options(),
                    *options,
                ],
                input="\n".join(requirements),
                env=self._environment(),
                capture_output=True,
                encoding="utf-8",
            )
            if done.returncode == 0:
                return result.read_text(encoding="utf-8")
        said = network.redacted_for_indexes(done.stderr.strip())
        if done.returncode == _UNSATISFIABLE and "No solution found" in said:
            raise CellError(said)
        if f"invalid value '{self.torch_index}' for '--torch-backend" in said:
            raise MachineError(
                f"this uv is older than PyTorch's {self.torch_index} index, and can't look there. "
                "Upgrade uv, or put that index's address, which PyTorch's install page gives and "
                f"which ends in /whl/{self.torch_index}, in PIP_EXTRA_INDEX_URL."
            )
        if "Failed to build" in said and "build backend returned an error" in said:
            raise CellError(f"a package's setup.py failed when asked what it needs:\n{said}")
        raise MachineError(f"a package index can't be read:\n{said}")

    def _settings(self) -> str:
        keys = ("name", "version", "requires-dist", "provides-extra")
        return "".join(
            "[[dependency-metadata]]\n"
            + "".join(f"{key} = {json.dumps(v)}\n" for key, v in zip(keys, told, strict=True))
            for told in self.metadata
        )

    def _index_options(self) -> list[str]:
        options = [f"--allow-insecure-host={host}" for host in network.pip_values("trusted-host")]
        if self.torch_index:
            options.append(f"--torch-backend={self.torch_index}")
        if network.pip_settings().get("no-index", "").lower() in ("1", "true", "yes", "on"):
            options.append("--no-index")
        folders = [] if self.main_index_only else network.pip_values("find-links")
        for folder in map(os.path.expanduser, folders):
            if "://" in folder or os.path.exists(folder):  # pip passes over a missing folder
                options.append(
                    f"--find-links={folder if '://' in folder else os.path.abspath(folder)}"
                )
        return options

    def _environment(self) -> dict[str, str]:
        """Index URLs go by the environment, since they can hold passwords."""
        settings = network.pip_settings()
        extra = None if self.main_index_only else " ".join(network.pip_values("extra-index-url"))
        ours = {
            "UV_DEFAULT_INDEX": settings.get("index-url"),
            "UV_INDEX": extra,
            "SSL_CERT_FILE": network.ca_bundle(),
            "HTTP_PROXY": settings.get("proxy"),
            "HTTPS_PROXY": settings.get("proxy"),
        }
        # uv's other settings would change a lock behind the matrix's back.
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith("UV_") or name.startswith(("UV_CACHE_DIR", "UV_HTTP_"))
        }
        return inherited | {name: value for name, value in ours.items() if value}
