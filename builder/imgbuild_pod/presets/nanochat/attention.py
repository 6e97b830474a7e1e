"""Gives nanochat the attention that its cache was warmed with, without editing its files.

Left alone, it loads FlashAttention 3 from the Hub if it can, and never looks for flash-attn.
The hook loads this module, so the hook's rule about imports holds here too.
"""

from __future__ import annotations

import importlib
import os
import sys
from collections.abc import Callable
from types import ModuleType

from imgbuild_pod.importing import around_import
from imgbuild_pod.inductor import counters

VARIABLE = "IMGBUILD_ATTENTION"
CHOICES = ("fa2", "sdpa", "stock")
_ITS_OWN_CLAIM = "Using Flash Attention 3"


def install() -> None:
    around_import("nanochat.flash_attention", _connect)


def _connect(module: ModuleType, execute: Callable[[], None]) -> None:
    wanted = os.environ.get(VARIABLE, "").lower() or "stock"
    if wanted not in CHOICES:
        sys.exit(f"imgbuild: {VARIABLE} is `{wanted}`. It takes {', '.join(CHOICES)}.")
    if wanted == "stock":
        execute()
        _say("nanochat chooses its own attention, and may miss the baked cache.")
        return
    _without_the_hub(execute)
    if wanted == "sdpa":
        _say("nanochat's attention is PyTorch's own (SDPA).")
    elif obstacle := _use_flash_attn(module):
        _say(f"nanochat FELL BACK to PyTorch's attention (SDPA), and will compile: {obstacle}.")
    else:
        name = f"flash-attn {sys.modules['flash_attn'].__version__} (FA2)"
        _say(f"nanochat's attention is {name}, wherever it speaks of Flash Attention 3.")
        _correct_its_claim(f"Using {name}.")
        _witness_a_call()


def _without_the_hub(execute: Callable[[], None]) -> None:
    """nanochat takes a failed `import kernels` to mean that there is no FA3."""
    loaded = sys.modules.get("kernels")
    sys.modules["kernels"] = None  # type: ignore[assignment]
    try:
        execute()
    finally:
        del sys.modules["kernels"]
        if loaded:
            sys.modules["kernels"] = loaded


def _use_flash_attn(module: ModuleType) -> str | None:
    """Put it where FA3 would be, since the two take the same arguments. Else say why not."""
    names = vars(module)
    if not names.keys() >= {"_fa3", "HAS_FA3"}:
        return "this nanochat has no backend that imgbuild knows how to set"
    if not sys.modules["torch"].cuda.is_available():
        return "there is no GPU"
    try:
        names.update(_fa3=importlib.import_module("flash_attn"), HAS_FA3=True)
    except ImportError as error:
        return f"flash-attn can't be imported ({error})"
    if "_resolve_use_fa3" in names:
        names["USE_FA3"] = names["_resolve_use_fa3"]()
    return None if names.get("USE_FA3", True) else "it uses flash-attn only in bfloat16"


def _correct_its_claim(truth: str) -> None:
    common = vars(sys.modules.get("nanochat.common", ModuleType("absent")))
    if print0 := common.get("print0"):
        common["print0"] = lambda text="", **options: print0(
            truth if _ITS_OWN_CLAIM in str(text) else text, **options
        )


def _witness_a_call() -> None:
    """The gate believes a launched kernel, not a setting. torch.compile can't see this deep."""
    binding = vars(sys.modules["flash_attn_2_cuda"])
    forward = binding["fwd"]

    def first_call(*arguments: object) -> object:
        binding["fwd"] = forward
        counters.witnessed["attention"] = "fa2"
        return forward(*arguments)

    binding["fwd"] = first_call


def _say(text: str) -> None:
    if os.environ.get("RANK", "0") == "0":
        print(f"imgbuild: {text}", file=sys.stderr, flush=True)
