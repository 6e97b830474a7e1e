"""What a matrix costs that is just within a limit, or far past one, against a one-cell file."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HEAD = "version: 1\nname: large\n"
CELL = "{{python: 3.11, torch: 2.9.1, arch: cpu, variant: v{}}}"


def includes(count: int) -> str:
    return "matrix:\n  include:\n" + "".join(f"  - {CELL.format(n)}\n" for n in range(count))


def laughs() -> str:
    return "".join(f"a{n}: &a{n} [{f'*a{n - 1}, ' * 9 if n else 'ha'}]\n" for n in range(20))


FILES = {
    "1 cell": lambda: includes(1),
    "1,000 includes": lambda: includes(1_000),
    "10,000 includes": lambda: includes(10_000),
    "10,001 includes": lambda: includes(10_001),
    "22,000 includes": lambda: includes(22_000),
    "a billion combinations": lambda: "matrix: {python: L, torch: L, arch: L}".replace(
        "L", str([1] * 1000)
    ),
    "10^18 aliases": laughs,
    "a million values": lambda: "apt: [" + "a," * 10**6 + "]",
    "a million levels": lambda: "apt: " + "[" * 10**6,
    "5 MB": lambda: "#" * 5 * 10**6,
}


def main() -> None:
    first = None
    with tempfile.TemporaryDirectory() as folder:
        for name, text in FILES.items():
            (matrix := Path(folder, "matrix.yaml")).write_text(HEAD + text())
            started, quiet = time.perf_counter(), subprocess.DEVNULL
            command = [sys.executable, "-m", "imgbuild", "plan", "--json", matrix]
            planning = subprocess.Popen(command, stdout=quiet, stderr=quiet)
            _, status, used = os.wait4(planning.pid, 0)
            seconds = time.perf_counter() - started
            first = first or seconds
            verdict = {0: "planned", 2: "refused"}[os.waitstatus_to_exitcode(status)]
            cost = f"{seconds:.2f} s, {seconds / first:.1f}x, {used.ru_maxrss / 1000:.0f} MB"
            print(f"{name}: {verdict} in {cost}")


if __name__ == "__main__":
    main()
