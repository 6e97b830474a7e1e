# vLLM pins a torch of its own, so it gets a cell beside the one that trains.
version: 1
name: llm
matrix:
  python: 3.12
  cuda: 12.8
  torch: 2.10.0
  arch: sm90
  include:
    - python: 3.12
      cuda: 12.8
      torch: 2.9.1
      arch: sm90
      variant: vllm
      gpus: [H100 SXM]
      packages: [vllm==0.15.1]
      exclude_newer: 2026-03-01
      flash_attn: false
      # Otherwise it compiles in a process that it ends with a signal, which leaves no report.
      env: {VLLM_ENABLE_V1_MULTIPROCESSING: "0"}
      workloads:
        server:
          source: ./server
          hub: [HuggingFaceTB/SmolLM2-135M-Instruct]
          command: python once.py
          caches: [~/.cache/vllm]  # it compiles into this, whatever torch's variables say

packages: [transformers, trl, peft]
flash_attn: 2.8.3
