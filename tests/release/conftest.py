import pytest
from releasing import BenchRunner

from imgbuild.image.services import Services
from imgbuild.progress import Progress
from imgbuild.release import gate
from imgbuild.release.publisher import Publisher


@pytest.fixture(autouse=True)
def _in_a_home_of_its_own(own_home):
    """These tests read the store whole."""


@pytest.fixture
def services(engine, store):
    return Services(store, Progress())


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
