"""Writes throw-away shards of made-up words where nanochat looks for its data.

Run from nanochat's folder. There are enough distinct words for its tokenizer to reach the full
vocabulary, which the shapes of the compiled graphs depend on.
"""

from __future__ import annotations

import os
import random
import string
import sys

WORDS = 60_000
DOCUMENTS = 2_048
WORDS_A_DOCUMENT = 150


def main(seed: int = 0) -> None:
    import pyarrow
    import pyarrow.parquet
    from nanochat.dataset import DATA_DIR

    rng = random.Random(seed)
    words = [
        "".join(rng.choices(string.ascii_lowercase, k=rng.randint(3, 9))) for _ in range(WORDS)
    ]
    os.makedirs(DATA_DIR, exist_ok=True)
    for shard in range(2):  # the last one is the validation set
        texts = [" ".join(rng.choices(words, k=WORDS_A_DOCUMENT)) for _ in range(DOCUMENTS)]
        # Never over a shard that is there: it could be real data.
        path = os.path.join(DATA_DIR, f"shard_{shard:05d}.parquet")
        if not os.path.exists(path):
            pyarrow.parquet.write_table(pyarrow.table({"text": texts}), path, row_group_size=128)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
