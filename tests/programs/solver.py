"""The factorisations of cuSOLVER, as second-order optimisers and initialisers use them."""

import torch
from loop import mean_square, train, weights
from torch import linalg


def loss(w):
    gram = w @ w.mT + torch.eye(16, device="cuda")
    results = [
        linalg.cholesky(gram),
        torch.cholesky_solve(w, linalg.cholesky(gram)),
        linalg.solve(gram, w),
        linalg.inv(gram),
        linalg.qr(w).R,
        linalg.eigh(gram).eigenvalues,
        linalg.svd(w).S,
        linalg.slogdet(gram).logabsdet,
    ]
    return sum(result.square().mean() for result in results)


one, batch = weights(16, 16), weights(4, 16, 16)  # a batch goes to other routines
torch.nn.init.orthogonal_(torch.empty(16, 16, device="cuda"))
train([one, batch], lambda: mean_square(torch.stack([loss(one), loss(batch)]) / 100))
