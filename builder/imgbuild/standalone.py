"""The gate for one image, by its own manifest. It is tested now, whatever it passed before."""

from imgbuild.errors import InputError
from imgbuild.image.workshop import Workshop
from imgbuild.lock.store import Store
from imgbuild.outcome import Outcome
from imgbuild.progress import Progress
from imgbuild.release import gate
from imgbuild.release.patience import Patience
from imgbuild.release.pushed import Pushed
from imgbuild.release.registry.names import Name
from imgbuild.release.registry.publisher import Publisher
from imgbuild.release.runner import Runner
from imgbuild.release.tags import give_tags


def smoke_image(name: str, tag: bool, push: bool, runner: Runner | None) -> Outcome:
    """A rented runner takes `name` from the registry, unless it is to be pushed from here."""
    shop = Workshop(Store.default(), Progress(), no_cache=True)
    patience, in_engine = Patience(shop.progress), push or not runner
    publisher = None
    if in_engine:
        image = shop.engine.find(name) or shop.engine.pull(name)
        manifest = gate.read_manifest(shop.engine, image)
        if push:
            publisher = Publisher(manifest.tag, shop.store, patience)
            with shop.progress.working("push"):
                image = publisher.push(shop.engine, image)
    elif Name.parse(name).host:
        publisher = Publisher(name, shop.store, patience)
        image, manifest = publisher.adopt(name)
        if tag:  # before a pod is paid for
            publisher.reference_of(manifest.tag)
    else:
        raise InputError(f"a rented host can't pull {name}, which is in no registry. Add --push.")

    outcome = Outcome(manifest.cell, shop.progress, image)
    with outcome.recording():
        with outcome.stage("smoke"):
            earned = gate.smoke(shop, image, manifest, runner)
            outcome.reports = earned.reports
        if tag:
            with outcome.stage("tag") as stage:
                if publisher:
                    outcome.tags, stage.reused = publisher.publish(earned)
                else:
                    outcome.tags, stage.reused = give_tags(shop.engine, earned)
    if publisher and isinstance(image, Pushed) and isinstance(outcome.error, gate.GateError):
        publisher.withdraw(image, manifest, outcome.error.report)
    return outcome
