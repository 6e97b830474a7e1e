"""The checks of the gate on a real card, with whichever torch is installed and no Docker."""

import sys
from pathlib import Path

import pytest
from support import ROOT, a_manifest

from imgbuild_pod import stages, warming
from imgbuild_pod.doctor import gpu
from imgbuild_pod.doctor.survey import survey
from imgbuild_pod.job.idle import utilisation
from imgbuild_pod.manifest import Run
from imgbuild_pod.trial import attempt

pytestmark = pytest.mark.gpu


@pytest.fixture
def manifest(project):
    torch = pytest.importorskip("torch", reason="needs a CUDA build of torch")
    if not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    this_machine = a_manifest(
        python="{}.{}".format(*sys.version_info),
        cuda=torch.version.cuda,
        torch=torch.__version__.partition("+")[0],
        arch="sm{}{}".format(*torch.cuda.get_device_capability()),
        cards=[torch.cuda.get_device_name()],
    )
    return project.write("manifest.json", this_machine.to_json())


@pytest.mark.parametrize("name", ["device", "versions", "matmul", "compiler"])
def test_a_healthy_card_passes(manifest, name, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "builder"))
    check = stages.probe(name, str(manifest))
    assert check.status == "pass", check


def test_doctor_finds_no_fault_with_a_healthy_card(manifest):
    found = {diagnosis.id: diagnosis for diagnosis in gpu.judge(survey(timeout=120))}
    assert [found[name].status for name in ("gpu", "kernels")] == ["pass", "pass"], found
    assert [diagnosis for diagnosis in found.values() if diagnosis.status == "fail"] == []
    assert 0 <= utilisation() <= 100


def test_a_cache_warmed_on_the_card_hits_on_it(project, manifest):
    cache = project.folder / "cache"
    cache.mkdir()
    hook = f"import imgbuild_pod.hook; imgbuild_pod.hook.install({str(manifest)!r}, {str(cache)!r})"
    site = project.write("site/sitecustomize.py", hook).parent
    env = {"PYTHONPATH": f"{site}:{ROOT / 'builder'}"}
    run = Run("tinygpt", "tinygpt", f"{Path(sys.executable)} train.py --steps 3", 600, env=env)
    folder = str(ROOT / "examples/tinygpt")

    warmed = warming.warm(run, folder, cache, warming.portable_compiler(site))
    assert warmed.status == "pass", warmed
    trial = attempt(run, folder, cache, {}, prepare=False)
    assert (trial.breakage(), trial.coldness(), trial.divergence()) == (None, None, None)
    assert any(cache.rglob("*.cubin"))
