"""Locks Python, the compilers and the tool that installs them, from conda-forge."""

import asyncio

import rattler
from rattler.exceptions import FetchRepoDataError, GatewayError, SolverError
from rattler.package import BuildString

from imgbuild.errors import CellError, MachineError
from imgbuild.lock import network
from imgbuild.lock.formats import INSTALLER, CondaPackage
from imgbuild.matrix.platform import GLIBC

# This release is one static program in a .tar.bz2, which the Dockerfile relies on.
_INSTALLER_VERSION = "2.9.0"


def resolve(python: str) -> list[CondaPackage]:
    return _solve(
        f"Python {python}",
        [f"python {python}.* *_cp*", f"{INSTALLER} =={_INSTALLER_VERSION}"],
        # From 3.13 there is also a free-threaded build, which takes other wheels.
        [f"python_abi * *_cp{python.replace('.', '')}"],
    )


def resolve_toolchain(cuda: str | None) -> list[CondaPackage]:
    """nvcc without conda's gcc: the base's own is the one that the image will have."""
    nvcc = [f"cuda-version {cuda}.*", "cuda-nvcc-tools", "cuda-nvcc-impl", "cuda-cudart-dev"]
    return _solve(
        f"nvcc {cuda}" if cuda else "ninja", [*(nvcc if cuda else []), "ccache", "ninja"], []
    )


def _solve(wanted: str, specs: list[str], constraints: list[str]) -> list[CondaPackage]:
    system = {"__unix": "0", "__linux": "4.18", "__glibc": "{}.{}".format(*GLIBC)}
    solving = rattler.solve(
        [_channel()],
        specs,
        constraints=constraints,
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
        raise CellError(f"conda-forge has no {wanted} that installs:\n{error}") from None
    except (GatewayError, FetchRepoDataError) as error:
        raise MachineError(
            f"conda-forge can't be reached: {network.redacted_for_indexes(str(error))}"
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
