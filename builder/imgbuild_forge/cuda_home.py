"""Makes conda's nvcc a CUDA_HOME, for packages that compile on first use: `python FILE PREFIX`.

NVIDIA's other libraries and their headers are linked in from torch's wheels.
"""

from __future__ import annotations

import os
import sys
import sysconfig
from pathlib import Path


def arrange(home: Path) -> None:
    target, wheels = home / "targets/x86_64-linux", Path(sysconfig.get_paths()["platlib"], "nvidia")
    for folder in (target, *sorted(wheels.glob("*"))):
        for header in folder.glob("include/*"):
            _link(home / "include" / header.name, header)
        for library in folder.glob("lib/lib*"):
            _link(home / "lib64" / library.name, library)
            if ".so." in library.name:  # the name that a linker looks for
                _link(home / "lib64" / f"{library.name.partition('.so.')[0]}.so", library)
    # nvcc finds its parts by the path that it was started with, so a link would not do.
    on_path = Path(sys.prefix, "bin")
    (on_path / "nvcc").write_text(f'#!/bin/sh\nexec "{home}/bin/nvcc" "$@"\n')
    (on_path / "nvcc").chmod(0o755)
    _link(on_path / "ninja", home / "bin/ninja")


def _link(link: Path, to: Path) -> None:
    if not os.path.lexists(link):
        link.parent.mkdir(exist_ok=True)
        link.symlink_to(to)


if __name__ == "__main__":
    arrange(Path(sys.argv[1]))
