"""A GPT of one block. torch chooses its attention: cuDNN's on some cards, and its own on others."""

import torch
import torch.nn.functional as F
from loop import train
from torch import nn

VOCABULARY, WIDTH, HEADS = 256, 128, 2


class GPT(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(VOCABULARY, WIDTH)
        self.qkv = nn.Linear(WIDTH, 3 * WIDTH, bias=False)
        self.head = nn.Linear(WIDTH, VOCABULARY, bias=False)

    def forward(self, tokens, targets):
        x = self.embed(tokens)
        q, k, v = self.qkv(x).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        x = x + F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2)
        return F.cross_entropy(self.head(x).flatten(0, 1).float(), targets.flatten())


model = torch.compile(GPT().to("cuda", torch.bfloat16))
tokens, targets = torch.randint(VOCABULARY, (2, 4, 128)).cuda()
train(model.parameters(), lambda: model(tokens, targets))
