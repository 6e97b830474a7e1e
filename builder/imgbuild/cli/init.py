"""Write a commented starter matrix."""

import argparse
import shlex

from imgbuild.cli import arguments
from imgbuild.errors import InputError


def configure(parser: argparse.ArgumentParser) -> None:
    arguments.add_file(parser)


def run(args: argparse.Namespace) -> int:
    from imgbuild.templating import render

    starter = render("matrix.yaml.j2")
    args.matrix.parent.mkdir(parents=True, exist_ok=True)
    try:
        with args.matrix.open("x", encoding="utf-8") as file:
            file.write(starter)
    except FileExistsError:
        raise InputError(f"{args.matrix} is already there. Name another file.") from None
    name = shlex.quote(str(args.matrix))
    print(
        f"Wrote {name}. `imgbuild plan {name}` shows its cells, and `imgbuild {name}` builds them."
    )
    return 0
