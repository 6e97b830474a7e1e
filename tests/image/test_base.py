import os
import subprocess
import uuid

import pytest
from support import ONE_GPU_CELL, ROOT, docker

from imgbuild.errors import CellError, MachineError
from imgbuild.image.base import Bases, archive_roots
from imgbuild.image.services import Services
from imgbuild.progress import Progress


def test_the_snapshot_of_the_day_of_locking_comes_after_the_mirrors():
    lines = [
        "http://mirror.example/debian/",
        "# http://old.example/debian/20250520T000000Z",
        "# note",
    ]
    assert archive_roots(lines, "20261201T101010Z") == [
        "http://mirror.example/debian",
        "http://old.example/debian/20261201T101010Z",
    ]


@pytest.mark.engine
def test_a_base_stays_at_its_digest_when_its_tag_moves(
    project, engine, registry, store, monkeypatch
):
    name, original = f"{registry}/base-{uuid.uuid4().hex[:8]}:12", os.environ["IMGBUILD_BASE"]
    monkeypatch.delenv("IMGBUILD_BASE")
    plan = project.plan(ONE_GPU_CELL, f"base: {name}\napt: htop")
    bases, (cell,) = Bases(plan, Services(store, Progress())), plan.cells

    def publish(label):
        dockerfile = f"FROM {original}\nLABEL edition={label}\n"
        docker("build", "--provenance=false", "-t", name, "-", input=dockerfile, check=True)
        docker("push", name, check=True)

    publish(f"first-{name}")
    first = bases.lock(cell)
    assert {"htop", "g++", "tmux"} <= {deb.name for deb in first.debs.packages}
    (written,) = plan.images.glob("bases/*.json")
    assert "://" not in written.read_text()

    docker("rmi", "--force", first.image.id, check=True)
    publish("second")
    store.offline = True  # so it must come out of the store
    assert bases.lock(cell) == first

    docker("rmi", "--force", first.image.id, check=True)
    store.path(first.archive).unlink()
    with pytest.raises(MachineError, match="takes the network"):
        bases.lock(cell)
    store.offline = False
    assert bases.lock(cell).image == first.image
    docker("rmi", "--force", first.image.id, name)


@pytest.mark.engine
def test_an_unknown_debian_package_is_named(project, engine, store):
    plan = project.plan(ONE_GPU_CELL, "apt: no-such-package")
    with pytest.raises(CellError, match="Unable to locate package no-such-package"):
        Bases(plan, Services(store, Progress())).lock(plan.cells[0])


@pytest.mark.engine
def test_calling_dev_engine_again_gives_the_running_one(registry):
    printed = subprocess.check_output([ROOT / "scripts/dev-engine"], text=True)
    assert f"IMGBUILD_TEST_REGISTRY={registry}\n" in printed
    assert f"DOCKER_HOST={os.environ['DOCKER_HOST']}\n" in printed
