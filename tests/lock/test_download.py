import hashlib

import pytest

from imgbuild.errors import MachineError
from imgbuild.lock import conda
from imgbuild.lock.download import fetch
from imgbuild.lock.formats import CondaPackage
from imgbuild.progress import Progress
from imgbuild.remote.retry import Clock

CONTENT = b"the locked bytes"
FILE = CondaPackage(
    name="a",
    version="1",
    file="a.conda",
    subdir="noarch",
    sha256=hashlib.sha256(CONTENT).hexdigest(),
)


def download(store, server, *paths):
    fetch([FILE], lambda _: {FILE.sha256: [server.url + path for path in paths]}, store, Progress())


def test_a_file_is_downloaded_once_and_again_only_if_damaged(store, server):
    server.answers["/a"] = [(200, CONTENT), (200, CONTENT)]
    download(store, server, "/a")
    download(store, server, "/a")
    assert server.requests == ["/a"]
    store.path(FILE.sha256).write_bytes(b"rot")
    download(store, server, "/a")
    assert store.path(FILE.sha256).read_bytes() == CONTENT


def test_a_passing_fault_is_retried_and_a_missing_file_is_sought_elsewhere(store, server):
    server.answers["/snapshot"] = [(503, b""), (200, CONTENT)]
    download(store, server, "/mirror", "/snapshot")
    assert server.requests == ["/mirror", "/snapshot", "/snapshot"]
    assert store.has(FILE.sha256)


def test_other_bytes_than_the_locked_ones_never_enter_the_store(store, server):
    server.answers["/a"] = [(200, b"something else")]
    with pytest.raises(MachineError, match=f"the lock says {FILE.sha256}"):
        download(store, server, "/a")
    assert [path for path in store.root.rglob("*") if b"else" in content(path)] == []


def content(path):
    return path.read_bytes() if path.is_file() else b""


def test_a_download_that_is_cut_off_is_made_again(store, server):
    server.answers["/a"] = [(200, CONTENT[:5], ("Content-Length", len(CONTENT))), (200, CONTENT)]
    download(store, server, "/a")
    assert (server.requests, store.has(FILE.sha256)) == (["/a", "/a"], True)


def test_offline_asks_nobody(store, server):
    store.offline = True
    with pytest.raises(MachineError, match=r"the store lacks a\.conda"):
        download(store, server, "/a")
    assert server.requests == []


def test_condas_own_settings_choose_the_mirror(store, server, project, monkeypatch):
    monkeypatch.setenv("CONDARC", str(project.write("condarc", f"channel_alias: {server.url}")))
    server.answers["/conda-forge/noarch/a.conda"] = [(200, CONTENT)]
    fetch([FILE], conda.locate, store, Progress())
    assert store.has(FILE.sha256)


def test_a_fault_that_stays_gets_three_quick_and_quiet_attempts(store, server, monkeypatch, capsys):
    waits = []
    monkeypatch.setattr(Clock, "sleep", lambda _, seconds: waits.append(seconds))
    server.answers["/a"] = [(429, b"", ("Retry-After", 600)), (500, b""), (503, b"")]
    with pytest.raises(MachineError, match="/a: HTTP 503"):
        download(store, server, "/a")
    assert (server.requests, waits, capsys.readouterr().err) == (["/a"] * 3, [1, 2], "")
