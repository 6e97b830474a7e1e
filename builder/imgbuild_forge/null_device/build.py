"""Compiles the null device for the torch that is installed: `python -m ...build FOLDER`."""

from __future__ import annotations

import importlib.util
import re
import subprocess
import sys
import tempfile
from pathlib import Path

_LIBRARIES = "cublas|cublasLt|cudnn|cufft|cupti|curand|cusolver|cusparse|nccl"
_REPLACED = re.compile(rf"=> (\S*/lib(?:cudart|{_LIBRARIES})\.so\S*)")
_FUNCTION = re.compile(rf" [TW] ((?:cuda|{_LIBRARIES})[A-Z]\w*)")
# These need no device, and their callers read what they give. torch picks backends by the versions.
_LEFT_REAL = re.compile(
    r"\w+Get(Error|LastError|Status)(Name|String)|\w+GetProperty|ncclGetLastError"
    r"|(cublasLt|cudnn|cufft|curand|cusolver|nccl)Get(Cudart|MaxDevice)?Version"
)


def build(folder: Path) -> None:
    libraries = {Path(path) for path in _REPLACED.findall(_output("ldd", *_torch_cuda()))}
    runtime = next(path for path in libraries if path.name.startswith("libcudart"))
    headers, here = runtime.parents[1] / "include", Path(__file__).parent

    names = {name for path in libraries for name in _FUNCTION.findall(_output("nm", "-D", path))}
    names |= set(re.findall(r"\bcu[A-Z]\w+", (headers / "cuda.h").read_text(errors="replace")))
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", suffix=".c") as defaults:
        defaults.write("static int succeed(void) { return 0; }\n")
        for name in sorted(name for name in names if not _LEFT_REAL.fullmatch(name)):
            defaults.write(f'int {name}(void) __attribute__((weak, alias("succeed")));\n')
        defaults.flush()
        _output(
            *("gcc", "-shared", "-fPIC", "-O1", "-Wall", "-Wl,-soname,libcuda.so.1"),
            *(f"-isystem{headers}", f"-isystem{here}"),
            *sorted(here.glob("*.c")),
            *(defaults.name, "-ldl", "-o", str(folder / "libcuda.so.1")),
        )
    for name in ("libcuda.so", "libnvidia-ml.so.1"):
        (folder / name).symlink_to("libcuda.so.1")


def _torch_cuda() -> list[Path]:
    """There are several, as torch loads the one that needs cuSOLVER only when it is used."""
    spec = importlib.util.find_spec("torch")
    if not (spec and spec.origin):
        sys.exit("the null device needs torch, which is not installed.")
    return list(Path(spec.origin).with_name("lib").glob("libtorch_cuda*.so"))


def _output(*command: str | Path) -> str:
    return subprocess.check_output(command, text=True)


if __name__ == "__main__":
    build(Path(sys.argv[1]))
