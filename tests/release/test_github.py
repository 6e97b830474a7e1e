import asyncio
import json
import os
import subprocess
from pathlib import Path

import pytest
import rattler
import yaml
from support import ROOT, git

from imgbuild.lock import network
from imgbuild.release import github


def test_each_cell_is_a_job_and_the_gpu_cells_share_the_budget(project):
    plan = project.plan("""
        repository: registry.example.com/you/llm
        matrix:
          {python: 3.11, cuda: 12.8, torch: 2.9.1, arch: [sm80, sm86, sm90],
           include: [{python: 3.11, torch: 2.13.0, arch: cpu}]}
    """)
    jobs = json.loads(github.job_matrix(plan.cells, budget=20))["include"]
    assert [job["cell"] for job in jobs] == [cell.id for cell in plan.cells]
    assert [(job["gpu"], job["budget"]) for job in jobs] == [(True, 6.66)] * 3 + [(False, 0)]
    assert {job["registry"] for job in jobs} == {"registry.example.com"}


def test_init_writes_workflows_at_the_top_of_the_repository_and_loses_nothing(project):
    git(project.folder, "init", "--quiet")
    matrix = project.write("my images/matrix.yaml", "mine")
    assert project.run("init", matrix, "--github").status == 0
    assert project.run("init", matrix, "--github").status == 0
    images, sweep = (project.folder / ".github/workflows" / n for n in ("images.yml", "sweep.yml"))
    assert yaml.safe_load(images.read_text())["env"]["MATRIX"] == "my images/matrix.yaml"

    images.unlink()
    sweep.write_text("edited")
    assert project.run("init", matrix, "--github").status == 2
    assert (matrix.read_text(), sweep.read_text(), images.exists()) == ("mine", "edited", False)


def test_the_projects_own_workflows_are_what_init_writes():
    for name, text in github.workflows(Path("matrix.yaml"), ".").items():
        assert (ROOT / ".github/workflows" / name).read_text() == text


@pytest.mark.index
def test_the_workflows_pass_actionlint(project):
    tools, channel = project.folder / "tools", network.conda_forge_mirror() or "conda-forge"

    async def install():
        records = await rattler.solve(
            [channel],
            ["actionlint >=1.7.12", "shellcheck"],
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(records, tools, project.folder / "cache", show_progress=False)

    asyncio.run(install())
    assert project.run("init", "--github").status == 0
    files = [f for top in (ROOT, project.folder) for f in top.glob(".github/workflows/*.yml")]
    env = os.environ | {"PATH": f"{tools}/bin"}
    linted = subprocess.run([tools / "bin/actionlint", *files], env=env, capture_output=True)
    assert (linted.returncode, linted.stdout, len(files)) == (0, b"", 7)
