"""Slips of typing are forgiven or named. None is misread, and none ends in a traceback."""

import pytest
from support import ONE_GPU_CELL

WHEEL = "flash_attn-2.8.3-cp311-cp311-linux_x86_64.whl"
SPACED = """
    matrix: {python: '<3.10>', cuda: '<12.8>', torch: '<2.9.1>', '<arch>': '<sm86>'}
    repository: '<you/llm>'
    base: '<debian:12>'
    gpus: '<A40>'
    apt: '<htop>'
    packages: '<einops>'
    exclude_newer: '<2026-01-01>'
    compression: '<zstd>'
    nvcc: '<true>'
    flash_attn: {version: '<2.8.3>', dtypes: '<bf16>', head_dims: '<128>'}
    workloads: {'<mine>': {source: '<.>', ref: '<main>', command: run}}
    overrides: [{select: '<*>', alias: '<one>'}]
"""


@pytest.mark.parametrize(("before", "after"), [("", " "), (" ", ""), ("", "\N{NO-BREAK SPACE}")])
def test_space_around_a_value_is_dropped(project, before, after):
    plain = project.plan(SPACED.replace("<", "").replace(">", ""))
    assert project.plan(SPACED.replace("<", before).replace(">", after)) == plain


def test_space_in_a_variable_is_kept(project):
    assert project.plan(ONE_GPU_CELL, "env: {PS1: ' > '}").cells[0].env == {"PS1": " > "}


@pytest.mark.parametrize(
    "setting",
    [
        'workloads:\n  mine:\n    source: .\n    command: python a.py --run "a #1"',
        'workloads:\n  nanochat:\n    depths: 2\n    args: --run "a #1"',
        "smoke:\n  commands:\n    - 'true'\n    - echo é --run='a #1' # it's the first",
        'env:\n  A: b\n  B: c\n  FLAGS: --run "a #1"',
    ],
)
def test_a_value_that_yaml_cuts_between_quotes_is_refused(project, setting):
    (error,) = project.errors(ONE_GPU_CELL, setting)
    assert error.startswith("7: YAML takes ` #` for the start of a comment")


@pytest.mark.parametrize("commands", ["""['echo "a']""", '[echo "a, b"]'])
def test_a_command_with_an_open_quote_is_refused(project, commands):
    errors = project.errors(ONE_GPU_CELL, f"smoke: {{commands: {commands}}}")
    assert '4: `echo "a` has a quote that is never closed.' in errors


@pytest.mark.parametrize(
    ("typed", "command"),
    [
        ('>-\n    run "a #1"', 'run "a #1"'),
        ('run "a" # it\'s "fine"', 'run "a"'),
        ("|-\n    # don't\n    run", "# don't\nrun"),
        ("|-\n    cat <<END\n    it's\n    END", "cat <<END\nit's\nEND"),
        ('echo "$(echo "it\'s")"', 'echo "$(echo "it\'s")"'),
    ],
)
def test_a_command_that_a_shell_takes_is_taken(project, typed, command):
    (cell,) = project.plan(ONE_GPU_CELL, f"smoke:\n  commands: {typed}").cells
    assert cell.smoke_commands == (command,)


def test_a_no_break_space_is_refused_between_words_but_not_between_quotes(project):
    commands = "smoke: {commands: [run\xa0--fast, 'echo \"a\xa0b\"']}"
    (error,) = project.errors(ONE_GPU_CELL, commands)
    assert error.startswith("4: this has a no-break space")
    assert project.plan(ONE_GPU_CELL, commands.replace("run\xa0", "run ")).cells


def test_an_apostrophe_is_no_quote(project):
    (cell,) = project.plan(ONE_GPU_CELL, "env:\n  A: Jo's run # don't change").cells
    assert cell.env == {"A": "Jo's run"}


@pytest.mark.parametrize(
    ("setting", "said"),
    [
        ('workloads: {a: {source: "~code/a", command: x}}', "there is no folder ~code/a."),
        ("workloads: {a: {source: loop, command: x}}", "there is no folder loop."),
        (f'flash_attn: {{wheel: "~code/{WHEEL}"}}', "there is no file ~code/"),
        ("workloads: {a: {source: ., command: x, keep: ../key}}", "not a path within the source"),
    ],
)
def test_a_path_that_leads_nowhere_is_named(project, setting, said):
    (project.folder / "loop").symlink_to("loop")
    (error,) = project.errors(ONE_GPU_CELL, setting)
    assert said in error


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["plan", "--source", "a=~code/a"], "there is no folder ~code/a"),
        (["init", "--github", "loop/matrix.yaml"], "loop"),
    ],
)
def test_a_flags_path_that_leads_nowhere_is_named(project, arguments, said):
    (project.folder / "loop").symlink_to("loop")
    project.matrix(ONE_GPU_CELL, "workloads: {a: {source: ., command: x}}")
    result = project.run(*arguments)
    assert result.status in (2, 4)
    assert said in result.err
