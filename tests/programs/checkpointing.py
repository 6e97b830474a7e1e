"""Activation checkpointing, around compiled code and inside it."""

import torch
from loop import train, weights
from torch.utils.checkpoint import checkpoint


def layer(x, w):
    return (x @ w).tanh()


@torch.compile
def loss(x, w):
    return checkpoint(layer, x, w, use_reentrant=False).square().mean()


x, w = torch.randn(32, 32).cuda(), weights(32, 32)
train([w], lambda: loss(checkpoint(layer, x, w, use_reentrant=False), w))
