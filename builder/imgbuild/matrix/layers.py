"""Lays a cell's `include` and overrides over the file's settings, remembering who said what."""

from dataclasses import dataclass
from typing import Any, TypeVar

from pydantic import BaseModel

from imgbuild.matrix.document import Place
from imgbuild.matrix.schema import FlashAttn, Settings


@dataclass(frozen=True)
class SettingsLayer:
    place: Place
    settings: Settings
    merges: bool = False  # an override merges maps; an `include` replaces them


def flatten(layers: list[SettingsLayer]) -> Settings:
    result = Settings()
    for layer in layers:
        said = layer.settings.model_fields_set & Settings.model_fields.keys()
        result = _updated(result, layer.settings, said, layer.merges)
    return result


def origin(layers: list[SettingsLayer], *keys: str) -> Place:
    """Where the last layer to mention this setting, or most of its path, does so."""
    last = max(reversed(layers), key=lambda layer: _depth(layer.settings, keys))
    return (*last.place, *keys)


Model = TypeVar("Model", bound=BaseModel)


def _updated(old: Model, new: BaseModel, keys: set[str], merges: bool) -> Model:
    return old.model_copy(
        update={
            key: _merged(getattr(old, key), getattr(new, key)) if merges else getattr(new, key)
            for key in keys
        }
    )


def _merged(old: Any, new: Any) -> Any:
    if isinstance(old, FlashAttn) and isinstance(new, FlashAttn) and (old.wheel or new.wheel):
        return new  # a ready wheel and a build have no setting in common
    if isinstance(old, BaseModel) and isinstance(new, BaseModel):
        return _updated(old, new, new.model_fields_set, merges=True)
    if isinstance(old, dict):
        return old | {key: _merged(old.get(key), value) for key, value in new.items()}
    return new


def _depth(value: Any, keys: tuple[str, ...]) -> int:
    if isinstance(value, BaseModel):
        value = {key: getattr(value, key) for key in value.model_fields_set}
    if keys and isinstance(value, dict) and keys[0] in value:
        return 1 + _depth(value[keys[0]], keys[1:])
    return 0
