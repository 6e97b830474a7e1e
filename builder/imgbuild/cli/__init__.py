"""The command line. Each command imports its machinery when it runs, so that --help is quick."""

import argparse
import os
import signal
import sys
from collections.abc import Sequence
from difflib import get_close_matches

from imgbuild import __version__
from imgbuild.cli import build, init, lock, plan, render, smoke
from imgbuild.errors import ImgbuildError, InputError, MachineError

COMMANDS = {
    "init": init,
    "plan": plan,
    "lock": lock,
    "render": render,
    "build": build,
    "smoke": smoke,
}
_NOT_YET = ("templates", "pods", "env", "wheels", "prune", "doctor", "explain", "run", "train")


def main(argv: Sequence[str] | None = None) -> int:
    # As Ctrl-C does, so that containers and scratch folders are removed on the way out.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        args = _parser().parse_args(_with_command(list(sys.argv[1:] if argv is None else argv)))
        return int(COMMANDS[args.command].run(args))
    except ImgbuildError as error:
        print(error, file=sys.stderr)
        return error.exit_status
    except BrokenPipeError:  # `imgbuild plan | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except OSError as error:
        print(error, file=sys.stderr)
        return MachineError.exit_status
    except KeyboardInterrupt:
        print("Stopped. The next run resumes from the last finished step.", file=sys.stderr)
        return 128 + signal.SIGINT


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="imgbuild",
        description="Builds PyTorch images with warm torch.compile caches, and tags only what "
        "passed on the device. `imgbuild MATRIX` is `imgbuild build MATRIX`.",
        epilog="Exit status: 0 done, 1 a cell failed, 2 bad input, 3 no device to test on, "
        "4 this machine lacks something.",
    )
    parser.add_argument("--version", action="version", version=f"imgbuild {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, module in COMMANDS.items():
        summary = module.__doc__
        module.configure(
            commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        )
    return parser


def _with_command(argv: list[str]) -> list[str]:
    first = argv[0] if argv else "matrix.yaml"
    if first in (*COMMANDS, "-h", "--help", "--version"):
        return argv
    if first.isalpha() and not os.path.isfile(first):
        if first in _NOT_YET:
            raise InputError(f"`imgbuild {first}` is not supported yet.")
        if close := get_close_matches(first, COMMANDS, n=1):
            raise InputError(f"`{first}` is no command and no file. Did you mean `{close[0]}`?")
    return ["build", *argv]
