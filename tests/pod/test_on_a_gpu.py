"""The checks of the gate on a real card, with whichever torch is installed and no Docker."""

import json
import re
import subprocess
import sys
from importlib import metadata
from importlib.util import find_spec

import pytest
from no_docker import Pod, build_null_device
from programs import FOLDER, PROGRAMS, STEPS
from support import ROOT, a_manifest

from imgbuild_forge.null_device import NullCard
from imgbuild_pod.checks import stages
from imgbuild_pod.checks.flash_attn_checks import disagreements
from imgbuild_pod.doctor import card_entry, gpu
from imgbuild_pod.doctor.survey import survey
from imgbuild_pod.job.idle import utilisation
from imgbuild_pod.trim import Trim

pytestmark = pytest.mark.gpu

TRAIN = "python train.py --steps 3"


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
    pod = Pod(project.folder / "pod")
    warmed = pod.warm(pod.run(TRAIN), {})
    assert warmed.status == "pass", warmed
    trial = pod.attempt(pod.run(TRAIN), {})
    assert (trial.breakage(), trial.coldness(), trial.divergence()) == (None, None, None)
    assert any(pod.cache.rglob("*.cubin"))


@pytest.fixture
def null_twin(project, manifest):
    """The environment of a null device with the real card's own figures."""
    entry = subprocess.check_output([sys.executable, card_entry.__file__], text=True)
    print(entry)
    facts = dict(re.findall(r"^ {6}(\w+): (.*)", entry, re.MULTILINE))
    assert facts.pop("source") == "measured"
    card = NullCard(arch=facts.pop("arch"), **{k: json.loads(v) for k, v in facts.items()})
    return card.environment(build_null_device(sys.executable, project.folder / "null"), 1)


def test_a_cache_warmed_on_the_null_device_hits_on_the_real_card(project, null_twin):
    pod, cold_pod = Pod(project.folder / "warm"), Pod(project.folder / "cold")
    warmed = pod.warm(pod.run(TRAIN), null_twin)
    assert warmed.status == "pass", warmed
    real, cold = (each.attempt(each.run(TRAIN), {}) for each in (pod, cold_pod))
    assert (real.breakage(), real.coldness(), cold.breakage()) == (None, None, None)
    assert real.count("hit") == cold.count("miss") == warmed.graphs
    losses, cold_losses = ([float(loss) for loss in trial.losses()] for trial in (real, cold))
    assert len(losses) == 3
    assert losses == pytest.approx(cold_losses, abs=2e-3)  # each run tunes its own reductions


@pytest.mark.parametrize("program", PROGRAMS, ids=lambda program: program.name)
def test_an_ordinary_program_warmed_on_the_null_device_hits(project, null_twin, program):
    if missing := [name for name in program.needs if not find_spec(name)]:
        pytest.skip(f"needs {' and '.join(missing)}")
    env = {"CUDA_HOME": this_machines_nvcc()} if program.needs_nvcc else {}
    pod, cold_pod = (Pod(project.folder / name, **env) for name in ("warm", "cold"))
    command = program.command

    warmed = pod.warm(pod.run_with_tools(command), null_twin, FOLDER)
    assert warmed.status == "pass", warmed
    real, cold = (
        each.attempt(each.run_with_tools(command), {}, FOLDER) for each in (pod, cold_pod)
    )
    assert (real.breakage(), real.coldness(), real.divergence()) == (None, None, None)
    assert cold.breakage() is None
    assert real.count("hit") == cold.count("miss")
    losses, cold_losses = ([float(loss) for loss in trial.losses()] for trial in (real, cold))
    assert len(losses) == STEPS
    assert losses == pytest.approx(cold_losses, rel=1e-2, abs=2e-3)  # some are in bfloat16
    print("peaks on the null device and the card:", warmed.figures, real.check(None).figures)


def this_machines_nvcc():
    from torch.utils.cpp_extension import CUDA_HOME

    return CUDA_HOME or pytest.skip("needs nvcc")


def test_flash_attn_is_right_on_the_card(manifest):
    kernels = pytest.importorskip("flash_attn", reason="needs flash-attn")
    cases = disagreements(kernels, Trim.of(metadata.version("flash-attn")), "cuda")
    assert cases
    assert not any(cases.values()), cases
