"""What a workload says that it needs, and the versions in its own lock."""

import contextlib
import tarfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import tomli
from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from imgbuild.errors import InputError
from imgbuild.lock.torch_ties import BUILT_LIKE_TORCH
from imgbuild.matrix import requirements
from imgbuild.matrix.cell import Stack

_LOCKS = ("uv.lock", "poetry.lock", "pdm.lock", "pylock.toml")
_INDEX_OPTIONS = ("-i", "--index-url", "--extra-index-url", "-f", "--find-links", "--trusted-host")


@dataclass
class Needs:
    requirements: list[str] = field(default_factory=list)
    pins: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def comes_with_torch(package: str) -> bool:
    is_cudas = package.startswith(("nvidia-", "cuda-")) and package != "nvidia-ml-py"
    return is_cudas or package in ("torch", "triton", "pytorch-triton")


def applies(marker: Marker | None, stack: Stack) -> bool:
    """Whether a marker holds in the image, which need not be like this machine."""
    image = {
        "python_version": stack.python,
        "python_full_version": f"{stack.python}.99",
        "implementation_name": "cpython",
        "platform_python_implementation": "CPython",
        "os_name": "posix",
        "sys_platform": "linux",
        "platform_system": "Linux",
        "platform_machine": "x86_64",
    }
    return marker is None or marker.evaluate(image)


def read_needs(workload: str, archive: Path, stack: Stack) -> Needs:
    with tarfile.open(archive) as tar:

        def read(name: str) -> bytes | None:
            with contextlib.suppress(KeyError):
                if file := tar.extractfile(name):
                    return file.read()
            return None

        needs = Needs()
        try:
            declared = [
                r for r in _declared(workload, read, needs.notes) if applies(r.marker, stack)
            ]
            needs.pins = _pins(read, stack)
        except ValueError as error:
            raise InputError(f"workload `{workload}`: {error}") from None

    own_torch = [r for r in declared if canonicalize_name(r.name) == "torch"]
    overruled = [r for r in own_torch if not r.specifier.contains(f"{stack.torch}+{stack.build}")]
    if overruled:
        needs.notes.append(f"{workload} asks for {overruled[0]}; the cell's {stack.torch} wins.")
    for requirement in declared:
        name = canonicalize_name(requirement.name)
        if name in BUILT_LIKE_TORCH and overruled:
            needs.requirements.append(name)
        elif name != "torch" and not (
            requirement.specifier and own_torch and comes_with_torch(name)
        ):
            needs.requirements.append(str(requirement))
    return needs


def _declared(workload: str, read: requirements.Reader, notes: list[str]) -> list[Requirement]:
    project = _toml(read, "pyproject.toml")
    lines = [
        ("pyproject.toml: ", line) for line in project.get("project", {}).get("dependencies", [])
    ]
    if not lines and read("requirements.txt") is not None:
        lines = list(requirements.lines("-r requirements.txt", read))
    elif not lines and (read("setup.py") or "poetry" in project.get("tool", {})):
        notes.append(
            f"{workload} lists dependencies neither under [project] nor in requirements.txt. "
            "Name them under `packages`."
        )
    declared = []
    for place, line in lines:
        if line.startswith(_INDEX_OPTIONS):
            notes.append(f"{workload}: {place}an index option is passed over for pip's settings.")
        elif line not in (".", "-e ."):  # the workload itself runs from its folder
            try:
                declared.append(requirements.parse(line))
            except ValueError as error:
                raise ValueError(f"{place}{error}") from None
    return declared


def _pins(read: requirements.Reader, stack: Stack) -> dict[str, str]:
    lock = next(filter(None, (_toml(read, name) for name in _LOCKS)), {})
    pins: dict[str, str] = {}
    for package in lock.get("package") or lock.get("packages") or []:
        name = canonicalize_name(package["name"])
        # A lock for many Pythons can list one package at several versions.
        forks = package.get("resolution-markers", [])
        here = not forks or any(applies(Marker(fork), stack) for fork in forks)
        if here and "version" in package and not comes_with_torch(name):
            pins[name] = package["version"]
    return pins


def _toml(read: requirements.Reader, name: str) -> dict[str, Any]:
    try:
        return tomli.loads((read(name) or b"").decode("utf-8-sig"))
    except ValueError as error:
        raise ValueError(f"{name} is not valid TOML: {error}.") from None
