"""Gate one image on this machine's device, with no matrix file."""

import argparse

from imgbuild.cli import arguments
from imgbuild.cli.output import summarise
from imgbuild_pod.commands.arguments import add_json


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("image", metavar="IMAGE", help="an image that imgbuild built")
    parser.add_argument(
        "--tag", action="store_true", help="after a pass, give it the tags named in its manifest"
    )
    arguments.add_runner(parser)
    add_json(parser)


def run(args: argparse.Namespace) -> int:
    arguments.refuse_unsupported({f"--runner {args.runner}": args.runner != "local"})
    from imgbuild.pipeline import smoke_image

    return summarise([smoke_image(args.image, args.tag)], args.json, stopped="passed")
