"""A hand-written Triton kernel that tunes itself, and no torch.compile."""

import torch
import triton
import triton.language as tl
from loop import train, weights


@triton.autotune([triton.Config({"BLOCK": block}) for block in (128, 512)], key=["size"])
@triton.jit
def product_kernel(a, b, out, size, BLOCK: tl.constexpr):
    places = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = places < size
    tl.store(out + places, tl.load(a + places, inside) * tl.load(b + places, inside), inside)


def product(a, b):
    out, size = torch.empty_like(a), a.numel()
    product_kernel[lambda config: (triton.cdiv(size, config["BLOCK"]),)](a, b, out, size)
    return out


class Square(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return product(x, x)

    @staticmethod
    def backward(context, gradient):
        return 2 * product(*context.saved_tensors, gradient.contiguous())


w = weights(1024)
train([w], lambda: Square.apply(w).mean())
