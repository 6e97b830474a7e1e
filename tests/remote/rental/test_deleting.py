"""Whatever goes wrong, the pod and its login are removed."""

import os
import signal

import pytest
from fake_cloud import answer_is_lost, passes
from fake_door import PASSWORD, USER
from releasing import ledger, refused

from imgbuild.errors import MachineError
from imgbuild.remote.rental import sweep


def test_a_create_whose_answer_is_lost_is_found_on_a_later_page(smoke, cloud, store):
    others = [cloud.add(f"training-{n}") for n in range(5)]
    cloud.fail(cloud.CREATE, answer_is_lost)
    assert smoke()[0]["passed"]
    assert (len(cloud.asked(cloud.CREATE)), ledger(store)) == (1, [])
    assert [cloud.remove(pod.id) for pod in others] == others


def test_a_pod_that_appears_long_after_its_lost_answer_is_deleted_too(smoke, cloud):
    late = []
    cloud.fail(cloud.CREATE, late.append, lambda usual: (late[0](), usual())[1])
    assert smoke()[0]["passed"]
    assert len(cloud.created) == 2


def test_a_pod_that_appears_after_the_run_is_left_to_the_sweep(smoke, cloud, provider, store):
    late = []
    cloud.fail(cloud.CREATE, late.append)
    smoke()
    assert sweep.sweep(provider, store) == []
    late[0]()
    assert [pod.status for pod in sweep.sweep(provider, store)] == ["deleted"]


def test_a_deletion_that_did_nothing_is_repeated(smoke, cloud):
    cloud.fail(cloud.DELETE, (200, {"success": True}))
    smoke()
    assert len(cloud.asked(cloud.DELETE)) == 2


def test_a_pod_that_cannot_be_deleted_is_reported_and_swept(smoke, cloud, provider, store):
    cloud.fail(cloud.DELETE, *[(409, {"detail": "locked"})] * 6)
    assert "Run `imgbuild pods sweep`" in refused(smoke, MachineError)
    assert [pod.status for pod in sweep.sweep(provider, store)] == ["deleted"]
    assert not ledger(store)


def test_ctrl_c_waits_for_a_deletion_to_finish(smoke, cloud):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    cloud.fail(cloud.DELETE, lambda _: os.kill(os.getpid(), signal.SIGINT))
    try:
        refused(smoke, KeyboardInterrupt)
    finally:
        signal.signal(signal.SIGINT, before)
    assert len(cloud.asked(cloud.DELETE)) == 2


@pytest.mark.parametrize("read_only", [False, True])
def test_a_private_image_lends_the_host_a_login_that_is_taken_back(
    smoke, cloud, server, image, log_in, monkeypatch, read_only
):
    server.status = 401
    log_in(image.name.partition("/")[0])
    login = ("reader", "token-that-nobody-may-see") if read_only else (USER, PASSWORD)
    if read_only:
        monkeypatch.setenv("IMGBUILD_PULL_USER", login[0])
        monkeypatch.setenv("IMGBUILD_PULL_TOKEN", login[1])
    cloud.hosts = [lambda pod: (pod.say(f"docker login -p {login[1]}"), passes(pod))]
    smoke()
    assert (cloud.created[0].login, cloud.logins) == (login, [])
