"""Lays out the files that each stage of the Dockerfile reads."""

import os
import shutil
from dataclasses import dataclass
from pathlib import Path

import imgbuild_pod
from imgbuild.image.render import wheel_layers
from imgbuild.lock.conda import INSTALLER
from imgbuild.lock.formats import CellLock, DebianSet
from imgbuild.lock.store import Store
from imgbuild.templating import render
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
    explicit = ["@EXPLICIT"]
    for package in lock.conda:
        if package.name == INSTALLER:
            files["conda/micromamba.tar.bz2"] = Stored(package.sha256)
        else:
            files[f"conda/{package.subdir}/{package.file}"] = Stored(package.sha256)
            explicit.append(f"file:///conda/{package.subdir}/{package.file}")
    files["conda/explicit.txt"] = "\n".join(explicit) + "\n"
    for layer, wheels in wheel_layers(lock).items():
        files |= {f"wheels/{layer}/{wheel.file}": Stored(wheel.sha256) for wheel in wheels}
        files[f"wheels/{layer}/requirements.txt"] = "".join(
            f"{wheel.name}=={wheel.version} --hash=sha256:{wheel.sha256}\n" for wheel in wheels
        )
    return files


def pod_files() -> Files:
    package = Path(imgbuild_pod.__file__).parent
    files: Files = {
        f"pod/imgbuild_pod/{module.relative_to(package).as_posix()}": module.read_text("utf-8")
        for module in package.rglob("*")
        if module.suffix in (".py", ".ini")
    }
    files["pod/imgbuild.pth"] = "import imgbuild_pod.hook; imgbuild_pod.hook.install()\n"
    return files


def workload_files(manifest: Manifest, archives: dict[str, str], caches: dict[str, str]) -> Files:
    return {
        **pod_files(),
        **{f"system/{name}": render(f"pod/{name}.j2", layout=layout) for name in SYSTEM_FILES},
        **{f"workloads/{name}.tar": Stored(sha256) for name, sha256 in archives.items()},
        **{f"caches/{name}.tar": Stored(sha256) for name, sha256 in caches.items()},
        "manifest.json": manifest.to_json(),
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
