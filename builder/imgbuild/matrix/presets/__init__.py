"""Each module here is the preset of that name, and has its `Preset` as `PRESET`.

What a preset needs inside an image is the folder of the same name in `imgbuild_pod/presets`.
"""

import importlib
import pkgutil
from typing import Any

from imgbuild.matrix.preset import Preset

PRESETS: dict[str, Preset[Any]] = {
    module.name: importlib.import_module(f"{__name__}.{module.name}").PRESET
    for module in pkgutil.iter_modules(__path__)
}
