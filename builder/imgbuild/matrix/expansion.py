"""Expands the axes, exclusions and inclusions into the stacks that a matrix asks for."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

from imgbuild.matrix.cell import Stack
from imgbuild.matrix.compatibility import Compatibility
from imgbuild.matrix.document import Document, Place, listing
from imgbuild.matrix.schema import Axes, Include, Product

AXES = ("python", "cuda", "torch", "arch")
MOST_CELLS = 10_000


@dataclass(frozen=True)
class Candidate:
    stack: Stack
    place: Place = ("matrix",)
    include: Include | None = None

    @property
    def id(self) -> str:
        variant = self.include.variant if self.include else None
        return f"{self.stack.id}-{variant}" if variant else self.stack.id


def axis_values(axes: Axes, tables: Compatibility) -> dict[str, list[str]]:
    values = {axis: getattr(axes, axis) for axis in AXES}
    return values | {"torch": [tables.release(torch) for torch in axes.torch]}


def expand(product: Product, tables: Compatibility, document: Document) -> list[Candidate]:
    stacks = _product(product, tables, document)
    excluded: set[Stack] = set()
    for index, exclusion in enumerate(product.exclude):
        wanted = {axis: values for axis, values in axis_values(exclusion, tables).items() if values}
        matched = [s for s in stacks if all(getattr(s, axis) in wanted[axis] for axis in wanted)]
        if not (wanted and matched) and not document.lost("matrix"):
            message = "this `exclude` matches no combination of the axes."
            document.complain(("matrix", "exclude", index), message)
        excluded.update(matched if wanted else ())
    kept = [Candidate(stack) for stack in stacks if stack not in excluded]
    return [*kept, *_included(product, tables, document)]


def _product(product: Product, tables: Compatibility, document: Document) -> list[Stack]:
    values = axis_values(product, tables)
    if product.include and not any(values.values()):
        return []
    needs_cuda = any(arch != "cpu" for arch in product.arch)
    missing = [f"`{axis}`" for axis in AXES if not values[axis] and (axis != "cuda" or needs_cuda)]
    if missing and not document.lost("matrix"):
        document.complain(("matrix",), f"`matrix` needs a value for {listing(missing)}.")
    if math.prod(len(axis) or 1 for axis in values.values()) > MOST_CELLS:
        document.complain(("matrix",), f"the axes make more than {MOST_CELLS:,} combinations.")
        document.check()
    combinations = itertools.product(*(values[axis] or [""] for axis in AXES))
    stacks = (
        Stack(python, None if arch == "cpu" else cuda, torch, arch)
        for python, cuda, torch, arch in combinations
        if python and torch and arch and (cuda or arch == "cpu")
    )
    return list(dict.fromkeys(stacks))


def _included(product: Product, tables: Compatibility, document: Document) -> Iterator[Candidate]:
    for index, include in enumerate(product.include):
        place = ("matrix", "include", index)
        if include.arch == "cpu" and include.cuda:
            document.complain((*place, "cuda"), "`arch: cpu` takes no `cuda`. Remove it.")
        elif include.arch == "cpu" or include.cuda:
            stack = Stack(include.python, include.cuda, tables.release(include.torch), include.arch)
            yield Candidate(stack, place, include)
        elif not document.lost("cuda"):
            document.complain(place, f"`arch: {include.arch}` needs a `cuda` version.")
