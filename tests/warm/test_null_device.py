"""The null device, under a real CUDA build of torch and the real compilers."""

import re
import shutil
import struct
import subprocess
from dataclasses import replace

import pytest
from no_docker import A40, Pod
from support import ONE_GPU_CELL, ROOT, a_manifest

pytestmark = pytest.mark.cuda

TRAIN = "python train.py --steps 2 --depth 1"
# Holds one GiB for each of its batch, and compiles as little as can be.
GREEDY = """
import sys, torch
held = torch.empty(int(sys.argv[1]) << 30, dtype=torch.uint8, device="cuda")
options = {"coordinate_descent_tuning": True} if "tune" in sys.argv else {}
torch.compile(lambda x: x + 1, options=options)(torch.ones(8, device="cuda"))
"""
# Leaves a byte of its choice in the memory that torch hands out next, and compiles some constants.
CONSTANTS = """
import sys, torch
torch.full([1 << 20], int(sys.argv[1]), dtype=torch.uint8).cuda()

@torch.compile
def step(x, y):
    scale = torch.full([], 3.0, device="cuda") * 7 + torch.tensor(0.5, device="cuda")
    return torch.nn.functional.cross_entropy(x * scale + x * 0, y, ignore_index=-1)

x = torch.empty(64, 16, device="cuda", requires_grad=True)
step(x, torch.empty(64, dtype=torch.long, device="cuda")).backward()
"""
# Compiles in a table of so many eight-byte numbers.
TABLE = """
import sys, torch
numbers = range(int(sys.argv[1]))
look_up = torch.compile(lambda i: torch.tensor(numbers, device="cuda")[i])
look_up(torch.empty(8, dtype=torch.long, device="cuda"))
"""


@pytest.fixture(scope="module")
def warmed(cuda_python, null_device, tmp_path_factory):
    pod = Pod(tmp_path_factory.mktemp("pod"), cuda_python)
    check = pod.warm(pod.run(TRAIN), A40.environment(null_device, 1))
    assert (check.status, check.graphs) == ("pass", 2), check
    return pod


@pytest.fixture
def pod(cuda_python, project):
    project.write("greedy.py", GREEDY)
    return Pod(project.folder / "pod", cuda_python)


def test_the_cache_holds_the_cards_kernels_and_no_tuning_result(warmed):
    cubins = [file.read_bytes() for file in warmed.cache.rglob("*.cubin")]
    assert {struct.unpack_from("<I", cubin, 48)[0] & 0xFF for cubin in cubins} == {86}  # e_flags
    assert not list(warmed.cache.rglob("*.best_config"))


def test_a_warm_run_misses_nothing_and_launches_no_compiler(warmed, null_device, project):
    for compiler in ("gcc", "g++"):  # torch asks each for its version, which compiles nothing
        real = shutil.which(compiler)
        project.program(compiler, f'case "$*" in -v|--version) exec {real} "$@";; esac; exit 1')
    path = f"{project.folder}/bin:/usr/bin"
    trial = warmed.attempt(warmed.run(TRAIN), A40.environment(null_device, 1), PATH=path)
    assert (trial.breakage(), trial.coldness(), trial.count("hit")) == (None, None, 2)


def test_another_card_misses_and_is_named_but_shares_the_kernels(warmed, null_device):
    other = replace(A40, device="NVIDIA RTX A6000").environment(null_device, 1)
    trial = warmed.attempt(warmed.run(TRAIN), other)
    assert trial.coldness() == (
        "missed the cache for 2 of 2 graphs. In their keys, system_info[device] is "
        "{'name': 'NVIDIA RTX A6000'}, and was {'name': 'NVIDIA A40'}"
    )
    assert trial.check(trial.coldness()).missed_cache
    assert not [name for name in trial.compiled if name.endswith(".cubin")]


def test_what_its_memory_holds_is_never_compiled_in(cuda_python, null_device, project):
    project.write("constants.py", CONSTANTS)

    def kernels(garbage):
        pod = Pod(project.folder / f"pod-{garbage}", cuda_python)
        run = pod.run(f"python constants.py {garbage}")
        trial = pod.attempt(run, A40.environment(null_device, 1), project.folder)
        assert trial.breakage() is None, trial.finished.lines
        sources = (file.read_text() for file in pod.cache.rglob("*.py"))
        return {source for source in sources if "def call(" not in source}

    clean = kernels(0)
    assert any(re.search(r"tmp\d+ = .*\b21\.5\b", kernel) for kernel in clean)
    assert kernels(65) == clean


