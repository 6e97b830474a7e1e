"""Failures that people have reported in public. IMGBUILD_TEST_FAILURES names the file of them."""

import io
import json
import os
from pathlib import Path

import pytest
from support import ROOT

from imgbuild_pod.explain.scan import explain

FILE = os.environ.get("IMGBUILD_TEST_FAILURES")
CASES = {case["id"]: case["log"] for case in json.loads(Path(FILE).read_text())} if FILE else {}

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
        suite = "".join(file.read_text() for file in ROOT.glob("tests/*/test_*.py"))
        assert f"def {SILENT[case]}(" in suite
