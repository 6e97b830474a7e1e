import shlex

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from support import ONE_GPU_CELL, Project

from imgbuild.errors import InputError
from imgbuild.matrix.planning import select

AXES = """
    matrix:
      python: [3.11, 3.12]
      cuda: [12.8]
      torch: [2.9.1]
      arch: [sm86, sm89]
"""


def ids(plan):
    return [cell.id for cell in plan.cells]


def test_cells_are_the_product_less_exclusions_plus_inclusions(project):
    plan = project.plan("""
        matrix:
          python: [3.11, 3.12]
          cuda: [12.6, 12.8]
          torch: 2.9.1
          arch: [sm86, cpu]
          exclude: [{python: 3.12, cuda: 12.6}]
          include:
            - {python: 3.12, cuda: 12.8, torch: 2.8.0, arch: sm90, variant: vllm, alias: serve}
    """)
    assert ids(plan) == [
        "py311-cu126-torch2.9.1-sm86",
        "py311-cpu-torch2.9.1",
        "py311-cu128-torch2.9.1-sm86",
        "py312-cpu-torch2.9.1",
        "py312-cu128-torch2.9.1-sm86",
        "py312-cu128-torch2.8.0-sm90-vllm",
    ]
    assert plan.cells[-1].tags == ["imgbuild:t-py312-cu128-torch2.8.0-sm90-vllm", "imgbuild:serve"]


def test_versions_are_read_as_typed_and_a_series_means_its_newest_patch(project):
    plan = project.plan("matrix: {python: 3.10, cuda: 13.0, torch: [2.10, 2.9], arch: sm86}")
    assert ids(plan) == ["py310-cu130-torch2.10.0-sm86", "py310-cu130-torch2.9.1-sm86"]


def test_common_spellings_mean_the_same_cell(project):
    plan = project.plan("""
        matrix: {python: [py311, 3.11], cuda: [cu128, 12.8.1], torch: 2.9, arch: [sm_86, 8.6, SM86]}
        gpus: [NVIDIA A40, a40, NVIDIA GeForce RTX 3090, RTX_3090]
    """)
    assert ids(plan) == ["py311-cu128-torch2.9.1-sm86"]
    assert list(plan.cells[0].cards) == ["A40", "RTX 3090"]


def test_a_combination_that_cannot_exist_is_skipped_with_its_reason(project):
    plan = project.plan(
        "matrix: {python: 3.11, cuda: [12.1, 12.8], torch: [2.3.0, 2.9.1], arch: sm89}"
    )
    assert ids(plan) == ["py311-cu121-torch2.3.0-sm89", "py311-cu128-torch2.9.1-sm89"]
    assert [skipped.reason for skipped in plan.skipped] == [
        "torch 2.9.1 has no CUDA 12.1 build. It has 12.6, 12.8 and 13.0; "
        "the newest torch for 12.1 is 2.5.1.",
        "torch 2.3.0 has no CUDA 12.8 build. It has 11.8 and 12.1; "
        "the oldest torch for 12.8 is 2.7.0.",
    ]


@pytest.mark.parametrize("minor", range(3, 16))
def test_every_torch_series_has_a_cell_with_a_driver(project, minor):
    cuda = {3: 12.1, 4: 12.1, 5: 12.1, 15: 13.2}.get(minor, 12.6)
    (cell,) = project.plan(
        f"matrix: {{python: 3.11, cuda: {cuda}, torch: 2.{minor}, arch: sm90}}"
    ).cells
    assert cell.driver == {12.1: "530.30.02", 12.6: "560.28.03", 13.2: "595.45.04"}[cuda]


def test_each_card_joins_the_cell_of_its_arch(project):
    plan = project.plan(AXES, "gpus: [A40, RTX 4090, RTX A6000]\nsmoke: {gpus: A40}")
    sm86, sm89 = plan.cells[:2]
    assert sm86.cards == {"A40": "NVIDIA A40", "RTX A6000": "NVIDIA RTX A6000"}
    assert (sm86.smoke_cards, sm89.smoke_cards) == (("NVIDIA A40",), ())


def test_an_include_replaces_settings_and_an_override_merges_them(project):
    plan = project.plan("""
        matrix:
          python: 3.11
          cuda: 12.8
          torch: 2.9.1
          arch: [sm86, sm89, sm90]
          include: [{python: 3.11, torch: 2.9.1, arch: cpu, env: {C: 3}, workloads: {}}]
        env: {A: 1, B: true}
        workloads: {nanochat: {depths: [12], args: --device-batch-size=16}}
        overrides:
          - select: "*-sm89"
            env: {B: 0.10}
            workloads: {nanochat: {args: --device-batch-size=8}}
          - {select: "*-sm90", workloads: {nanochat: false}}
    """)
    sm86, sm89, sm90, cpu = plan.cells
    assert (sm86.env, sm89.env, cpu.env) == (
        {"A": "1", "B": "true"},
        {"A": "1", "B": "0.10"},
        {"C": "3"},
    )
    assert "--depth=12 --device-batch-size=16" in sm86.runs[0].command
    assert "--depth=12 --device-batch-size=8" in sm89.runs[0].command
    assert sm90.runs == cpu.runs == []


