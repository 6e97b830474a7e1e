import pytest

from imgbuild.image.render import served_archs
from imgbuild.lock.formats import LockedFile

CELL = "matrix: {python: 3.11, cuda: 12.1, torch: 2.3.0, arch: sm86}\n"


def wheel(name, tags):
    return LockedFile(name=name, version="1", file=f"{name}-1-{tags}.whl", sha256="0" * 64)


@pytest.mark.parametrize(
    ("settings", "built", "expected"),
    [
        ("", [wheel("deepspeed", "py3-none-any")], "70 75 80 86 89 90"),
        ("flash_attn: 2.5.8", [wheel("flash-attn", "cp311-cp311-linux_x86_64")], "80 86 89"),
        ("", [wheel("mamba", "cp311-cp311-linux_x86_64")], "86 89"),
        ("workloads: {mine: {source: ., command: python train.py}}", [], "86"),
    ],
)
def test_a_general_cell_serves_every_arch_that_its_binaries_cover(
    project, settings, built, expected
):
    (cell,) = project.plan(CELL, settings).cells
    assert served_archs(cell, built) == [f"sm{arch}" for arch in expected.split()]
