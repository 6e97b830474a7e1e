"""Gets the wheels that a cell can't just download, compiling each once and keeping it."""

import json
import os
from dataclasses import dataclass, replace
from functools import partial

from imgbuild.errors import InputError
from imgbuild.files import fingerprint
from imgbuild.image import context
from imgbuild.image.building import Builder
from imgbuild.image.workshop import Workshop
from imgbuild.lock import conda, wheels
from imgbuild.lock.download import fetch
from imgbuild.lock.formats import CellLock, LockedFile, ReadyWheel, Source
from imgbuild.matrix.cell import Cell, FlashAttnBuild, FlashAttnWheel
from imgbuild_forge import jobs
from imgbuild_forge.order import Account, Order


@dataclass(frozen=True)
class Forged:
    wheel: LockedFile
    account: Account | None  # None if no build was needed


def built_wheels(shop: Workshop, builder: Builder, cell: Cell, lock: CellLock) -> list[Forged]:
    match cell.flash_attn, lock.flash_attn:
        case FlashAttnWheel(address=address), ReadyWheel(wheel=wheel):
            fetch([wheel], lambda _: {wheel.sha256: [address]}, shop.store, shop.progress)
            return [Forged(wheel, None)]
        case FlashAttnBuild() as wanted, Source() as source:
            shop.progress.tick("flash-attn")
            order = Order(source.sdist.file, wanted.wheel_version(cell.stack), wanted.arch)
            return [_forge(shop, builder, cell, lock, source, order)]
    return []


def _forge(
    shop: Workshop, builder: Builder, cell: Cell, lock: CellLock, source: Source, order: Order
) -> Forged:
    assert lock.toolchain
    torch = next(wheel for wheel in lock.wheels if wheel.name == "torch")
    base = os.environ.get("IMGBUILD_BASE") or cell.base
    # Not the whole environment: one more package must not cost hours.
    key = fingerprint(base, torch, lock.toolchain, source, order, context.forge_code())
    known = shop.recall("wheel", key)
    if known and shop.store.has(known["sha256"]):
        return Forged(LockedFile(**known), None)

    shop.progress.say(f"  compiling {source.sdist.name} {order.version}")
    download = partial(fetch, store=shop.store, progress=shop.progress)
    toolchain = [*(p for p in lock.conda if p.name == conda.INSTALLER), *lock.toolchain.packages]
    download(toolchain, conda.locate)
    download(source.needs, partial(wheels.locate, cell.stack))
    download([source.sdist], partial(wheels.locate_sources, cell.stack.python))
    files = context.forge_files(toolchain, source, replace(order, most_jobs=_most_jobs(shop)))
    with shop.store.scratch() as out:
        builder.export("wheel", files, out)
        (made,) = out.glob("*.whl")
        account = Account(**json.loads((out / "account.json").read_bytes()))
        wheel = LockedFile(
            name=source.sdist.name,
            version=order.version,
            file=made.name,
            sha256=shop.store.add(made),
        )
    shop.remember("wheel", key, wheel.model_dump())
    shop.progress.say(
        f"  compiled {len(account.compiled)} files and reused {len(account.cached)}, "
        f"in {account.cpu_seconds} CPU s"
    )
    return Forged(wheel, account)


def _most_jobs(shop: Workshop) -> int | None:
    """A build step can't see the limits of a container that the engine itself is in.

    An engine on this machine is most likely under the same ones as this process.
    """
    asked = os.environ.get("MAX_JOBS")
    if asked and not (asked.isdigit() and int(asked)):
        raise InputError(f"MAX_JOBS is `{asked}`, and must be a number above 0.")
    return int(asked) if asked else jobs.affordable() if shop.engine.data_folder else None