def test_the_default_build_is_asked_for_so_that_no_other_can_stand_in(project):
    plan = project.plan(
        "matrix: {python: 3.11, cuda: [12.6, 12.8], torch: 2.9.1, arch: [sm86, cpu]}"
    )
    wanted = {cell.torch_requirement for cell in plan.cells}
    assert wanted == {"torch===2.9.1", "torch==2.9.1+cu126", "torch==2.9.1+cpu"}


def test_a_matrix_can_teach_a_new_release_and_card(project):
    plan = project.plan("""
        matrix: {python: 3.14, cuda: 14.0, torch: 3.0, arch: sm130}
        gpus: [Z1]
        compatibility:
          torch: {3.0: {patches: [0, 2], python: [3.14], cuda: {14.0: [130]}}}
          cuda: {14.0: {driver: 700.1, oldest_driver: 700}}
          cards: {Z1: {device: NVIDIA Z1, arch: sm130}}
    """)
    assert ids(plan) == ["py314-cu140-torch3.0.2-sm130"]


def test_nanochat_needs_only_depths_and_a_new_depth_changes_no_other_run(project):
    before = project.plan(ONE_GPU_CELL, "workloads: {nanochat: {depths: 12}}").cells[0]
    after = project.plan(
        ONE_GPU_CELL, "workloads: {nanochat: {depths: [{depth: 4, args: --max-seq-len 64}, 12]}}"
    ).cells[0]
    assert before.workloads[0].ref.startswith("92d63d4")
    assert after.runs[1] == before.runs[0]
    words = shlex.split(after.runs[0].command)
    assert words[:6] == ["python", "-m", "scripts.base_train", "--depth=4", "--max-seq-len", "64"]
    assert f"--eval-tokens={32 * 64}" in words


def test_requirements_files_are_read_as_people_save_them(project):
    (project.folder / "deps").mkdir()
    (project.folder / "deps/more.txt").write_text("rich  # for tables\r\n", encoding="utf-16")
    project.write("deps/all.txt", "\ufeffeinops==0.8.0 \\\n  --hash=sha256:00\n\n-r more.txt\n")
    (cell,) = project.plan(ONE_GPU_CELL, 'packages: [tqdm, "-r deps/all.txt"]').cells
    assert cell.packages == ("tqdm", "einops==0.8.0", "rich")


def test_anchors_and_merge_keys_work(project):
    plan = project.plan("""
        matrix:
          include:
            - &first {python: 3.11, torch: 2.9.1, arch: cpu}
            - {<<: *first, python: 3.12}
    """)
    assert ids(plan) == ["py311-cpu-torch2.9.1", "py312-cpu-torch2.9.1"]


def test_only_and_skip_choose_cells_and_must_match_one(project):
    plan = project.plan(AXES)
    assert ids(select(plan, ["py312-*"], ["*-sm86"])) == ["py312-cu128-torch2.9.1-sm89"]
    with pytest.raises(InputError, match=r"--skip \*-sm90 matches no cell"):
        select(plan, [], ["*-sm90"])


WORDS = st.sampled_from(
    [
        "matrix",
        "python",
        "cuda",
        "torch",
        "arch",
        "include",
        "exclude",
        "workloads",
        "nanochat",
        "depths",
        "depth",
        "args",
        "source",
        "overrides",
        "select",
        "gpus",
        "smoke",
        "env",
        "packages",
        "compatibility",
        "cards",
        "3.11",
        "12.8",
        "2.9",
        "sm86",
        "cpu",
        "12",
        "*",
        ".",
        "A40",
    ]
)
TREES = st.recursive(
    WORDS | st.none() | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=4),
)


@given(
    axes=st.dictionaries(WORDS, TREES, max_size=2), rest=st.dictionaries(WORDS, TREES, max_size=3)
)
def test_any_file_gives_cells_or_errors_with_lines(tmp_path_factory, axes, rest):
    sound = {"python": "3.11", "cuda": "12.8", "torch": "2.9", "arch": "sm86"}
    project = Project(tmp_path_factory.mktemp("any"))
    try:
        outcome = ids(project.plan(yaml.safe_dump({"matrix": sound | axes} | rest)))
    except InputError:
        outcome = [int(line.partition(":")[0]) for line in project.errors()]
    assert outcome
