"""Lays out the files that each stage of the Dockerfile reads."""

import json
import os
import shutil
from dataclasses import asdict, dataclass
from pathlib import Path
from types import ModuleType

import imgbuild_forge
import imgbuild_pod
from imgbuild.image.render import wheel_layers
from imgbuild.lock.conda import INSTALLER
from imgbuild.lock.formats import CellLock, CondaPackage, DebianSet, LockedFile, Source
from imgbuild.lock.store import Store
from imgbuild.templating import render
from imgbuild_forge.order import Order
from imgbuild_pod import layout
from imgbuild_pod.manifest import Manifest

SYSTEM_FILES = ("imgbuild", "profile.sh", "sshd.conf")


@dataclass(frozen=True)
class Stored:
    sha256: str


# By path: a file's text, or the stored file that it is.
Files = dict[str, str | Stored]


def environment_files(lock: CellLock, debs: DebianSet) -> Files:
    files: Files = {f"debian/{deb.file}": Stored(deb.sha256) for deb in debs.packages}
    files |= under("conda", _conda_files(lock.conda))
    for layer, wheels in wheel_layers(lock).items():
        files |= under(f"wheels/{layer}", _stored(wheels))
        files[f"wheels/{layer}/requirements.txt"] = "".join(
            f"{wheel.name}=={wheel.version} --hash=sha256:{wheel.sha256}\n" for wheel in wheels
        )
    return files


def forge_files(toolchain: list[CondaPackage], source: Source, order: Order) -> Files:
    return {
        **under("toolchain", _conda_files(toolchain)),
        **under("forge", forge_code()),
        **under("order", _stored([source.sdist, *source.needs])),
        "order/order.json": json.dumps(asdict(order)),
    }


def forge_code() -> Files:
    shared = ("__init__.py", "cgroup.py", "trim.py")
    return code(imgbuild_forge, "*.py") | code(imgbuild_pod, *shared)


def workload_files(
    manifest: Manifest, built: list[LockedFile], archives: dict[str, str], caches: dict[str, str]
) -> Files:
    return {
        **under("built", _stored(built)),
        **under("pod", code(imgbuild_pod, "**/*.py", "**/*.ini")),
        "pod/imgbuild.pth": "import imgbuild_pod.hook; imgbuild_pod.hook.install()\n",
        **{f"system/{name}": render(f"pod/{name}.j2", layout=layout) for name in SYSTEM_FILES},
        **{f"workloads/{name}.tar": Stored(sha256) for name, sha256 in archives.items()},
        **{f"caches/{name}.tar": Stored(sha256) for name, sha256 in caches.items()},
        "manifest.json": manifest.to_json(),
    }


def code(package: ModuleType, *globs: str) -> Files:
    """Those of a package's own files that match."""
    folder = Path(str(package.__file__)).parent
    return {
        file.relative_to(folder.parent).as_posix(): file.read_text("utf-8")
        for glob in globs
        for file in folder.glob(glob)
    }


def write(files: Files, folder: Path, store: Store) -> None:
    """File times are left as they come: BuildKit takes a file of the same name, size and time as
    last build's to be unchanged, whatever is in it."""
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str):
            path.write_text(content, encoding="utf-8", newline="\n")
            continue
        try:
            os.link(store.path(content.sha256), path)
        except OSError:  # a file system with no hard links
            shutil.copy2(store.path(content.sha256), path)
    for path in folder.rglob("*"):  # the user's umask must not reach an image
        path.chmod(0o755 if path.is_dir() else 0o644)


def under(folder: str, files: Files) -> Files:
    return {f"{folder}/{name}": content for name, content in files.items()}


def _stored(files: list[LockedFile]) -> Files:
    return {file.file: Stored(file.sha256) for file in files}


def _conda_files(packages: list[CondaPackage]) -> Files:
    """For a step that mounts them at /conda."""
    files: Files = {}
    explicit = ["@EXPLICIT"]
    for package in packages:
        if package.name == INSTALLER:
            files["micromamba.tar.bz2"] = Stored(package.sha256)
        else:
            files[f"{package.subdir}/{package.file}"] = Stored(package.sha256)
            explicit.append(f"file:///conda/{package.subdir}/{package.file}")
    return files | {"explicit.txt": "\n".join(explicit) + "\n"}