@pytest.mark.full
def test_a_constant_is_baked_whole_or_refused(pod, null_device, project):
    project.write("table.py", TABLE)
    device, most = A40.environment(null_device, 1), (1 << 20) // 8
    check = pod.warm(pod.run(f"python table.py {most}"), device, project.folder)
    assert check.status == "pass", check
    table = struct.pack(f"<{most}q", *range(most))
    assert any(table in file.read_bytes() for file in pod.cache.rglob("*") if file.is_file())

    check = pod.warm(pod.run(f"python table.py {most + 1}"), device, project.folder)
    assert check.status == "fail"
    assert f"a constant of shape [{most + 1}]" in "".join(check.output)
    assert check.message.endswith("`--warm device`")


@pytest.mark.full
def test_every_rank_is_warmed_under_torchrun(pod, null_device):
    command = "python -m torch.distributed.run --standalone --nproc-per-node=gpu train.py"
    run = pod.run(f"{command} --steps 3 --depth 1", gpu_count=2)
    check = pod.warm(run, A40.environment(null_device, 2))
    assert (check.status, check.graphs) == ("pass", 4), check


def batches(pod, shrinks):
    largest, *smaller = (pod.run(f"python greedy.py {n}", batch_size=n) for n in (41, 40, 1))
    return replace(largest, smaller=smaller, shrinks=shrinks)


@pytest.mark.full
def test_the_largest_batch_that_fits_with_a_margin_is_chosen(pod, null_device, project):
    check = pod.warm(batches(pod, True), A40.environment(null_device, 1), project.folder)
    assert check.status == "pass", check
    assert check.command.endswith("greedy.py 40")
    assert 40 * 1024 <= check.figures["peak_mib"] < 41 * 1024


def test_a_batch_that_was_asked_for_is_refused_with_one_that_fits(pod, null_device, project):
    device = A40.environment(null_device, 1) | {
        "PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"
    }
    check = pod.warm(batches(pod, False), device, project.folder)
    assert check.status == "fail"
    assert "greedy.py 41` doesn't fit in the memory of NVIDIA A40" in check.message
    assert check.message.endswith("--device-batch-size=40")


def test_tuning_by_fake_timings_is_refused(pod, null_device, project):
    run = pod.run("python greedy.py 0 tune")
    check = pod.warm(run, A40.environment(null_device, 1), project.folder)
    assert check.status == "fail"
    assert "timings are fake: use `--warm device`" in check.message


def test_a_crash_points_to_the_real_card(pod, null_device):
    run = pod.run("python -c 'import torch; 1 / torch.ones(1, device=\"cuda\").item()'")
    check = pod.warm(run, A40.environment(null_device, 1))
    assert "ZeroDivisionError" in check.output[-1]
    assert check.message.endswith("warm there, with `--warm device`")


def run_on(device, *command):
    env = device | {"PYTHONPATH": ROOT / "builder"}
    return subprocess.run(command, env=env, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("probe", "said"), [("device", "only a real card"), ("matmul", "is wrong")]
)
def test_the_null_device_can_never_pass_the_gate(cuda_python, null_device, project, probe, said):
    image = a_manifest(cuda="12.8", arch="sm86", cards=["NVIDIA A40"])
    manifest = project.write("manifest.json", image.to_json())
    device = A40.environment(null_device, 1)
    probed = run_on(device, cuda_python, "-m", "imgbuild_pod.checks.probes", probe, manifest)
    assert probed.returncode == 1
    assert said in probed.stdout


def test_a_cards_entry_can_be_pasted_into_a_matrix(cuda_python, null_device, project):
    card = replace(A40, device="NVIDIA A41", sms=70, memory_gib=30.2)
    doctor = "import sys, imgbuild_pod.cli as c; sys.exit(c.main(['doctor', '--card']))"
    entry = run_on(card.environment(null_device, 1), cuda_python, "-c", doctor).stdout
    workload = "gpus: A41\nworkloads: {nanochat: {depths: 12}}\n"
    (cell,) = project.plan(ONE_GPU_CELL, workload, entry).cells
    assert cell.null_cards == {"NVIDIA A41": card}
    assert "source: published" in entry  # only a real one is `measured`
