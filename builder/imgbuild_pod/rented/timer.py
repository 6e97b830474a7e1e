"""A pod's own attempt to end itself, for when the builder has died. Providers may refuse it."""

from __future__ import annotations

import os
import threading
import urllib.request
from collections import defaultdict

KEYS = ("RUNPOD_API_KEY", "CONTAINER_API_KEY")  # what each provider gives a pod


def start(seconds: float, address: str | None) -> None:
    """`address` names the pod by a {VARIABLE}. The key is taken from everything that runs later."""
    keys = [key for name in KEYS if (key := os.environ.pop(name, None))]
    if keys and address:
        url = address.format_map(defaultdict(str, os.environ))
        timer = threading.Timer(seconds, _delete, (url, keys[0]))
        timer.daemon = True
        timer.start()


def _delete(url: str, key: str) -> None:
    headers = {"Authorization": f"Bearer {key}", "User-Agent": "imgbuild"}
    try:
        urllib.request.urlopen(
            urllib.request.Request(url, None, headers, method="DELETE"), None, 60
        )
    except OSError as error:
        print(f"imgbuild: time is up, and this pod can't delete itself: {error}", flush=True)
