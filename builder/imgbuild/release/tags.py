"""Gives an image the names that it has earned."""

from imgbuild.image.engine import Engine
from imgbuild.release.gate import Pass


def give_tags(engine: Engine, earned: Pass) -> tuple[list[str], bool]:
    """The tags, and whether all were already in place. The engine is always asked afresh."""
    image, manifest = earned.image, earned.manifest
    fixed = f"{manifest.tag}-{image.id.partition(':')[2][:12]}"
    tags = [manifest.tag, fixed, *filter(None, [manifest.alias])]
    astray = [tag for tag in tags if not (held := engine.find(tag)) or held.id != image.id]
    for tag in astray:
        engine.tag(image, tag)
    return tags, not astray
