"""Name the root cause of the failure in a log, and its fix."""

from __future__ import annotations

import argparse
import json
import sys
from dataclasses import asdict

from imgbuild_pod.commands import arguments


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("log", metavar="LOG", help="a file, gzipped or not, or - for stdin")
    arguments.add_json(parser)


def run(args: argparse.Namespace) -> int:
    from imgbuild_pod.explain.scan import describe, explain, explain_file

    findings = explain(sys.stdin.buffer) if args.log == "-" else explain_file(args.log)
    if args.json:
        print(json.dumps({"findings": [asdict(finding) for finding in findings]}, indent=2))
    else:
        print(describe(findings) or "No failure that imgbuild knows is in this log.")
    return 0
