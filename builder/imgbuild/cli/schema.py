"""Print the matrix's JSON Schema, for an editor."""

import argparse


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "`imgbuild init` writes it beside the matrix, and points to it."


def run(args: argparse.Namespace) -> int:
    from imgbuild.matrix import json_schema

    print(json_schema.document(), end="")
    return 0
