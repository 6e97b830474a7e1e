"""The training loop that the programs share. Importing it seeds torch."""

import torch

torch.manual_seed(0)


def train(parameters, compute_loss):
    optimizer = torch.optim.SGD(parameters, lr=0.01)
    for step in range(3):
        loss = compute_loss()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        print(f"step {step} loss {loss.item():.4f}")


def weights(*shape):
    return torch.randn(shape).cuda().requires_grad_()


@torch.compile
def mean_square(x):
    """The one compiled graph of a program whose own kind of work is a library's."""
    return x.square().mean()
