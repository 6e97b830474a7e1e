"""Convolutions and batch norm through cuDNN, which is asked to time its engines."""

import torch
from loop import train
from torch import nn

torch.backends.cudnn.benchmark = True

# Inductor writes its own batch norm, so the stem stays eager to reach cuDNN's.
stem = nn.Sequential(nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16)).cuda()
body = torch.compile(nn.Sequential(nn.Conv2d(16, 16, 3, bias=False), nn.ReLU()).cuda())
images = torch.randn(4, 3, 16, 16).cuda()
train([*stem.parameters(), *body.parameters()], lambda: body(stem(images)).mean())
