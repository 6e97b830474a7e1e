"""The builder's way into a container: `python -m imgbuild_pod STAGE [RUN ...]`."""

from __future__ import annotations

import argparse
import json
import sys
from pathlib import Path

from imgbuild_pod import layout, report
from imgbuild_pod.checks import stages
from imgbuild_pod.manifest import this_image


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m imgbuild_pod")
    parser.add_argument("stage", choices=["warm", "verify", "smoke"])
    parser.add_argument("runs", nargs="*", help="ids of the manifest's runs to include")
    parser.add_argument("--null-device", type=json.loads, default={}, metavar="VARIABLES")
    parser.add_argument("--largest-batch", type=int, help="for a run that is free to shrink")
    args = parser.parse_args()
    if args.null_device and args.stage == "smoke":
        parser.error("the null device can't stand in for a card in `smoke`")

    manifest = this_image() or parser.error("this is not an image that imgbuild built")
    runs = [run.within(args.largest_batch) for run in manifest.runs if run.id in args.runs]
    if args.stage == "smoke":
        found = stages.smoke(manifest, runs)
    else:
        stage = stages.warm if args.stage == "warm" else stages.verify
        found = stage(manifest, runs, args.null_device)
    checks = []
    for check in found:
        print(f"[{check.status}] {check.id}: {check.message}", flush=True)
        checks.append(check)
    Path(layout.REPORT).write_text(report.dump(checks), encoding="utf-8")
    return 0 if report.passed(checks) else 1


if __name__ == "__main__":
    sys.exit(main())
