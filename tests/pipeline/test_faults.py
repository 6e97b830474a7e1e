"""Each fault is followed by a run that must recover from it."""

import itertools
import json
import os
import signal
import socket
import subprocess
import tempfile

import pytest
from loopback import Relay
from support import CPU_CELL, docker, finished, tags_of, wait_for, with_the_same_downloads

pytestmark = pytest.mark.engine


@pytest.fixture
def project(workbench, request):
    """With a cell that has not been built yet, and no tag."""
    docker("rmi", *(f"{workbench.repository}:{tag}" for tag in tags_of(workbench.repository)))
    if not (workbench.folder / "images").exists():
        workbench.start_from_the_shipped_lock(CPU_CELL)
    workbench.matrix(f"""
        repository: {workbench.repository}
        matrix: {{python: 3.11, torch: 2.13.0, arch: cpu}}
        packages: [numpy]
        env: {{TEST: {request.node.name}}}
    """)
    return workbench


def owners(home):
    return [session.name for session in home.glob("store-v1/scratch/*")]


def containers(of, *options):
    listing = ("ps", "--quiet", *options)
    return [c for o in of for c in docker(*listing, f"-flabel=imgbuild.owner={o}").stdout.split()]


def after(stage, process):
    assert any(line.startswith(f"  {stage}:") for line in process.stderr), finished(process)


def assert_recovers(project, **env):
    result = project.run("--json", **env)
    assert (result.status, result.cell["status"]) == (0, "tagged"), result.err
    assert set(tags_of(project.repository).values()) == {result.cell["digest"]}
    return result.cell


@pytest.mark.full
def test_a_run_killed_in_each_stage_is_resumed_and_cleared_up(project, home):
    with project.file.open("a") as file:
        file.write("workloads: {tiny: {source: tiny, command: python train.py fine}}")
    killed = set()
    for last_finished in ("lock", "render", "build", "warm", "verify"):
        before = set(owners(home))
        with project.start() as process:
            after(last_finished, process)
            ours = set(owners(home)) - before
            if last_finished == "render":
                wait_for(lambda: list(home.glob("store-v1/scratch/*/*/Dockerfile")), 300)
            elif last_finished != "lock":
                wait_for(lambda ours=ours: containers(ours))
            process.kill()
        killed |= ours
        assert not tags_of(project.repository)
    assert containers(killed, "--all")

    cell = assert_recovers(project)
    assert [stage["name"] for stage in cell["stages"] if not stage["reused"]] == ["smoke", "tag"]
    assert not containers(killed, "--all")
    assert not killed & set(owners(home))


@pytest.mark.full
def test_ctrl_c_leaves_no_container_and_an_engine_that_stops_is_named(project, home):
    before = set(owners(home))
    process = project.start(under=["env", "--default-signal=INT"])  # a background job ignores it
    after("warm", process)
    ours = set(owners(home)) - before
    wait_for(lambda: containers(ours))
    process.send_signal(signal.SIGINT)
    stopped = finished(process)
    assert (stopped.status, stopped.err.splitlines()[-1]) == (130, "Stopped.")
    assert not containers(ours, "--all")

    def the_engine():
        far = socket.socket(socket.AF_UNIX)
        far.connect(os.environ.get("DOCKER_HOST", "/var/run/docker.sock").removeprefix("unix://"))
        return far

    with tempfile.TemporaryDirectory() as folder:  # a socket's path must be short
        relay = Relay(f"{folder}/socket", the_engine)
        process = project.start(DOCKER_HOST=f"unix://{folder}/socket")
        after("warm", process)
        ours = set(owners(home)) - before
        wait_for(lambda: containers(ours))
        relay.cut()
        result = finished(process)
    assert (result.status, "the Docker engine has stopped" in result.err) == (4, True), result.err
    assert not tags_of(project.repository)
    assert_recovers(project)
    assert not containers(ours, "--all")


@pytest.mark.full
def test_two_runs_at_once_take_turns_and_do_the_work_once(project):
    results = [finished(process) for process in [project.start("--json") for _ in range(2)]]
    waiting, working = sorted(results, key=lambda result: "waiting for another" not in result.err)
    assert [result.status for result in results] == [0, 0]
    assert all(stage["reused"] for stage in waiting.cell["stages"]), waiting.err
    assert waiting.cell["digest"] == working.cell["digest"]


