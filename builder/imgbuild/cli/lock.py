"""Resolve every file of each cell to a version and a hash, in images/<cell>/lock.json."""

import argparse

from imgbuild.cli import arguments
from imgbuild.cli.output import summarise


def configure(parser: argparse.ArgumentParser) -> None:
    arguments.add_matrix(parser)
    parser.add_argument(
        "--upgrade", action="store_true", help="take today's versions, commits and base image"
    )
    parser.add_argument(
        "--with-base",
        action="store_true",
        help="also lock the base image and its Debian packages, which takes a Docker engine",
    )


def run(args: argparse.Namespace) -> int:
    plan, clones = arguments.read_matrix(args)
    from imgbuild.pipeline import Options, Pipeline

    pipeline = Pipeline(plan, Options("lock", clones, upgrade=args.upgrade))
    outcomes = pipeline.run_with_bases() if args.with_base else pipeline.run()
    return summarise(outcomes, args.json, stopped="locked")
