# vLLM pins a torch of its own, so it gets a cell beside the one that trains.
version: 1
name: llm
matrix:
  python: 3.12
  cuda: 12.8
  torch: 2.9.1
  arch: sm90
  include:
    - {python: 3.12, cuda: 12.8, torch: 2.8.0, arch: sm90, variant: vllm,
       packages: [vllm==0.11.0], exclude_newer: 2025-11-01, flash_attn: false}

packages: [transformers, trl, peft]
flash_attn: 2.8.3
