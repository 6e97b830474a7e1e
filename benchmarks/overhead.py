"""Times imgbuild itself: planning a large matrix, and a run that has nothing to do."""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path

MATRIX = """
version: 1
name: large
matrix:
  python: [3.10, 3.11, 3.12, 3.13, 3.14]
  cuda: [12.6, 13.0]
  torch: {torch}
  arch: [sm75, sm80, sm86, sm89, sm90, sm100, sm103, sm120]
gpus: [A40, RTX 4090, H100 SXM]
workloads: {{nanochat: {{depths: [12, 20]}}}}
overrides: [{{select: "*-sm89", workloads: {{nanochat: {{args: --device-batch-size=8}}}}}}]
compatibility:
  torch:
    9.0:
      patches: {patches}
      python: [3.10, 3.11, 3.12, 3.13, 3.14]
      cuda: {{12.6: [75, 80, 90, 100, 120], 13.0: [75, 80, 90, 100, 120]}}
"""


def imgbuild(*arguments: str) -> bytes:
    command = [sys.executable, "-m", "imgbuild", *arguments]
    return subprocess.run(command, capture_output=True, check=True).stdout


def timed(*arguments: str) -> tuple[float, list[dict]]:
    """The median of five whole processes, and the cells that they printed."""
    seconds = []
    for _ in range(5):
        started = time.perf_counter()
        printed = imgbuild(*arguments, "--json")
        seconds.append(time.perf_counter() - started)
    return statistics.median(seconds), json.loads(printed)["cells"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", nargs=argparse.REMAINDER, help="arguments of a finished build")
    args = parser.parse_args()

    helping = min(timeit.repeat(lambda: imgbuild("--help"), number=1, repeat=5))
    bare = min(
        timeit.repeat(lambda: subprocess.run([sys.executable, "-c", ""]), number=1, repeat=5)
    )
    print(f"--help: {helping:.2f} s, {helping / bare:.1f}x a Python that does nothing")

    smallest = None
    with tempfile.TemporaryDirectory() as folder:
        for releases in (1, 13, 125):
            patches = list(range(releases))
            matrix = Path(folder, "matrix.yaml")
            matrix.write_text(MATRIX.format(torch=[f"9.0.{p}" for p in patches], patches=patches))
            seconds, cells = timed("plan", str(matrix))
            smallest = smallest or seconds
            print(
                f"plan, {len(cells):6,} cells: {seconds:.2f} s, {seconds / smallest:.1f}x the first"
            )
    if args.build:
        seconds, cells = timed("build", *args.build)
        if not all(stage["reused"] for cell in cells for stage in cell["stages"]):
            sys.exit("that build did not reuse every stage")
        each = seconds / len(cells)
        print(f"unchanged build: {each:.2f} s a cell, {each / smallest:.1f}x the first plan")


if __name__ == "__main__":
    main()
