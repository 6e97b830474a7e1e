"""Makes a cell from a candidate and the layers of settings that apply to it."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from imgbuild.matrix import flash_attn, requirements, simulation, workloads
from imgbuild.matrix.assets import clash
from imgbuild.matrix.cell import OLDEST_NVCC, Cell, FlashAttnBuild, FlashAttnWheel, Stack, Workload
from imgbuild.matrix.compatibility import Compatibility
from imgbuild.matrix.document import Document, Place
from imgbuild.matrix.expansion import PossibleCell
from imgbuild.matrix.layers import SettingsLayer, flatten, origin
from imgbuild.matrix.parsing import MOST_BYTES
from imgbuild.matrix.presets import PRESETS
from imgbuild.matrix.schema import MatrixFile, Settings
from imgbuild.matrix.workload_settings import Setting

# Docker's limit, less the `-<digest prefix>` of the tag that never moves.
LONGEST_TAG = 128 - 13


@dataclass(frozen=True)
class Shared:
    """The part of a cell that is the same for all cells with the same layers."""

    layers: list[SettingsLayer]
    settings: Settings
    packages: list[Requirement]
    workloads: tuple[Workload, ...]
    cards: list[str]
    smoke_cards: list[str]


def _not_flash_attn(package: Requirement) -> Requirement:
    if canonicalize_name(package.name) == "flash-attn":
        raise ValueError("flash-attn has a setting of its own, such as `flash_attn: 2.8.3`.")
    return package


def _warnings(stack: Stack, shared: Shared) -> list[str]:
    names = {canonicalize_name(package.name) for package in shared.packages}
    if stack.is_gpu and "deepspeed" in names and not shared.settings.nvcc:
        return [
            "on a GPU, deepspeed can fail at import, and transformers with it: set `nvcc: true`."
        ]
    return []


class CellMaker:
    def __init__(
        self, file: MatrixFile, folder: Path, tables: Compatibility, document: Document
    ) -> None:
        self._file = file
        self._folder = folder
        self._tables = tables
        self._document = document
        self._shared: dict[tuple[object, ...], Shared] = {}

    def shared(self, layers: list[SettingsLayer], stack: Stack | None) -> Shared:
        """With no stack, for the usual kind of GPU."""
        on_cpu, too_old = (
            bool(stack and not stack.is_gpu),
            bool(stack and flash_attn.absence(stack)),
        )
        key = (on_cpu, too_old, *(layer.place for layer in layers))
        if key not in self._shared:
            settings = flatten(layers)
            setting = Setting(on_cpu, bool(settings.flash_attn) and not too_old)
            self._shared[key] = Shared(
                layers,
                settings,
                self._packages(settings.packages, origin(layers, "packages")),
                self._workloads(settings, layers, setting),
                self.cards(settings.gpus, origin(layers, "gpus")),
                self.cards(settings.smoke.gpus, origin(layers, "smoke", "gpus")),
            )
        return self._shared[key]

    def cell(self, candidate: PossibleCell, shared: Shared) -> Cell:
        stack, settings, file = candidate.stack, shared.settings, self._file
        series = self._tables.series(stack.torch)
        toolkit = self._tables.cuda.get(stack.cuda or "")
        cards = self._of_arch(shared.cards, stack.arch)
        smoke_cards = self._of_arch(shared.smoke_cards, stack.arch)
        aliases = [getattr(layer.settings, "alias", None) for layer in shared.layers]
        alias = next(filter(None, reversed(aliases)), None)

        # The index's own torch has no local version, and only === keeps 2.13.0+cpu from matching.
        is_default = stack.cuda and stack.cuda == series.default_cuda
        torch = f"torch==={stack.torch}" if is_default else f"torch=={stack.torch}+{stack.build}"
        self._check_torch_pins(stack, shared)
        if len(f"{file.name}-{candidate.id}") > LONGEST_TAG:
            message = f"the name and a cell's id make a tag of over {LONGEST_TAG} characters."
            self._document.complain(("name",), message)
        absence = flash_attn.absence(stack) if settings.flash_attn else None
        runs = [run for workload in shared.workloads for run in workload.runs]
        warmed = {name: self._tables.cards[name] for name in cards | smoke_cards if runs}
        null_cards, needs_real = simulation.sort_cards(stack, warmed, runs, settings.env)
        return Cell(
            id=candidate.id,
            stack=stack,
            torch_requirement=torch,
            can_compile=stack.python not in series.no_compile,
            driver=toolkit.driver if toolkit else None,
            oldest_driver=toolkit.oldest_driver if toolkit else None,
            tag=f"{file.repository}:{file.name}-{candidate.id}",
            alias=f"{file.repository}:{alias}" if alias else None,
            base=settings.base,
            cards=cards | smoke_cards,
            packages=tuple(map(str, shared.packages)),
            apt=tuple(settings.apt),
            exclude_newer=settings.exclude_newer,
            env=settings.env,
            workloads=shared.workloads,
            smoke_commands=tuple(settings.smoke.commands),
            smoke_cards=tuple(smoke_cards.values()),
            smoke_timeout=settings.smoke.timeout,
            train_seconds=settings.smoke.train_seconds,
            flash_attn=None if absence else self._flash_attn(stack, shared),
            archs=tuple(self._tables.archs_with_kernels(stack)),
            nvcc=self._nvcc(stack, shared),
            compression=settings.compression,
            build_env={canonicalize_name(name): env for name, env in settings.build_env.items()},
            null_cards=null_cards,
            strict=settings.smoke.strict,
            notes=(
                *([f"it gets no flash-attn: {absence}."] if absence else []),
                *(needs_real if any(run.compiles for run in runs) else ()),
                *(note for workload in shared.workloads for note in workload.notes),
                *_warnings(stack, shared),
            ),
        )

    def cards(self, typed: list[str], place: Place) -> list[str]:
        names = []
        for index, card in enumerate(typed):
            try:
                names.append(self._tables.card(card))
            except ValueError as error:
                self._document.complain((*place, index), str(error))
        return names

    def _nvcc(self, stack: Stack, shared: Shared) -> bool:
        if shared.settings.nvcc and stack.is_gpu and not stack.nvcc:
            message = f"conda-forge has no nvcc for CUDA {stack.cuda}. Use {OLDEST_NVCC} or later."
            self._document.complain(origin(shared.layers, "nvcc"), message)
        return shared.settings.nvcc and bool(stack.nvcc)

    def _flash_attn(self, stack: Stack, shared: Shared) -> FlashAttnBuild | FlashAttnWheel | None:
        def complain(key: str, message: str) -> None:
            self._document.complain(origin(shared.layers, "flash_attn", key), message)

        given = shared.settings.flash_attn
        if not given:
            return None
        found = flash_attn.resolve(given, stack, self._tables.flash_attn, self._folder, complain)
        for run in (run for workload in shared.workloads for run in workload.runs):
            if found and (preset := PRESETS.get(run.workload)):
                for key, reason in preset.flash_attn_objections(run, found):
                    complain(key, reason)
        return found

    def _of_arch(self, names: list[str], arch: str) -> dict[str, str]:
        cards = self._tables.cards
        return {name: cards[name].device for name in names if cards[name].arch == arch}

    def _packages(self, entries: list[str], place: Place) -> list[Requirement]:
        found = []
        for index, entry in enumerate(entries):
            try:
                for where, line in requirements.lines(entry, self._read):
                    try:
                        found.append(_not_flash_attn(requirements.parse(line)))
                    except ValueError as error:
                        self._document.complain((*place, index), f"{where}{error}")
            except ValueError as error:
                self._document.complain((*place, index), str(error))
        return found

    def _read(self, name: str) -> bytes | None:
        file = self._folder / name
        if not file.is_file():
            return None
        with file.open("rb") as opened:
            return opened.read(MOST_BYTES + 1)

    def _check_torch_pins(self, stack: Stack, shared: Shared) -> None:
        for package in shared.packages:
            is_torch = canonicalize_name(package.name) == "torch" and not package.marker
            if is_torch and not package.specifier.contains(f"{stack.torch}+{stack.build}"):
                self._document.complain(
                    origin(shared.layers, "packages"),
                    f"`{package}` contradicts the cell's torch {stack.torch}. "
                    "Remove it: the `torch` axis decides.",
                )

    def _workloads(
        self, settings: Settings, layers: list[SettingsLayer], setting: Setting
    ) -> tuple[Workload, ...]:
        def complain(name: str, key: str, message: str) -> None:
            if not self._document.lost(key):
                self._document.complain(origin(layers, "workloads", name, key), message)

        found = tuple(
            workloads.resolve(name, given, setting, self._folder, partial(complain, name))
            for name, given in settings.workloads.items()
            if given
        )
        if overlap := clash(mount for workload in found for mount in workload.mounts):
            complain(next(w.name for w in reversed(found) if w.mounts), "mounts", overlap)
        return found
