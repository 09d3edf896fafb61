"""The whole config, and the walk over its keys."""

from collections.abc import Iterator
from dataclasses import Field, dataclass, field, fields, is_dataclass
from typing import Any

from detr.config.data import DataConfig
from detr.config.model import ModelConfig
from detr.config.section import Section
from detr.config.train import TrainConfig


@dataclass(slots=True, kw_only=True)
class Config(Section):
    data: DataConfig = field(default_factory=DataConfig)
    model: ModelConfig = field(default_factory=ModelConfig)
    train: TrainConfig = field(default_factory=TrainConfig)


@dataclass(frozen=True)
class Key:
    """One setting of one config."""

    name: str  # dotted
    section: Section
    field: Field

    @property
    def value(self) -> Any:
        return getattr(self.section, self.field.name)

    @property
    def is_stated(self) -> bool:
        return self.section.states(self.field.name)

    def leave_open(self) -> None:
        self.section.leave_open(self.field.name)


def keys_of(section: Any, prefix: str = "") -> Iterator[Key]:
    for item in fields(section):
        if is_dataclass(item.type):
            yield from keys_of(getattr(section, item.name), f"{prefix}{item.name}.")
        else:
            yield Key(prefix + item.name, section, item)


def values_of(config: Config) -> dict[str, Any]:
    """Every value by its dotted key."""
    return {key.name: key.value for key in keys_of(config)}


def stated_values(config: Config) -> dict[str, Any]:
    """Those that the user has set: in a config file of their own, on a `Config`, or by an override."""
    return {key.name: key.value for key in keys_of(config) if key.is_stated}
