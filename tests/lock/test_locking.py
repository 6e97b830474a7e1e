"""Against the real indexes. Only metadata is fetched."""

import hashlib
import io
import os
import signal
import socket
import zipfile
from pathlib import Path

import pytest
from support import ONE_GPU_CELL, commit

pytestmark = pytest.mark.index

CELL = "py311-cu128-torch2.9.1-sm86"
MINE = "workloads: {mine: {source: ./mine, command: python train.py}}\n"


def locked(project, *parts, flags=()):
    project.matrix(*parts)
    result = project.run("lock", "--json", *flags)
    assert result.status == 0, result.err
    return result


def test_a_lock_names_files_and_hashes_but_no_address(project):
    locked(project, ONE_GPU_CELL)
    lock = project.lock(CELL)
    assert project.versions(CELL).items() >= {("torch", "2.9.1"), ("triton", "3.5.1")}
    assert {"pip", "uv", "nvidia-cublas-cu12"} <= project.versions(CELL).keys()
    assert [p["version"][:5] for p in lock["conda"] if p["name"] == "python"] == ["3.11."]
    assert all(len(file["sha256"]) == 64 for file in lock["wheels"] + lock["conda"])
    assert "://" not in str(lock)


def test_changing_one_setting_relocks_only_what_it_touches(project):
    locked(project, ONE_GPU_CELL, "packages: [tqdm==4.66.1]")
    before = project.lock(CELL)

    result = locked(project, ONE_GPU_CELL, "packages: [tqdm==4.66.1]\nenv: {A: b}\napt: htop")
    assert result.cell["stages"][0]["reused"]

    locked(project, ONE_GPU_CELL, "packages: [tqdm, einops]")
    after = project.lock(CELL)
    assert [wheel for wheel in after["wheels"] if wheel["name"] != "einops"] == before["wheels"]
    assert after["conda"] == before["conda"]

    locked(project, ONE_GPU_CELL, "packages: [tqdm, einops]", flags=["--upgrade"])
    assert project.versions(CELL)["tqdm"] != "4.66.1"


def test_a_new_arch_gets_the_files_of_its_siblings(project):
    locked(project, ONE_GPU_CELL, "packages: [tqdm==4.66.1]")
    locked(project, ONE_GPU_CELL, "packages: [tqdm]")
    locked(project, ONE_GPU_CELL.replace("sm86", "[sm80, sm86]"), "packages: [tqdm]")
    assert project.lock(CELL.replace("sm86", "sm80")) == project.lock(CELL)


def test_the_cells_torch_wins_and_the_rest_follow_the_workloads_own_lock(project):
    project.write(
        "mine/pyproject.toml",
        '[project]\ndependencies = ["torch==2.4.0", "tqdm", "einops", "wmi; os_name == \'nt\'"]',
    )
    project.write(
        "mine/uv.lock",
        """
        package = [
            {name = "torch", version = "2.4.0"},
            {name = "triton", version = "3.0.0"},
            {name = "sympy", version = "1.12"},
            {name = "tqdm", version = "4.66.1"},
            {name = "einops", version = "0.7.0", resolution-markers = ["python_version < '3.12'"]},
            {name = "einops", version = "0.8.0", resolution-markers = ["python_version >= '3.12'"]},
        ]
        """,
    )
    overruled, bumped = locked(project, ONE_GPU_CELL, MINE, "gpus: A40").cell["notes"]
    assert project.versions(CELL).items() >= {
        ("torch", "2.9.1"),
        ("triton", "3.5.1"),
        ("tqdm", "4.66.1"),
        ("einops", "0.7.0"),
    }
    assert overruled == "mine asks for torch==2.4.0; the cell's 2.9.1 wins."
    assert bumped.startswith("mine locks sympy 1.12, which doesn't fit this cell")


def test_exclude_newer_resolves_as_of_that_day(project):
    cell = "matrix: {python: 3.11, cuda: 12.1, torch: 2.3.0, arch: sm80}\npackages: transformers\n"
    locked(project, cell, "exclude_newer: 2024-05-01")
    locked(project, cell, "exclude_newer: 2024-06-01")
    assert project.versions("py311-cu121-torch2.3.0-sm80")["transformers"] == "4.41.2"


