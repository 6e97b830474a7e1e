"""The nanochat preset: from a depth to a short run that compiles what a long one would."""

import argparse
import shlex

from imgbuild_pod.manifest import Run

NAME = "nanochat"
SOURCE = "https://github.com/karpathy/nanochat"
REF = "92d63d4e8bb4df75c3b71618f31ddde2378b2bcd"
OLDEST_TORCH = "2.5.0"  # for enable_gqa in scaled_dot_product_attention
OLDEST_PYTHON = "3.10"

_PREPARE = "python -m imgbuild_pod.nanochat_data && python -m scripts.tok_train"


def run(depth: int, args: str, on_cpu: bool, timeout: int) -> Run:
    words = shlex.split(args)
    shapes = _shapes(words)
    if shapes.depth:
        raise ValueError("`args` can't set --depth. List it under `depths`.")
    batch = shapes.device_batch_size or 32
    if on_cpu and not shapes.device_batch_size:
        batch = 1  # at nanochat's own 32, the logits alone take 8 GB
        words.append(f"--device-batch-size={batch}")
    tokens = batch * shapes.max_seq_len

    # These come last, so they win. None changes a graph, and evaluation still runs.
    short = [
        "--num-iterations=3",
        f"--total-batch-size={2 * tokens}",
        f"--eval-tokens={tokens}",
        "--core-metric-every=-1",  # it downloads its data
        "--sample-every=-1",
        "--run=dummy",  # any other name logs to Weights & Biases
    ]
    return Run(
        id=f"{NAME}-d{depth}",
        workload=NAME,
        command=shlex.join(
            ["python", "-m", "scripts.base_train", f"--depth={depth}", *words, *short]
        ),
        timeout=timeout,
        prepare=_PREPARE,
        loss_pattern=r"\| loss: (\S+)",
        env={"NANOCHAT_BASE_DIR": "/tmp/imgbuild-nanochat"},
    )


def _shapes(words: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(add_help=False, exit_on_error=False, allow_abbrev=False)
    parser.add_argument("--depth")
    parser.add_argument("--device-batch-size", type=int)
    parser.add_argument("--max-seq-len", type=int, default=2048)
    try:
        return parser.parse_known_args(words)[0]
    except argparse.ArgumentError as error:
        raise ValueError(f"in `args`, {error}.") from None
