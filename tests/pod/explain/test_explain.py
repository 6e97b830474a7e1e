import gzip
import io
import json
import textwrap

import pytest
from hypothesis import given
from hypothesis import strategies as st

from imgbuild_pod.explain import scan
from imgbuild_pod.explain.rules import KINDS, rules
from imgbuild_pod.explain.sieve import Sieve

LINES = {
    "extension-abi": "ImportError: flash_attn_2_cuda.so: undefined symbol: _ZN2at4_ops5zeros4callE",
    "old-glibc": "ImportError: /lib/libc.so.6: version `GLIBC_2.34' not found (required by x.so)",
    "build-no-nvcc": "OSError: CUDA_HOME environment variable is not set.",
    "build-nvcc-mismatch": (
        "CUDA version (11.8) mismatches the version that was used to compile PyTorch"
    ),
    "build-nvcc-too-old": "nvcc fatal   : Unsupported gpu architecture 'compute_120'",
    "build-gcc-too-new": "#error -- unsupported GNU version! gcc versions later than 12 are not",
    "build-killed": "g++: fatal error: Killed signal terminated program cc1plus",
    "killed": "train.sh: line 3:   812 Killed                  python train.py",
    "build-missing-tool": "ModuleNotFoundError: No module named 'wheel'",
    "no-torch": "ModuleNotFoundError: No module named 'torch'",
    "no-ninja": "UserWarning: but we could not find ninja.. Falling back",
    "build-cross-device": "error: [Errno 18] Invalid cross-device link: 'a.whl' -> '/tmp/a.whl'",
    "wheel-wrong-platform": (
        "ERROR: a-1-cp39-cp39-linux_x86_64.whl is not a supported wheel on this platform."
    ),
    "wheel-invalid-name": (
        "ERROR: Invalid wheel filename (invalid version): 'flash_attn-cu12-torch2'"
    ),
    "build-compile-error": 'csrc/flash_api.cu(41): error: identifier "half8" is undefined',
    "compile-failed": "RuntimeError: Error compiling objects for extension",
    "driver-too-old": (
        "RuntimeError: The NVIDIA driver on your system is too old (found version 11040)."
    ),
    "driver-forward-compatibility": (
        "Error 804: forward compatibility was attempted on non supported HW"
    ),
    "no-gpu": "RuntimeError: No CUDA GPUs are available",
    "no-kernel-image": "CUDA error: no kernel image is available for execution on the device",
    "flash-attn-before-ampere": "RuntimeError: FlashAttention only supports Ampere GPUs or newer.",
    "rocm-device-access": "RuntimeError: No HIP GPUs are available",
    "no-compiler": "InvalidCxxCompiler: No working C++ compiler found in torch._inductor.config",
    "no-python-headers": "/tmp/x/main.c:5:10: fatal error: Python.h: No such file or directory",
    "triton-no-libcuda": "/usr/bin/ld: cannot find -lcuda: No such file or directory",
    "cache-not-writable": "OSError: [Errno 30] Read-only file system: '/tmp/torchinductor_me/ab'",
    "cache-moved": (
        "FileNotFoundError: [Errno 2] No such file or directory: '/old/triton_poi.cubin'"
    ),
    "cache-stale": "SystemError: PY_SSIZE_T_CLEAN macro must be defined for '#' formats",
    "unknown-user": "KeyError: 'getpwuid(): uid not found: 1001'",
    "shared-memory": (
        "Unexpected bus error. This might be caused by insufficient shared memory (shm)."
    ),
    "nccl-timeout": "[Rank 3] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=8)",
    "nccl-duplicate-gpu": "Duplicate GPU detected : rank 0 and rank 1 both on CUDA device 1000",
    "nccl-error": (
        "ncclSystemError: System call (e.g. socket, malloc) or external library call failed"
    ),
    "old-torch-device-id": (
        "TypeError: init_process_group() got an unexpected keyword argument 'device_id'"
    ),
    "out-of-threads": "RuntimeError: can't start new thread",
    "out-of-memory": "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 20.00 MiB.",
    "expandable-segments": "UserWarning: expandable_segments not supported on this platform",
    "device-side-assert": "RuntimeError: CUDA error: device-side assert triggered",
    "two-devices": (
        "RuntimeError: Expected all tensors to be on the same device, but found cuda:0 and cpu!"
    ),
    "no-pad-token": "ValueError: Asking to pad but the tokenizer does not have a padding token.",
    "nan-loss": "{'loss': nan, 'epoch': 0.4}",
    "disk-full": "OSError: [Errno 28] No space left on device",
    "hub-offline": "Cannot reach the Hub: offline mode is enabled. To disable it, please unset it",
    "nanochat-slow-attention": (
        "WARNING: Flash Attention 3 not available, using PyTorch SDPA fallback"
    ),
    "nanochat-rustbpe": "AttributeError: module 'rustbpe' has no attribute 'Tokenizer'",
    "sshd-folder": "Missing privilege separation directory: /run/sshd",
    "ssh-refused": "ssh: connect to host pod port 22: Connection refused",
    "ssh-key-refused": "root@pod: Permission denied (publickey).",
}