def test_a_branch_stays_at_its_commit_until_an_upgrade(project):
    project.write("mine/train.py", "first")
    first = commit(project.folder / "mine")
    parts = ONE_GPU_CELL, MINE.replace("source:", "ref: main, source:")
    locked(project, *parts)
    project.write("mine/train.py", "second")
    second = commit(project.folder / "mine")

    locked(project, *parts, "packages: einops")
    assert project.lock(CELL)["commits"]["mine"]["commit"] == first
    locked(project, *parts, flags=["--upgrade"])
    assert project.lock(CELL)["commits"]["mine"]["commit"] == second


@pytest.mark.parametrize(
    ("package", "said"),
    [
        ("torchvision==0.18.0", "needs torch 2.3.0, and this cell has 2.9.1. With no version,"),
        ("no-such-package-anywhere", "can't be had with torch 2.9.1"),
    ],
)
def test_a_package_that_cannot_be_had_fails_its_cell_alone(project, package, said):
    project.matrix(
        ONE_GPU_CELL.replace("sm86", "[sm80, sm86]"),
        f"overrides: [{{select: '*-sm80', packages: ['{package}']}}]",
    )
    result = project.run("lock", "--json")
    failed, fine = result.cells.values()
    assert (result.status, failed["status"], fine["status"]) == (1, "failed", "locked")
    assert said in failed["reason"]


def test_pips_index_is_the_one_used_and_its_password_is_never_shown(project, server):
    project.matrix(ONE_GPU_CELL)
    server.status = 500
    index = server.url.replace("://", "://me:secret@")
    result = project.run("lock", PIP_INDEX_URL=f"{index}/simple", UV_HTTP_RETRIES="0")
    assert result.status == 4
    assert server.requests[0] == "/simple/torch/"
    assert "secret" not in result.out + result.err


def test_a_damaged_lock_is_reported_and_left_alone(project):
    project.matrix(ONE_GPU_CELL)
    path = project.write(f"images/{CELL}/lock.json", "<<<<<<< HEAD")
    result = project.run("lock")
    assert result.status == 2
    assert "lock.json is damaged" in result.err
    assert path.read_text() == "<<<<<<< HEAD"


@pytest.mark.parametrize("status", [200, 500])
def test_an_indexs_password_reaches_no_lock_and_no_message(project, server, home, status):
    wheel = io.BytesIO()
    with zipfile.ZipFile(wheel, "w") as zipped:
        zipped.writestr(
            "own_one-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: own-one\nVersion: 1\n"
        )
    file, sha256 = "own_one-1-py3-none-any.whl", hashlib.sha256(wheel.getvalue()).hexdigest()
    page = f'<a href="/{file}#sha256={sha256}">{file}</a>'.encode()
    server.answers["/own-one/"] = [(status, page, ("Content-Type", "text/html"))] * 20
    server.answers[f"/{file}"] = [(200, wheel.getvalue())] * 20
    project.matrix(ONE_GPU_CELL, "packages: [own-one]")
    index = server.url.replace("://", "://you:hunter2@")
    result = project.run("render", "--json", PIP_EXTRA_INDEX_URL=index, UV_HTTP_RETRIES="0")

    assert result.status == (0 if status == 200 else 4), result.err
    assert any("Authorization" in headers for headers in server.headers)
    written = [*project.folder.glob("images/*/*"), *home.glob("logs/*/*")]
    assert "hunter2" not in "".join([result.out, result.err, *map(Path.read_text, written)])


def test_a_run_that_is_killed_while_it_resolves_leaves_the_lock_as_it_was(project):
    locked(project, ONE_GPU_CELL)
    before = project.lock(CELL)
    project.matrix(ONE_GPU_CELL, "packages: [einops]")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        silent.settimeout(60)
        index = f"http://127.0.0.1:{silent.getsockname()[1]}"
        with project.start("lock", under=["setsid"], PIP_INDEX_URL=index) as process:
            silent.accept()
            os.killpg(process.pid, signal.SIGKILL)
    assert project.lock(CELL) == before
    locked(project, ONE_GPU_CELL, "packages: [einops]")
    assert "einops" in project.versions(CELL)


def test_the_files_that_a_workload_goes_without_are_named_once(project):
    project.write("mine/train.py", "code")
    project.write("mine/prod.env", "A=1")
    result = locked(project, ONE_GPU_CELL, MINE)
    assert sum("prod.env" in note for note in result.cell["notes"]) == 1
    assert result.err.count("prod.env") == 1
