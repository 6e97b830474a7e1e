"""Lays the compilers out so that ccache knows a unit again, whichever Python asks for it."""

from __future__ import annotations

import os
import subprocess
import sysconfig
from pathlib import Path

# The paths of headers enter ccache's key, and that of site-packages has Python's version in it.
SITE_PACKAGES = "IMGBUILD_SITE_PACKAGES"


def environment(toolchain: Path, work: Path) -> dict[str, str]:
    site, compiler = work / "site-packages", work / "g++"
    site.symlink_to(sysconfig.get_paths()["platlib"])
    compiler.symlink_to(toolchain / "bin/ccache")
    has_nvcc = (toolchain / "bin/nvcc").exists()
    return {
        SITE_PACKAGES: str(site),
        "PATH": f"{os.environ['PATH']}:{toolchain}/bin",
        **({"CUDA_HOME": _cuda_home(toolchain, work / "cuda")} if has_nvcc else {}),
        # cuBLAS and the like, whose headers torch's own include, come in its wheels.
        "CPATH": ":".join(map(str, sorted(site.glob("nvidia/*/include")))),
        "CXX": str(compiler),
        "PYTORCH_NVCC": f"{toolchain}/bin/ccache {toolchain}/bin/nvcc",
        # Or ccache passes over every nvcc call, and says nothing.
        "TORCH_EXTENSION_SKIP_NVCC_GEN_DEPENDENCIES": "1",
        "CCACHE_COMPILERCHECK": "content",
        "CCACHE_MAXSIZE": "20G",
        "CCACHE_SLOPPINESS": "include_file_mtime,include_file_ctime",
        # conda's Python would link with a linker of its own, which can't read the base's libraries.
        "LDSHARED": "g++ -shared -s",
        "LDCXXSHARED": "g++ -shared -s",
        "SOURCE_DATE_EPOCH": "1700000000",
        **({"LD_PRELOAD": _one_pid(work / "one_pid.so")} if has_nvcc else {}),
    }


def _one_pid(library: Path) -> str:
    source = Path(__file__).with_name("one_pid.c")
    subprocess.run(["gcc", "-shared", "-fPIC", "-o", library, source], check=True)
    return str(library)


def _cuda_home(toolchain: Path, home: Path) -> str:
    """In NVIDIA's own layout, which torch expects."""
    home.mkdir()
    target = toolchain / "targets/x86_64-linux"
    (home / "include").symlink_to(target / "include")
    (home / "lib64").symlink_to(target / "lib")
    (home / "bin").mkdir()
    (home / "bin/nvcc").write_text(f'#!/bin/sh\nexec {toolchain}/bin/nvcc "$@"\n')
    (home / "bin/nvcc").chmod(0o755)
    return str(home)
