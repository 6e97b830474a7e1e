"""Gives every Python process the image's settings, even where a shell has lost Docker's ENV.

A .pth file calls `install` at interpreter start-up. torch's cache key pickles the name of the
first loaded module that has a `torch` attribute. So nothing that this module loads may import
torch or multiprocessing, or hold a global named `torch`.
"""

from __future__ import annotations

import json
import os
import sys

from imgbuild_pod import attention, counters, defaults, layout, processor


def install(manifest_path: str = layout.MANIFEST, caches: str = layout.CACHES) -> None:
    """Set whatever the user has not."""
    with open(manifest_path, encoding="utf-8") as file:
        manifest = json.load(file)
    for name, value in manifest["env"].items():
        os.environ.setdefault(name, value)

    os.environ.update(defaults.for_this_container(os.environ))

    # With no PATH, g++ can't find its own parts, and Python doesn't know where it is.
    os.environ.setdefault("PATH", f"{sys.prefix}/bin:{layout.SYSTEM_PATH}")
    sys.executable = sys.executable or f"{sys.prefix}/bin/python"

    cache = "cuda" if manifest["cuda"] else processor.this_cache()
    for name, folder in layout.CACHE_VARIABLES.items():
        # A value under `caches` is this hook's own, and may have come from another processor.
        if os.environ.get(name, caches).startswith(caches):
            os.environ[name] = f"{caches}/{cache}/{folder}"

    warm = {entry["device"]["cache"]: entry["device"]["name"] for entry in manifest["warm"]}
    if warm and cache not in warm:
        counters.on_first_compile(lambda: _say_cold(sorted(warm.values())))
    if attention.VARIABLE in os.environ:
        attention.install()
    if counters.VARIABLE in os.environ:
        counters.report_to(os.environ[counters.VARIABLE])


def _say_cold(warmed_on: list[str]) -> None:
    print(
        f"imgbuild: torch.compile starts cold. This image was warmed on {', '.join(warmed_on)}, "
        "and this processor's features, or ATEN_CPU_CAPABILITY, differ.",
        file=sys.stderr,
    )
