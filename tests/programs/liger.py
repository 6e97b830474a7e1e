"""Liger's Triton kernels for a norm and a loss, and no torch.compile."""

import torch
from liger_kernel.transformers import LigerFusedLinearCrossEntropyLoss, LigerRMSNorm
from loop import train, weights

norm, head, loss = LigerRMSNorm(64).cuda(), weights(256, 64), LigerFusedLinearCrossEntropyLoss()
x, targets = torch.randn(32, 64).cuda(), torch.randint(256, (32,)).cuda()
train([head, *norm.parameters()], lambda: loss(head, norm(x), targets))
