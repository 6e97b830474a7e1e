"""Packages that work with one torch only."""

import re

from imgbuild.errors import CellError
from imgbuild.matrix.cell import Cell
from imgbuild.matrix.compatibility import Compatibility
from imgbuild.matrix.schema import Tables

# These come in the same builds as torch, and say nothing of that in their metadata.
BUILT_LIKE_TORCH = ("torchvision", "torchaudio")

_PIN = re.compile(r"([\w.-]+)(?:\[.*?\])?==(\S+) depends on torch(?:\{.*?\})?==(\d[\d.]*\d)")


def matching_builds(pins: dict[str, str]) -> list[str]:
    """Requirements for those of `pins` that are another build than its torch."""
    build = pins["torch"].partition("+")[2]
    return [
        f"{name}=={version}+{build}" if build else f"{name}==={version}"
        for name in BUILT_LIKE_TORCH
        if name in pins
        for version, _, its_build in [pins[name].partition("+")]
        if its_build != build
    ]


def pinned_torch(refusal: str) -> tuple[str, str, str] | None:
    """From uv's account of a conflict: the package, its version, and the torch that it pins."""
    found = _PIN.findall(" ".join(refusal.split()))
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
