# Pretraining and SFT at depth 12 on one RTX 3090. imgbuild finds the batch size that fits.
version: 1
name: cheap
matrix: {python: 3.11, cuda: 12.8, torch: 2.9.1, arch: sm86}
gpus: [RTX 3090]
flash_attn: {version: 2.8.3, head_dims: [128], dtypes: [bf16], disable: [dropout, alibi, softcap]}

workloads:
  nanochat: {depths: [12], stages: [base, sft]}
