"""A CUDA kernel that cpp_extension.load builds with nvcc at the first start."""

from pathlib import Path

import torch
from loop import train, weights
from torch.utils import cpp_extension

cpp_extension.load("doubling", [str(Path(__file__).with_suffix(".cu"))], is_python_module=False)


def doubled(x):
    return torch.ops.doubling.doubled(x.contiguous())


class Double(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return doubled(x)

    @staticmethod
    def backward(context, gradient):
        return doubled(gradient)


w = weights(1024)
train([w], lambda: Double.apply(w).square().mean())
