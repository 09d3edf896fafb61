"""What the headers of earlier releases' files leave out, and what that meant.

A config key that a file lacks takes today's default. So a new key whose default is not what older models and runs
did is named here; the files in tests/fixtures show where that is forgotten. How older runs knew their images is
in `runs/older_runs.py`.
"""

from collections.abc import Mapping
from typing import Any

BEFORE_THEIR_KEYS: dict[str, Any] = {"data.contrast": "fixed"}
# Exports of format 1 do not say which modules must stay in float32. This one does, where the model has it.
FLOAT_ONLY_IN_FORMAT_1 = ("decoder.relation",)
_METER_NAMES = ["loss_class", "loss_l1", "loss_giou", "gradient_norm"]


def current_settings(header: Mapping[str, Any]) -> dict[str, Any]:
    """Of weights and exports alike."""
    if isinstance(steps := header.get("preprocessing"), dict):
        header = {**header, "preprocessing": {"antialias": True, "contrast": "fixed"} | steps}
    return {"tiling": None, "nms": None, **header}


def current_training(part: Mapping[str, Any]) -> dict[str, Any]:
    """A checkpoint's own part of its header."""
    position = {"uncapped_ap": part["position"].get("best", {}).get("AP"), **part["position"]}
    return {"meter": _METER_NAMES, **part, "position": position, "used": BEFORE_THEIR_KEYS | part["used"]}