@pytest.mark.full
def test_a_damaged_store_is_made_good(project, home):
    digest = assert_recovers(project)["digest"]
    results = sorted(home.glob("store-v1/results/*/*.json"))
    kept = {path: path.read_bytes() for path in results}
    wheel = min(project.lock(CPU_CELL)["wheels"], key=lambda wheel: wheel["name"] != "mpmath")
    (home / "store-v1/files" / wheel["sha256"]).unlink()  # other stores may have a link to it
    (home / "store-v1/files" / wheel["sha256"]).write_text("not the wheel")
    for path, damage in zip(results, itertools.cycle(["", '{"a": ', "[1]", '{"a": 1}', '"../x"'])):
        path.write_text(damage)
    try:
        assert assert_recovers(project)["digest"] == digest
    finally:
        for path, content in kept.items():
            path.write_bytes(content)


@pytest.fixture
def small_disk(tmp_path):
    (folder := tmp_path / "disk").mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m", "none", folder]).returncode:
        pytest.skip("mounting a small disk takes root")
    yield folder
    subprocess.run(["umount", folder], check=True)


def fill(disk):
    with pytest.raises(OSError, match="No space"):
        (disk / "filler").write_bytes(bytes(2**20))


def test_a_full_disk_is_named_and_spoils_no_lock(project, small_disk, home):
    subprocess.run(["cp", "-r", project.file, project.folder / "images", small_disk], check=True)
    lock = small_disk / "images" / CPU_CELL / "lock.json"
    (sibling := lock.parent.with_name("other")).mkdir()
    (sibling / "lock.json").write_text(lock.read_text())
    lock.write_text(before := json.dumps(json.loads(lock.read_text()) | {"conda_inputs": "0" * 64}))
    fill(small_disk)

    for arguments, store in [(("lock", small_disk / "matrix.yaml"), home), ((), small_disk)]:
        result = project.run(*arguments, IMGBUILD_HOME=str(store))
        assert (result.status, "the disk is full" in result.err) == (4, True), result.err
    assert lock.read_text() == before
    assert sorted(os.listdir(lock.parent)) == ["Dockerfile", "lock.json"]
    (small_disk / "filler").unlink()
    assert project.run("lock", small_disk / "matrix.yaml").status == 0


@pytest.mark.full
def test_prune_frees_only_what_no_lock_refers_to(project, home, tmp_path):
    env = {"IMGBUILD_HOME": str(with_the_same_downloads(home, tmp_path))}
    old = project.run("--until=build", "--json", **env).cell["image"]
    project.file.write_text(project.file.read_text().replace("TEST", "CHANGED"))
    process = project.start("--until=build", "--json", **env)
    after("render", process)
    process.send_signal(signal.SIGSTOP)
    refused = project.run("prune", **env)
    process.send_signal(signal.SIGCONT)
    assert (refused.status, "another imgbuild" in refused.err) == (4, True)
    new = finished(process).cell["image"]
    (stray := tmp_path / "store-v1/files" / ("0" * 64)).write_text("of a lock that is gone")

    foreseen = project.run("prune", "--dry-run", "--json", **env).out
    assert (json.loads(foreseen)["images"], stray.exists()) == ([old], True)
    assert project.run("prune", "--json", **env).out == foreseen
    assert [docker("inspect", image).returncode for image in (old, new)] == [1, 0]
    left = {file.name for file in stray.parent.iterdir()}
    assert stray.name not in left
    assert {wheel["sha256"] for wheel in project.lock(CPU_CELL)["wheels"]} <= left

    # With no record of an image, all its files are needed again.
    for result in tmp_path.glob("store-v1/results/image/*"):
        result.unlink()
    assert project.run("--until=build", "--offline", **env).status == 0

    (project.folder / "images").rename(tmp_path / "gone")
    assert project.run("prune", DOCKER_HOST=f"unix://{tmp_path}/no.sock", **env).status == 0
    assert not list(stray.parent.iterdir())
