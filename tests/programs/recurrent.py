"""An LSTM with dropout, whose weights cuDNN lays out."""

import torch
from loop import mean_square, train

model = torch.nn.LSTM(16, 32, num_layers=2, dropout=0.1, bidirectional=True).cuda()
sequences = torch.randn(10, 4, 16).cuda()
train(model.parameters(), lambda: mean_square(model(sequences)[0]))
