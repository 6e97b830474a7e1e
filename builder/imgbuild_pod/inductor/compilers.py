"""Notices a process using a compiler other than torch.compile."""

from __future__ import annotations

from collections.abc import Callable
from types import ModuleType

from imgbuild_pod.importing import around_import

TYPE_CHECKING = False  # `typing` is slow to import, and this runs at every start of Python
if TYPE_CHECKING:
    from typing import Any


def on_first_use(action: Callable[[str], None]) -> None:
    """`action` gets each one's name. Inductor's own kernels come by neither way."""

    def watch_triton(jit: ModuleType, execute: Callable[[], None]) -> None:
        execute()
        _before_first_call(jit.JITFunction, "run", lambda: action("Triton"))

    def watch_extensions(module: ModuleType, execute: Callable[[], None]) -> None:
        execute()
        _before_first_call(module, "_jit_compile", lambda: action("cpp_extension"))

    around_import("triton.runtime.jit", watch_triton)
    around_import("torch.utils.cpp_extension", watch_extensions)


def _before_first_call(owner: object, name: str, action: Callable[[], None]) -> None:
    """If the function has gone, its compiler is not seen, and the gate says that none was used."""
    if not (original := getattr(owner, name, None)):
        return

    def first_call(*args: Any, **kwargs: Any) -> Any:
        if getattr(owner, name) is first_call:  # or somebody else has wrapped it since
            setattr(owner, name, original)
        action()
        return original(*args, **kwargs)

    setattr(owner, name, first_call)
