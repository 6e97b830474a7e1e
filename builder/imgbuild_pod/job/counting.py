"""Counts a job's cache hits and misses, in an image or on any other machine."""

from __future__ import annotations

import os
from pathlib import Path

from imgbuild_pod.inductor import counters
from imgbuild_pod.manifest import this_image

# Stands in for the hook, then makes way for the sitecustomize that it hides.
_SITECUSTOMIZE = f"""\
import os, sys
from imgbuild_pod.inductor import counters
counters.report_to(os.environ["{counters.VARIABLE}"])
sys.path.remove(os.path.dirname(__file__))
this = sys.modules.pop("sitecustomize")
try:
    import sitecustomize
except ImportError:
    sys.modules["sitecustomize"] = this
"""


def environment(scratch: Path) -> dict[str, str]:
    (scratch / "reports").mkdir()
    env = {counters.VARIABLE: str(scratch / "reports")}
    if not this_image():
        (scratch / "imgbuild_pod").symlink_to(Path(__file__).parents[1])
        (scratch / "sitecustomize.py").write_text(_SITECUSTOMIZE)
        env["PYTHONPATH"] = os.pathsep.join(
            filter(None, [str(scratch), os.environ.get("PYTHONPATH")])
        )
    return env


def summary(scratch: Path) -> str | None:
    reports = counters.collect(str(scratch / "reports"))
    if not reports:
        return None
    if not any(reports):
        return "torch.compile was used, but the job ended before it could report on its cache"
    hits, misses = (sum(report[kind] for report in reports if report) for kind in ("hit", "miss"))
    if not hits + misses:
        return None
    advice = ". `imgbuild doctor` may say why" if misses and this_image() else ""
    return f"compile cache: {hits} hits, {misses} misses{advice}"
