"""Print a provider's template for each tagged cell, or create and update them there."""

from __future__ import annotations

import argparse
from dataclasses import asdict
from typing import Any

from imgbuild.cli import arguments
from imgbuild.cli.output import print_json, print_table
from imgbuild.cli.renting import PROVIDERS

SMALLEST_VOLUME = 10


def configure(parser: argparse.ArgumentParser) -> None:
    arguments.add_matrix(parser)
    parser.add_argument("--provider", choices=PROVIDERS, required=True)
    parser.add_argument("--publish", action="store_true", help="create or update them")
    parser.add_argument(
        "--from-registry",
        action="store_true",
        help="ask the registry what is tagged, as --publish does, and not this machine",
    )
    parser.add_argument(
        "--volume",
        type=_volume,
        default=50,
        metavar="GB",
        help="room for data and checkpoints (default: %(default)s)",
    )


def run(args: argparse.Namespace) -> int:
    plan, _ = arguments.read_matrix(args)
    from imgbuild.progress import Progress
    from imgbuild.release import reports
    from imgbuild.release.templates import finding, runpod, vast
    from imgbuild.release.templates.template import Template
    from imgbuild.remote.retry import RetryPolicy
    from imgbuild.store import Store

    provider = {"runpod": runpod, "vast": vast}[args.provider]
    store, retry = Store.default(), RetryPolicy(Progress())
    account = provider.Account(retry) if args.publish else None
    remote = args.publish or args.from_registry
    entries, untagged = [], []
    for cell in plan.cells:
        if remote:
            release = finding.in_registry(cell.tag, store, retry)
        else:
            release = finding.on_this_machine(cell.tag, store)
        if not release:
            untagged.append(cell.id)
            where = "in the registry" if remote else "here; --from-registry looks there"
            retry.progress.say(
                f"{cell.id}: no template, as no image has passed and is tagged {where}."
            )
            continue
        template = Template(cell.tag, release, args.volume)
        caveats = reports.caveats(release.reports) + provider.notes(template)
        for caveat in caveats:
            retry.progress.say(f"{cell.id}: {caveat}")
        entries.append({"cell": cell.id, "request": provider.request(template), "notes": caveats})
        if account:
            entries[-1] |= asdict(account.publish(template, template.login(retry)))

    _show(entries, untagged, args)
    return 1 if args.publish and not entries else 0


def _show(entries: list[dict[str, Any]], untagged: list[str], args: argparse.Namespace) -> None:
    if args.json:
        print_json({"templates": entries, "untagged": untagged})
    elif not args.publish:
        for entry in entries:
            print(f"# {entry['cell']}")
            print_json(entry["request"])
    elif entries:
        rows = [[entry["cell"], entry["change"], entry["launch"]] for entry in entries]
        print_table([["CELL", "TEMPLATE", "TO START A POD"], *rows])


def _volume(text: str) -> int:
    if not text.isdecimal() or int(text) < SMALLEST_VOLUME:
        raise argparse.ArgumentTypeError(f"{text} is not a whole number from {SMALLEST_VOLUME} up")
    return int(text)
