"""Locks Python, and the tool that installs it, from conda-forge."""

import asyncio

import rattler
from rattler.exceptions import FetchRepoDataError, GatewayError, SolverError
from rattler.package import BuildString

from imgbuild.errors import CellError, MachineError
from imgbuild.lock import network
from imgbuild.lock.formats import CondaPackage
from imgbuild.lock.uv import GLIBC

# This release is one static program in a .tar.bz2, which the Dockerfile relies on.
INSTALLER = "micromamba"
_INSTALLER_VERSION = "2.9.0"


def resolve(python: str) -> list[CondaPackage]:
    system = {"__unix": "0", "__linux": "4.18", "__glibc": "{}.{}".format(*GLIBC)}
    solving = rattler.solve(
        [_channel()],
        [f"python {python}.* *_cp*", f"{INSTALLER} =={_INSTALLER_VERSION}"],
        # From 3.13 there is also a free-threaded build, which takes other wheels.
        constraints=[f"python_abi * *_cp{python.replace('.', '')}"],
        platforms=["linux-64", "noarch"],
        virtual_packages=[
            rattler.GenericVirtualPackage(
                rattler.PackageName(name), rattler.Version(version), BuildString("0")
            )
            for name, version in system.items()
        ],
    )
    try:
        records = asyncio.run(solving)
    except SolverError as error:
        raise CellError(f"conda-forge has no Python {python} that installs:\n{error}") from None
    except (GatewayError, FetchRepoDataError) as error:
        raise MachineError(
            f"conda-forge can't be reached: {network.redacted(str(error))}"
        ) from None
    packages = (
        CondaPackage(
            name=record.name.normalized,
            version=str(record.version),
            file=record.file_name,
            sha256=(record.sha256 or b"").hex(),
            subdir=record.subdir,
        )
        for record in records
    )
    return sorted(packages, key=lambda package: package.name)


def locate(packages: list[CondaPackage]) -> dict[str, list[str]]:
    root = _channel().base_url.rstrip("/")
    return {package.sha256: [f"{root}/{package.subdir}/{package.file}"] for package in packages}


def _channel() -> rattler.Channel:
    return rattler.Channel(network.conda_forge_mirror() or "conda-forge")
