"""What torch's own binary was built for. The doctor's probe loads this file by its path."""

from __future__ import annotations


def arch_flags() -> str:
    """Unlike `torch.cuda.get_arch_list`, this answers with no GPU."""
    import torch

    return torch._C._cuda_getArchFlags() or ""
