"""What a pod downloads for an image, and what each further image adds to that."""

import argparse
import json
import os
import subprocess
import sys
import tarfile

from imgbuild.image.engine import Engine

BLOBS = "containerd/daemon/io.containerd.content.v1.content/blobs"


def layers(image: str) -> dict[str, int]:
    """Compressed sizes by digest. It takes the containerd image store."""
    engine = Engine()
    found = engine.find(image) or sys.exit(f"the engine has no {image}")
    manifest = f"{engine.data_folder}/{BLOBS}/{found.id.replace(':', '/')}"
    if not os.access(manifest, os.R_OK):
        return saved_layers(image)
    with open(manifest) as file:
        return {layer["digest"]: layer["size"] for layer in json.load(file)["layers"]}


def saved_layers(image: str) -> dict[str, int]:
    """The same from any engine, but in minutes."""
    sizes, listed = {}, []
    with (
        subprocess.Popen(["docker", "save", image], stdout=subprocess.PIPE) as saving,
        tarfile.open(fileobj=saving.stdout, mode="r|") as tar,
    ):
        for member in tar:
            sizes[member.name] = member.size
            if member.name == "manifest.json":
                listed = json.load(tar.extractfile(member))[0]["Layers"]
    return {name: sizes[name] for name in listed}


def describe(image: str, its: dict[str, int]) -> str:
    total, largest = sum(its.values()) / 1e9, max(its.values()) / 1e9
    return f"{image}: {total:.2f} GB in {len(its)} layers, the largest {largest:.2f} GB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("image")
    parser.add_argument("others", nargs="*")
    args = parser.parse_args()
    first = layers(args.image)
    print(describe(args.image, first))
    for image in args.others:
        its = layers(image)
        new = sum(size for name, size in its.items() if name not in first)
        print(f"{describe(image, its)}; {new / 1e6:,.0f} MB new, {new / sum(its.values()):.1%}")


if __name__ == "__main__":
    main()
