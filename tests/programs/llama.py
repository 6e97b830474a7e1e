"""transformers' Llama, with grouped queries, made from a config."""

import torch
from loop import train
from transformers import LlamaConfig, LlamaForCausalLM


def small_llama():
    config = LlamaConfig(
        vocab_size=256,
        hidden_size=128,
        intermediate_size=256,
        num_hidden_layers=1,
        num_attention_heads=2,
        num_key_value_heads=1,
        use_cache=False,
    )
    return LlamaForCausalLM(config)


if __name__ == "__main__":
    model = torch.compile(small_llama().to("cuda", torch.bfloat16))
    tokens = torch.randint(256, (2, 64)).cuda()
    train(model.parameters(), lambda: model(input_ids=tokens, labels=tokens).loss)
