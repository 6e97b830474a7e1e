"""No credential is copied from a matrix or a flag into a file that gets shared."""

import json

import pytest
import yaml
from fake_secrets import GITHUB_TOKEN, HF_TOKEN, PRIVATE_KEY, RANDOM
from support import CPU_CELL, ONE_GPU_CELL, ROOT

from imgbuild.image import render
from imgbuild.lock.formats import CellLock, read_lock

PASSWORD = "correct" + "horse"
WORKLOAD = {"source": ".", "command": "true"}
CPU = {"python": "3.11", "torch": "2.13.0", "arch": "cpu"}
PLACES = {
    "env": {"env": {"HF_TOKEN": HF_TOKEN}},
    "any name": {"env": {"A": f"x {HF_TOKEN}"}},
    "a name itself": {"env": {HF_TOKEN: "1"}},
    "named like a URL's key": {"env": {"packages": f"https://{HF_TOKEN}@h.example"}},
    "build_env": {"build_env": {"a": {"A": HF_TOKEN}}},
    "command": {"workloads": {"w": WORKLOAD | {"command": f"run {HF_TOKEN}"}}},
    "prepare": {"workloads": {"w": WORKLOAD | {"prepare": f"a\nb {HF_TOKEN}"}}},
    "args": {"workloads": {"nanochat": {"depths": [{"depth": 2, "args": f"--run={HF_TOKEN}"}]}}},
    "smoke": {"smoke": {"commands": ["true", f"echo {HF_TOKEN}"]}},
    "override": {"overrides": [{"select": "*", "env": {"A": HF_TOKEN}}]},
    "alias": {"overrides": [{"select": "*", "alias": HF_TOKEN}]},
    "base": {"base": f"you:{HF_TOKEN}@registry.example/debian"},
    "a bad value": {"smoke": {"timeout": HF_TOKEN}},
}


def line(settings):
    return json.dumps(settings)[1:-1] + "\n"


@pytest.mark.parametrize("settings", PLACES.values(), ids=PLACES)
def test_a_token_is_refused_wherever_it_is_and_never_repeated(project, settings):
    (error,) = project.errors(ONE_GPU_CELL, line(settings))
    assert error.startswith("4: ")
    assert "holds a Hugging Face token" in error
    assert "on the pod" in error
    assert RANDOM[:8] not in error


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("HF_TOKEN", "hf_" + PASSWORD),
        ("WANDB_API_KEY", "0a1b" * 10),
        ("AWS_SECRET_ACCESS_KEY", f"/{RANDOM}+A"),
        ("AWS_ACCESS_KEY_ID", "AKIA" + "Q7ZK" * 4),
        ("PGPASSWORD", PASSWORD),
        ("db_password", f"{PASSWORD}\nwith another fault"),
        ("NEPTUNE_TOKEN", RANDOM),
        ("KEY", PRIVATE_KEY.replace("\n", "\\n")),
        ("PIP_INDEX_URL", f"https://you:{PASSWORD}@h.example/simple"),
        ("PIP_INDEX_URL", f"https://you:a/{PASSWORD}@h.example/simple"),
        ("PIP_INDEX_URL", f"https://{RANDOM}@h.example/simple"),
        pytest.param("INDEX", f"https://aws:{RANDOM * 50}@h.example/simple", id="long"),
        ("PIP_FIND_LINKS", f"https://h.example/?a=1&token={PASSWORD}"),
        ("DATA", f"https://h.example/a?X-Amz-Signature={RANDOM}"),
        ("NOTIFY", "https://hooks.slack.com/" + f"services/T0/B0/{RANDOM}"),
    ],
)
def test_a_credential_is_told_by_its_name_or_its_shape(project, name, value):
    (error,) = project.errors(ONE_GPU_CELL, line({"env": {name: value}}))
    assert error.startswith(f"4: `{name}` holds ")
    assert not any(secret in error for secret in (value, PASSWORD, RANDOM))


@pytest.mark.parametrize(
    "command",
    [
        f"DB_PASSWORD={PASSWORD} python a.py",
        f"export WANDB_API_KEY='{RANDOM}'; python a.py",
        f"python a.py --api-key {PASSWORD}",
        f"python a.py --token={RANDOM}",
        f"python a.py wandb.api_key={RANDOM}",
        f"""python -c "connect(password='{PASSWORD}')" """,
        pytest.param(f"AWS_SESSION_TOKEN='{RANDOM * 50}' python a.py", id="long"),
        f"wandb login {RANDOM}",
        f"curl -H 'Authorization: Bearer {RANDOM}' h.example",
        f"curl -H 'X-Api-Key: {RANDOM}' h.example",
        f"curl -s -u you:{PASSWORD} h.example",
        f"git clone https://{GITHUB_TOKEN}@h.example/a",
    ],
)
def test_a_credential_in_a_command_is_refused(project, command):
    (error,) = project.errors(ONE_GPU_CELL, line({"smoke": {"commands": command}}))
    assert error.startswith("4: `commands` holds ")
    assert PASSWORD not in error
    assert RANDOM not in error


