import importlib

__version__ = "2.8.3"

importlib.import_module("torch")  # which loads the CUDA runtime
binding = importlib.import_module("flash_attn_2_cuda")


def flash_attn_func(head_dim=128, dtype="bf16", dropout=0.0):
    return binding.fwd(head_dim, dtype == "bf16", dropout)


def backward():
    return binding.bwd()
