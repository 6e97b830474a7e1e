"""A cell is released to the registry, and then other machines take over."""

import json
import shutil
import uuid

import pytest
from support import CPU_CELL, docker, tags_of

from imgbuild.progress import Progress
from imgbuild.release.publisher import Publisher
from imgbuild.remote.retry import RetryPolicy

pytestmark = pytest.mark.engine


def test_a_new_machine_builds_and_warms_nothing_that_the_registry_has(
    workbench, registry, home, tmp_path
):
    repository = f"{registry}/llm-{uuid.uuid4().hex[:8]}"
    settings = f"""
        repository: {repository}
        matrix: {{python: 3.11, torch: 2.13.0, arch: cpu}}
        workloads: {{tiny: {{source: tiny, command: python train.py pushed}}}}
    """
    workbench.matrix(settings)
    workbench.start_from_the_shipped_lock(CPU_CELL)
    first = workbench.run("--push", "--json")
    assert (first.status, first.cell["status"]) == (0, "tagged"), first.err
    labels = json.loads(
        docker("inspect", "--format={{json .Config.Labels}}", first.cell["image"]).stdout
    )
    assert (labels["imgbuild.torch"], len(labels["imgbuild.inputs"])) == ("2.13.0", 64)
    assert labels["imgbuild.sources"].startswith("tiny=sha256:")
    docker("rmi", "--force", *set(tags_of(repository).values()), check=True)

    again = workbench.run("--push", "--json", IMGBUILD_HOME=str(tmp_path)).cell
    assert [stage["name"] for stage in again["stages"]] == ["lock", "render", "tag"]
    assert (again["digest"], again["tags"]) == (first.cell["digest"], first.cell["tags"])
    assert not tags_of(repository)

    shutil.rmtree(home / "store-v1/results/warm")
    workbench.matrix(settings, "smoke: {commands: ['true']}")
    changed = workbench.run("--push", "--until", "warm")
    assert (changed.status, "warming" in changed.err) == (0, False)


@pytest.mark.full
def test_zstd_is_for_every_layer_and_the_manifest_is_still_found(workbench, registry, store):
    repository = f"{registry}/llm-{uuid.uuid4().hex[:8]}"
    workbench.matrix(f"""
        repository: {repository}
        matrix: {{python: 3.11, torch: 2.13.0, arch: cpu}}
        packages: [numpy]
        compression: zstd
    """)
    result = workbench.run("--push", "--json")
    assert result.status == 0, result.err
    docker("rmi", "--force", *set(tags_of(repository).values()), check=True)

    publisher = Publisher(repository, store, RetryPolicy(Progress()))
    layers = publisher.repository.get(f"t-{CPU_CELL}").fields["layers"]
    assert {layer["mediaType"] for layer in layers} == {
        "application/vnd.oci.image.layer.v1.tar+zstd"
    }
    assert publisher.adopt(result.cell["tags"][0])[1].cell == CPU_CELL
