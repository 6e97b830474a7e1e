"""Turns a workload's settings into the runs that are warmed and tested."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from imgbuild.matrix import schema
from imgbuild.matrix.cell import Workload
from imgbuild.matrix.presets import nanochat
from imgbuild_pod.manifest import Run

# Takes the key at fault, and what is wrong with it.
Complain = Callable[[str, str], None]


@dataclass(frozen=True)
class Setting:
    """What a workload's runs depend on, besides its own settings."""

    on_cpu: bool
    has_flash_attn: bool

    def counts(self, gpu_counts: list[int]) -> list[int]:
        return [1] if self.on_cpu else sorted(set(gpu_counts))


def is_url(source: str) -> bool:
    return bool(re.match(r"[\w+]+://|[\w.-]+@[\w.-]+:", source))


def folder_of(source: str, beside: Path) -> Path:
    return beside / Path(source).expanduser()


def resolve(
    name: str, given: schema.Workload, setting: Setting, beside: Path, complain: Complain
) -> Workload:
    source, ref = given.source, given.ref
    if name == nanochat.NAME:
        source = source or nanochat.SOURCE
        if source.rstrip("/").removesuffix(".git") == nanochat.SOURCE:
            ref = ref or nanochat.REF
        runs = _preset_runs(given, setting, complain)
    else:
        runs = _own_runs(name, given, setting, complain)

    if not source:
        complain("source", f"workload `{name}` needs a `source`: a folder, or a git URL.")
    elif is_url(source) and not ref:
        complain("source", f"workload `{name}` needs a `ref`: the commit, tag or branch to build.")
    elif not is_url(source) and not folder_of(source, beside).is_dir():
        complain("source", f"there is no folder {source}. It is looked for beside this file.")
    return Workload(name, source or "", ref, tuple(runs))


def _preset_runs(given: schema.Workload, setting: Setting, complain: Complain) -> list[Run]:
    for key in given.model_fields_set & {"command", "prepare", "loss_pattern"}:
        complain(key, f"the nanochat preset has its own `{key}`. Use `args`, or another name.")
    if not given.depths:
        complain("depths", "nanochat needs `depths`, such as `depths: [12]`.")
    attention = given.attention or ("fa2" if setting.has_flash_attn else "sdpa")
    if attention == "fa2" and not setting.has_flash_attn:
        attention = "sdpa"
        if not setting.on_cpu:
            complain("attention", "`attention: fa2` needs `flash_attn`, on sm80 or later.")

    runs = []
    listed = set()
    for entry in given.depths:
        args = given.args if entry.args is None else entry.args
        for count in setting.counts(entry.gpu_counts or given.gpu_counts):
            if (entry.depth, count) in listed and not (setting.on_cpu and entry.gpu_counts):
                complain("depths", f"depth {entry.depth} is listed twice.")
            stages = [] if (entry.depth, count) in listed else entry.stages or given.stages
            listed.add((entry.depth, count))
            for stage in sorted(set(stages)):  # base, and then sft
                training = nanochat.Training(entry.depth, args, count, stage, setting.on_cpu)
                try:
                    runs.append(_named_for_its_gpus(training.run(given.timeout, attention)))
                except ValueError as error:
                    complain("args" if entry.args is None else "depths", str(error))
    return runs


def _own_runs(name: str, given: schema.Workload, setting: Setting, complain: Complain) -> list[Run]:
    for key in given.model_fields_set & {"depths", "args", "stages", "attention"}:
        complain(key, f"`{key}` belongs to the `nanochat` preset. Put `{name}`'s in its `command`.")
    if re.fullmatch(rf"{nanochat.NAME}-d\d+.*|.*-\d+gpus", name):
        complain("command", f"`{name}` is a name that imgbuild gives to runs. Choose another.")
    if not given.command:
        complain("command", f"workload `{name}` needs a `command` that trains for a few steps.")
        return []
    run = Run(name, name, given.command.strip(), given.timeout, given.prepare, given.loss_pattern)
    return [
        _named_for_its_gpus(replace(run, gpu_count=count))
        for count in setting.counts(given.gpu_counts)
    ]


def _named_for_its_gpus(run: Run) -> Run:
    if run.gpu_count == 1:
        return run
    smaller = list(map(_named_for_its_gpus, run.smaller))
    return replace(run, id=f"{run.id}-{run.gpu_count}gpus", smaller=smaller)
