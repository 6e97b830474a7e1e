"""Steps in where huggingface_hub hands a request to its HTTP library.

That is a public method, and the same in every release. The hook loads this module, so the rest is
imported only by a process that turns out to need it.
"""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable, Iterable, Mapping
from types import ModuleType

from imgbuild_pod import layout
from imgbuild_pod.importing import around_import

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from imgbuild_pod.hub.routing import Router

# The class with `send`, in the libraries of huggingface_hub 0, 1 and 2.
_SENDERS = {"requests": "Session", "httpx": "Client", "httpx2": "Client"}


def install(assets: Iterable[Mapping[str, Any]], folder: str = layout.HUB_FILES) -> None:
    """`assets` are the manifest's, as JSON has them."""
    entries = [entry for each in assets for entry in each["hub"]]
    if not (entries or os.path.exists(f"{folder}/{layout.HUB_SEAL}")):
        return

    @functools.lru_cache(maxsize=None)
    def router() -> Router:
        from imgbuild_pod.assets import HubRepo
        from imgbuild_pod.hub.local_repos import LocalRepos
        from imgbuild_pod.hub.routing import Router

        return Router(LocalRepos(list(map(HubRepo.from_dict, entries)), folder))

    def reroute(library: ModuleType, execute: Callable[[], None]) -> None:
        execute()
        # A workload may have a module of its own by that name.
        if hasattr(sender := getattr(library, _SENDERS[library.__name__], None), "send"):
            _reroute(sender, router)

    def link(constants: ModuleType, execute: Callable[[], None]) -> None:
        from imgbuild_pod.hub import cache_links

        execute()
        if router().local.present:
            _keep_proxies_off_loopback()
            cache = getattr(constants, "HF_HUB_CACHE", None) or constants.HUGGINGFACE_HUB_CACHE
            cache_links.make(router().local, cache)

    def require_a_known_library(_: ModuleType, execute: Callable[[], None]) -> None:
        execute()
        if not _SENDERS.keys() & sys.modules.keys():
            fault = "imgbuild: this huggingface_hub is too new to be held to the locked commits."
            if router().local.is_sealed:
                raise RuntimeError(f"{fault} Name an older one under `packages`.")
            print(fault, file=sys.stderr)

    for name in _SENDERS:
        around_import(name, reroute)
    around_import("huggingface_hub.constants", link)
    around_import("huggingface_hub.file_download", require_a_known_library)


def _reroute(sender: Any, router: Callable[[], Router]) -> None:
    send = sender.send

    @functools.wraps(send)
    def rerouted(self: Any, request: Any, **options: Any) -> Any:
        url = router().route(request.method, str(request.url))
        if url != str(request.url):
            request.url = type(request.url)(url)
        if "proxies" in options and router().is_local(url):  # they were chosen for the Hub
            options["proxies"] = {}
        return send(self, request, **options)

    sender.send = rerouted


def _keep_proxies_off_loopback() -> None:
    from imgbuild_pod.hub.server import HOST

    if {"http_proxy", "all_proxy"} & {name.lower() for name in os.environ}:
        spared = os.environ.get("no_proxy") or os.environ.get("NO_PROXY") or ""
        if not {HOST, "*"} & set(spared.split(",")):
            os.environ["no_proxy"] = f"{spared},{HOST}".lstrip(",")
