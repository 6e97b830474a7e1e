"""Failures that people have reported in public. IMGBUILD_TEST_FAILURES names the file of them.

IMGBUILD_TEST_MISHANDLED names a file of cases that imgbuild once got wrong, some with a log.
"""

import io
import json
import os
from pathlib import Path

import pytest
from saved_logs import FORMS, saved_as
from support import ROOT

from imgbuild_pod.explain.scan import describe, explain

FILE = os.environ.get("IMGBUILD_TEST_FAILURES")
CASES = {case["id"]: case["log"] for case in json.loads(Path(FILE).read_text())} if FILE else {}

MISHANDLED_FILE = os.environ.get("IMGBUILD_TEST_MISHANDLED")
MISHANDLED = {
    case["id"]: case
    for case in (json.loads(Path(MISHANDLED_FILE).read_text()) if MISHANDLED_FILE else [])
    if case["command"].startswith("explain")
}

EXPLAINED_AS = {
    "fa-abi-torch-changed": "extension-abi",
    "fa-nvcc-oom": "killed",
    "fa-404-decoy": "compile-failed",
    "fa-no-nvcc": "build-no-nvcc",
    "fa-missing-packaging": "build-missing-tool",
    "fa-no-ninja": "no-ninja",
    "fa-cross-device": "build-cross-device",
    "fa-wheel-wrong-python": "wheel-wrong-platform",
    "arch-fa-no-kernel-image": "no-kernel-image",
    "arch-fa-pre-ampere": "flash-attn-before-ampere",
    "triton-no-cc": "no-compiler",
    "triton-libcuda": "triton-no-libcuda",
    "cache-not-writable": "cache-not-writable",
    "cache-stale-triton": "cache-stale",
    "nanochat-sdpa-slow": "nanochat-slow-attention",
    "kernels-offline": "hub-offline",
    "nanochat-oom": "out-of-memory",
    "nanochat-rustbpe": "nanochat-rustbpe",
    "driver-container-gate": "driver-too-old",
    "nccl-shm": "shared-memory",
    "pod-no-sshd": "ssh-refused",
    "vast-sshd-dir": "sshd-folder",
    "pod-tag-wrong-torch": "no-kernel-image",
    "pod-cpu-quota": "out-of-threads",
    "rocm-kfd-permission": "rocm-device-access",
}

# These printed nothing. Each is prevented or detected, as the test named here shows.
SILENT = {
    "arch-bf16-false-positive": "test_emulated_bf16_is_not_taken_for_real",
    "cache-copied-no-hit": "test_variables_that_would_miss_are_named",
    "cache-device-index": "test_a_cache_is_warm_only_for_its_card_and_gpu_count",
    "cache-moved-path": "test_the_image_works_under_an_arbitrary_user",
    "uv-replaces-torch": "test_a_cpu_torch_beside_a_gpu_is_a_blocker",
    "pod-workspace-hidden": "test_training_over_ssh_misses_nothing",
    "pod-ssh-env": "test_ssh_shells_see_the_containers_variables",
    "pod-restart-loop": "test_a_pod_stays_up_whatever_fails_and_stops_when_told",
}


@pytest.mark.skipif(not FILE, reason="IMGBUILD_TEST_FAILURES is not set")
@pytest.mark.parametrize("case", CASES or [None])
def test_a_reported_failure_is_explained_or_has_a_test_of_its_own(case):
    if CASES[case]:
        log = io.BytesIO("\n".join(CASES[case]).encode())
        assert [finding.code for finding in explain(log)] == [EXPLAINED_AS[case]]
    else:
        suite = "".join(file.read_text() for file in ROOT.glob("tests/**/test_*.py"))
        assert f"def {SILENT[case]}(" in suite


@pytest.mark.skipif(not FILE, reason="IMGBUILD_TEST_FAILURES is not set")
@pytest.mark.parametrize("form", FORMS)
def test_the_reported_failures_are_explained_in_every_saved_form(tmp_path, form):
    for log in ("\n".join(lines) + "\n" for lines in CASES.values() if lines):
        assert saved_as(form, log, tmp_path).findings == explain(io.BytesIO(log.encode()))


@pytest.mark.skipif(not MISHANDLED_FILE, reason="IMGBUILD_TEST_MISHANDLED is not set")
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("case", MISHANDLED or [None])
def test_a_log_that_was_mishandled_gets_the_right_advice(tmp_path, case, form):
    (log,) = MISHANDLED[case]["files"].values()
    (finding,) = saved_as(form, log, tmp_path).findings
    advice = f"{finding.cause} {finding.fix}".lower()
    assert any(words in advice for words in MISHANDLED[case]["says_one_of"]), describe([finding])
