"""Times `imgbuild explain` on large logs, against merely reading their lines in Python."""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

FAILURE = "RuntimeError: CUDA error: device-side assert triggered\n"


def training(rng: random.Random) -> str:
    step, loss = rng.randrange(10**5), rng.random()
    return f"\x1b[32m[rank0]:\x1b[0m step {step:05} | loss: {loss:.6f} | tok/sec: 91,204\n"


def prose(rng: random.Random) -> str:
    """The hard case: nearly all letters, and the words that failures are made of."""
    words = (
        "error the device memory was not loss found killed torch version on is CUDA file kernel in"
    )
    return "#12 3.5 " + " ".join(rng.choices(words.split(), k=14)) + " more\n"


def docker_json(rng: random.Random) -> str:
    record = {"log": training(rng), "stream": "stdout", "time": "2026-03-04T05:06:07.123456789Z"}
    return json.dumps(record) + "\n"


def progress_bar(rng: random.Random) -> str:
    """One line, redrawn for ever."""
    done = rng.randrange(100)
    return f"\r{done:3}%|{'#' * (done // 10):10}| {done}/100 [00:04<00:06, 1.00it/s]"


def measured(*command: str) -> tuple[float, int, str]:
    started = time.perf_counter()
    with subprocess.Popen([sys.executable, *command], stdout=subprocess.PIPE, text=True) as child:
        printed = child.stdout.read()
        usage = os.wait4(child.pid, 0)[2]
    return time.perf_counter() - started, usage.ru_maxrss // 1024, printed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=1024)
    args = parser.parse_args()

    for kind in (training, prose, docker_json, progress_bar):
        rng = random.Random(0)
        block = "".join(kind(rng) for _ in range(20_000))
        with tempfile.TemporaryDirectory() as folder:
            log = Path(folder, "log")
            with log.open("w") as file:
                file.writelines([block] * (args.megabytes * 2**20 // len(block) + 1))
                file.write(FAILURE)
            floor, _, _ = measured("-c", "import sys\nfor _ in open(sys.argv[1]): pass", str(log))
            seconds, memory, printed = measured("-m", "imgbuild", "explain", str(log))
        if "device-side-assert" not in printed:
            sys.exit("the failure on the last line was not found")
        print(
            f"{kind.__name__:12} {seconds:5.1f} s, {seconds / floor:.1f}x reading it; {memory} MB"
        )


if __name__ == "__main__":
    main()
