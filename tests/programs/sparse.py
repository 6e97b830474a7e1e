"""Products with a sparse matrix through cuSPARSE, as in a graph network."""

import torch
from loop import mean_square, train, weights

edges = (torch.rand(64, 64) < 0.1).float()
by_rows, by_pairs = edges.to_sparse_csr().cuda(), edges.to_sparse_coo().cuda()
features = weights(64, 16)
train([features], lambda: mean_square(by_rows @ torch.sparse.mm(by_pairs, features) / 8))
