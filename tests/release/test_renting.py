"""The rented runner against both fake providers. No test may leave a pod."""

import json
import os
import signal
from email.utils import formatdate

import pytest
from fake_cloud import A40, A6000, KEY, answer_is_lost, fails, hangs, never_pulls, passes
from fake_door import PASSWORD, USER
from releasing import a_gpu_manifest

from imgbuild.errors import InputError, MachineError, NoDeviceError
from imgbuild.image.engine import Image
from imgbuild.image.workshop import Workshop
from imgbuild.release import gate, reports
from imgbuild.release.pushed import Pushed
from imgbuild.release.rental import providers, sweep
from imgbuild.release.rental.rented import RentedRunner
from imgbuild.release.rental.terms import Terms
from imgbuild_pod.manifest import Device, Run, Warm
from imgbuild_pod.rented import messages
from imgbuild_pod.report import Check

DIGEST = "sha256:" + "a" * 64
only_runpod = pytest.mark.parametrize("cloud", ["runpod"], indirect=True)
only_vast = pytest.mark.parametrize("cloud", ["vast"], indirect=True)


@pytest.fixture
def image(server):
    server.status = 200  # as a registry that lets anyone pull
    return Pushed(f"{server.url.removeprefix('http://')}/llm:staging", DIGEST, DIGEST, 3e9, 7.2e9)


@pytest.fixture
def provider(cloud, patience):
    return providers.BY_NAME[cloud.name](patience)


@pytest.fixture
def smoke(cloud, provider, store, image, patience):
    def run(terms=None, **changes):
        runner = RentedRunner(provider, terms or Terms(), store)
        shop = Workshop(None, store, patience.progress)
        return reports.read(gate.smoke(shop, image, a_gpu_manifest(**changes), runner).reports)

    yield run
    assert not cloud.pods


def refused(smoke, kind, *terms, **changes):
    with pytest.raises(kind) as raised:
        smoke(*terms, **changes)
    assert "nobody-may-see" not in str(raised.value)
    return str(raised.value)


def the_log(store):
    (log,) = store.logs.rglob("*.log")
    return log.read_text().splitlines()


def ledger(store):
    return list(store.root.parent.glob("pods/*/*.json"))


def test_the_cheapest_card_is_tested_and_the_report_has_its_bill(smoke, cloud, store, image, clock):
    def takes_a_quarter_of_an_hour(pod):
        assert json.loads(ledger(store)[0].read_text())["name"] == pod.name
        clock.sleep(900)
        passes(pod)

    cloud.hosts = [takes_a_quarter_of_an_hour]
    (report,) = smoke()
    assert (report["digest"], report["device"]["name"], report["gpu_count"]) == (DIGEST, A40, 1)
    assert (report["bill"]["seconds"], report["bill"]["dollars"]) == (900, 0.1)
    assert reports.describe(report)[0].startswith("NVIDIA A40: $0.10 for 15 min on ")
    assert [(pod.image, pod.login) for pod in cloud.created] == [(image.name, None)]
    assert the_log(store) == ["step 1"]
    assert not ledger(store)


def test_a_pass_is_paid_for_once(smoke, cloud):
    assert smoke() == smoke()
    assert len(cloud.created) == 1


def test_a_scarce_card_blocks_a_release_only_if_it_must_pass(smoke, cloud):
    del cloud.prices[A40]
    assert [report["device"]["name"] for report in smoke()] == [A6000]
    assert "has no NVIDIA A40 to rent" in refused(smoke, NoDeviceError, smoke_cards=[A40])


def test_every_card_that_must_pass_is_rented(smoke):
    assert [r["device"]["name"] for r in smoke(smoke_cards=[A40, A6000])] == [A40, A6000]


def test_only_a_card_that_was_warmed_for_is_rented(smoke, cloud):
    runs = [Run("train", "train", "python train.py", 60)]
    assert "not warmed" in refused(smoke, NoDeviceError, runs=runs)
    smoke(runs=runs, warm=[Warm("train", Device(A6000, "sm86", "cuda"), 1, 1)])
    assert [pod.card for pod in cloud.created] == [A6000]


def test_the_fewest_gpus_that_a_run_was_warmed_for_are_rented_and_paid_for(smoke, cloud):
    runs = [Run(f"x{n}", "train", "torchrun train.py", 60, gpu_count=n) for n in (8, 2)]
    warm = [Warm(run.id, Device(A40, "sm86", "cuda"), run.gpu_count, 1) for run in runs]
    if cloud.name == "vast":  # which lists a price for the whole machine
        cloud.machine["num_gpus"], cloud.prices[A40] = 2, 0.8
    (report,) = smoke(runs=runs, warm=warm)
    assert (report["gpu_count"], report["bill"]["dollars_per_hour"]) == (2, 0.8)
    assert cloud.name == "vast" or cloud.asked(cloud.CREATE)[0].body["gpu"]["count"] == 2


