import shutil
import uuid

import pytest
from releasing import BenchRunner, a_gpu_manifest
from support import docker

from imgbuild.image.services import Services
from imgbuild.progress import Progress
from imgbuild.release import gate
from imgbuild.release.publisher import Publisher
from imgbuild_pod import layout


@pytest.fixture(autouse=True)
def _in_a_home_of_its_own(own_home):
    """These tests read the store whole."""


@pytest.fixture
def services(engine, store):
    return Services(store, Progress())


@pytest.fixture
def candidate(engine, repository, tmp_path):
    """Makes a new image that holds only its manifest, and gives both."""

    def make(**changes):
        manifest = a_gpu_manifest(repository, env={"EDITION": uuid.uuid4().hex}, **changes)
        name, folder = f"{repository}:candidate-{uuid.uuid4().hex[:8]}", tmp_path / "context"
        (file := folder / layout.MANIFEST.lstrip("/")).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(manifest.to_json())
        archive = shutil.make_archive(str(tmp_path / "layer"), "tar", folder, "opt")
        docker("import", "--platform=linux/amd64", archive, name, check=True)
        return engine.find(name), manifest

    return make


@pytest.fixture
def release(services, candidate, repository, retry, tmp_path):
    """Takes a candidate through the gate to its tags in the registry, as a build does."""

    def run(made=None, inputs="inputs", **runner):
        image, manifest = made or candidate()
        publisher = Publisher(repository, services.store, retry)
        pushed = publisher.push(services.engine, image)
        earned = gate.smoke(services, pushed, manifest, BenchRunner(tmp_path / "log", **runner))
        return pushed, *publisher.publish(earned, inputs)

    return run
