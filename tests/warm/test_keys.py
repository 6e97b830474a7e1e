"""Whatever a stored result depends on must be in its key."""

import shutil
from dataclasses import replace
from types import SimpleNamespace

import pytest
from no_docker import A40
from support import ONE_GPU_CELL, ROOT, a_manifest

import imgbuild_forge
import imgbuild_pod
from imgbuild.errors import MachineError
from imgbuild.image import context
from imgbuild.image.building import Builder
from imgbuild.image.devices import Slot
from imgbuild.image.engine import Image
from imgbuild.lock.formats import DebianSet
from imgbuild.runners.null_device import NullDevice
from imgbuild.stages import release_key
from imgbuild.warm.keys import run_key, setting_key
from imgbuild_pod.manifest import Device, Run

RUN = Run("a", "a", "train", 60)
SLOT = Slot(Device(A40.device, A40.arch, "cuda"), null=A40, null_count=1)
MANIFEST = a_manifest(sources={"a": "sha256:1"})


def warm_key(software="software", manifest=MANIFEST, slot=SLOT, run=RUN):
    return run_key(setting_key(software, manifest, slot, NullDevice(None, None)), manifest, run)


@pytest.fixture
def copies(tmp_path, monkeypatch):
    """Of the packages that go into containers, for a test to edit."""
    for package in (imgbuild_pod, imgbuild_forge):
        name, skipped = package.__name__, shutil.ignore_patterns("__pycache__", "py.typed")
        shutil.copytree(ROOT / "builder" / name, tmp_path / "code" / name, ignore=skipped)
        monkeypatch.setattr(package, "__file__", str(tmp_path / "code" / name / "__init__.py"))
    return tmp_path / "code"


def unnoticed(key, folder):
    """The files in which an edit leaves the key as it was."""
    before, found = key(), []
    files = [path for path in folder.rglob("*") if path.is_file()]
    assert len(files) > 5
    for path in files:
        text = path.read_text()
        path.write_text(text + "\n")
        found += [path.name] if key() == before else []
        path.write_text(text)
    return found


def test_the_warm_key_has_every_file_of_the_image_and_the_null_device(copies):
    assert unnoticed(warm_key, copies / "imgbuild_pod") == []
    assert unnoticed(warm_key, copies / "imgbuild_forge/null_device") == []


@pytest.mark.parametrize(
    "change",
    [
        {"software": "other"},
        {"manifest": replace(MANIFEST, env={"BATCH": "16"})},
        {"manifest": replace(MANIFEST, sources={"a": "sha256:2"})},
        {"slot": Slot(SLOT.device, ("GPU-1",))},
        {"slot": replace(SLOT, null=replace(A40, sms=80))},
        {"slot": replace(SLOT, device=replace(SLOT.device, name="NVIDIA A10"))},
        *({"run": replace(RUN, **{name: "other"})} for name in vars(RUN) if name != "workload"),
    ],
)
def test_the_warm_key_has_every_setting(change):
    assert warm_key(**change) != warm_key()


def test_a_name_that_matches_no_file_is_not_passed_over():
    with pytest.raises(MachineError, match=r"has no hock\.py"):
        context.code(imgbuild_pod, "hook.py", "hock.py")


@pytest.fixture
def release(project, shipped_lock):
    plan = project.plan(ONE_GPU_CELL, "gpus: A40\nworkloads: {a: {source: ., command: train}}")

    def key(mode="auto"):
        (cell,) = plan.cells
        builder = Builder(SimpleNamespace(), plan, cell, shipped_lock)
        debs = DebianSet(requested=[], locked_at="", packages=[])
        builder.base = SimpleNamespace(image=Image("base", "1"), digest="sha256:1", debs=debs)
        return release_key(cell, builder.inputs({"a": "0" * 64}), mode)

    return key


def test_a_fix_to_the_null_device_is_released(copies, release):
    assert unnoticed(release, copies / "imgbuild_forge/null_device") == []


def test_so_is_an_image_that_is_warmed_in_another_way(release):
    assert len({release(mode) for mode in ("auto", "null", "device")}) == 3
