"""Turns a workload's settings into the runs that are warmed and tested."""

import re
from collections.abc import Callable
from pathlib import Path

from imgbuild.matrix import nanochat, schema
from imgbuild.matrix.cell import Workload
from imgbuild_pod.manifest import Run

# Takes the key at fault, and what is wrong with it.
Complain = Callable[[str, str], None]


def is_url(source: str) -> bool:
    return bool(re.match(r"[\w+]+://|[\w.-]+@[\w.-]+:", source))


def folder_of(source: str, beside: Path) -> Path:
    return beside / Path(source).expanduser()


def resolve(
    name: str, given: schema.Workload, on_cpu: bool, beside: Path, complain: Complain
) -> Workload:
    source, ref = given.source, given.ref
    if name == nanochat.NAME:
        source = source or nanochat.SOURCE
        if source.rstrip("/").removesuffix(".git") == nanochat.SOURCE:
            ref = ref or nanochat.REF
        runs = _preset_runs(given, on_cpu, complain)
    else:
        runs = _own_runs(name, given, complain)

    if not source:
        complain("source", f"workload `{name}` needs a `source`: a folder, or a git URL.")
    elif is_url(source) and not ref:
        complain("source", f"workload `{name}` needs a `ref`: the commit, tag or branch to build.")
    elif not is_url(source) and not folder_of(source, beside).is_dir():
        complain("source", f"there is no folder {source}. It is looked for beside this file.")
    return Workload(name, source or "", ref, tuple(runs))


def _preset_runs(given: schema.Workload, on_cpu: bool, complain: Complain) -> list[Run]:
    for key in given.model_fields_set & {"command", "prepare", "loss_pattern"}:
        complain(key, f"the nanochat preset has its own `{key}`. Use `args`, or another name.")
    if not given.depths:
        complain("depths", "nanochat needs `depths`, such as `depths: [12]`.")
    runs: dict[int, Run] = {}
    for entry in given.depths:
        if entry.depth in runs:
            complain("depths", f"depth {entry.depth} is listed twice.")
        args = given.args if entry.args is None else entry.args
        try:
            runs[entry.depth] = nanochat.run(entry.depth, args, on_cpu, given.timeout)
        except ValueError as error:
            complain("args" if entry.args is None else "depths", str(error))
    return list(runs.values())


def _own_runs(name: str, given: schema.Workload, complain: Complain) -> list[Run]:
    for key in given.model_fields_set & {"depths", "args", "stages"}:
        complain(key, f"`{key}` belongs to the `nanochat` preset. Put `{name}`'s in its `command`.")
    if re.fullmatch(rf"{nanochat.NAME}-d\d+", name):
        complain("command", f"`{name}` is what the preset calls a depth. Choose another name.")
    if not given.command:
        complain("command", f"workload `{name}` needs a `command` that trains for a few steps.")
        return []
    return [
        Run(name, name, given.command.strip(), given.timeout, given.prepare, given.loss_pattern)
    ]