def test_a_cell_that_names_no_card_takes_any_of_its_arch(smoke, cloud):
    cloud.prices = {"NVIDIA L4": 0.1, A6000: 0.8}
    assert smoke(cards=[])[0]["device"]["name"] == A6000


@only_runpod
def test_runpod_is_told_the_driver_and_the_disk(smoke, cloud):
    smoke()
    body = cloud.asked(cloud.CREATE)[0].body
    assert (body["gpu"]["minCudaVersion"], body["disk"]) == ("12.8", 18)


@only_vast
@pytest.mark.parametrize("lack", [{"cuda_max_good": 12.4}, {"disk_space": 17}])
def test_a_vast_host_with_an_old_driver_or_a_small_disk_is_not_rented(smoke, cloud, lack):
    cloud.machine |= lack
    assert "to rent" in refused(smoke, NoDeviceError, Terms(retries=0))


def test_no_capacity_is_waited_for_five_times_and_is_no_failure(smoke, cloud, clock):
    cloud.prices = {}
    assert "has no NVIDIA A40 or NVIDIA RTX A6000" in refused(smoke, NoDeviceError)
    assert clock.sleeps == [120] * 5


def test_an_offer_that_was_taken_gives_way_to_the_next(smoke, cloud, store, clock):
    cloud.fail(cloud.CREATE, cloud.TAKEN)
    assert smoke()[0]["passed"]
    assert (len(cloud.created), sum(clock.sleeps), ledger(store)) == (1, 0, [])


def test_capacity_that_comes_back_is_taken(smoke, cloud, clock):
    cloud.prices = {A40: 0.4}
    cloud.fail(cloud.CREATE, *[cloud.TAKEN] * 2)
    assert smoke()[0]["passed"]
    assert 120 in clock.sleeps


@pytest.mark.parametrize("route", ["SEARCH", "CREATE", "SHOW", "DELETE"])
def test_a_rate_limit_is_waited_out_for_as_long_as_it_asks(smoke, cloud, clock, route):
    cloud.fail(getattr(cloud, route), (429, b"too frequent", {"Retry-After": "7"}))
    assert smoke()[0]["passed"]
    assert (sum(clock.sleeps), len(cloud.created)) == (7, 1)


def test_retry_after_may_be_a_date_but_not_tomorrow(smoke, cloud, clock):
    clock.time = round(clock.time)
    asks = [formatdate(clock.time + 50, usegmt=True), "86400"]
    cloud.fail(cloud.SEARCH, *[(429, {}, {"Retry-After": ask}) for ask in asks])
    assert "a pause of 1440 minutes" in refused(smoke, MachineError)
    assert clock.sleeps == [50]


@only_vast
def test_vasts_daily_quota_is_not_retried(smoke, cloud, clock):
    cloud.fail(cloud.SEARCH, (429, {"error": "search_quota_exceeded"}))
    assert "search_quota_exceeded" in refused(smoke, MachineError)
    assert not clock.sleeps


@pytest.mark.parametrize("route", ["SEARCH", "CREATE", "SHOW", "DELETE"])
def test_a_server_error_is_tried_again_after_30_seconds(smoke, cloud, clock, route):
    cloud.fail(getattr(cloud, route), (502, b"<html>"))
    assert smoke()[0]["passed"]
    assert (clock.sleeps.count(30), len(cloud.created)) == (1, 1)


def test_a_provider_that_stays_down_is_the_machines_fault(smoke, cloud):
    cloud.fail(cloud.CREATE, *[(500, {})] * 6)
    assert "answered 500" in refused(smoke, MachineError)


def test_a_test_outlasts_an_outage_of_the_api(smoke, cloud):
    cloud.fail(cloud.SHOW, *[(503, {})] * 9)
    assert smoke()[0]["passed"]


def test_a_wrong_key_is_named_but_not_shown(smoke, cloud, clock):
    cloud.fail(cloud.SEARCH, (401, {"detail": f"{KEY} is not valid"}))
    assert f"*** is not valid. Check {cloud.name.upper()}_API_KEY" in refused(smoke, MachineError)
    assert not clock.sleeps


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


def test_a_failed_check_is_the_images_fault_and_no_other_host_is_tried(smoke, cloud):
    cloud.hosts = [fails]
    assert "matmul: a matrix product is wrong" in refused(smoke, gate.GateError)
    assert len(cloud.created) == 1


def test_a_failure_is_not_outvoted_by_another_card(smoke, cloud):
    cloud.hosts = [fails]
    refused(smoke, gate.GateError)
    cloud.prices[A6000] = 0.1
    assert smoke()[0]["device"]["name"] == A40


def test_a_summary_gives_the_figures_that_a_check_measured():
    figures = {"tokens_per_second": 1234567.89, "seconds_to_first_step": 21.0}
    report = {"device": {"name": A40}, "checks": [{"id": "workload:d12", "figures": figures}]}
    assert reports.describe(report) == [
        "NVIDIA A40, workload:d12: 1,234,567.9 tokens per second, 21.0 seconds to first step"
    ]


