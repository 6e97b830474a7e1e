"""Times an image's workloads with the baked cache, against the same image with none.

Each run is in a fresh, offline container. The cold one has an empty cache and torch's own
defaults, precompiled headers included, as a plain `pip install torch` would.
"""

import argparse
import json
import sys
from dataclasses import asdict, replace

from imgbuild.image.engine import Engine, Image
from imgbuild.image.workshop import Workshop
from imgbuild.lock.store import Store
from imgbuild.progress import Progress
from imgbuild.release.gate import read_manifest
from imgbuild_pod import layout
from imgbuild_pod.layout import CACHE_VARIABLES
from imgbuild_pod.manifest import Run

COLD = {
    **{name: f"/tmp/cold/{folder}" for name, folder in CACHE_VARIABLES.items()},
    "TORCHINDUCTOR_CPP_CACHE_PRECOMPILE_HEADERS": "1",
    "TORCHINDUCTOR_CPP_DYNAMIC_THREADS": "0",
}

IN_THE_IMAGE = f"""
import json, pathlib, sys
from imgbuild_pod.manifest import Run
from imgbuild_pod.trial import attempt

run = Run.from_dict(json.loads(sys.argv[1]))
folder = "{layout.WORKLOADS}/" + run.workload
trial = attempt(run, folder, pathlib.Path("{layout.CACHES}"), {{}}, True)
if trial.breakage():
    sys.exit(trial.breakage())
print(trial.finished.seconds, trial.count("hit"), trial.count("miss"))
"""


def measure(engine: Engine, image: Image, run: Run, gpus: tuple[str, ...], label: str) -> float:
    command = ["python", "-c", IN_THE_IMAGE, json.dumps(asdict(run))]
    status, lines = engine.output(image, command, gpus=gpus)
    if status:
        sys.exit("\n".join(lines[-20:]))
    seconds, hits, misses = lines[-1].split()
    print(
        f"  {label:5} {float(seconds):6.1f} s  ({hits} graphs hit, {misses} compiled)", flush=True
    )
    return float(seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("image")
    parser.add_argument("--run", help="time only the run with this id")
    parser.add_argument("--command", help="in place of the command that was warmed")
    parser.add_argument("--prepare", help="in place of the step that makes its data")
    args = parser.parse_args()

    shop = Workshop(Engine(), Store.default(), Progress())
    image = shop.engine.find(args.image) or shop.engine.pull(args.image)
    manifest = read_manifest(shop, image)
    here = shop.hardware.match(manifest, image)
    runs = [run for run in manifest.runs if args.run in (None, run.id)]
    if not (here.slots and runs):
        sys.exit(here.absence or "the image has no such run")
    slot = here.slots[0]
    for warmed in runs:
        run = replace(
            warmed, command=args.command or warmed.command, prepare=args.prepare or warmed.prepare
        )
        print(f"`{run.command}`, start to finish, on {slot.device.name}:", flush=True)
        cold = measure(shop.engine, image, replace(run, env=run.env | COLD), slot.gpus, "cold")
        baked = measure(shop.engine, image, run, slot.gpus, "baked")
        print(f"  {cold / baked:.1f} times as fast with the baked cache")


if __name__ == "__main__":
    main()
