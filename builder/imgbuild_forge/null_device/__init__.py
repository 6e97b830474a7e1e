"""The null device: a CUDA card that compiles real kernels and runs none. See card.h."""

from __future__ import annotations

from dataclasses import dataclass

# Its peak has come out 7.5% below a real card's, so a run must fit with this much to spare.
MARGIN = 0.10


@dataclass(frozen=True)
class NullCard:
    device: str
    arch: str
    sms: int
    memory_gib: float
    threads_per_sm: int
    shared_kib: int

    def environment(self, folder: str, count: int) -> dict[str, str]:
        """Under which a process finds `count` of this card, given the library in `folder`."""
        memory = int(self.memory_gib * 2**30)
        facts = {
            "NAME": self.device,
            "COUNT": count,
            "ARCH": self.arch[len("sm") :],
            "SMS": self.sms,
            "THREADS_PER_SM": self.threads_per_sm,
            "SHARED_MEMORY": self.shared_kib * 2**10,
            "MEMORY": memory,
            "FREE_MEMORY": int(memory / (1 + MARGIN)),
        }
        return {
            "LD_PRELOAD": f"{folder}/libcuda.so.1",
            "LD_LIBRARY_PATH": folder,
            "TRITON_LIBCUDA_PATH": folder,
            **{f"IMGBUILD_NULL_{name}": str(value) for name, value in facts.items()},
        }
