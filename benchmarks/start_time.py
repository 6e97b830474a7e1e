"""Times an image's workloads with the baked cache, against the same image with none.

Each run is in a fresh, offline container, with an empty environment. The cold one has an empty
cache and torch's own defaults, precompiled headers included, as a plain `pip install torch` would.
A CUDA image runs on the null device where none of its cards is here.
"""

import argparse
import json
import sys
import tarfile
import tempfile
from dataclasses import asdict, fields, replace
from pathlib import Path

import imgbuild_forge
from imgbuild.image.devices import Slot
from imgbuild.image.engine import Engine, Image
from imgbuild.image.workshop import Workshop
from imgbuild.lock.store import Store
from imgbuild.matrix.compatibility import Compatibility
from imgbuild.matrix.schema import Tables
from imgbuild.progress import Progress
from imgbuild.release.gate import read_manifest
from imgbuild_forge.null_device import NullCard
from imgbuild_pod import layout
from imgbuild_pod.layout import CACHE_VARIABLES
from imgbuild_pod.manifest import Manifest, Run

COLD = {
    **{name: f"/tmp/cold/{folder}" for name, folder in CACHE_VARIABLES.items()},
    "TORCHINDUCTOR_CPP_CACHE_PRECOMPILE_HEADERS": "1",
    "TORCHINDUCTOR_CPP_DYNAMIC_THREADS": "0",
}

IN_THE_IMAGE = f"""
import json, pathlib, subprocess, sys
from imgbuild_forge.null_device.build import build
from imgbuild_pod.manifest import Run
from imgbuild_pod.trial import attempt, environment

def cpu_seconds():  # the container's, since torch never waits for its compile workers
    version_1 = pathlib.Path("/sys/fs/cgroup/cpuacct/cpuacct.usage")
    if version_1.exists():
        return int(version_1.read_text()) / 1e9
    return int(pathlib.Path("/sys/fs/cgroup/cpu.stat").read_text().split()[1]) / 1e6

run, null = Run.from_dict(json.loads(sys.argv[1])), json.loads(sys.argv[2])
folder = "{layout.WORKLOADS}/" + run.workload
if null:
    build(pathlib.Path("/mnt/null"))
subprocess.run(run.prepare or "", shell=True, cwd=folder, env=environment(run, null), check=True)
before = cpu_seconds()
trial = attempt(run, folder, pathlib.Path("{layout.CACHES}"), null, prepare=False)
if trial.breakage():
    sys.exit(trial.breakage())
print(trial.finished.seconds, cpu_seconds() - before, trial.count("hit"), trial.count("miss"))
"""


def measure(engine: Engine, image: Image, run: Run, slot: Slot, label: str) -> tuple[float, float]:
    null = slot.null.environment("/mnt/null", slot.gpu_count) if slot.null else {}
    command = ["python", "-c", IN_THE_IMAGE, json.dumps(asdict(run)), json.dumps(null)]
    lines: list[str] = []
    with (
        tempfile.NamedTemporaryFile() as forge,
        engine.container(image, command, slot.gpus, env={"PYTHONPATH": "/mnt"}) as container,
    ):
        with tarfile.open(forge.name, "w") as tar:
            tar.add(Path(imgbuild_forge.__file__).parent, "imgbuild_forge")
        container.unpack(Path(forge.name), "/mnt")
        if container.run(lines.append, timeout=2 * run.timeout):
            sys.exit("\n".join(lines[-20:]))
    seconds, cpu, hits, misses = map(float, lines[-1].split())
    graphs = f"{hits:.0f} graphs hit, {misses:.0f} compiled"
    print(f"  {label:5} {seconds:6.1f} s, {cpu:5.1f} CPU s  ({graphs})", flush=True)
    return seconds, cpu


def on_the_null_device(manifest: Manifest) -> Slot:
    tables, device = Compatibility(Tables()), manifest.warm[0].device
    card = tables.cards[tables.card(device.name)]
    null = NullCard(*(getattr(card, field.name) for field in fields(NullCard)))
    return Slot(device, null=null, null_count=manifest.gpu_counts[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("image")
    parser.add_argument("--run", help="time only the run with this id")
    parser.add_argument("--command", help="in place of the command that was warmed")
    parser.add_argument("--prepare", help="in place of the step that makes its data")
    args = parser.parse_args()

    shop = Workshop(Store.default(), Progress())
    image = shop.engine.find(args.image) or shop.engine.pull(args.image)
    manifest = read_manifest(shop.engine, image)
    if not manifest.warm:
        sys.exit("nothing in this image is warm")
    slot = next(iter(shop.hardware.match(manifest, image).slots), None) or on_the_null_device(
        manifest
    )
    runs = [run for run in manifest.runs if args.run in (None, run.id) and slot.takes(run)]
    if not runs:
        sys.exit("the image has no such run")
    for warmed in (manifest.as_warmed(run, slot.device.name) for run in runs):
        run = replace(
            warmed, command=args.command or warmed.command, prepare=args.prepare or warmed.prepare
        )
        print(f"`{run.command}`, start to finish, on {slot}:", flush=True)
        cold, cold_cpu = measure(shop.engine, image, replace(run, env=run.env | COLD), slot, "cold")
        baked, baked_cpu = measure(shop.engine, image, run, slot, "baked")
        print(
            f"  {cold / baked:.1f} times as fast with the baked cache, "
            f"in {baked_cpu / cold_cpu:.0%} of the CPU time"
        )


if __name__ == "__main__":
    main()
