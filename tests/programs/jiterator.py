"""Operators that torch compiles with NVRTC at their first use."""

import torch
from loop import mean_square, train, weights

w = weights(64)
train([w], lambda: mean_square(torch.special.i0e(w) + torch.erfinv(w.tanh() / 2)))
