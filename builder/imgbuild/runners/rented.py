"""The runner that rents a pod for each test."""

import math
import secrets
from dataclasses import dataclass, field
from pathlib import Path

from imgbuild.errors import InputError, NoDeviceError
from imgbuild.image.engine import Image
from imgbuild.image.log import open_log
from imgbuild.image.pushed import Pushed
from imgbuild.matrix.compatibility import Compatibility
from imgbuild.matrix.document import listing
from imgbuild.matrix.schema import Tables
from imgbuild.remote.registry.names import Login, Name, docker_login, pull_login
from imgbuild.remote.registry.repository import is_public
from imgbuild.remote.rental.lease import LeakError, Lease
from imgbuild.remote.rental.ledger import Ledger, pod_name
from imgbuild.remote.rental.provider import MachineSpec, Offer, PodOrder, Provider, TakenError
from imgbuild.remote.rental.ranking import ranked
from imgbuild.remote.rental.terms import Terms
from imgbuild.runners import pod_inputs
from imgbuild.runners.stage import Bill, StageRequest, StageResult
from imgbuild.runners.watch import watch
from imgbuild.store import Store
from imgbuild_pod import gates, layout
from imgbuild_pod.assets import Assets
from imgbuild_pod.manifest import Device, Manifest
from imgbuild_pod.rented.messages import Result

HOSTS = 3
SPARE_DISK = 10  # gigabytes


@dataclass
class _Search:
    """One test's way from host to host."""

    image: Pushed
    cell: str
    need: MachineSpec
    login: Login | None
    strict: bool
    inputs: pod_inputs.PodInputs
    pods: list[str] = field(default_factory=list)
    pull_seconds: int | None = None  # on the latest host
    seconds: float = 0
    dollars: float = 0
    bad_hosts: list[tuple[str | None, str]] = field(default_factory=list)

    @property
    def download_bytes(self) -> int:
        return self.image.download_bytes + self.inputs.download_bytes


