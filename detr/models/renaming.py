"""Carrying tensors from another project's names to ours."""

import re
from collections.abc import Sequence

Rules = Sequence[tuple[str, str]]


def rename(name: str, rules: Rules) -> str:
    """Apply each (pattern, replacement) in turn."""
    for pattern, replacement in rules:
        name = re.sub(pattern, replacement, name)
    return name
