"""Random numbers drawn on the card, by torch's cuRAND kernels and by compiled dropout."""

import torch
import torch.nn.functional as F
from loop import train, weights


@torch.compile
def noisy_loss(x):
    return F.dropout(x, 0.1).square().mean()


def loss():
    state = torch.cuda.get_rng_state()
    chances = torch.rand(64, device="cuda")
    torch.cuda.set_rng_state(state)
    noise = torch.randn(64, device="cuda") + torch.bernoulli(chances) + torch.poisson(chances)
    order, drawn = torch.randperm(64, device="cuda"), torch.multinomial(chances, 64, True)
    return noisy_loss(w[order] + noise[drawn])


w = weights(64)
torch.nn.init.trunc_normal_(w)
train([w], loss)
