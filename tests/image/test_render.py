import shutil
import subprocess
import sys
from pathlib import Path

from support import CPU_CELL, ROOT, Project


def test_the_committed_images_are_up_to_date():
    result = Project(ROOT).run("render", "--check")
    assert result.status == 0, result.err


def test_the_committed_dockerfiles_pass_hadolint():
    dockerfiles = sorted(ROOT.glob("images/*/Dockerfile"))
    assert len(dockerfiles) == len(Project(ROOT).plan().cells)
    hadolint = Path(sys.executable).with_name("hadolint")
    linted = subprocess.run([hadolint, *dockerfiles], capture_output=True, text=True)
    assert (linted.returncode, linted.stdout) == (0, "")


def test_check_names_what_is_stale_and_changes_nothing(project):
    for name in ("images", "examples"):
        shutil.copytree(ROOT / name, project.folder / name)
    shutil.copy(ROOT / "matrix.yaml", project.file)
    edited = project.write("images/py311-cu128-torch2.9.1-sm86/Dockerfile", "FROM scratch")
    project.write("examples/tinygpt/requirements.txt", "numpy\neinops\n")

    result = project.run("render", "--check")
    assert result.status == 1
    assert result.err.splitlines()[:-1] == [
        "images/py311-cu128-torch2.9.1-sm86/Dockerfile is out of date.",
        f"images/{CPU_CELL}/lock.json is out of date.",
    ]
    assert edited.read_text() == "FROM scratch"