def has_no_gpu(pod):
    pod.report(host_fault="cuInit gave error 999")


def has_bad_memory(pod):
    pod.say("RuntimeError: CUDA error: uncorrectable ECC error encountered")
    fails(pod)


def goes_offline(pod):
    hangs(pod)
    pod.state = "lost"


def cannot_start_containers(pod):
    pod.say("nvidia-container-cli: initialization error", source="system")
    pod.state = "exited"


def overcharges(pod):
    hangs(pod)
    pod.price = 9


@pytest.mark.parametrize(
    "host",
    [never_pulls, has_no_gpu, has_bad_memory, goes_offline, cannot_start_containers, overcharges],
)
def test_a_bad_host_is_left_for_another(smoke, cloud, host):
    cloud.hosts = [host]
    (report,) = smoke()
    assert report["bill"]["pods"] == [pod.id for pod in cloud.created]
    assert len(cloud.created) == 2


def test_three_stuck_pulls_leave_the_image_untested(smoke, cloud):
    cloud.hosts = [never_pulls] * 3
    assert refused(smoke, NoDeviceError).count("had not started after 15m") == 3


@only_vast
def test_a_bad_vast_machine_is_not_rented_twice(smoke, cloud):
    cloud.hosts = [has_no_gpu] * 2
    smoke()
    assert len({request.path for request in cloud.asked(cloud.CREATE)}) == 3


def restarts_and_then_passes(pod):
    hangs(pod)
    passes(pod)


def exits(pod):
    pod.say("No module named imgbuild_pod.rented")
    pod.state = "exited"


def shows_another_runs_pass(pod):
    hangs(pod)
    pod.say(*messages.encode("0" * 32, messages.Result(None, [Check("matmul", "pass", "")])))


@pytest.mark.parametrize(
    ("host", "said"),
    [
        (restarts_and_then_passes, "keeps restarting"),
        (exits, "the container ended"),
        (hangs, "the time limit of 2 min is up"),
        (shows_another_runs_pass, "the time limit of 2 min is up"),
    ],
)
def test_no_result_is_a_failure(smoke, cloud, host, said):
    cloud.hosts = [host]
    assert said in refused(smoke, gate.GateError, Terms(time_limit=2))
    assert len(cloud.created) == 1


@only_runpod
def test_a_restart_loop_that_prints_nothing_is_a_failure(smoke, cloud):
    cloud.hosts = [lambda pod: pod.say(*["start container for llm"] * 4, source="system")]
    assert "keeps restarting" in refused(smoke, gate.GateError)


def test_a_pull_that_is_denied_is_not_tried_on_other_hosts(smoke, cloud):
    def denied(pod):
        pod.state = "starting"
        pod.say("pull access denied for llm", source="system")

    cloud.hosts = [denied]
    assert "can't pull the image" in refused(smoke, MachineError)


def test_a_cut_log_is_taken_up_with_nothing_lost_or_repeated(smoke, cloud, store):
    steps = [f"loss {n}" for n in range(40)]

    def cut(usual):
        status, body = usual()
        return status, body[: len(body) // 2], {"Content-Length": len(body)}

    cloud.hosts = [lambda pod: (pod.say(*steps), passes(pod))]
    cloud.fail(cloud.LOG, cut, None, (503, b""), cut)
    assert smoke()[0]["passed"]
    assert the_log(store) == [*steps, "step 1"]


def test_a_key_that_a_pod_prints_is_kept_from_the_log_and_the_report(smoke, cloud, store):
    cloud.hosts = [lambda pod: (pod.say(KEY), pod.report(Check("command:1", "fail", KEY)))]
    assert "command:1: ***" in refused(smoke, gate.GateError)
    assert the_log(store) == ["***"]


def test_no_pod_is_rented_above_the_price_or_beyond_the_budget(smoke, cloud):
    assert "cheapest is $0.40" in refused(smoke, NoDeviceError, Terms(max_price=0.3, retries=0))
    assert "could cost $0.30, and $0.29" in refused(smoke, NoDeviceError, Terms(budget=0.29))
    assert not cloud.created


def test_what_bad_hosts_cost_comes_out_of_the_budget(smoke, cloud):
    cloud.hosts = [never_pulls]
    assert "$0.25 of the budget is left" in refused(smoke, NoDeviceError, Terms(budget=0.35))


@only_vast
def test_vasts_charge_for_the_pull_counts_too(smoke, cloud):
    cloud.machine["inet_down_cost"] = 0.1
    assert "could cost $0.60" in refused(smoke, NoDeviceError, Terms(budget=0.5))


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


def test_an_image_that_was_not_pushed_is_refused(provider, store):
    with pytest.raises(InputError, match="Add --push"):
        RentedRunner(provider, Terms(), store).test(Image("here", DIGEST), a_gpu_manifest(), [])
