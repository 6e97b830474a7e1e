import json
import uuid

import pytest
from support import Project, docker, tags_of

TRAIN = """
import os, sys, torch

def step(x):
    return (x * 3).sum()

how = sys.argv[1]
if how == "exits":
    sys.exit("the data is missing")
if how == "outgrows":
    sys.exit("CUDA out of memory. Tried to allocate 2.00 GiB")
if how == "lacks":
    import einops
if how == "downloads":
    import socket
    socket.getaddrinfo("data.example.com", 443)
if how == "bypasses":
    step = lambda x: torch.cond(x.sum() > 0, lambda: x.sin(), lambda: x.cos()).sum()
if how == "recompiles":
    again = torch.compile(lambda x, word: x + len(word), backend="eager")
    for length in range(20):
        again(torch.ones(8), "a" * length)
if how == "stumbles":
    import torch._dynamo
    torch._dynamo.config.suppress_errors = True
    torch.compile(lambda x: x + 1, backend=lambda *_: 1 / 0)(torch.ones(8))
loss = (step if how == "eager" else torch.compile(step))(torch.ones(8))
print("loss:", loss.item() * float("nan" if how == "diverges" else 1), flush=True)
open("checkpoint.pt", "w").close()
if how == "raises":
    raise ValueError("the last batch is short")
if how == "vanishes":
    os._exit(0)
"""


@pytest.fixture(scope="module")
def workbench(engine, home, tmp_path_factory):
    """A project with a tiny workload, and a repository that no other run uses."""
    project = Project(tmp_path_factory.mktemp("project"))
    project.write("tiny/train.py", TRAIN)
    project.write("tiny/requirements.txt", "numpy")
    project.repository = f"imgbuild-test-{uuid.uuid4().hex[:8]}"
    yield project
    # Another worker, with a store of its own, may be using the other candidates.
    built = {json.loads(file.read_text()) for file in home.glob("store-v1/results/image/*.json")}
    ours = {
        project.repository: tags_of(project.repository),
        "imgbuild-candidate": [
            tag
            for tag, id in tags_of("imgbuild-candidate").items()
            if tag[:2] == "t-" and id in built
        ],
    }
    for repository, tags in ours.items():
        docker("rmi", *(f"{repository}:{tag}" for tag in tags))
