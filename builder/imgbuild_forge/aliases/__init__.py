"""Released names, and what they are today. `imgbuild_pod.aliases.finder` explains the rows."""

from imgbuild_pod.aliases import finder

NAMES = {
    "imgbuild_forge.order": {"Order": "WheelOrder"},
}


def install() -> None:
    finder.install({}, NAMES)
