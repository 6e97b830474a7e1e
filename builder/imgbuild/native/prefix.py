"""The folder that an environment goes in. One that imgbuild didn't make is never touched."""

import contextlib
import json
import os
import platform
import shutil
from collections.abc import Iterator
from pathlib import Path

from imgbuild.errors import InputError, MachineError
from imgbuild.files import write_atomically
from imgbuild.matrix.platform import GLIBC
from imgbuild_pod.versions import numbers

VERSION = 1


def usual(name: str) -> Path:
    """Where `conda activate NAME` looks."""
    named = os.environ.get("CONDA_ENVS_PATH") or os.environ.get("CONDA_ENVS_DIRS")
    return Path(os.path.expanduser((named or "~/.conda/envs").split(os.pathsep)[0]), name)


def require_a_fitting_machine() -> None:
    library, version = platform.libc_ver()
    if platform.machine() != "x86_64" or library != "glibc" or numbers(version) < GLIBC:
        oldest = "{}.{}".format(*GLIBC)
        raise MachineError(f"the locked files are for x86-64 Linux with glibc {oldest} or later.")


def require_ours(prefix: Path) -> None:
    is_taken = os.path.lexists(prefix) and (not prefix.is_dir() or any(prefix.iterdir()))
    if is_taken and not (_record(prefix).exists() or _unfinished(prefix).exists()):
        raise InputError(
            f"{prefix} is already there, and imgbuild didn't make it. Name another with --prefix."
        )


def holds(prefix: Path, inputs: str) -> bool:
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        record = json.loads(_record(prefix).read_bytes())
        return bool(record["version"] == VERSION and record["inputs"] == inputs)
    return False


@contextlib.contextmanager
def making(prefix: Path, inputs: str) -> Iterator[None]:
    """An environment can't be moved into place, so the old one waits beside it until this works."""
    previous = prefix.with_name(f".{prefix.name}.previous")
    if _record(prefix).exists():
        shutil.rmtree(previous, ignore_errors=True)
        prefix.rename(previous)
    write_atomically(_unfinished(prefix), "")
    shutil.rmtree(prefix, ignore_errors=True)  # it is empty, or what a killed run left
    try:
        yield
        write_atomically(_record(prefix), json.dumps({"version": VERSION, "inputs": inputs}))
    except BaseException:
        shutil.rmtree(prefix, ignore_errors=True)
        if previous.exists():
            previous.rename(prefix)
        raise
    finally:
        _unfinished(prefix).unlink()
    shutil.rmtree(previous, ignore_errors=True)


def _record(prefix: Path) -> Path:
    return prefix / "imgbuild.json"


def _unfinished(prefix: Path) -> Path:
    return prefix.with_name(f".{prefix.name}.unfinished")
