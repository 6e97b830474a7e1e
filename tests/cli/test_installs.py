"""Installed as a user would, in a new environment outside the checkout."""

import asyncio
import os
import shutil
import subprocess
import sys
import uuid

import pytest
import rattler
from support import CPU_CELL, ROOT, commit, docker, git, tags_of
from uv import find_uv_bin

from imgbuild.lock import network


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """The checkout as it stands, as a repository of its own."""
    folder = tmp_path_factory.mktemp("source")
    for name in git(ROOT, "ls-files", "--cached", "--others", "--exclude-standard").splitlines():
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    commit(folder)
    return folder


@pytest.fixture(scope="module")
def wheel(source, tmp_path_factory):
    out = tmp_path_factory.mktemp("wheel")
    subprocess.run(
        [sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", out, source], check=True
    )
    return next(out.glob("*.whl"))


def python_from_conda(version, folder):
    async def install():
        channel = network.conda_forge_mirror() or "conda-forge"
        system = rattler.VirtualPackage.detect()
        records = await rattler.solve([channel], [f"python {version}.*"], virtual_packages=system)
        await rattler.install(records, folder / "python", folder / "cache", show_progress=False)

    asyncio.run(install())
    return folder / "python/bin/python"


@pytest.mark.engine
@pytest.mark.full
@pytest.mark.parametrize(("python", "origin"), [(None, "wheel"), ("3.10", "git"), ("3.13", "git")])
def test_init_and_then_one_command_reach_a_tag(engine, source, wheel, tmp_path, python, origin):
    python = python_from_conda(python, tmp_path) if python else sys.executable
    subprocess.run(
        [find_uv_bin(), "venv", "-q", f"--python={python}", tmp_path / "env"], check=True
    )
    pip = [sys.executable, "-m", "pip", "--python", tmp_path / "env/bin/python", "install", "-q"]
    wanted = wheel if origin == "wheel" else f"git+{source.as_uri()}"
    subprocess.run([*pip, "--no-compile", wanted], check=True)
    (folder := tmp_path / "mes modèles").mkdir()

    def imgbuild(*arguments):
        env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        subprocess.run([tmp_path / "env/bin/imgbuild", *arguments], cwd=folder, env=env, check=True)

    imgbuild("init")
    repository = f"imgbuild-test-{uuid.uuid4().hex[:8]}"  # or it would move a tag of yours
    with (folder / "matrix.yaml").open("a") as file:
        file.write(f"repository: {repository}\n")
    imgbuild("matrix.yaml")
    tags = tags_of(repository)
    docker("rmi", *(f"{repository}:{tag}" for tag in tags))
    assert f"llm-{CPU_CELL}" in tags
