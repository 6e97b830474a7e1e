"""The providers, by the names that the command line uses."""

from collections.abc import Callable

from imgbuild.release.patience import Patience
from imgbuild.release.rental.provider import Provider
from imgbuild.release.rental.runpod import RunPod
from imgbuild.release.rental.vast import Vast

BY_NAME: dict[str, Callable[[Patience], Provider]] = {"runpod": RunPod, "vast": Vast}