def test_what_only_resembles_a_credential_is_taken_as_it_is(project):
    env = {
        "TOKENIZERS_PARALLELISM": "false",
        "MAX_TOKENS": "512",
        "HF_TOKEN": "$HF_TOKEN",
        "GH_TOKEN": "",
        "WANDB_API_KEY": "{{ RUNPOD_SECRET_wandb }}",
        "OPENAI_API_KEY": "EMPTY",
        "HF_TOKEN_PATH": "/workspace/token",
        "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1",
        "EOS_TOKEN": "<|endoftext|>",
        "PAD_TOKEN": "reserved_special_token_0",
        "DB_SECRET": "/run/secrets/db",
        "GOOGLE_APPLICATION_CREDENTIALS": "/keys/project-0a1b2c3d4e5f6a7b8c.json",
        "CACHE_KEY": RANDOM,
        "REVISION": "0a1b" * 10,
        "INDEX": "https://you:${PASSWORD}@h.example/simple?token=$TOKEN",
        "REPOSITORY": "ssh://git@h.example:22/a@main",
        "SERVER": "http://tracker:5000/a@b",
    }
    commands = [
        'HF_TOKEN="$HF_TOKEN" python a.py --token $HF_TOKEN --api-key "$(cat key)"',
        "pip list | grep -e hf_transfer -e sk-learn",
        "python a.py --max-tokens 512 --pad-token '[PAD]' --use-auth-token gpt2 --password --fast",
        """python -c "login(api_key=os.environ['KEY'], password=args.password, secret=key)" """,
        """curl -u "you:$PASSWORD" -H "Authorization: Bearer $TOKEN" h.example""",
        "grep -q 'loss: 0.5' log && mkdir -p out",
    ]
    (cell,) = project.plan(
        ONE_GPU_CELL, line({"env": env}), line({"smoke": {"commands": commands}})
    ).cells
    assert (cell.env, cell.smoke_commands) == (env, tuple(commands))


def test_a_url_that_is_only_fetched_keeps_its_login_and_is_written_nowhere(project):
    url = f"https://you:{GITHUB_TOKEN}@h.example/a"
    (cell,) = project.plan(
        line({"matrix": CPU}),
        line({"overrides": [{"select": "*", "packages": [f"a @ git+{url}@main"]}]}),
        line({"workloads": {"w": WORKLOAD | {"source": url, "ref": "main"}}}),
    ).cells
    lock = read_lock(ROOT / "images" / CPU_CELL / "lock.json", CellLock)
    assert cell.workloads[0].source == url
    written = render.dockerfile(cell, lock) + repr(render.manifest(cell, lock, [], {"w": "0"}))
    assert GITHUB_TOKEN not in written


@pytest.mark.parametrize(
    "requirement",
    [
        f"git+https://{GITHUB_TOKEN}@h.example/imgbuild@main",
        f"git+https://{PASSWORD}@h.example/imgbuild",
        f"imgbuild @ git+https://you:a/{PASSWORD}@h.example/imgbuild",
        f"https://h.example/imgbuild.whl?token={PASSWORD}",
        f"--index-url=https://you:{PASSWORD}@h.example imgbuild",
    ],
)
def test_init_writes_no_token_into_a_workflow(project, requirement):
    result = project.run("init", "--github", f"--install={requirement}")
    assert (result.status, list(project.folder.iterdir())) == (2, [])
    assert "the secret IMGBUILD_REQUIREMENT" in result.err
    assert PASSWORD not in result.err
    assert RANDOM not in result.err


def test_the_workflows_read_the_secret_that_init_advises(project):
    requirement = "git+ssh://git@h.example/imgbuild@" + "0a1b" * 10
    assert project.run("init", "--github", "--install", requirement).status == 0
    workflow = yaml.safe_load((project.folder / ".github/workflows/sweep.yml").read_text())
    (env,) = (s["env"] for s in workflow["jobs"]["sweep"]["steps"] if "pip" in s.get("run", ""))
    choices = f"secrets.IMGBUILD_REQUIREMENT || vars.IMGBUILD_REQUIREMENT || '{requirement}'"
    assert env == {"REQUIREMENT": f"${{{{ {choices} }}}}"}
