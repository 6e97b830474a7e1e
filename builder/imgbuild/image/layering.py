"""Sorts wheels into layers: seldom changed ones first, and none so large that pulls wait on it."""

import re
from dataclasses import dataclass, field

from imgbuild.lock.dependencies import comes_with_torch
from imgbuild.lock.formats import CellLock, LockedFile
from imgbuild.lock.wheels import TOOLS

# Wheels that hold only headers and libraries, so that unzipping them installs them for any Python.
_LIBRARY = re.compile(
    r"nvidia-(cublas|cuda-cupti|cuda-nvrtc|cuda-runtime|cudnn|cufft|cufile|curand|cusolver"
    r"|cusparse|cusparselt|nccl|nvjitlink|nvshmem|nvtx)(-cu\d+)?"
)


@dataclass(frozen=True)
class WheelLayer:
    name: str
    title: str
    is_libraries: bool = False
    wheels: list[LockedFile] = field(default_factory=list)


def wheel_layers(lock: CellLock) -> list[WheelLayer]:
    layers = [
        WheelLayer("cudnn", "cuDNN", is_libraries=True),
        WheelLayer("cublas", "cuBLAS", is_libraries=True),
        WheelLayer("solvers", "cuSPARSE and cuSOLVER", is_libraries=True),
        WheelLayer("cuda", "NCCL and the smaller ones", is_libraries=True),
        WheelLayer("tools", "pip and uv"),
        WheelLayer("triton", "Triton, and what else torch brings"),
        WheelLayer("torch", "torch"),
        WheelLayer("packages", "The other packages"),
    ]
    by_name = {layer.name: layer for layer in layers}
    for wheel in lock.wheels:
        by_name[_layer_of(wheel.name)].wheels.append(wheel)
    return [layer for layer in layers if layer.wheels]


def _layer_of(package: str) -> str:
    if library := _LIBRARY.fullmatch(package):
        if library[1] in ("cusolver", "cusparse", "cusparselt"):
            return "solvers"
        return library[1] if library[1] in ("cudnn", "cublas") else "cuda"
    if package in TOOLS:
        return "tools"
    if package == "torch":
        return "torch"
    return "triton" if comes_with_torch(package) else "packages"
