"""The keys that a run chooses for itself, with its reasons."""

import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from detr.config import Config, load_config


@dataclass(frozen=True)
class Choices:
    config: Config  # with the choices so far
    own: Collection[str]  # the keys that the user has set, which are never chosen
    reasons: tuple[str, ...] = ()

    def choose(self, values: Mapping[str, Any], reason: str | None = None) -> Self:
        """With those of `values` that the user has left open. Without a reason they are not reported."""
        values = {key: value for key, value in values.items() if key not in self.own}
        settings = " ".join(f"{key}={json.dumps(value)}".replace(" ", "") for key, value in values.items())
        reasons = (*self.reasons, f"  {settings}\n      {reason}") if values and reason else self.reasons
        return replace(self, config=load_config(self.config, values), reasons=reasons)

    def noting(self, fact: str) -> Self:
        return replace(self, reasons=(*self.reasons, f"  {fact}"))

    def leaves_open(self, *keys: str) -> bool:
        return not any(key in self.own for key in keys)
