import pytest
from fake_hub import READS, sha256
from support import CPU_CELL

from imgbuild.errors import InputError, MachineError
from imgbuild.pruning import prune
from imgbuild.store import Store

MODEL = {"config.json": "{}", "model.safetensors": "safe", "pytorch_model.bin": "pickled"}


def test_a_lock_has_the_commit_and_each_hash_and_takes_no_weights_to_make(locked, hub, project):
    commit = hub.push("you/model", MODEL)
    locked("[you/model]")
    (repo,) = project.lock(CPU_CELL)["hub"]
    assert repo["commit"] == commit
    assert {file["path"]: file["sha256"] for file in repo["files"]} == {
        "config.json": sha256(b"{}"),
        "model.safetensors": sha256(b"safe"),
    }
    assert "127.0.0.1" not in str(repo)
    assert not hub.storage.asked("GET .*")


def test_a_lock_without_hub_does_not_mention_it(locked, project):
    locked("[]")
    assert "hub" not in project.lock(CPU_CELL)


def test_the_commit_stays_until_an_upgrade_whatever_else_changes(locked, hub):
    first = hub.push("you/model", MODEL)
    locked("[you/model]")
    second = hub.push("you/model", MODEL | {"config.json": "[]"})
    (repo,) = locked("[{repo: you/model, files: '*.bin', bake: true}]")
    assert (repo.commit, repo.bake, repo.files[-1].path) == (first, True, "pytorch_model.bin")
    assert locked("[you/model]", upgrade=True)[0].commit == second


def test_files_are_stored_once_and_then_serve_offline(locked, hub, store, tmp_path):
    hub.push("you/model", MODEL)
    hub.push("you/twin", MODEL)
    locked("[you/model, you/twin]")
    store.offline = True
    with pytest.raises(MachineError, match=r"lacks model\.safetensors of you/model.*--offline"):
        locked("[you/model, you/twin]", fetch=True)
    store.offline = False
    locked("[you/model, you/twin]", fetch=True)
    assert len(hub.storage.asked("GET .*")) == 1
    assert not list(tmp_path.glob("hf-home/**/*.safetensors"))

    store.offline, hub.requests = True, []
    locked("[you/model, you/twin]", fetch=True)
    assert not hub.requests
    assert store.path(sha256(b"safe")).read_text() == "safe"


def test_prune_keeps_weights_for_as_long_as_a_lock_names_them(locked, hub, store, project):
    def is_kept():
        store.__dict__.pop("session")  # as when that run has ended
        prune(Store(store.root.parent), None, project.folder / "images", dry_run=False)
        return store.has(sha256(b"safe"))

    hub.push("you/model", MODEL)
    locked("[you/model]", fetch=True)
    assert is_kept()
    locked("[]")
    assert not is_kept()


def test_a_file_with_other_bytes_than_were_locked_is_refused(locked, hub, store):
    hub.push("you/model", MODEL)
    hub.storage.files[sha256(b"safe")] = b"evil"
    with pytest.raises(MachineError, match=r"model\.safetensors of you/model can't be had as it"):
        locked("[you/model]", fetch=True)
    assert not store.has(sha256(b"evil"))


@pytest.mark.parametrize("access", ["gated", "private"])
def test_a_closed_repository_says_that_it_needs_the_token(
    locked, hub, monkeypatch, project, access
):
    hub.push("you/model", MODEL, access=access)
    with pytest.raises(InputError, match=f"you/model.*{access}.* it needs HF_TOKEN"):
        locked("[you/model]")
    monkeypatch.setenv("HF_TOKEN", READS)
    assert locked("[you/model]", fetch=True)
    written = [file.read_bytes() for file in project.folder.rglob("*") if file.is_file()]
    assert READS not in str(written)


@pytest.mark.parametrize(
    ("entry", "said"),
    [
        ("{repo: you/model, type: dataset}", "no dataset named you/model. Check the name and its"),
        ("{repo: you/model, revision: v9}", "you/model has no revision `v9`"),
        ("{repo: you/model, files: '*.gguf'}", r"matches `\*.gguf`. Among them are config.json"),
    ],
)
def test_what_the_hub_lacks_is_named(locked, hub, entry, said):
    hub.push("you/model", MODEL)
    with pytest.raises(InputError, match=said):
        locked(f"[{entry}]")


def test_a_hub_that_fails_is_this_machines_problem(locked, hub):
    hub.fail("GET /api/models/.*", (400, {}))
    with pytest.raises(MachineError, match=r"the Hub can't be asked for you/model: .*400"):
        locked("[you/model]")


def test_a_kernel_is_trusted_only_if_the_hub_said_so(locked, hub):
    hub.trusted.add("known")
    for owner in ("known", "unknown"):
        hub.push(f"{owner}/k", {"build/torch-universal/__init__.py": ""}, "kernel")
    repos = locked("[{repo: known/k, type: kernel}, {repo: unknown/k, type: kernel}]")
    assert [repo.trusted_publisher for repo in repos] == [True, False]
