"""The rented runner against both fake providers. No test may leave a pod."""

import pytest
from releasing import DIGEST, a_gpu_manifest

from imgbuild.image.workshop import Workshop
from imgbuild.release import gate, reports
from imgbuild.release.pushed import Pushed
from imgbuild.release.rental import providers
from imgbuild.release.rental.rented import RentedRunner
from imgbuild.release.rental.terms import Terms


@pytest.fixture
def image(server):
    server.status = 200  # as a registry that lets anyone pull
    return Pushed(f"{server.url.removeprefix('http://')}/llm:staging", DIGEST, DIGEST, 3e9, 7.2e9)


@pytest.fixture
def provider(cloud, patience):
    return providers.BY_NAME[cloud.name](patience)


@pytest.fixture
def smoke(cloud, provider, store, image, patience):
    def run(terms=None, **changes):
        runner = RentedRunner(provider, terms or Terms(), store)
        shop = Workshop(store, patience.progress)
        return reports.read(gate.smoke(shop, image, a_gpu_manifest(**changes), runner).reports)

    yield run
    assert not cloud.pods
