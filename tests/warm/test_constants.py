"""The check that the null device must pass before anything is warmed on it."""

import pytest
from no_docker import A40, Pod

pytestmark = pytest.mark.cuda

# As if torch had moved the module that the hook changes.
MOVED = """
import imgbuild_pod.importing as importing
around = importing.around_import
importing.around_import = lambda name, action: around(name.replace("joint_graph", "gone"), action)
"""


@pytest.mark.parametrize(
    ("before_the_hook", "said"),
    [("", "compiles known constants in rightly"), (MOVED, "compiles wrong constants in: 21.5")],
    ids=["as it is", "moved"],
)
def test_it_fails_closed(cuda_python, null_device, tmp_path, before_the_hook, said):
    pod = Pod(tmp_path / "pod", cuda_python, TORCHINDUCTOR_COMPILE_THREADS="1")
    start = pod.folder / "sitecustomize.py"
    start.write_text(before_the_hook + start.read_text())
    run = pod.run(f"python -m imgbuild_pod.checks.probes constants {pod.folder}/manifest.json")
    finished = pod.attempt(run, A40.environment(null_device, 1)).finished
    assert said in finished.lines[-1]
    assert bool(finished.failure) == bool(before_the_hook)
