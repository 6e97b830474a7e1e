"""The providers, by the names that the command line uses."""

from collections.abc import Callable

from imgbuild.remote.rental.provider import Provider
from imgbuild.remote.rental.runpod import RunPod
from imgbuild.remote.rental.vast import Vast
from imgbuild.remote.retry import RetryPolicy

BY_NAME: dict[str, Callable[[RetryPolicy], Provider]] = {"runpod": RunPod, "vast": Vast}
