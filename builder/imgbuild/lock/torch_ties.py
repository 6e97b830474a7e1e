"""Packages that work with one torch only."""

import re

from imgbuild.errors import CellError
from imgbuild.matrix.cell import Cell
from imgbuild.matrix.compatibility import Compatibility
from imgbuild.matrix.schema import Tables
from imgbuild_pod.versions import numbers

# These come in the same builds as torch, and say nothing of that in their metadata.
BUILT_LIKE_TORCH = ("torchvision", "torchaudio")
# From here torchaudio pins no torch, so a resolver would take it for any older one too.
_UNPINNED_TORCHAUDIO = (2, 11)

_PIN = re.compile(
    r"([\w.-]+)(?:\[\S*?\])?(?:[=<>]=[\w.+]+,)?[=<>]=([\w.+]+) "
    r"depends on torch(?:\{.*?\})?==(\d[\d.]*\d)"
)


def matching_builds(pins: dict[str, str]) -> list[str]:
    """Requirements for those of `pins` that don't go with its torch."""
    torch, _, build = pins["torch"].partition("+")
    wanted = {name: pins[name].partition("+")[0] for name in BUILT_LIKE_TORCH if name in pins}
    if "torchaudio" in wanted and numbers(torch) < _UNPINNED_TORCHAUDIO:
        wanted["torchaudio"] = torch
    return [
        f"{name}=={version}+{build}" if build else f"{name}==={version}"
        for name, version in wanted.items()
        if pins[name] != f"{version}+{build}".rstrip("+")
    ]


def pinned_torch(refusal: str, other_than: str = "") -> tuple[str, str, str] | None:
    """From uv's account of a conflict: the package, its version, and the torch that it pins."""
    found = [pin for pin in _PIN.findall(" ".join(refusal.split())) if pin[2] != other_than]
    return found[-1] if found else None


def conflict(cell: Cell, package: str, version: str, torch: str) -> CellError:
    stack = cell.stack
    problem = f"{package} {version} needs torch {torch}, and this cell has {stack.torch}."
    if package in BUILT_LIKE_TORCH:
        return CellError(f"{problem} With no version, it gets the one that matches.")
    series = Compatibility(Tables()).torch.get(torch.rpartition(".")[0])
    cuda = stack.cuda if not series or stack.cuda in series.cuda else series.default_cuda
    axes = f"python: {stack.python}, {f'cuda: {cuda}, ' if stack.cuda else ''}torch: {torch}"
    return CellError(
        f"{problem} Give it a cell of its own, under `matrix.include`:\n"
        f"  - {{{axes}, arch: {stack.arch}, variant: {package},\n"
        f"     packages: [{package}=={version}], flash_attn: false, workloads: {{}}}}"
    )
