"""Check that this machine is fit to train on. Exits 1 on a blocker."""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from imgbuild_pod.commands import arguments

if TYPE_CHECKING:
    from imgbuild_pod.doctor.checkup import Request


def configure(parser: argparse.ArgumentParser) -> None:
    arguments.add_checks(parser, timeout=14)
    parser.add_argument(
        "--card", action="store_true", help="only print the GPU's entry for `compatibility:`"
    )
    arguments.add_json(parser)


def request(args: argparse.Namespace) -> Request:
    from imgbuild_pod.doctor.checkup import Request

    return Request(
        args.timeout, args.output_dir, args.dataset, args.label_column, tuple(args.ignore)
    )


def run(args: argparse.Namespace) -> int:
    from imgbuild_pod.doctor.checkup import check_up
    from imgbuild_pod.doctor.diagnosis import blockers

    if args.card:
        script = Path(__file__).parents[1] / "doctor/card_entry.py"
        return 1 if subprocess.call([sys.executable, script]) else 0
    found = check_up(request(args))
    if args.json:
        print(json.dumps({"checks": [asdict(diagnosis) for diagnosis in found]}, indent=2))
    else:
        print(*found, sep="\n")
    return 1 if blockers(found, args.strict) else 0
