"""The builder's way into a container: `python -m imgbuild_pod STAGE [RUN ...]`."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

from imgbuild_pod import layout, report, stages
from imgbuild_pod.manifest import this_image

STAGES = {"warm": stages.warm, "verify": stages.verify, "smoke": stages.smoke}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m imgbuild_pod")
    parser.add_argument("stage", choices=STAGES)
    parser.add_argument("runs", nargs="*", help="ids of the manifest's runs to include")
    args = parser.parse_args()

    manifest = this_image() or parser.error("this is not an image that imgbuild built")
    runs = {run.id: run for run in manifest.runs}
    checks = []
    for check in STAGES[args.stage](manifest, [runs[name] for name in args.runs]):
        print(f"[{check.status}] {check.id}: {check.message}", flush=True)
        checks.append(check)
    Path(layout.REPORT).write_text(report.dump(checks), encoding="utf-8")
    return 0 if report.passed(checks) else 1


if __name__ == "__main__":
    sys.exit(main())
