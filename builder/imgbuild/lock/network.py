"""Indexes, proxies and CA bundles, as the user has set them up for pip, conda and OpenSSL."""

import ast
import os
import re
import subprocess
import sys
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from imgbuild.errors import MachineError

_CREDENTIALS = re.compile(r"(?<=://)[^/\s]+@|(?<=/)t/[\w-]+/")


def redacted(text: str) -> str:
    return _CREDENTIALS.sub("", text)


@cache
def pip_settings() -> dict[str, str]:
    listed = subprocess.run(
        [sys.executable, "-m", "pip", "config", "list"], capture_output=True, text=True
    )
    if listed.returncode:
        raise MachineError(
            f"pip can't read its settings:\n{redacted(listed.stdout + listed.stderr)}"
        )
    lines = [line.partition("=") for line in listed.stdout.splitlines()]
    return {
        key.removeprefix(section): ast.literal_eval(value)
        for section in ("global.", "install.", ":env:.")  # each overrules the one before
        for key, _, value in lines
        if key.startswith(section)
    }


def pip_values(setting: str) -> list[str]:
    return pip_settings().get(setting, "").split()


def ca_bundle() -> str | None:
    named = (os.environ.get(name) for name in ("REQUESTS_CA_BUNDLE", "SSL_CERT_FILE"))
    return pip_settings().get("cert") or next(filter(None, named), None)


def conda_forge_mirror() -> str | None:
    """Where conda's settings put conda-forge, unless in its usual place."""
    settings: dict[str, Any] = {}
    prefix = os.environ.get("CONDA_PREFIX", "/opt/conda")
    files = ["/etc/conda/.condarc", "~/.config/conda/.condarc", "~/.conda/.condarc", "~/.condarc"]
    for name in [*files, f"{prefix}/.condarc", os.environ.get("CONDARC", "")]:
        file = Path(name).expanduser()
        if file.is_file():
            try:
                settings.update(yaml.safe_load(file.read_bytes()) or {})
            except (yaml.YAMLError, ValueError, TypeError):
                raise MachineError(f"conda's settings in {file} are not valid YAML.") from None
    root = (
        (settings.get("custom_channels") or {}).get("conda-forge")
        or os.environ.get("CONDA_CHANNEL_ALIAS")
        or settings.get("channel_alias")
    )
    listed = (
        url for url in settings.get("channels") or [] if re.search(r"://.*/conda-forge/?$", url)
    )
    return f"{root.rstrip('/')}/conda-forge" if root else next(listed, None)
