"""Print the code that lets a shell complete commands and options."""

import argparse


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("shell", choices=["bash", "zsh", "fish"])
    parser.epilog = 'In ~/.bashrc: eval "$(imgbuild completion bash)"'


def run(args: argparse.Namespace) -> int:
    from argcomplete.shell_integration import shellcode

    print(shellcode(["imgbuild"], shell=args.shell))
    return 0
