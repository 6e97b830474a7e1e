"""Runs as a script, and prints what torch finds step by step, so that a hang shows where it is."""

from __future__ import annotations

import ctypes
import importlib.util
import json
import re
import runpy
import sys
import warnings
from pathlib import Path
from typing import Any, Callable


def tell(**facts: object) -> None:
    print("\nfacts:", json.dumps(facts), flush=True)


def failure_of(step: Callable[[], object]) -> str | None:
    try:
        step()
    except Exception as error:
        return f"{type(error).__name__}: {error}".splitlines()[0]
    return None


def driver_cuda() -> str | None:
    version = ctypes.c_int()
    try:
        ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    except OSError:
        return None
    return f"{version.value // 1000}.{version.value % 1000 // 10}" if version.value else None


def card(torch: Any, index: int) -> dict[str, object]:
    found = torch.cuda.get_device_properties(index)
    arch = found.gcnArchName.split(":")[0] if torch.version.hip else f"sm{found.major}{found.minor}"
    facts: dict[str, object] = {"name": found.name, "arch": arch}

    def compute() -> None:
        facts["free"], facts["total"] = torch.cuda.mem_get_info(index)
        if (torch.arange(100, device=f"cuda:{index}") * 2).sum().item() != 9900:
            raise ArithmeticError("a sum came out wrong")

    facts["error"] = failure_of(compute)
    return facts


def attend(torch: Any) -> None:
    attention = importlib.import_module("flash_attn").flash_attn_func
    # A trimmed build has only the head dims and dtypes that its version names.
    version = importlib.import_module("importlib.metadata").version("flash-attn")
    head_dim = int([*re.findall(r"\.hdim(\d+)", version), 128][0])
    dtype = torch.float16 if ".fp16" in version else torch.bfloat16
    ones = torch.ones(1, 16, 1, head_dim, dtype=dtype, device="cuda")
    attention(ones, ones, ones, causal=True).sum().item()


def all_reduce(torch: Any, count: int) -> None:
    parts = [torch.ones(1 << 16, device=f"cuda:{index}") for index in range(count)]
    importlib.import_module("torch.cuda.nccl").all_reduce(parts)
    if any(part.min().item() != count for part in parts):
        raise ArithmeticError("the cards disagree on the sum")


def main() -> None:
    import torch

    tell(torch=str(torch.__version__), cuda=torch.version.cuda, hip=torch.version.hip)
    if torch.version.cuda or torch.version.hip:
        binary = runpy.run_path(str(Path(__file__).parents[1] / "inductor/binary.py"))
        tell(arch_flags=binary["arch_flags"](), unfinished="the driver")
        tell(driver_cuda=driver_cuda())
        with warnings.catch_warnings(record=True) as complaints:
            warnings.simplefilter("always")
            count = torch.cuda.device_count() if torch.cuda.is_available() else 0
        if complaints and not count:
            tell(error=str(complaints[0].message).splitlines()[0])
        tell(unfinished="a kernel")
        tell(cards=[card(torch, index) for index in range(count)])
        if count and importlib.util.find_spec("flash_attn"):
            tell(unfinished="flash-attn")
            tell(flash_attn=failure_of(lambda: attend(torch)) or "ok")
        if count > 1:
            tell(unfinished="all-reduce")
            tell(all_reduce=failure_of(lambda: all_reduce(torch, count)) or "ok")
    tell(unfinished=None)


if __name__ == "__main__":
    del sys.path[0]  # this folder, whose modules must not stand in for any of torch's imports
    main()
