"""Inductor's CUDA graphs: one step to warm up, one to record, and one to replay."""

import torch
from loop import train, weights
from torch._dynamo.utils import counters


@torch.compile(mode="reduce-overhead")
def loss(x, w):
    return (x @ w).tanh().mean()


x, w = torch.randn(32, 32).cuda(), weights(32, 32)
train([w], lambda: loss(x, w))
assert not counters["inductor"]["cudagraph_skips"]
