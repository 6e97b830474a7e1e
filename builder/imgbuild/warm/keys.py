"""What the result of running a workload depends on."""

from imgbuild.files import fingerprint
from imgbuild.image.context import pod_files
from imgbuild.image.devices import Slot
from imgbuild.runners.null_device import NullDevice
from imgbuild_pod.manifest import Manifest, Run


def setting_key(software: str, manifest: Manifest, slot: Slot, null: NullDevice) -> str:
    """`software` stands for all that is installed. The image's id would change with any run."""
    stand_in = slot.null and (slot.null, null.code)
    return fingerprint(software, pod_files(), manifest.env, slot.device, stand_in)


def run_key(setting: str, manifest: Manifest, run: Run) -> str:
    return fingerprint(setting, manifest.sources[run.workload], manifest.assets_for([run]), run)
