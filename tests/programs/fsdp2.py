"""FSDP2 in mixed precision, over compiled blocks. Start it with torchrun."""

import os

import torch
import torch.distributed as dist
from loop import train
from torch import nn
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard


class Block(nn.Linear):
    def forward(self, x):
        return super().forward(x).tanh()


torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("nccl")

model = nn.Sequential(nn.Linear(32, 32), Block(32, 32, bias=False))
model[1].compile()
for part in (*model, model):
    fully_shard(part, mp_policy=MixedPrecisionPolicy(torch.bfloat16, torch.float32))

x = torch.randn(8, 32).cuda()
train(model.parameters(), lambda: model(x).float().square().mean())
dist.destroy_process_group()
