import os

import pytest

from imgbuild_forge import jobs
from imgbuild_forge.wheel import persevere

GIB = 2**30


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, 64),
        ({"cpu.max": "400000 100000", "memory.max": "max"}, 4),
        ({"cpu.max": "max 100000", "memory.max": 16 * GIB}, 2),
        ({"memory.max": 2 * GIB}, 1),
        ({"runner/memory.max": 18 * GIB, "runner/job/memory.max": "max"}, 3),
        ({"cpu/cpu.cfs_quota_us": 800000, "cpu/cpu.cfs_period_us": 100000}, 8),
        ({"memory/memory.limit_in_bytes": 30 * GIB}, 5),
    ],
)
def test_jobs_follow_the_cgroup_and_not_the_host(project, files, expected):
    project.write("proc/self/cgroup", "0::/runner/job\n")
    for name, value in files.items():
        project.write(f"sys/fs/cgroup/{name}", str(value))
    assert jobs.count(64, 512 * GIB, project.folder) == expected


@pytest.mark.parametrize(
    ("script", "tries", "succeeds"),
    [
        (
            "[ $MAX_JOBS -le 2 ] || { echo \"nvcc error: 'cicc' died due to signal 9\"; exit 1; }",
            "8 4 2",
            True,
        ),
        ("kill -9 $$", "8 4 2 1", False),
        ("echo 'error: expected a ;'; exit 1", "8", False),
    ],
)
def test_only_a_lack_of_memory_is_retried_with_fewer_jobs(tmp_path, script, tries, succeeds):
    command = ["sh", "-c", f"echo $MAX_JOBS >> tries; {script}"]
    assert persevere(command, tmp_path, os.environ, 8) == succeeds
    assert (tmp_path / "tries").read_text().split() == tries.split()
