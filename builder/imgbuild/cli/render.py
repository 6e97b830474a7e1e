"""Write each cell's Dockerfile beside its lock, locking first if need be."""

import argparse
import sys

from imgbuild.cli import arguments
from imgbuild.cli.output import print_json, summarise


def configure(parser: argparse.ArgumentParser) -> None:
    arguments.add_matrix(parser)
    parser.add_argument(
        "--check", action="store_true", help="write nothing, and exit 1 if images/ is out of date"
    )


def run(args: argparse.Namespace) -> int:
    plan, clones = arguments.read_matrix(args)
    from imgbuild.pipeline import Options, Pipeline

    pipeline = Pipeline(plan, Options("render", clones))
    if not args.check:
        return summarise(pipeline.run(), args.json, stopped="rendered")

    stale = pipeline.stale_files()
    if args.json:
        print_json({"stale": [str(path) for path in stale]})
    for path in stale:
        print(f"{path} is {'out of date' if path.exists() else 'missing'}.", file=sys.stderr)
    print("Run `imgbuild render`." if stale else f"{plan.images} is up to date.", file=sys.stderr)
    return 1 if stale else 0
