"""Decides what each card and GPU count is warmed on: a real card, the null device, or nothing."""

from dataclasses import dataclass
from typing import Literal

from imgbuild.image.devices import Match, Slot
from imgbuild.image.services import Services
from imgbuild.matrix.cell import Cell
from imgbuild.runners.engine import EngineRunner
from imgbuild.runners.stage import StageRunner
from imgbuild_pod.manifest import Device, Manifest

# `null` never takes a real GPU, `device` takes nothing else, and `auto` prefers one.
Mode = Literal["auto", "null", "device"]

# With its compile workers, for a model of a billion weights. A small model takes about 1.
_GIB_A_RANK = 2.5


@dataclass(frozen=True)
class Targets:
    slots: list[Slot]
    missed: list[str]  # what can't be warmed here, and why


def choose(cell: Cell, manifest: Manifest, here: Match, mode: Mode) -> Targets:
    if not manifest.runs:
        return Targets([], [])
    if not manifest.is_gpu:
        return Targets(here.slots, [])
    real = here.gpus if mode != "null" else {}
    cards = manifest.cards or list(real)
    if not cards:
        absence = here.absence or "the null device was asked for"
        return Targets([], [f"{absence}. To warm without one, list the cards under `gpus`"])

    slots, missed = [], []
    for card in cards:
        device, gpus = Device(card, manifest.arch, "cuda"), real.get(card, ())
        for count in manifest.gpu_counts:
            if count <= len(gpus):
                slots.append(Slot(device, gpus[:count]))
            elif card in cell.null_cards and mode != "device":
                slots.append(Slot(device, null=cell.null_cards[card], null_count=count))
            else:
                why = "`--warm device` was given" if mode == "device" else "see `imgbuild plan`"
                missed.append(f"{count} x {card} is not here, and can't be simulated ({why})")
    return Targets(slots, missed)


def runner_for(slot: Slot | None, services: Services, null: StageRunner) -> StageRunner:
    return null if slot and slot.null else EngineRunner(services, slot.gpus if slot else ())


def crowding(slot: Slot, memory: int) -> str | None:
    """Said beforehand: to torchrun, a rank that the kernel kills is a failure like any other."""
    needed, there = slot.null_count * _GIB_A_RANK, memory / 2**30
    if needed <= there:
        return None
    return (
        f"{slot} can take {needed:g} GiB of memory, and the engine has {there:.1f} GiB. "
        "If a rank is killed, give the engine more, or lower `gpu_counts`."
    )