class RentedRunner:
    """One for a whole command, since it keeps the budget."""

    def __init__(
        self, provider: Provider, terms: Terms, store: Store, hf_token: str | None = None
    ) -> None:
        self._provider, self._terms, self._store = provider, terms, store
        self._name, self._retry = provider.api.provider, provider.api.retry
        self._ledger = Ledger(store, self._name)
        self._left = terms.budget
        self._hf_token = hf_token
        if hf_token:
            provider.api.keep_secret(hf_token)

    def pack(self, assets: Assets) -> pod_inputs.PodInputs:
        return pod_inputs.pack(assets, self._store, self._hf_token)

    def devices(self, image: Image, manifest: Manifest) -> list[Device]:
        if manifest.compiling_runs:
            warmed = dict.fromkeys(entry.device for entry in manifest.warm)
            if not (warm := [device for device in warmed if not manifest.cold_runs(device)]):
                raise NoDeviceError("it was not warmed for any device, so no test could pass")
            return warm
        if not manifest.is_gpu:
            return [Device("a CPU", "cpu", "")]
        known = Compatibility(Tables()).cards.values()
        cards = manifest.cards or [card.device for card in known if card.arch == manifest.arch]
        if not cards:
            raise NoDeviceError(f"no {manifest.arch} card is known to rent. Name one under `gpus`")
        return [Device(card, manifest.arch, "cuda") for card in cards]

    def run(self, request: StageRequest) -> StageResult:
        assert request.stage == "smoke", "nothing but a report comes home from a pod"
        image, manifest, devices = request.image, request.manifest, request.devices
        if not isinstance(image, Pushed):
            raise InputError(f"{self._name} can only pull an image from a registry. Add --push.")
        if request.strict and manifest.gate == gates.FIRST:
            raise InputError(
                "a rented pod runs the image's own checks, and this one is too old to have the "
                "strict one. Build it again, or test it on a machine with its card."
            )
        cards = [device.name for device in devices] if manifest.is_gpu else []
        packed = self.pack(Assets.joined(manifest.assets.values()))
        disk = image.disk(SPARE_DISK + math.ceil(packed.download_bytes / 1e9))
        need = MachineSpec(cards, manifest.cuda, disk, request.gpu_count)
        search = _Search(image, manifest.cell, need, self._login_for(image), request.strict, packed)
        while len(search.bad_hosts) < HOSTS:
            offer, result, log = self._rent_one(search)
            if not result.host_fault:
                device = result.device or next(
                    (device for device in devices if device.name == offer.card), devices[0]
                )
                seconds, dollars = round(search.seconds), round(search.dollars, 4)
                bill = Bill(
                    self._name, search.pods, offer.price, seconds, dollars, search.pull_seconds
                )
                gpu_count = need.gpu_count if cards else 0
                return StageResult(result.checks, log, device, gpu_count, bill, manifest.gate)
            self._retry.progress.say(f"  a bad host: {result.host_fault}")
            search.bad_hosts.append((offer.host, f"{result.host_fault} ({log})"))
        faults = "".join(f"\n  {fault}" for _, fault in search.bad_hosts)
        raise NoDeviceError(f"{HOSTS} hosts on {self._name} were bad, so it is untested:{faults}")

    def _rent_one(self, search: _Search) -> tuple[Offer, Result, Path]:
        """Take the cheapest offer that can be had, waiting for one if need be."""
        wanted = listing(search.need.cards, "or") if search.need.cards else "machine"
        for left in range(self._terms.retries, -1, -1):
            offers, detail = self._offers(search)
            for offer in offers:
                try:
                    return offer, *self._run(search, offer)
                except TakenError as refusal:
                    detail = f" ({refusal})"
            absence = f"{self._name} has no {wanted} to rent{detail}"
            if left:
                self._retry.wait(absence, self._terms.retry_wait)
        raise NoDeviceError(absence)

    def _offers(self, search: _Search) -> tuple[list[Offer], str]:
        """Those within the terms, and why there are none if that is only for their price."""

        def most(offer: Offer) -> float:
            return offer.cost(self._terms.seconds, search.download_bytes)

        bad = {host for host, _ in search.bad_hosts if host}
        offers = sorted(
            (o for o in self._provider.offers(search.need) if o.host not in bad), key=most
        )
        cheap = [offer for offer in offers if offer.price <= self._terms.max_price]
        if cheap and most(cheap[0]) > self._left:
            raise NoDeviceError(
                f"a pod could cost ${most(cheap[0]):.2f}, and ${max(self._left, 0):.2f} of the "
                "budget is left. Raise --budget, or lower --time-limit"
            )
        if offers and not cheap:
            lowest = min(offer.price for offer in offers)
            return [], f" within --max-price: the cheapest is ${lowest:.2f} an hour"
        affordable = [offer for offer in cheap if most(offer) <= self._left]
        return ranked(affordable, search.download_bytes, self._terms), ""

    def _run(self, search: _Search, offer: Offer) -> tuple[Result, Path]:
        clock, progress = self._retry.clock, self._retry.progress
        started, nonce = clock.now(), secrets.token_hex(16)
        name = pod_name(ends=started + self._terms.seconds)
        command = [f"{layout.PREFIX}/bin/python", "-I", "-m", "imgbuild_pod.rented", nonce]
        command += [f"--seconds={self._terms.seconds:.0f}"]
        command += [f"--delete={self._provider.self_delete_url}"]
        command += [f"--card={offer.card}"] if search.need.cards else []
        command += ["--strict"] if search.strict else []
        order = PodOrder(
            name, search.image.name, command, search.need, search.login, search.inputs.env
        )
        lease = Lease(self._provider, self._ledger, offer, order)
        path = self._store.logs / search.cell / f"{name}.log"
        search.pull_seconds = None

        def pulled(seconds: float) -> None:
            search.pull_seconds = round(seconds)

        try:
            with lease.held() as pod_id, open_log(path, progress) as log:
                progress.say(f"  rented {offer.card} at ${offer.price:.2f} an hour: pod {pod_id}")
                return watch(self._provider, pod_id, nonce, started, self._terms, log, pulled), path
        except LeakError:
            self._left = 0  # nobody knows what that pod will cost
            raise
        finally:
            if lease.pod_id:
                seconds = clock.now() - started
                dollars = offer.cost(seconds, search.download_bytes)
                search.pods.append(lease.pod_id)
                search.seconds += seconds
                search.dollars += dollars
                self._left -= dollars

    def _login_for(self, image: Pushed) -> Login | None:
        if is_public(image.name, self._retry):
            return None
        if login := pull_login():
            return login
        self._retry.progress.say(
            f"  note: the image is private, so {self._name} gets Docker's login. To give it one "
            "that can only read, set IMGBUILD_PULL_USER and IMGBUILD_PULL_TOKEN."
        )
        return docker_login(Name.parse(image.name).host or "")