HEALTHY = """\
Collecting flash-attn
  Building wheel for flash-attn (setup.py): finished with status 'done'
nvcc -Werror cross-execution-space-call -c flash_fwd.cu -o flash_fwd.o
NCCL INFO comm 0x5 rank 0 nranks 8 - Init COMPLETE
step 00001 | loss: 10.397 | nanochat | loss_scale: inf
loss info: 2 layers are frozen, and the best sample is: the hero was killed
he is skilled
Optional: No module named 'torch_xla'
worker exitcode: 0
Permission denied is what a sample said
"""


def codes(text):
    return [finding.code for finding in scan.explain(io.BytesIO(text.encode()))]


def test_every_rule_is_tested_and_complete():
    assert {rule.code for rule in rules()} == LINES.keys()
    assert all(rule.kind in KINDS and rule.cause and rule.fix for rule in rules())


@pytest.mark.parametrize("code", LINES)
@pytest.mark.parametrize("prefix", ["", "#12 81.53       ", "[rank3]: ", "      │ \x1b[31m"])
def test_each_failure_is_found_on_its_line_behind_any_prefix(code, prefix):
    log = textwrap.indent(HEALTHY + LINES[code] + "\ndone\n", prefix)
    (finding,) = scan.explain(io.BytesIO(log.encode()))
    assert (finding.code, finding.line) == (code, HEALTHY.count("\n") + 1)
    assert finding.text.endswith(LINES[code])


@given(
    code=st.sampled_from([rule.code for rule in rules() if not rule.patterns]),
    width=st.integers(12, 70),
    prefix=st.sampled_from(["", "#7 1.25 ", "[rank0]: ", "\x1b[2m│\x1b[0m "]),
)
def test_a_message_is_found_however_it_was_wrapped(code, width, prefix):
    line = LINES[code]
    assert code in codes(
        "".join(f"{prefix}{line[i : i + width]}\n" for i in range(0, len(line), width))
    )


@pytest.mark.parametrize("padding", range(0, 60, 7))
def test_lines_are_counted_across_the_pieces_of_a_long_log(monkeypatch, padding):
    monkeypatch.setattr(scan, "PIECE", 100)
    monkeypatch.setattr(scan, "OVERLAP", 60)
    log = "x" * padding + "\n" + "step 1 is fine\n" * 50 + "CUDA out of\nmemory\n" + "more\n" * 50
    assert [finding.line for finding in scan.explain(io.BytesIO(log.encode()))] == [52]


def test_a_healthy_log_gives_no_finding_and_says_so(project):
    result = project.run("explain", project.write("log", HEALTHY))
    assert (result.status, result.out) == (0, "No failure that imgbuild knows is in this log.\n")


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (["expandable-segments", "out-of-memory"], ["out-of-memory", "expandable-segments"]),
        (["nccl-timeout", "device-side-assert"], ["device-side-assert", "nccl-timeout"]),
        (["disk-full", "shared-memory", "nccl-error"], ["shared-memory"]),
        (["killed", "compile-failed"], ["killed"]),
    ],
)
def test_the_root_cause_comes_first_and_decoys_not_at_all(lines, expected):
    decoy = "\nurllib.error.HTTPError: HTTP Error 404: Not Found\n"
    assert codes(decoy.join(LINES[code] for code in lines) + decoy) == expected


@pytest.mark.parametrize("save", [gzip.compress, lambda log: log.decode().encode("utf-16")])
def test_a_log_is_read_as_it_was_saved(project, save):
    (project.folder / "log").write_bytes(save(b"fine\r\nloss: NaN\r\n"))
    (finding,) = json.loads(project.run("explain", "log", "--json").out)["findings"]
    assert (finding["code"], finding["line"], finding["text"]) == ("nan-loss", 2, "loss: NaN")


def test_a_missing_log_is_bad_input(project):
    assert project.run("explain", "nowhere.log").status == 2


@given(
    before=st.binary(max_size=20),
    phrase=st.binary(min_size=1, max_size=30),
    after=st.binary(max_size=9),
)
def test_the_sieve_finds_what_a_plain_search_finds(before, phrase, after):
    text = before + phrase + after
    assert Sieve([phrase, text + b"!"]).find(text) == {phrase: text.find(phrase)}
