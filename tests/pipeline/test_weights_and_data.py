"""Workloads that read the Hub and a mount, taken to a tag."""

import json
import shutil
import uuid
from importlib import import_module
from pathlib import Path

import pytest
from fake_hub import sha256
from support import CPU_CELL, ROOT, Project, docker, tags_of

pytestmark = pytest.mark.engine

TRAIN = """
import os, pathlib, requests, torch

def from_the_hub(repo):
    answer = requests.get(f"https://huggingface.co/you/{repo}/resolve/main/model.safetensors")
    answer.raise_for_status()
    return float(answer.text)

scale = from_the_hub("lent") * from_the_hub("baked") * float(pathlib.Path("/data/n").read_text())
print("loss:", torch.compile(lambda x: (x * scale).sum())(torch.ones(1)).item())
"""


def inside(image, *command):
    done = docker("run", "--rm", "--network=none", image, *command)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def message_of(cell, check):
    (report,) = (json.loads(Path(path).read_bytes()) for path in cell["reports"])
    return next(each["message"] for each in report["checks"] if each["id"] == check)


def test_weights_and_data_are_lent_and_only_what_is_baked_stays(workbench, hub):
    def build(entries, *flags):
        workbench.matrix(f"""
            repository: {workbench.repository}
            matrix: {{python: 3.11, torch: 2.13.0, arch: cpu}}
            workloads:
              mine:
                source: mine
                command: python train.py
                hub: [{entries}]
                mounts: {{mine/sample: /data}}
        """)
        return workbench.run("matrix.yaml", "--json", *flags)

    hub.push("you/lent", {"model.safetensors": "2"})
    hub.push("you/baked", {"model.safetensors": "3"})
    workbench.write("mine/train.py", TRAIN)
    workbench.write("mine/requirements.txt", "numpy")
    # As source, since one more package would mean building another environment.
    for name in ("certifi", "idna", "requests", "urllib3"):
        shutil.copytree(Path(import_module(name).__file__).parent, workbench.folder / "mine" / name)
    workbench.write("mine/sample/n", "7")
    workbench.start_from_the_shipped_lock(CPU_CELL)

    refused = build("{repo: you/baked, bake: true}")
    assert refused.status == 1
    assert "warming has no network, and neither has the gate. Name you/lent under" in refused.err

    entries = "you/lent, {repo: you/baked, bake: true}"
    result = build(entries)
    assert result.cell["status"] == "tagged", result.err
    assert "last loss 42.0" in message_of(result.cell, "workload:mine")
    image = result.cell["image"]
    assert inside(image, "ls", "/opt/imgbuild/hub") == [sha256(b"3")]
    inside(image, "sh", "-c", "test -e train.py && test ! -e sample && test ! -e /data")

    hub.requests.clear()
    assert all(stage["reused"] for stage in build(entries, "--offline").cell["stages"])
    assert not hub.requests


@pytest.mark.full
def test_the_finetune_example_is_tagged_without_its_weights(engine, tmp_path):
    project = Project(shutil.copytree(ROOT / "examples/finetune", tmp_path / "finetune"))
    repository = f"imgbuild-test-{uuid.uuid4().hex[:8]}"
    project.write("matrix.yaml", f"{project.file.read_text()}repository: {repository}\n")
    try:
        result = project.run("matrix.yaml", "--only", CPU_CELL, "--json")
        assert result.cell["status"] == "tagged", result.err
        (repo,) = project.lock(CPU_CELL)["hub"]
        (weights,) = (file for file in repo["files"] if file["size"] > 10**8)
        assert weights["path"] == "model.safetensors"
        like_them = ("-size", f"{weights['size']}c", "-o", "-name", "train.jsonl")
        assert not inside(result.cell["image"], "find", "/", "-xdev", *like_them)
    finally:
        docker("rmi", *(f"{repository}:{tag}" for tag in tags_of(repository)))
