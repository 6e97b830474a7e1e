import os
import signal
import subprocess
import sys

import pytest

from imgbuild.lock.formats import LockedFile
from imgbuild.store import gc_roots

KILLED = f"""
import os
from imgbuild.store import Store
with Store.default().scratch() as scratch:
    (scratch / "half").write_text("of a download")
    os.kill(os.getpid(), {signal.SIGKILL:d})
"""


def add(store, text):
    with store.scratch() as scratch:
        (scratch / "file").write_text(text)
        return store.add(scratch / "file")


@pytest.mark.parametrize("damage", ["", '{"name": ', "[1]", "null", '{"a": 1}', '"../../mine"'])
def test_a_damaged_result_counts_as_none_and_harms_nothing(store, damage):
    mine = store.root.parent / "mine"
    mine.write_text("not the store's")
    store.remember("stage", "key", sha256 := add(store, "whole"))
    assert store.recall_file("stage", "key") == sha256
    store.result_path("stage", "key").write_text(damage)
    assert (store.recall("stage", "key", LockedFile), store.recall_file("stage", "key")) == (
        None,
        None,
    )
    assert mine.exists()


def test_a_killed_run_is_told_from_a_live_one(store):
    env = os.environ | {"IMGBUILD_HOME": str(store.root.parent)}
    assert subprocess.run([sys.executable, "-c", KILLED], env=env).returncode == -signal.SIGKILL
    ours = store.session
    with store.sessions() as sessions:
        assert sessions.alive == [ours.folder]
        assert [len(list(session.glob("*/half"))) for session in sessions.dead] == [1]


def test_a_stage_that_fails_lets_go_of_nothing(store, project):
    lock = project.write("lock.json", "")

    def build(text, fails):
        with gc_roots.rooting(store, lock, "build"):
            add(store, text)
            if fails:
                raise KeyboardInterrupt

    def needed():
        return {store.path(f).read_text() for root in gc_roots.live(store) for f in root.files}

    build("first", fails=False)
    with pytest.raises(KeyboardInterrupt):
        build("second", fails=True)
    assert needed() == {"first", "second"}
    build("third", fails=False)
    assert needed() == {"third"}
    lock.unlink()
    assert needed() == set()
